#include "tests/support/ranks.hpp"

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <optional>
#include <utility>

namespace test {
namespace {

// Kept open, so that each test's communicators share its connections.
Communicator* job = nullptr;

class FailurePrinter : public testing::EmptyTestEventListener {
  void OnTestPartResult(const testing::TestPartResult& result) override {
    if (result.failed()) std::cerr << "rank " << job->rank() << ": " << result << '\n';
  }
};

// What on_ranks has done in the current test.
bool has_run = false;
std::optional<int> smallest_passed_over;

// Listeners hear of a test's end in reverse order, so the printers report this skip.
class SkipReporter : public testing::EmptyTestEventListener {
  void OnTestEnd(const testing::TestInfo& /*test*/) override {
    const std::optional<int> needed = std::exchange(smallest_passed_over, std::nullopt);
    if (!std::exchange(has_run, false) && needed) {
      GTEST_SKIP() << "needs " << *needed << " ranks, and the job has " << job->size();
    }
  }
};

}  // namespace

void on_ranks(int size, const Body& body, const stretto::Options& options) {
  if (job == nullptr) {
    stretto::run_threads(size, body, options);
  } else if (size <= job->size()) {
    has_run = true;
    if (auto comm = Communicator::world(options).split(job->rank() < size ? 0 : -1)) body(*comm);
    job->barrier();
  } else {
    smallest_passed_over = std::min(size, smallest_passed_over.value_or(size));
  }
}

void on_sizes(const std::vector<int>& sizes, const Body& body, const stretto::Options& options) {
  for (const int size : sizes) on_ranks(size, body, options);
}

int run_all(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  setenv("STRETTO_TIMEOUT", "120", 0);
  const bool is_launched =
      std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr || std::getenv("PMI_SIZE") != nullptr;
  if (!is_launched) return RUN_ALL_TESTS();

  Communicator world = Communicator::world();
  job = &world;
  testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
  if (world.rank() == 0) {
    listeners.Append(new SkipReporter);
    std::cout << world.size() << " processes on " << world.transport() << '\n';
  } else {
    delete listeners.Release(listeners.default_result_printer());
    delete listeners.Release(listeners.default_xml_generator());
    listeners.Append(new FailurePrinter);
  }
  const int status = RUN_ALL_TESTS();
  job = nullptr;
  return status;
}

testing::AssertionResult fails_with(ErrorCode code, const std::vector<std::string>& words,
                                    const std::function<void()>& call) {
  try {
    call();
  } catch (const stretto::Error& error) {
    const std::string text = error.what();
    if (error.code() != code) {
      return testing::AssertionFailure()
             << "code " << static_cast<int>(error.code()) << ": " << text;
    }
    for (const std::string& word : words) {
      if (text.find(word) == std::string::npos) {
        return testing::AssertionFailure() << "no '" << word << "' in: " << text;
      }
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "it succeeded";
}

}  // namespace test
