#include "tests/support/trial.hpp"
#include "tests/support/variable.hpp"

namespace test {
namespace {

void expect_refused(const char* name, const char* value, ErrorCode code,
                    std::vector<std::string> words) {
  const Variable variable(name, value);
  words.emplace_back(value);
  EXPECT_TRUE(fails_with(code, words, [] { Communicator::world(); }));
  EXPECT_TRUE(fails_with(code, words, [] { stretto::run_threads(2, [](Communicator&) {}); }));
}

TEST(Settings, ABadValueListsTheGoodOnes) {
  const ErrorCode bad = ErrorCode::invalid_argument;
  expect_refused("STRETTO_ORDER", "tree", bad, {"STRETTO_ORDER", "fixed, any"});
  expect_refused("STRETTO_ALGORITHM", "fast", bad, {"auto", "halving_doubling"});
  expect_refused("STRETTO_PROGRESS_THREAD", "yes", bad, {"0, 1"});
  for (const char* value : {"soon", "-1", "5s", "nan"})
    expect_refused("STRETTO_TIMEOUT", value, bad, {"seconds"});
  expect_refused("STRETTO_TRANSPORT", "pigeon", ErrorCode::unavailable, {"threads, shm, ucx, mpi"});
}

TEST(Settings, CodeWinsOverAVariableWhichFillsTheRest) {
  const Variable transport("STRETTO_TRANSPORT", "shm");
  const Variable algorithm("STRETTO_ALGORITHM", "halving_doubling");
  stretto::run_threads(2,
                       [](Communicator& comm) {
                         EXPECT_TRUE(passes(comm, {}));
                         EXPECT_EQ(comm.transport(), "shm");
                         EXPECT_EQ(comm.last_algorithm(), "direct_exchange");
                       },
                       {.algorithm = "direct_exchange"});
}

TEST(Settings, TimeoutsOfZeroAndOfAgesBothWait) {
  for (const double seconds : {0.0, 1e300}) {
    stretto::run_threads(2,
                         [](Communicator& comm) {
                           if (comm.rank() == 0) usleep(20000);
                           EXPECT_TRUE(passes(comm, {}));
                         },
                         {.timeout = std::chrono::duration<double>(seconds)});
  }
}

}  // namespace
}  // namespace test
