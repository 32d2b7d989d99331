// Runs a test body on several ranks of whichever transport STRETTO_TRANSPORT picks: as threads, or
// under mpirun as the first processes of the job.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <stretto/stretto.hpp>
#include <string>
#include <vector>

namespace test {

using stretto::Communicator;
using stretto::ErrorCode;
using Body = std::function<void(Communicator&)>;

/// Under mpirun, a size beyond the job's is passed over. A test with no other size is skipped.
void on_ranks(int size, const Body& body, const stretto::Options& options = {});
void on_sizes(const std::vector<int>& sizes, const Body& body,
              const stretto::Options& options = {});

/// Runs GoogleTest. Under mpirun, ranks other than the first print only their failures.
int run_all(int argc, char** argv);

/// Succeeds if `call` throws an Error with this code, whose text holds all of `words`.
testing::AssertionResult fails_with(ErrorCode code, const std::vector<std::string>& words,
                                    const std::function<void()>& call);

inline std::vector<int> one_to_nine() { return {1, 2, 3, 4, 5, 6, 7, 8, 9}; }

}  // namespace test
