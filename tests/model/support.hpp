#pragma once

#include <gtest/gtest.h>

#include "tests/model/checker.hpp"
#include "transports/shared/control.hpp"

namespace model {

using namespace stretto::detail;

inline Control make_control(int ranks) { return {allocate(Control::bytes_for(ranks)), ranks}; }

/// Repeats `is_done` as a waiting rank does: it arms its doorbell, looks once more, and sleeps.
template <class Look>
void sleep_until(const Control& control, int rank, Look is_done) {
  for (bool done = is_done(); !done;) {
    control.arm(rank);
    done = is_done();
    control.sleep(rank, done ? 0 : 1);
  }
}

inline testing::AssertionResult is_none(const std::string& fault) {
  return fault.empty() ? testing::AssertionSuccess() : testing::AssertionFailure() << fault;
}

inline testing::AssertionResult is_a(const char* kind, const std::string& fault) {
  if (fault.starts_with(kind)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << (fault.empty() ? "no fault was found" : fault);
}

}  // namespace model
