// The model is as strict as the engine, and the driver reports what an engine does wrong.
#include "tests/transports/cclo/support.hpp"

namespace test {
namespace {

using stretto::cclo::a_is_stream;
using stretto::cclo::c_is_stream;

constexpr std::uint32_t full = 64 * 1024 / 4;  // a receive buffer, in i32

/// Two engines that one thread drives with raw calls.
class Strictness : public testing::Test {
 protected:
  Strictness() {
    on_threads(2, [&](Communicator& comm) {
      engines_[comm.rank()].emplace(open_model(), roster_of(comm));
    });
  }

  Engine& engine(int rank) { return *engines_[rank]; }

  EngineCall call(Opcode opcode, std::uint32_t count, std::uint32_t peer = 0, std::uint32_t tag = 0,
                  std::uint32_t streams = 0) {
    return {opcode,
            count,
            engine(0).packet_record(),
            peer,
            0,
            tag,
            engine(0).record_of(Arithmetic::i32),
            0,
            streams,
            1U << 28,
            0,
            1U << 29};
  }

  void run(int rank, const EngineCall& call) { engine(rank).run(call, Timeout(1)); }

  testing::AssertionResult is_defect(int rank, const EngineCall& call, const std::string& words) {
    return fails_with(ErrorCode::system, {"the model", words}, [&] { run(rank, call); });
  }

 private:
  std::array<std::optional<Engine>, 2> engines_;
};

TEST_F(Strictness, RendezvousAndBarrier) {
  EXPECT_TRUE(is_defect(0, call(Opcode::send, (1U << 28) + 1, 1), "eager limit"));
  EXPECT_TRUE(is_defect(1, call(static_cast<Opcode>(12), 0), "barrier"));
}

TEST_F(Strictness, ALongBroadcastFromTheLastRank) {
  run(0, call(Opcode::bcast, full + 1, 0));
  EXPECT_TRUE(is_defect(1, call(Opcode::bcast, full + 1, 1), "repeats the first"));
}

TEST_F(Strictness, AnAllReduceWithAnEmptyChunk) {
  EXPECT_TRUE(is_defect(0, call(Opcode::all_reduce, 1), "piece of 1 elements"));
  EXPECT_TRUE(is_defect(1, call(Opcode::all_reduce, full + 1), "piece of 1 elements"));
}

TEST_F(Strictness, MoreThanTheReceiveBuffersHold) {
  EXPECT_TRUE(is_defect(0, call(Opcode::reduce, 20 * full, 0), "cannot hold it"));
  EXPECT_TRUE(is_defect(1, call(Opcode::reduce, 20 * full, 0), "no receive buffer"));
}

TEST_F(Strictness, TagsOutOfOrderAndTheWildcard) {
  for (const int rank : {0, 1}) run(rank, call(Opcode::send, 1, 1 - rank, 5));
  EXPECT_TRUE(is_defect(0, call(Opcode::recv, 1, 1, 6), "behind a message with tag 0x5"));
  EXPECT_TRUE(is_defect(1, call(Opcode::recv, 1, 0, untagged), "behind a message with tag 0x5"));
}

TEST_F(Strictness, AMessageAheadOfACollectiveOrLongerThanItsReceive) {
  for (const int rank : {0, 1}) run(rank, call(Opcode::send, 2, 1 - rank, untagged));
  EXPECT_TRUE(is_defect(0, call(Opcode::bcast, 2, 1), "another communicator or operation"));
  EXPECT_TRUE(is_defect(1, call(Opcode::recv, 1, 0, 3), "longer than its receive"));
}

TEST_F(Strictness, TwoCommunicatorsWithOneSequence) {
  // Each sends as rank 0 of its own.
  EngineCall send = call(Opcode::send, 1, 1);
  send.communicator = engine(0).record_for(std::array{0, 1}, 0);
  run(0, send);
  EngineCall receive = call(Opcode::recv, 1, 0);
  receive.communicator = engine(1).record_for(std::array{1, 0}, 1);
  EXPECT_TRUE(is_defect(1, receive, "another communicator"));
}

TEST_F(Strictness, ASendToItselfAndAStreamIdPastTheLast) {
  EXPECT_TRUE(is_defect(0, call(Opcode::send, 1, 0), "address 0"));
  EXPECT_TRUE(is_defect(1, call(Opcode::send, 1, 0, 247, c_is_stream), "stream id 247"));
}

TEST_F(Strictness, PartOfAStreamsWordAndAnEditedRecord) {
  EXPECT_TRUE(is_defect(0, call(Opcode::copy, 4, 0, 0, a_is_stream), "whole words"));
  run(1, call(Opcode::copy, 4));
  engine(1).device().write_register(engine(1).record_of(Arithmetic::i32), 8);
  EXPECT_TRUE(is_defect(1, call(Opcode::copy, 4), "cached"));
}

TEST_F(Strictness, ASecondInitialisationAndMemoryThatIsNotThere) {
  EXPECT_TRUE(fails_with(ErrorCode::system, {"initialised again"},
                         [&] { engine(0).device().write_register(at::buffer_count, 0); }));
  EngineCall copy = call(Opcode::copy, 4);
  copy.c = std::uint64_t{1} << 40;
  EXPECT_TRUE(is_defect(1, copy, "outside the card's memory"));
}

TEST_F(Strictness, ACodeIsPutIntoWordsAndAHungCallMeetsItsDeadline) {
  const auto unknown = [&] { run(0, call(static_cast<Opcode>(99), 0)); };
  EXPECT_TRUE(fails_with(ErrorCode::system, {"code 0x4000 (call not implemented)"}, unknown));
  EXPECT_TRUE(fails_with(ErrorCode::system, {"0x4000"}, [&] { run(0, call(Opcode::copy, 1)); }));
  EXPECT_EQ(describe_code(0x94000001),
            "code 0x94000001 (DMA mismatch, DMA tag wrong, unknown bit 28, dropped by a reset)");
  EXPECT_TRUE(fails_with(ErrorCode::timeout, {"has not ended its recv within 0.05 s"},
                         [&] { engine(1).run(call(Opcode::recv, 1), Timeout(0.05)); }));
}

}  // namespace
}  // namespace test
