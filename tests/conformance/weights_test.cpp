#include <stretto/stretto.h>

#include <cmath>

#include "collectives/engines/piece_engine.hpp"
#include "collectives/engines/weight_engine.hpp"
#include "tests/support/trial.hpp"

namespace test {
namespace {

using stretto::weighted_sum;

TEST(Weights, EveryReductionAndTypeInEveryForm) {
  on_sizes({1, 2, 3, 5}, [](Communicator& comm) {
    std::uint64_t seed = comm.size();
    for (const stretto_kind kind : data_kinds()) {
      for (const stretto_type type : all_types()) {
        if (!reduces(kind) || weighted_sums_for(type).empty()) continue;
        for (const stretto::Operator op : weighted_sums_for(type)) {
          const std::uint64_t random = mix(++seed);
          EXPECT_TRUE(passes(comm, {kind, random % 200, type, op, comm.size() - 1,
                                    static_cast<Placing>((random >> 16) % 3),
                                    static_cast<Memory>((random >> 24) % 3),
                                    static_cast<Mode>((random >> 32) % 4), seed}));
        }
      }
    }
  });
}

TEST(Weights, CallsOfSeveralPieces) {
  on_ranks(3, [](Communicator& comm) {
    std::uint64_t seed = 0;
    for (const stretto_kind kind : data_kinds()) {
      if (!reduces(kind)) continue;
      for (const stretto_type type : {STRETTO_BF16, STRETTO_I32}) {
        ++seed;
        const std::size_t piece = stretto::detail::weighed_piece_bytes / 4;
        EXPECT_TRUE(passes(comm, {.kind = kind,
                                  .count = is_personal(kind) ? piece : 2 * piece + 5,
                                  .type = type,
                                  .op = weighted_sums_for(type)[seed / 2 % 2],
                                  .placing = static_cast<Placing>(seed % 3),
                                  .memory = Memory::mixed,
                                  .seed = seed}));
      }
    }
    EXPECT_TRUE(passes(comm, {.count = stretto::detail::longest_unannounced_bytes / 8 + 1,
                              .type = STRETTO_U64,
                              .op = weighted_sums_for(STRETTO_U64)[1],
                              .memory = Memory::mixed}));
  });
}

TEST(Weights, ProductsAreNotRoundedToTheType) {
  on_ranks(2, [](Communicator& comm) {
    std::array value{stretto::f8_e4m3(448)};
    comm.all_reduce(value, weighted_sum(comm.rank() == 0 ? 1025 : -1024));
    EXPECT_EQ(static_cast<float>(value[0]), 448);
  });
}

TEST(Weights, OneAtAnAddressHasAllItsBitsAndIsReadInEachRun) {
  on_ranks(2, [](Communicator& comm) {
    constexpr std::int64_t large = (std::int64_t{1} << 60) + 1;
    const std::array<std::int64_t, 1> in{3};
    std::array<std::int64_t, 1> out{};
    std::int64_t weight = 0;
    // Ranks need not give their weights in the same way.
    stretto::PersistentRequest request = comm.persistent().all_reduce(
        in, out, comm.rank() == 0 ? weighted_sum(&weight) : weighted_sum(-2));
    for (const std::int64_t next : {large, std::int64_t{5}}) {
      weight = next;
      request.start().wait();
      EXPECT_EQ(out[0], 3 * next - 6);
    }
  });
}

TEST(Weights, OneInTheOutputIsReadBeforeItIsOverwritten) {
  on_ranks(2, [](Communicator& comm) {
    std::vector<float> values(stretto::detail::weighed_piece_bytes, 2);
    comm.all_reduce(values, weighted_sum(values.data()));
    EXPECT_EQ(values.back(), 8);
  });
}

TEST(Weights, CompressionRoundsTheOperandsButNotTheWeights) {
  on_ranks(2, [](Communicator& comm) {
    std::vector<float> values(100, 1.001F);
    const float weight = comm.rank() == 0 ? 1025 : -1024;
    comm.compressed<stretto::bf16>().all_reduce(values, weighted_sum(&weight));
    EXPECT_EQ(values, std::vector<float>(100, 1));
  });
}

TEST(Weights, AStreamIsWeighedToo) {
  on_ranks(2, [](Communicator& comm) {
    std::array values{1, 2};
    comm.push(values, 0);
    comm.reduce(stretto::FromStream<int>{0, 2}, values, weighted_sum(3 + comm.rank()), 0);
    EXPECT_EQ(values[1], comm.rank() == 0 ? 14 : 2);
  });
}

TEST(Weights, InC) {
  const auto body = [](stretto_comm* comm, void* /*context*/) {
    int rank = stretto_rank(comm);
    int value = 10;
    int status = stretto_all_reduce(comm, &value, &value, 1, STRETTO_I32,
                                    {STRETTO_WEIGHTED_SUM, rank + 1.0, nullptr, nullptr}, nullptr);
    EXPECT_EQ(value, 60);
    status |= stretto_all_reduce(comm, &value, &value, 1, STRETTO_I32,
                                 {STRETTO_WEIGHTED_SUM_AT, 1, nullptr, &rank}, nullptr);
    EXPECT_EQ(value, 180);
    return status;
  };
  stretto_options options{};
  options.transport = "threads";
  EXPECT_EQ(stretto_run_threads(3, body, nullptr, &options), STRETTO_OK) << stretto_last_error();
}

TEST(Weights, MisuseIsRefusedAndAnotherOperatorIsAMismatch) {
  on_ranks(2, [](Communicator& comm) {
    std::array values{1, 2};
    const auto is_refused = [](const std::string& words, const std::function<void()>& call) {
      return fails_with(ErrorCode::invalid_argument, {words}, call);
    };
    for (const double weight : {0.5, 0x1p64, -0x1p64, std::nan("")}) {
      EXPECT_TRUE(is_refused("a weight of i32 must be a whole number",
                             [&] { comm.all_reduce(values, weighted_sum(weight)); }));
    }
    EXPECT_TRUE(is_refused("address is null",
                           [&] { comm.all_reduce(values, weighted_sum<int>(nullptr)); }));
    EXPECT_TRUE(is_refused("op weighted_sum is not defined on bool",
                           [&] { comm.all_reduce(std::array{true}, weighted_sum(1)); }));
    EXPECT_TRUE(
        is_refused("needs ranks", [&] { comm.combine(values, values, values, weighted_sum(1)); }));
    EXPECT_TRUE(is_refused("needs ranks", [&] {
      std::array replicas{values, values};
      stretto::all_reduce_replicas(replicas, weighted_sum(1));
    }));
    EXPECT_TRUE(
        fails_with(ErrorCode::mismatch, {"operator is weighted_sum on rank 0 but sum"}, [&] {
          comm.all_reduce(std::array<stretto::f16, 9>{},
                          comm.rank() == 0 ? weighted_sum(1) : stretto::sum);
        }));
  });
}

}  // namespace
}  // namespace test
