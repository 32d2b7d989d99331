#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "collectives/call/descriptions.hpp"
#include "collectives/setup/settings.hpp"
#include "tests/support/trial.hpp"

namespace test {
namespace {

using namespace stretto::detail;

class Tuning : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove(path); }

  void save(const std::string& text) const { std::ofstream(path, std::ios::binary) << text; }

  std::string path = testing::TempDir() + "tuning-" + std::to_string(getpid());
};

// As version 1 was written. Every later release must read it.
const std::string version_one =
    "stretto-tuning 1\n"
    "# transport ranks hosts operation up-to-bytes algorithm\n"
    "threads 3 1 bcast 4000 binomial\n"
    "threads 3 1 all_reduce 400 auto\n"
    "threads 3 1 all_reduce 4000 staged\n"
    "threads 3 1 all_reduce 400000 halving_doubling\n"
    "threads 4 1 gather 4000 binomial\n";

TEST_F(Tuning, ARuleHoldsForItsCommunicatorOperationAndSizes) {
  save(version_one);
  EXPECT_EQ(format_tuning(read_tuning(path)), version_one);
  for (const auto order : {stretto::Order::fixed, stretto::Order::any}) {
    stretto::run_threads(
        3,
        [&](Communicator& comm) {
          const auto algorithm_of = [&](stretto_kind kind, std::size_t count,
                                        Mode mode = Mode::blocking) {
            EXPECT_TRUE(
                passes(comm, {.kind = kind, .count = count, .type = STRETTO_I32, .mode = mode}));
            return comm.last_algorithm();
          };
          const bool is_fixed = order == stretto::Order::fixed;
          EXPECT_EQ(algorithm_of(STRETTO_BCAST, 1000), "binomial");
          EXPECT_EQ(algorithm_of(STRETTO_GATHER, 10), "eager");
          EXPECT_EQ(algorithm_of(STRETTO_ALL_REDUCE, 100), "eager");
          EXPECT_EQ(algorithm_of(STRETTO_ALL_REDUCE, 101), is_fixed ? "staged" : "eager");
          EXPECT_EQ(algorithm_of(STRETTO_ALL_REDUCE, 100000, Mode::persistent),
                    is_fixed ? "halving_doubling" : "direct");
          EXPECT_EQ(algorithm_of(STRETTO_ALL_REDUCE, 100001), "direct");
        },
        {.transport = "threads", .order = order, .tuning = path});
  }
}

TEST_F(Tuning, NoRulesChangeTheBits) {
  const std::vector<std::string_view> algorithms = algorithm_settings();
  for (std::uint64_t seed = 0; seed < 4; ++seed) {
    std::vector<TuningRule> rules;
    for (unsigned kind = 0; kind < STRETTO_SCATTER_V; ++kind) {
      for (const std::size_t bytes : {50, 3000, 1000000}) {
        rules.push_back(
            {"threads", 5, 1, kind, bytes,
             std::string(algorithms[mix(seed * 99 + rules.size()) % algorithms.size()])});
      }
    }
    save(format_tuning(rules));
    stretto::run_threads(5,
                         [&](Communicator& comm) {
                           for (std::uint64_t call = 0; call < 100; ++call)
                             EXPECT_TRUE(passes(comm, random_trial(seed * 100 + call, 5, 5000)));
                         },
                         {.transport = "threads", .tuning = path});
  }
}

TEST_F(Tuning, AFileAsAnEditorSavesItIsTheSame) {
  save(
      "\xEF\xBB\xBF# ours\r\n\r\nstretto-tuning\t1\r\nthreads,3,1,bcast,4000,\"binomial\" # "
      "why\r\n");
  EXPECT_EQ(read_tuning(path),
            (std::vector<TuningRule>{{"threads", 3, 1, STRETTO_BCAST, 4000, "binomial"}}));
}

TEST_F(Tuning, AFaultIsNamedWithItsLine) {
  const auto is_refused = [&](const std::vector<std::string>& words) {
    return fails_with(ErrorCode::invalid_argument, words,
                      [&] { stretto::run_threads(2, [](Communicator&) {}, {.tuning = path}); });
  };
  EXPECT_TRUE(is_refused({path, "No such file"}));
  const std::string head = "stretto-tuning 1\n\n";
  for (const auto& [text, words] : std::vector<std::pair<std::string, std::string>>{
           {"", "starts with 'stretto-tuning 1'"},
           {"{}", "line 1"},
           {"stretto-tuning 2\n", "version 2 needs a later"},
           {head + "shm 2 1 bcast 64\n", "line 3: a rule is"},
           {head + "shm 0 1 bcast 64 auto\n", "ranks '0'"},
           {head + "shm 2 1 bcast 4K auto\n", "bytes '4K'"},
           {head + "shm 2 1 gather_v 64 auto\n", "'gather_v' is not one of"},
           {head + "shm 2 1 bcast 64 quick\n", "'quick' is not one of"},
           {head + "shm 2 1 bcast 64 auto\nshm 2 1 bcast 64 eager\n", "two rules"},
           {std::string("s\0t\0", 4), "not UTF-8"},
           {std::string(2 << 20, '#'), "longer than 1 MiB"}}) {
    save(text);
    EXPECT_TRUE(is_refused({path, words}));
  }
}

}  // namespace
}  // namespace test
