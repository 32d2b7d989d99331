// CCLO_EMULATOR names ACCL's cclo_emu, and CCLO_TRANSCRIPT a recording of it in JSON lines.
#include <spawn.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>

#include "tests/transports/cclo/proof.hpp"
#include "tests/transports/cclo/stand_in.hpp"

namespace test {
namespace {

using nlohmann::json;

constexpr std::size_t emulated_buffer_bytes = 1024;

TEST(EmulatorDevice, RunsEachOperationAsOneEngineCall) {
  const std::vector<StandIn> engines = with_stand_ins(2, [] {
    on_cclo(2, [](Communicator& comm) {
      for (const stretto_kind kind : data_kinds())
        EXPECT_TRUE(passes(comm, {kind, 9, STRETTO_I32}));
    });
  });
  for (auto opcode = static_cast<int>(Opcode::bcast); opcode <= 11; ++opcode) {
    EXPECT_EQ(engines[0].calls.at(static_cast<Opcode>(opcode)), 1) << opcode;
  }
  EXPECT_FALSE(engines[0].calls.contains(Opcode::copy));
}

TEST(EmulatorDevice, CarriesMessagesAndRefusesASecondStart) {
  with_stand_ins(2, [] {
    on_cclo(2, [](Communicator& comm) { prove_the_rest(comm, emulated_buffer_bytes); });
    EXPECT_TRUE(fails_with(ErrorCode::unavailable, {"has been used before"},
                           [] { on_cclo(2, [](Communicator&) {}); }));
  });
}

TEST(EmulatorDevice, SaysWhenNoneAnswers) {
  const std::string port = std::to_string(free_ports(1));
  const Variable device("STRETTO_CCLO_DEVICE", "emulator:" + port);
  const Variable timeout("STRETTO_TIMEOUT", "1");
  EXPECT_TRUE(fails_with(ErrorCode::unavailable, {"no emulator has answered", port},
                         [] { on_cclo(1, [](Communicator&) {}); }));
  const Variable too_high("STRETTO_CCLO_DEVICE", "emulator:65535");
  EXPECT_TRUE(
      fails_with(ErrorCode::unavailable, {"65535"}, [] { on_cclo(1, [](Communicator&) {}); }));
}

TEST(Transcript, IsWhatTheModelAnswers) {
  const char* path = std::getenv("CCLO_TRANSCRIPT");
  if (path == nullptr) GTEST_SKIP() << "CCLO_TRANSCRIPT names no recording of ACCL's emulator";
  std::vector<StandIn> engines = StandIn::make(2);
  std::ifstream file(path);
  int compared = 0;
  for (std::string text; std::getline(file, text);) {
    const json line = json::parse(text);
    // Whether a poll comes too early depends on timing.
    if (line["request"]["type"] == 6 && line["reply"]["status"] == 1) continue;
    for (int turn = 0; turn < 4; ++turn) {
      for (StandIn& engine : engines) engine.tick();
    }
    EXPECT_EQ(engines.at(line["rank"]).answer(line["request"]), line["reply"]) << text;
    ++compared;
  }
  EXPECT_GT(compared, 0);
}

/// The ranks, and the emulator's network stack.
class RealEmulator : public testing::TestWithParam<std::tuple<int, const char*>> {
 protected:
  void SetUp() override {
    const char* program = std::getenv("CCLO_EMULATOR");
    if (program == nullptr) GTEST_SKIP() << "CCLO_EMULATOR does not name ACCL's cclo_emu";
    const auto [ranks, stack] = GetParam();
    const std::string port = std::to_string(free_ports(4 * ranks));
    for (int rank = 0; rank < ranks; ++rank) {
      std::vector<std::string> words{
          program, "-s", std::to_string(ranks), "-r", std::to_string(rank), "-p", port,
          "-c",    stack};
      std::vector<char*> arguments(words.size() + 1);
      std::ranges::transform(words, arguments.begin(),
                             [](std::string& word) { return word.data(); });
      pid_t child = 0;
      ASSERT_EQ(posix_spawn(&child, program, nullptr, nullptr, arguments.data(), environ), 0);
      children_.push_back(child);
    }
    device_.emplace("STRETTO_CCLO_DEVICE", "emulator:" + port);
  }

  void TearDown() override {
    for (const pid_t child : children_) {
      EXPECT_EQ(kill(child, SIGKILL), 0);
      EXPECT_EQ(waitpid(child, nullptr, 0), child);
    }
  }

  static void run(const Body& body, stretto::Order order = stretto::Order::fixed) {
    on_cclo(std::get<0>(GetParam()), body, order);
  }

 private:
  std::vector<pid_t> children_;
  std::optional<Variable> device_;
};

INSTANTIATE_TEST_SUITE_P(Accl, RealEmulator,
                         testing::Values(std::tuple(2, "tcp"), std::tuple(3, "udp"),
                                         std::tuple(4, "tcp")),
                         [](const auto& parameter) {
                           return std::to_string(std::get<0>(parameter.param)) +
                                  std::get<1>(parameter.param);
                         });

TEST_P(RealEmulator, Collectives) {
  run([](Communicator& comm) { prove_collectives(comm, emulated_buffer_bytes); });
}

TEST_P(RealEmulator, MessagesTypesAndCommunicators) {
  run([](Communicator& comm) { prove_the_rest(comm, emulated_buffer_bytes); });
}

TEST_P(RealEmulator, CardMemoryAndKernels) {
  run(
      [](Communicator& comm) {
        prove_card_memory(comm, emulated_buffer_bytes);
        prove_kernels(comm);
      },
      stretto::Order::any);
}

}  // namespace
}  // namespace test
