// Messages on one host: flow control, pipes, and a sender that stops in the middle of one.
#include <array>
#include <cstring>

#include "tests/support/processes.hpp"
#include "tests/support/trial.hpp"
#include "tests/transports/milestone.hpp"
#include "tests/transports/tripwire.hpp"

namespace test {
namespace {

using namespace std::chrono_literals;

/// Few enough to be copied straight into a cell of the inbox, while the sender holds its ticket.
constexpr std::size_t count_in_cell = 200;

/// Each burst of these lengths fills the allowance, in which a message counts for at least 64
/// bytes.
std::vector<std::vector<std::size_t>> bursts_that_fill_the_allowance() {
  constexpr std::size_t allowance = 4 << 20;
  constexpr std::size_t eager_limit = 16 << 10;
  const auto charge = [](std::size_t bytes) { return std::max<std::size_t>(bytes, 64); };
  std::vector<std::vector<std::size_t>> bursts;
  for (const std::size_t bytes : {0UL, 1UL, 65UL, 8000UL, eager_limit})
    bursts.emplace_back(allowance / charge(bytes), bytes);
  for (std::size_t bytes = 0, room = 0; bytes <= eager_limit; room -= charge(bytes++)) {
    if (charge(bytes) > room) {
      bursts.emplace_back();
      room = allowance;
    }
    bursts.back().push_back(bytes);
  }
  return bursts;
}

// The sender does nothing but send, so it has no other occasion to read its returned credit.
TEST(FlowControl, TheAllowanceHoldsAgainAndAgainWhileTheReceiverIsOutsideTheLibrary) {
  const auto bursts = bursts_that_fill_the_allowance();
  const Bytes source = random_elements(STRETTO_U8, 17 << 10, 1);
  for (const bool are_threads : {false, true}) {
    const Milestone sent;
    const Milestone received;
    const auto body = [&](Communicator& comm) {
      Bytes got(source.size());
      for (int turn = 0; turn < std::ssize(bursts); ++turn) {
        comm.rank() == 0 ? received.await(turn) : sent.await(turn + 1);
        for (std::size_t i = 0; i < bursts[turn].size(); ++i) {
          const std::span message(&source[i % 1000], bursts[turn][i]);
          if (comm.rank() == 0) {
            comm.send(message, 1);
          } else if (comm.recv(got, 0).count != message.size() ||
                     std::memcmp(got.data(), message.data(), message.size()) != 0) {
            ADD_FAILURE() << "message " << i << " of burst " << turn;
          }
        }
        (comm.rank() == 0 ? sent : received).reach();
      }
    };
    are_threads ? in_child([&] { stretto::run_threads(2, body); }) : Job(2).run(body);
  }
}

/// Rank 2 stops while it copies a message into rank 0's inbox, and goes on once `meanwhile` has
/// ended on ranks 0 and 1. Before that, those two go round that inbox several times.
void with_stopped_sender(const Body& meanwhile, const Body& afterwards) {
  const Milestone started;
  const Milestone stopped;
  const Milestone released;
  Job(3).run([&](Communicator& comm) {
    std::optional<Communicator> pair = comm.split(comm.rank() < 2 ? 0 : -1);
    started.reach_and_await(3);
    if (pair) {
      stopped.await();
      for (int i = 0; i < 300; ++i) {
        std::array got{-1};
        pair->send_recv(std::array{i}, 1 - pair->rank(), got, 1 - pair->rank());
        EXPECT_EQ(got[0], i);
      }
      meanwhile(comm);
      released.reach();
    } else {
      const Tripwire<int> message(count_in_cell, 7, [&] {
        stopped.reach();
        released.await(2);
      });
      comm.send(message.elements(), 0);
    }
    afterwards(comm);
  });
}

TEST(StoppedSender, BlocksNobodyAndItsMessageKeepsItsPlace) {
  with_stopped_sender([](Communicator& /*comm*/) {},
                      [](Communicator& comm) {
                        if (comm.rank() == 2) comm.send(std::array{8}, 0);
                        if (comm.rank() != 0) return;
                        std::vector<int> got(count_in_cell);
                        comm.recv(got, 2);
                        EXPECT_TRUE(got == std::vector<int>(count_in_cell, 7));
                        EXPECT_EQ(comm.recv(got, 2).count, 1U);
                      });
}

TEST(StoppedSender, IsTheOneBlamed) {
  const Milestone arrived;
  with_stopped_sender(
      [&](Communicator& comm) {
        stretto::Request barrier = comm.async().barrier();
        arrived.reach_and_await(2);
        if (comm.rank() == 0) comm.set_timeout(100ms);
        EXPECT_TRUE(
            fails_with(ErrorCode::timeout, {": rank 2 has not arrived"}, [&] { barrier.wait(); }));
      },
      [](Communicator& /*comm*/) {});
}

TEST(StoppedSender, IsShrunkAwayAndLearnsItLater) {
  with_stopped_sender(
      [](Communicator& comm) {
        if (comm.rank() == 0) {
          // The only short timeout starts once rank 1 has joined.
          EXPECT_TRUE(fails_with(ErrorCode::aborted, {"rank 1 is shrinking"},
                                 [&] { comm.recv(std::array{0}, 1); }));
          comm.set_timeout(2s);
        }
        Communicator survivors = comm.shrink();
        survivors.set_timeout(120s);
        EXPECT_EQ(survivors.size(), 2);
        EXPECT_TRUE(passes(survivors, {.count = 100000}));
      },
      [](Communicator& comm) {
        if (comm.rank() != 2) return;
        EXPECT_TRUE(fails_with(ErrorCode::timeout, {"gone on without rank 2"},
                               [&] { (void)comm.shrink(); }));
      });
}

TEST(Pipes, AReceiverFinishesAnAllocatedMessageWithoutItsSender) {
  const Bytes source = random_elements(STRETTO_U8, 5'000'001, 2);
  const Milestone received;
  Job(2).run([&](Communicator& comm) {
    stretto::Buffer<std::byte> buffer = comm.allocate<std::byte>(source.size());
    if (comm.rank() == 0) {
      std::memcpy(buffer.data(), source.data(), source.size());
      stretto::Request send = comm.async().send(buffer, 1);
      received.await();
      send.wait();
    } else {
      comm.recv(buffer, 0);
      received.reach();
      EXPECT_EQ(std::memcmp(buffer.data(), source.data(), source.size()), 0);
    }
  });
}

TEST(Pipes, BuffersThatChangeHandsCarryTheRightBytes) {
  const Bytes source = random_elements(STRETTO_U8, 1 << 21, 3);
  Job(3).run([&](Communicator& comm) {
    Bytes got(source.size());
    for (std::uint64_t step = 0; step < 1000; ++step) {
      const int sender = static_cast<int>(mix(step) % 3);
      const int receiver = static_cast<int>((sender + 1 + mix(step + 1) % 2) % 3);
      const std::size_t bytes = mix(step + 2) % (std::size_t{2048} << mix(step + 3) % 10);
      const auto message = std::span(source).subspan(step, bytes);
      if (comm.rank() == sender) comm.send(message, receiver);
      if (comm.rank() != receiver) continue;
      ASSERT_EQ(comm.recv(got, sender).count, bytes);
      ASSERT_EQ(std::memcmp(got.data(), message.data(), bytes), 0) << "in step " << step;
    }
  });
}

}  // namespace
}  // namespace test
