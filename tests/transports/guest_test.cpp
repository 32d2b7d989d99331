// The library is a guest in the user's process, with its threads, signals, limits and traps.
#include <sys/resource.h>

#include <array>
#include <cfenv>
#include <filesystem>
#include <fstream>
#include <future>
#include <limits>

#include "tests/support/processes.hpp"
#include "tests/support/trial.hpp"
#include "tests/transports/milestone.hpp"
#include "tests/transports/transcript.hpp"
#include "tests/transports/tripwire.hpp"

namespace test {
namespace {

using namespace std::chrono_literals;

TEST(Guest, AThreadThatThrowsFailsEveryCommunicatorThatHoldsIt) {
  const Milestone made;
  // They outlive the threads, so no destructor tells the others.
  std::array<std::vector<Communicator>, 3> kept;
  const auto body = [&](Communicator& comm) {
    std::vector<Communicator>& parts = kept[comm.rank()];
    parts.push_back(comm.duplicate());
    parts.push_back(parts[0].split(0, -comm.rank()).value());
    std::optional<Communicator> rest = comm.split(comm.rank() == 1 ? -1 : 0);
    made.reach_and_await(3);
    if (!rest) throw std::logic_error("bad input");
    for (Communicator& part : parts)
      EXPECT_TRUE(fails_with(ErrorCode::aborted, {"bad input"}, [&] { part.barrier(); }));
    EXPECT_TRUE(passes(*rest, {.count = 1000}));
  };
  in_child([&] { EXPECT_THROW(stretto::run_threads(3, body), std::logic_error); });
}

/// The handler interrupts rank 1 inside the library, which in some of these calls holds its lock.
void exit_from_handler(const std::function<void(Communicator&, std::span<int>)>& call) {
  for (const char* algorithm : {"auto", "schedule"}) {
    for (const std::size_t count : {8, 2000, 200000}) {
      const Milestone started;
      const Milestone interrupted;
      Job job(2);
      job.run_raw([&](int rank) {
        // Static, so that `exit` destroys it too.
        static Communicator comm(job.bootstrap(rank), {.algorithm = algorithm});
        started.reach_and_await(2);
        const Tripwire<int> buffer(count, 1, [&] {
          if (rank == 0) return;
          interrupted.reach();
          std::exit(0);
        });
        EXPECT_TRUE(fails_with(ErrorCode::peer_lost, {"rank 1 has"}, [&] {
          call(comm, buffer.elements());
          comm.barrier();
        }));
      });
      EXPECT_TRUE(interrupted.is_reached());
    }
  }
}

TEST(Guest, ASignalHandlerMayExitInTheMiddleOfACall) {
  exit_from_handler(
      [](Communicator& comm, std::span<int> data) { comm.scan(data, data, stretto::sum); });
  exit_from_handler([](Communicator& comm, std::span<int> data) {
    comm.rank() == 1 ? comm.send(data, 0) : void(comm.recv(data, 1));
  });
  exit_from_handler([](Communicator& comm, std::span<int> data) {
    comm.rank() == 0 ? comm.send(data, 1) : void(comm.recv(data, 0));
  });
}

TEST(Guest, SharedMemoryWorksUnderTheLimitsOfBatchSystems) {
  constexpr rlim_t none = RLIM_INFINITY;
  constexpr rlim_t mebibyte = 1 << 20;
  const std::array resources{RLIMIT_FSIZE, RLIMIT_AS, RLIMIT_NOFILE};
  for (const std::array<rlim_t, 3>& limits : {std::array{10240 * mebibyte, none, none},
                                              {100 * mebibyte, none, none},
                                              {none, 1024 * mebibyte, none},
                                              {none, none, 64},
                                              {16 * mebibyte, 1024 * mebibyte, 256}}) {
    Job job(4);
    job.run_raw([&](int rank) {
      for (std::size_t i = 0; i < limits.size(); ++i) {
        rlimit limit{};
        ASSERT_EQ(getrlimit(resources[i], &limit), 0);
        limit.rlim_cur = std::min(limit.rlim_cur, limits[i]);
        ASSERT_EQ(setrlimit(resources[i], &limit), 0);
      }
      Communicator comm(job.bootstrap(rank));
      EXPECT_EQ(comm.transport(), "shm");
      auto too_large_to_share = comm.allocate<int>(50 * mebibyte);
      std::vector<Communicator> copies;
      for (const stretto_kind kind : data_kinds()) {
        EXPECT_TRUE(passes(copies.emplace_back(comm.duplicate()),
                           {.kind = kind,
                            .count = 20000,
                            .type = STRETTO_I32,
                            .memory = static_cast<Memory>(kind % 3)}));
      }
      const std::vector<int> message(300000, rank);
      const std::span got(too_large_to_share.data(), message.size());
      comm.send_recv(message, rank ^ 1, got, rank ^ 1);
      EXPECT_EQ(got.back(), rank ^ 1);
    });
  }
}

using Seconds = std::chrono::duration<double>;

/// It does no floating-point arithmetic of its own, and so converts no durations.
void take_every_path(Communicator& comm) {
  for (const std::size_t count : {1, 3000, 300000}) {
    std::vector<float> values(count, 0.1F);
    std::vector<float> others(count);
    for (int repeat = 0; repeat < 3; ++repeat) {
      comm.all_reduce(values, stretto::average);
      comm.async().scan(values, others, stretto::scaled_sum(0.1)).wait();
      comm.compressed<stretto::f16>().bcast(values, 1);
      comm.send_recv(values, (comm.rank() + 1) % comm.size(), others, stretto::any_source);
    }
  }
  for (const double bad : {-0.1, std::numeric_limits<double>::quiet_NaN()})
    EXPECT_TRUE(
        fails_with(ErrorCode::invalid_argument, {}, [&] { comm.set_timeout(Seconds(bad)); }));
  for (const double endless : {0.0, 1e300}) comm.set_timeout(Seconds(endless));
  comm.set_timeout(Seconds(120.1));

  Communicator late = comm.duplicate();
  Communicator odd = comm.duplicate();
  comm.barrier();
  if (comm.rank() == 0) late.set_timeout(Seconds(0.03));
  EXPECT_TRUE(fails_with(ErrorCode::timeout, {"after 0.03 s"},
                         [&] { late.recv(std::array{0}, stretto::any_source); }));
  EXPECT_TRUE(fails_with(ErrorCode::mismatch, {"factor is 0.1 on rank 0"}, [&] {
    odd.all_reduce(std::array{1.0}, stretto::scaled_sum(comm.rank() == 0 ? 0.1 : 1e-320));
  }));
  odd.shrink().barrier();
}

TEST(Guest, NoPathRaisesAFloatingPointTrap) {
  if (feenableexcept(FE_INVALID) == -1) GTEST_SKIP() << "this processor has no such traps";
  fedisableexcept(FE_INVALID);
  const std::string stem = testing::TempDir() + "traps-" + std::to_string(getpid());
  std::ofstream(stem + ".tuning")
      << "stretto-tuning 1\nshm 2 1 all_reduce 99999 halving_doubling\n";
  const Transcript transcript;
  for (const stretto::Options& options : {stretto::Options{.timeout = Seconds(120.1)},
                                          {.algorithm = "schedule", .progress_thread = true},
                                          {.tuning = stem + ".tuning", .trace = stem + ".json"}}) {
    Job job(2);
    job.run_raw([&](int rank) {
      transcript.record();
      setenv("STRETTO_TIMEOUT", "120.1", 1);
      feclearexcept(FE_ALL_EXCEPT);
      feenableexcept(FE_ALL_EXCEPT);
      Communicator comm(job.bootstrap(rank), options);
      take_every_path(comm);
      if (rank == 0 && !options.trace) stretto::run_threads(2, take_every_path, options);
      EXPECT_EQ(fegetexcept(), FE_ALL_EXCEPT);
    });
  }
  EXPECT_TRUE(transcript.holds("has waited 0.015 s") && transcript.holds("the straggler"))
      << transcript.text();
  for (const char* ending : {".tuning", ".json"})
    EXPECT_TRUE(std::filesystem::remove(stem + ending));
}

TEST(Guest, NoLockIsHeldInAUsersFunction) {
  for (const char* algorithm : {"auto", "schedule"}) {
    Job(2).run(
        [](Communicator& comm) {
          Communicator other = comm.duplicate();
          std::vector<std::future<void>> users;
          bool is_due = false;
          // Under a lock of the library's, the other thread could not finish before this returns.
          const auto let_another_thread_in = [&] {
            if (!std::exchange(is_due, false)) return;
            users.push_back(std::async(std::launch::async, [&] {
              other.send_recv(std::array{1}, other.rank(), std::array{0}, other.rank());
            }));
            EXPECT_EQ(users.back().wait_for(60s), std::future_status::ready);
          };
          const auto add = [&](int left, int right) {
            let_another_thread_in();
            return left + right;
          };
          const auto expect_function_ran = [&](const std::function<void()>& call) {
            is_due = true;
            call();
            std::array on_no_rank{is_due};
            comm.all_reduce(on_no_rank, stretto::logical_and);
            EXPECT_FALSE(on_no_rank[0]);
          };
          for (const std::size_t count : {1, 5000, 200000}) {
            std::vector<int> data(count);
            expect_function_ran([&] { comm.combine(data, data, data, add); });
            expect_function_ran([&] { comm.all_reduce(data, add); });
            expect_function_ran([&] { comm.async().scan(data, data, add).wait(); });
            expect_function_ran(
                [&] { comm.persistent().reduce(data, data, add, 0).start().wait(); });
            expect_function_ran(
                [&] { comm.async().bcast(data, 0).then(let_another_thread_in).wait(); });
          }
        },
        0, {.algorithm = algorithm});
  }
}

}  // namespace
}  // namespace test
