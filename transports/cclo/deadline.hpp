#pragma once

#include <chrono>
#include <string_view>
#include <thread>

#include "support/float_mode.hpp"
#include "support/raise.hpp"
#include "support/system.hpp"

namespace stretto::detail::fpga {

/// Zero waits for ever.
using Timeout = std::chrono::duration<double>;

/// Polls `is_done`, ever less often, and throws "`what` within N s" if that takes too long.
template <class IsDone>
void await(Timeout timeout, std::string_view what, IsDone is_done) {
  using namespace std::chrono_literals;
  const DefaultFloatMode mode;
  if (is_done()) return;
  for (const Clock::time_point start = Clock::now(); !is_done();) {
    const Clock::duration waited = Clock::now() - start;
    if (timeout.count() > 0 && waited > timeout) {
      raise(ErrorCode::timeout, "{} within {:g} s", what, timeout.count());
    }
    if (waited < 2ms) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::min<Clock::duration>(waited / 16, 2ms));
    }
  }
}

}  // namespace stretto::detail::fpga
