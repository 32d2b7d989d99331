// The public API on the model, in what the conformance suite cannot see: what ran where.
#include <cmath>
#include <limits>
#include <numeric>
#include <thread>

#include "tests/transports/cclo/proof.hpp"

namespace test {
namespace {

using namespace std::chrono_literals;
using stretto::Order;
using stretto::cclo::Buffer;
using stretto::cclo::Card;

constexpr std::size_t model_buffer_bytes = 64UL * 1024;

TEST(Model, PassesWhatTheEmulatorMust) {
  for (const int size : {2, 3, 4}) {
    on_cclo(size, [](Communicator& comm) {
      prove_collectives(comm, model_buffer_bytes);
      prove_the_rest(comm, model_buffer_bytes);
    });
    on_cclo(
        size,
        [](Communicator& comm) {
          prove_card_memory(comm, model_buffer_bytes);
          prove_kernels(comm);
        },
        Order::any);
  }
}

TEST(Model, JoinsThirtyTwoRanksAndNoMore) {
  on_cclo(32, [](Communicator& comm) {
    for (const stretto_kind kind : {STRETTO_GATHER, STRETTO_ALL_REDUCE}) {
      EXPECT_TRUE(passes(comm, {kind, 40000, STRETTO_I32}));
      EXPECT_EQ(comm.last_algorithm(), "engine");
    }
  });
  EXPECT_TRUE(fails_with(ErrorCode::unavailable, {"at most 32 ranks"},
                         [] { on_cclo(33, [](Communicator&) {}); }));
}

TEST(Model, IsUsedOnlyWhenAskedFor) {
  const auto open = [] { on_cclo(1, [](Communicator&) {}); };
  for (const char* name : {"card", "xrt", "xrt:-1", "emulator:", "emulator:55x"}) {
    const Variable device("STRETTO_CCLO_DEVICE", name);
    EXPECT_TRUE(fails_with(ErrorCode::unavailable, {"xrt:INDEX, emulator:PORT, model"}, open));
  }
  const Variable unset("STRETTO_CCLO_DEVICE", "");
  EXPECT_TRUE(fails_with(ErrorCode::unavailable, {"transport cclo"}, open));
}

/// Returns whether the engine did it.
bool reduces_to(Communicator& comm, stretto::Operator op, float on_last_rank, float expected) {
  std::array value{comm.rank() == comm.size() - 1 ? on_last_rank : 0.0F};
  comm.all_reduce(value, op);
  EXPECT_EQ(std::bit_cast<std::uint32_t>(value), std::bit_cast<std::uint32_t>(expected));
  return comm.last_algorithm() == "engine";
}

TEST(Engine, ReducesFloatsOnlyWhereItKeepsTheBits) {
  for (const Order order : {Order::fixed, Order::any}) {
    for (const int size : {2, 3}) {
      on_cclo(
          size,
          [&](Communicator& comm) {
            EXPECT_EQ(reduces_to(comm, stretto::sum, 1.5F, 1.5F), size == 2 || order == Order::any);
            EXPECT_TRUE(reduces_to(comm, stretto::max, 1.5F, 1.5F));
            EXPECT_FALSE(reduces_to(comm, stretto::min, -1.5F, -1.5F));
            EXPECT_FALSE(reduces_to(comm, stretto::sum, 1e-40F, 1e-40F));
            EXPECT_FALSE(reduces_to(comm, stretto::max, -0.0F, 0.0F));
            EXPECT_FALSE(reduces_to(comm, stretto::max, -std::nanf("7"), std::nanf("")));
          },
          order);
    }
  }
}

TEST(Engine, SumsAnyTwoPlainFloatsAsTheHostDoes) {
  on_cclo(2, [](Communicator& comm) {
    for (std::uint64_t seed = 0; seed < 300; ++seed) {
      // Close to each other, and to the subnormals.
      const auto operand = [&](int rank) {
        const std::uint32_t bits = (20 + seed % 8) << 23 | mix(2 * seed + rank) % 4;
        return std::bit_cast<float>(bits) * (rank == 0 ? 1.0F : -1.0F);
      };
      std::array value{operand(comm.rank())};
      comm.all_reduce(value, stretto::sum);
      EXPECT_EQ(value[0], operand(0) + operand(1));
      EXPECT_EQ(comm.last_algorithm() == "engine", seed % 8 >= 4);
    }
  });
}

TEST(Engine, ThatIsKeptForOneCommunicatorLeavesAnotherToASchedule) {
  on_cclo(2, [](Communicator& comm) {
    Communicator other = comm.duplicate();
    std::array value{1};
    stretto::Request early;
    if (comm.rank() == 0) early = other.async().all_reduce(value, stretto::sum);
    EXPECT_TRUE(passes(comm, {.type = STRETTO_I32}));
    EXPECT_NE(comm.last_algorithm(), "engine");
    comm.rank() == 0 ? static_cast<void>(early.wait()) : other.all_reduce(value, stretto::sum);
    EXPECT_EQ(value[0], 2);
    EXPECT_EQ(other.last_algorithm(), "engine");
  });
}

TEST(Engine, SurvivesAbortsAtAnyMoment) {
  on_cclo(3, [](Communicator& comm) {
    for (std::uint64_t seed = 0; seed < 30; ++seed) {
      Communicator doomed = comm.duplicate();
      comm.barrier();
      const std::jthread aborter([&] {
        std::this_thread::sleep_for(1us * (mix(seed) % 3000));
        if (static_cast<int>(seed % 3) == comm.rank()) doomed.abort();
      });
      EXPECT_TRUE(fails_with(ErrorCode::aborted, {}, [&] {
        for (std::vector<int> values(seed % 2 == 0 ? 5 : 1200000);;)
          doomed.all_reduce(values, stretto::sum);
      }));
      comm.barrier();
      comm.barrier();  // by now every vote and withdrawal has been seen
      EXPECT_TRUE(passes(comm, {.count = 100, .type = STRETTO_I32}));
    }
    EXPECT_TRUE(passes(comm, {.count = 100, .type = STRETTO_I32}));
    EXPECT_EQ(comm.last_algorithm(), "engine");
  });
}

TEST(CardBuffers, GiveWhatHostBuffersDoInEveryKindOfCall) {
  on_cclo(3, [](Communicator& comm) {
    Card card(comm);
    Communicator alone = comm.split(comm.rank()).value();
    const int next = (comm.rank() + 1) % 3;
    const auto compare = [&](std::size_t count, bool is_on_card, auto call) {
      std::vector<int> in(3 * count);
      std::iota(in.begin(), in.end(), comm.rank() * 7);
      std::vector<int> out(in.size(), -1);
      const Buffer<int> card_in = card.allocate<int>(in.size());
      const Buffer<int> card_out = card.allocate<int>(in.size());
      comm.copy(in, card_in);
      comm.copy(out, card_out);
      call(std::span(in), std::span(out), count);
      std::vector<int> got(in.size(), -1);
      is_on_card ? call(card_in, card_out, count) : call(std::span(in), std::span(got), count);
      if (is_on_card) comm.copy(card_out, got);
      EXPECT_TRUE(got == out) << count;
    };
    for (const std::size_t length : {0, 5, 20000, 800000}) {
      const auto check = [&](auto call) { compare(length, length == 5 || comm.rank() != 1, call); };
      check([&](const auto& in, const auto& out, auto) { comm.all_reduce(in, out, stretto::sum); });
      check([&](const auto& in, const auto& out, auto) {
        comm.async().all_reduce(in, out, stretto::min).wait();
      });
      check([&](const auto& in, const auto& out, auto) {
        comm.exclusive_scan(in, out, stretto::sum);
      });
      check([&](const auto& in, const auto& out, auto) { comm.all_to_all(in, out); });
      check([&](const auto& in, const auto& out, auto n) {
        comm.gather(in.subspan(1 % (n + 1), n), out, 2);
      });
      check([&](const auto& in, const auto& out, auto n) {
        comm.reduce_scatter(in, out.subspan(n, n), stretto::max);
      });
      check([&](const auto& in, const auto& out, auto n) {
        comm.send_recv(in.subspan(0, n), next, out, (next + 1) % 3);
      });
      check([&](const auto& in, const auto& out, auto) {
        comm.combine(in, out, out, stretto::product);
      });
      check(
          [&](const auto& in, const auto& out, auto) { alone.all_reduce(in, out, stretto::sum); });
      check([&](const auto& in, const auto& out, auto) {
        comm.copy(in, out);
        stretto::PersistentRequest doubling = comm.persistent().all_reduce(out, stretto::bit_xor);
        doubling.start().wait();
        doubling.start().wait();
      });
    }
  });
}

TEST(CardBuffers, ThatARankDoesNotUseAreLeftAlone) {
  on_cclo(2, [](Communicator& comm) {
    const Buffer<int> out = Card(comm).allocate<int>(2);
    const std::array<std::size_t, 2> counts{1, 1};
    const std::array mine{comm.rank() + 1};
    stretto::Request first = comm.async().gather_v(mine, out, {counts}, 0);
    comm.gather_v(mine, out, {counts}, 1);
    first.wait();
    std::array<int, 2> got{};
    comm.copy(out, got);
    EXPECT_EQ(got, (std::array{1, 2}));
  });
}

TEST(CardBuffers, AreNotTouchedOnceTheirCallHasFailed) {
  on_cclo(2, [](Communicator& comm) {
    Communicator doomed = comm.duplicate();
    const Buffer<int> buffer = Card(comm).allocate<int>(32);
    std::vector<int> values(32, 1);
    comm.copy(values, buffer);
    comm.barrier();
    EXPECT_TRUE(fails_with(ErrorCode::aborted, {}, [&] {
      // Rank 1 votes after rank 0 has given up, but before it has looked at its messages.
      if (comm.rank() == 1) std::this_thread::sleep_for(2ms);
      stretto::Request call = doomed.async().all_reduce(buffer, stretto::sum);
      if (comm.rank() == 0) doomed.abort();
      call.wait();
      doomed.barrier();
    }));
    comm.copy(std::vector<int>(32, 7), buffer);
    EXPECT_TRUE(passes(comm, {STRETTO_SCAN}));
    comm.barrier();
    comm.copy(buffer, values);
    EXPECT_EQ(values, std::vector<int>(32, 7));
  });
}

TEST(Engine, ThatWaitsForAKernelHoldsUpNoRound) {
  on_cclo(2, [](Communicator& comm) {
    Card card(comm);
    const stretto::cclo::Ports ports = card.simulated_ports();
    const Buffer<int> word = card.allocate<int>(16);
    std::array value{1};
    if (comm.rank() == 0) std::this_thread::sleep_for(5ms);
    stretto::Request sum = comm.async().all_reduce(value, stretto::sum);
    if (comm.rank() == 0) {
      sum.wait();
      card.stream_put(word, 1, 0);
    } else {
      const std::jthread loopback([&] { ports.data.write(ports.data.read()); });
      card.pull(word);
      sum.wait();
    }
    EXPECT_EQ(value[0], 2);
  });
}

TEST(CardBuffers, OutliveTheirCommunicatorAndSuitAnother) {
  Buffer<float> buffer;
  on_cclo(1, [&](Communicator& comm) {
    buffer = Card(comm).allocate<float>(3);
    comm.copy(std::vector<float>{1, 2, 3}, buffer);
  });
  on_threads(2, [&](Communicator& comm) {
    std::vector<float> values(3);
    comm.rank() == 0 ? comm.bcast(buffer, 0) : comm.bcast(values, 0);
    EXPECT_TRUE(comm.rank() == 0 || values == (std::vector<float>{1, 2, 3}));
    EXPECT_TRUE(fails_with(ErrorCode::unavailable, {"threads has no card"}, [&] { Card{comm}; }));
  });
}

TEST(CardBuffers, MisuseIsRefused) {
  on_cclo(1, [](Communicator& comm) {
    Card card(comm);
    const Buffer<int> buffer = card.allocate<int>(17);
    const auto is_refused = [](const char* words, const std::function<void()>& call) {
      return fails_with(ErrorCode::invalid_argument, {words}, call);
    };
    EXPECT_TRUE(is_refused("stream 247", [&] { card.stream_put(buffer, 0, 247); }));
    EXPECT_TRUE(is_refused("peer 1", [&] { card.stream_put(buffer, 1, 0); }));
    EXPECT_TRUE(is_refused("whole words", [&] { card.pull(buffer); }));
    EXPECT_TRUE(is_refused("not within", [&] { static_cast<void>(buffer.subspan(10, 8)); }));
    EXPECT_TRUE(is_refused("past the end", [&] { comm.bcast(std::span(buffer.data(), 18), 0); }));
    EXPECT_TRUE(fails_with(ErrorCode::system, {"no room for 8589934592 bytes"},
                           [&] { static_cast<void>(card.allocate<char>(1UL << 33)); }));
    card.lend([&](const stretto::cclo::Loan&) {
      EXPECT_TRUE(
          is_refused("lent", [&] { comm.copy(buffer.subspan(0, 1), buffer.subspan(1, 1)); }));
    });
    comm.set_timeout(50ms);
    EXPECT_TRUE(fails_with(ErrorCode::timeout, {"has not ended its copy"},
                           [&] { card.pull(buffer.subspan(0, 16)); }));
  });
}

}  // namespace
}  // namespace test
