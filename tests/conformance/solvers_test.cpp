// What solvers use: calls on one value, compound types, the null rank, and waits for several.
#include <bit>
#include <climits>
#include <cmath>
#include <complex>
#include <cstring>
#include <thread>

#include "tests/support/trial.hpp"

namespace test {
namespace {

using stretto::null_rank;
using stretto::Request;
using stretto::WithPlace;

TEST(Values, AreReturned) {
  on_sizes({1, 2, 5}, [](Communicator& comm) {
    const int rank = comm.rank();
    const int size = comm.size();
    EXPECT_EQ(comm.all_reduce(rank + 0.5, stretto::sum), size * size / 2.0);
    EXPECT_EQ(comm.all_reduce(rank == 1, stretto::logical_or), size > 1);
    EXPECT_EQ(comm.scan(rank + 1, stretto::sum), (rank + 1) * (rank + 2) / 2);
    EXPECT_EQ(comm.exclusive_scan(std::size_t{3}, stretto::sum), 3U * rank);
    EXPECT_EQ(comm.reduce(rank, stretto::max, size / 2),
              rank == size / 2 ? std::optional(size - 1) : std::nullopt);
    EXPECT_EQ(comm.all_reduce(rank + 7, [](int left, int /*right*/) { return left; }), 7);
    struct Point {
      float x;
      int y;
    };
    EXPECT_EQ(comm.bcast(Point{1, rank}, size - 1).y, size - 1);
  });
}

template <class T>
concept IsReducedToAValue =
    requires(Communicator& comm, T& data) { +comm.all_reduce(data, stretto::sum); };
static_assert(IsReducedToAValue<const int> && !IsReducedToAValue<std::array<int, 2>>);
static_assert(!IsReducedToAValue<const std::array<int, 2>> && !IsReducedToAValue<int*>);

template <class T>
void compare_with_parts(Communicator& comm, stretto::Operator op, std::size_t count) {
  std::vector<T> parts(2 * count);
  for (std::size_t i = 0; i < parts.size(); ++i)
    parts[i] = std::ldexp(static_cast<T>(mix(i + 99 * comm.rank()) % 1000003) / 7, i % 20);
  std::vector<std::complex<T>> numbers(count);
  for (std::size_t i = 0; i < count; ++i) numbers[i] = {parts[2 * i], parts[2 * i + 1]};
  comm.all_reduce(parts, op);
  comm.all_reduce(numbers, op);
  EXPECT_EQ(std::memcmp(numbers.data(), parts.data(), count * sizeof numbers[0]), 0) << op.code;
}

// In any order, a ring may cut the two buffers at different places.
TEST(Complex, SumsHaveTheBitsOfTheirParts) {
  on_sizes({1, 2, 5},
           [](Communicator& comm) {
             for (const auto op : {stretto::sum, stretto::average, stretto::scaled_sum(0.3)}) {
               for (const std::size_t count : {1, 37, 20001}) {
                 compare_with_parts<float>(comm, op, count);
                 compare_with_parts<double>(comm, op, count);
               }
             }
             const std::complex<double> i(0, 1);
             EXPECT_EQ(comm.scan(i, stretto::sum), i * (comm.rank() + 1.0));
             EXPECT_TRUE(fails_with(ErrorCode::invalid_argument,
                                    {"op max is not defined on complex f64"},
                                    [&] { static_cast<void>(comm.all_reduce(i, stretto::max)); }));
           },
           {.order = stretto::Order::fixed});
}

template <class T>
void compare_with_search(Communicator& comm, std::size_t count) {
  const auto given = [](int rank, std::size_t i) {
    const std::uint64_t dice = mix(i * 16 + rank);
    return WithPlace<T>{static_cast<T>(dice % 3) - 1, static_cast<std::int64_t>(dice) >> 8};
  };
  for (const int sign : {1, -1}) {
    std::vector<WithPlace<T>> best(count);
    for (std::size_t i = 0; i < count; ++i) best[i] = given(comm.rank(), i);
    comm.all_reduce(best, sign == 1 ? stretto::min : stretto::max);
    std::vector<WithPlace<T>> expected(count);
    for (std::size_t i = 0; i < count; ++i) {
      const auto key = [&](WithPlace<T> one) { return std::pair(sign * one.value, one.place); };
      expected[i] = given(0, i);
      for (int rank = 1; rank < comm.size(); ++rank)
        if (key(given(rank, i)) < key(expected[i])) expected[i] = given(rank, i);
    }
    EXPECT_TRUE(best == expected) << count << " of " << sizeof(T) << " bytes";
  }
}

TEST(Places, TiesGoToTheLowest) {
  on_sizes({1, 2, 5}, [](Communicator& comm) {
    compare_with_search<std::int32_t>(comm, 50);
    compare_with_search<std::int64_t>(comm, 50);
    compare_with_search<float>(comm, 50);
    compare_with_search<double>(comm, 5000);
  });
}

TEST(Places, NanWinsAndMinusZeroIsBelowZero) {
  on_ranks(4, [](Communicator& comm) {
    const int rank = comm.rank();
    for (const auto op : {stretto::min, stretto::max}) {
      const auto nan = comm.all_reduce(WithPlace{rank % 2 == 1 ? -NAN : 5.0F, 10 - rank}, op);
      EXPECT_EQ(std::bit_cast<std::uint32_t>(nan.value), 0x7fc00000U);
      EXPECT_EQ(nan.place, 7);
    }
    EXPECT_EQ(comm.all_reduce(WithPlace{rank == 2 ? -0.0 : 0.0, rank}, stretto::min).place, 2);
    EXPECT_EQ(comm.all_reduce(WithPlace{rank == 2 ? 0.0 : -0.0, rank}, stretto::max).place, 2);
  });
}

TEST(NullRank, EndsAChain) {
  on_sizes({1, 3}, [](Communicator& comm) {
    const int rank = comm.rank();
    const int left = rank > 0 ? rank - 1 : null_rank;
    const int right = rank + 1 < comm.size() ? rank + 1 : null_rank;
    for (const std::size_t count : {1, 100000}) {
      const std::vector<int> mine(count, rank);
      std::vector<int> halo(count, -7);
      const stretto::Status status = comm.send_recv(mine, right, halo, left);
      EXPECT_EQ(halo, std::vector(count, rank > 0 ? left : -7));
      EXPECT_EQ(status.source, left);
      EXPECT_EQ(status.count, rank > 0 ? count : 0);
    }
  });
}

TEST(NullRank, TakesNoMessageAndIsTheOnlyNewRank) {
  on_ranks(1, [](Communicator& comm) {
    std::array data{1.0F};
    Request waiting = comm.async().send(std::array{2.0F}, null_rank);
    EXPECT_TRUE(waiting.test());
    comm.compressed<stretto::bf16>().send(data, null_rank);
    EXPECT_EQ(comm.try_probe(), std::nullopt);
    const std::array real{3.0F};
    waiting = comm.async().send(real, 0);
    EXPECT_EQ(comm.recv(data, null_rank).tag, stretto::any_tag);
    EXPECT_EQ(comm.probe(null_rank).source, null_rank);
    EXPECT_EQ(comm.persistent().recv(data, null_rank).start().wait().source, null_rank);
    EXPECT_EQ(data[0], 1);
    comm.recv(data, stretto::any_source);
    EXPECT_EQ(data[0], 3);
    const auto is_refused = [](auto call) {
      return fails_with(ErrorCode::invalid_argument, {"is not in 0..0"}, call);
    };
    EXPECT_TRUE(is_refused([&] { comm.bcast(data, null_rank); }));
    for (const int rank : {-2, -3, INT_MIN}) {
      EXPECT_TRUE(is_refused([&] { comm.send(data, rank); }));
      EXPECT_TRUE(is_refused([&] { comm.recv(data, rank); }));
    }
  });
}

TEST(Waits, ForAnyFollowTheOrderOfArrival) {
  on_ranks(2, [](Communicator& comm) {
    Communicator other = comm.duplicate();
    const std::array order{2, 0, 3, 1};
    const auto way = [&](int tag) -> Communicator& { return tag % 2 == 0 ? comm : other; };
    if (comm.rank() == 1) {
      for (const int tag : order) {
        comm.barrier();
        if (tag == 3) std::this_thread::sleep_for(std::chrono::milliseconds(20));
        way(tag).send(std::array{10 * tag}, 0, tag);
      }
      return;
    }
    std::array<std::array<int, 1>, order.size()> data{};
    std::vector<Request> requests(order.size());
    for (int tag = 0; tag < std::ssize(order); ++tag)
      requests[tag] = way(tag).async().recv(data[tag], 1, tag);
    for (const int tag : order) {
      comm.barrier();
      EXPECT_EQ(stretto::wait_any(requests), tag);
      EXPECT_EQ(data[tag][0], 10 * tag);
    }
    EXPECT_EQ(stretto::wait_any(requests), std::nullopt);
  });
}

TEST(Waits, ReportEachRunOnce) {
  on_ranks(3, [](Communicator& comm) {
    const auto reported = [](auto& requests) {
      std::vector<std::size_t> all;
      while (const auto index = stretto::wait_any(requests)) all.push_back(*index);
      std::ranges::sort(all);
      return all;
    };
    using Indices = std::vector<std::size_t>;
    const std::array one{1};
    std::array total{0};
    std::array plain{comm.async().send(one, null_rank), comm.async().barrier(), Request()};
    EXPECT_EQ(reported(plain), (Indices{0, 1, 2}));
    plain[2] = comm.async().barrier();
    EXPECT_EQ(reported(plain), Indices{2});
    std::array lasting{comm.persistent().barrier(),
                       comm.persistent().all_reduce(one, total, stretto::sum)};
    for (int run = 0; run < 2; ++run) {
      lasting[1].start();
      EXPECT_EQ(reported(lasting), Indices{1});
    }
    total[0] = 0;
    for (auto& request : lasting) request.start();
    stretto::wait_all(lasting);
    EXPECT_EQ(total[0], 3);
  });
}

TEST(Waits, TimeOutAndThrow) {
  on_ranks(1, [](Communicator& comm) {
    comm.set_timeout(std::chrono::milliseconds(50));
    std::array<int, 1> first{};
    std::array<int, 1> second{};
    std::array requests{comm.async().recv(first, 0), comm.async().recv(second, 0)};
    for (std::size_t i = 0; i < requests.size(); ++i)
      EXPECT_TRUE(fails_with(ErrorCode::timeout, {"recv"}, [&] { stretto::wait_any(requests); }));
    EXPECT_EQ(stretto::wait_any(requests), std::nullopt);
    EXPECT_TRUE(fails_with(ErrorCode::timeout, {"recv"}, [&] { stretto::wait_all(requests); }));
  });
}

// A program's own functions of these names are still chosen, though lookup finds the library's too.
namespace program {
constexpr int wait_all(std::span<Request> /*requests*/) { return 1; }
template <class Range>
constexpr int wait_any(Range& /*requests*/) {
  return 1;
}
static_assert(requires(std::vector<Request> all) { wait_all(all) + wait_any(all); });
}  // namespace program

}  // namespace
}  // namespace test
