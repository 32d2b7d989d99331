// Memory, descriptors and allocations, as ranks, communicators and messages grow.
#include <malloc.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <numeric>

#include "tests/support/processes.hpp"
#include "tests/support/trial.hpp"
#include "transports/shm/heap.hpp"

namespace {
thread_local std::size_t allocations = 0;
/// The value of `allocations` at which one fails.
thread_local std::size_t doomed_allocation = 0;
}  // namespace

void* operator new(std::size_t bytes) {
  if (++allocations == doomed_allocation) throw std::bad_alloc();
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept {
  std::free(memory);
}

namespace test {
namespace {

using stretto::sum;
using stretto::detail::kib;
using stretto::detail::mib;

/// Touches every shared buffer that a rank has.
void exercise(Communicator& comm, std::size_t count) {
  const auto size = static_cast<std::size_t>(comm.size());
  std::vector<int> values(count * size, 1);
  std::vector<int> others(count * size);
  comm.all_reduce(values, sum);
  comm.all_to_all(values, others);
  comm.all_gather(std::span(others).first(count), values);
  comm.bcast(values, comm.size() - 1);
  comm.send_recv(values, (comm.rank() + 1) % comm.size(), others, stretto::any_source);
  EXPECT_TRUE(others == std::vector<int>(others.size(), comm.size()));
  for (int call = 0; call < 4; ++call)
    comm.all_reduce(std::span(values).first(8192 / size), stretto::max);
  comm.barrier();
}

TEST(Resources, SharedMemoryPerRankIsBoundedAsRanksGrow) {
  for (const int size : {2, 8, 64}) {
    Job(size).run([](Communicator& comm) {
      exercise(comm, mib / comm.size());
      const std::size_t per_rank = shared_bytes() / comm.size();
      if (comm.rank() == 0)
        std::cout << comm.size() << " processes: " << per_rank / kib << " KiB a rank, "
                  << process_status("RssShmem") << " KiB mapped\n";
      EXPECT_GT(per_rank, 0U);
      EXPECT_LE(per_rank, 4 * mib);
      comm.barrier();
    });
  }
}

TEST(Resources, TwoHundredAndFiftySixThreads) {
  Job(1).run_raw([](int /*rank*/) {
    stretto::run_threads(256, [](Communicator& comm) {
      exercise(comm, 256);
      if (comm.rank() == 0) {
        std::cout << "256 threads: " << process_status("VmRSS") / 256
                  << " KiB a rank, buffers included\n";
        EXPECT_LE(process_status("VmRSS") * kib, 4 * mib * 256);
      }
      comm.barrier();
    });
  });
}

TEST(Resources, FurtherCommunicatorsAddLittle) {
  Job job(4);
  job.run([&](Communicator& first) {
    exercise(first, 100000);
    const std::size_t before = shared_bytes();
    const std::size_t descriptors = open_descriptors();
    std::vector<Communicator> more;
    for (int i = 0; i < 50; ++i) {
      more.push_back(i % 2 == 0 ? first.duplicate() : Communicator(job.bootstrap(first.rank())));
      exercise(more.back(), 100000);
    }
    const std::size_t each = (shared_bytes() - before) / 50 / 4;
    if (first.rank() == 0) std::cout << "a further communicator: " << each / kib << " KiB a rank\n";
    EXPECT_LE(each, 64 * kib);
    EXPECT_EQ(open_descriptors(), descriptors);
    first.barrier();
  });
}

TEST(Resources, IdleCommunicatorsAreSmallAndFreedOnesGiveTheirMemoryBack) {
  Job(2).run([](Communicator& comm) {
    const auto held_by_a_rank = [&] {
      comm.barrier();
      const std::size_t bytes = shared_bytes() / 2 + mallinfo2().uordblks;
      comm.barrier();
      return static_cast<std::ptrdiff_t>(bytes);
    };
    std::vector<Communicator> copies;
    std::vector<int> values(50000);
    constexpr int batch = 20;
    const auto add_batch = [&] {
      for (int i = 0; i < batch; ++i) {
        Communicator& copy = copies.emplace_back(comm.duplicate());
        for (const int root : {0, 1}) copy.bcast(values, root);
        copy.all_reduce(values, stretto::max);
        for (int call = 0; call < 70; ++call) copy.bcast(std::array{call}, 0);  // every slot
      }
      return held_by_a_rank();
    };
    const std::ptrdiff_t before = add_batch();
    // The pools that all communicators share grow now and then, so the median batch counts.
    std::array<std::ptrdiff_t, 9> growth{};
    std::ptrdiff_t held = before;
    for (std::ptrdiff_t& step : growth) held += step = add_batch() - held;
    std::ranges::sort(growth);
    const std::ptrdiff_t each = growth[growth.size() / 2] / batch;
    const auto all = each * std::ssize(copies);
    copies.clear();
    const std::ptrdiff_t freed = held - held_by_a_rank();
    if (comm.rank() == 0)
      std::cout << "an idle communicator: " << each << " bytes a rank; " << freed << " of " << all
                << " came back\n";
    EXPECT_LE(each, 32 << 10);
    EXPECT_GE(freed, all * 2 / 3);
  });
}

/// Fails each of one rank's allocations in turn, while `make` gives a communicator. All ranks must
/// then get a working one, or the reason.
void fail_each_allocation(
    bool needs_parent,
    const std::function<Communicator(Communicator*, const stretto::Bootstrap&)>& make) {
  for (const int victim : {0, 1}) {
    const Job referee(2);
    Job job(2);
    job.run_raw([&](int rank) {
      const stretto::Bootstrap bootstrap = job.bootstrap(rank);
      struct Outcome {
        bool has_failed;
        bool was_spared;
      };
      std::array<Outcome, 2> all{};
      int failures = 0;
      for (std::size_t point = 1; !all[victim].was_spared; ++point) {
        std::optional<Communicator> parent;
        std::optional<Communicator> made;
        if (needs_parent) parent.emplace(bootstrap);
        Outcome own{};
        try {
          doomed_allocation = rank == victim ? allocations + point : 0;
          made = make(parent ? &*parent : nullptr, bootstrap);
          own.was_spared = std::exchange(doomed_allocation, 0) > allocations;
          made->barrier();
        } catch (const std::exception& error) {
          own.has_failed = true;
          EXPECT_NE(std::strstr(error.what(), "bad_alloc"), nullptr)
              << "allocation " << point << " of rank " << victim << ": " << error.what();
        }
        referee.bootstrap(rank).all_gather(std::as_bytes(std::span(&own, 1)),
                                           std::as_writable_bytes(std::span(all)));
        ASSERT_EQ(all[0].has_failed, all[1].has_failed) << "allocation " << point;
        failures += own.has_failed ? 1 : 0;
      }
      EXPECT_GT(failures, 3);
      EXPECT_FALSE(all[rank].has_failed);
    });
  }
}

TEST(Resources, AFailedAllocationInCreationReachesAllRanks) {
  fail_each_allocation(false,
                       [](Communicator*, auto& bootstrap) { return Communicator(bootstrap); });
}

TEST(Resources, AFailedAllocationInASplitOrDuplicateReachesAllRanks) {
  fail_each_allocation(true, [](Communicator* parent, auto&) { return parent->duplicate(); });
  fail_each_allocation(
      true, [](Communicator* parent, auto&) { return parent->split(0, -parent->rank()).value(); });
}

// The operation is on the caller's stack, so it must have ended before the exception leaves.
TEST(Resources, AFailedAllocationInALongWaitFailsTheCommunicator) {
  Job(2).run([](Communicator& comm) {
    comm.barrier();
    std::array got{0};
    if (comm.rank() == 0) {
      comm.send_recv(std::array{0}, 0, got, 0);  // so that the next receive allocates only to wait
      doomed_allocation = allocations + 1;
    }
    try {
      comm.recv(got, 1 - comm.rank());
      ADD_FAILURE() << "nothing was sent";
    } catch (const stretto::Error& error) {
      EXPECT_STREQ(error.what(), "on rank 0: std::bad_alloc");
    }
  });
}

TEST(Resources, AllocatedBuffersAreNotStagedAndTheirPagesAreReturned) {
  Job(2).run([](Communicator& comm) {
    for (int round = 0; round < 3; ++round) {
      {
        stretto::Buffer<int> values = comm.allocate<int>((8 + round) * mib);
        EXPECT_EQ(std::accumulate(values.begin(), values.end(), 0), 0);
        std::fill(values.begin(), values.end(), 1);
        comm.all_reduce(values, sum);
        EXPECT_EQ(comm.last_algorithm(), "direct");
        EXPECT_EQ(values[8 * mib - 1], 2);
      }
      comm.barrier();
      EXPECT_LT(shared_bytes(), mib);
      comm.barrier();
    }
  });
}

TEST(Resources, TheHeapNeverOverlapsOrCrossesAnExtent) {
  stretto::detail::FreeRanges heap = stretto::detail::empty_heap();
  std::map<std::uint64_t, std::size_t> taken;
  for (std::uint64_t step = 0; step < 5000; ++step) {
    if (mix(step) % 5 < 2 && !taken.empty()) {
      const auto freed = std::next(taken.begin(), static_cast<long>(mix(step + 1) % taken.size()));
      heap.give_back(freed->first, freed->second);
      taken.erase(freed);
      continue;
    }
    const std::size_t bytes = 4096 * (1 + mix(step + 2) % (1U << mix(step + 3) % 12));
    const auto placed = taken.emplace(heap.take(bytes).value_or(0), bytes).first;
    ASSERT_EQ(stretto::detail::extent_of(placed->first),
              stretto::detail::extent_of(placed->first + bytes - 1));
    ASSERT_TRUE(placed == taken.begin() ||
                std::prev(placed)->first + std::prev(placed)->second <= placed->first);
    ASSERT_TRUE(std::next(placed) == taken.end() ||
                placed->first + bytes <= std::next(placed)->first);
  }
  for (const auto& [offset, bytes] : taken) heap.give_back(offset, bytes);
  EXPECT_EQ(heap.take(2 * mib), 0U);
}

// Pools grow when a rank first runs further ahead than before, hence the small allowance.
TEST(Resources, RepeatedCallsAllocateNothing) {
  for (const char* algorithm : {"auto", "schedule"}) {
    Job(2).run(
        [](Communicator& comm) {
          std::vector<float> small(16);
          std::vector<float> large(10000);
          std::vector<float> incoming(10000);
          const std::array<std::size_t, 2> counts{16, 16};
          const auto repeat = [&](int times) {
            const std::size_t before = allocations;
            for (int call = 0; call < times; ++call) {
              comm.all_reduce(small, sum);
              comm.all_reduce(large, [](float a, float b) { return a + b; });
              comm.async().all_reduce(large, sum).wait();
              comm.all_gather_v(small, std::span(large).first(32), {counts});
              comm.send_recv(large, 1 - comm.rank(), incoming, 1 - comm.rank());
            }
            return allocations - before;
          };
          EXPECT_GT(repeat(200), 0U);
          EXPECT_LE(repeat(1000), 20U);
        },
        0, {.algorithm = algorithm});
  }
}

TEST(SlowResources, AHundredThousandSplitsStayLevel) {
  Job(3).run([](Communicator& comm) {
    std::array<std::size_t, 4> before{};
    for (int round = 0; round < 100000; ++round) {
      if (round == 1000)
        before = {mallinfo2().uordblks, shared_bytes(), open_descriptors(),
                  process_status("Threads")};
      auto part = comm.split(comm.rank() == round % 4 ? -1 : 0, -comm.rank());
      std::array value{1};
      if (part) part->all_reduce(value, sum);
      ASSERT_EQ(value[0], part ? part->size() : 1);
    }
    EXPECT_LT(mallinfo2().uordblks, before[0] + 256 * kib);
    EXPECT_LT(shared_bytes(), before[1] + mib);
    EXPECT_EQ(open_descriptors(), before[2]);
    EXPECT_EQ(process_status("Threads"), before[3]);
  });
}

}  // namespace
}  // namespace test
