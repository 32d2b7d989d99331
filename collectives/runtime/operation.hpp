#pragma once

#include <array>
#include <exception>
#include <functional>
#include <memory>
#include <thread>

#include "collectives/devices/card_buffers.hpp"
#include "collectives/devices/site.hpp"
#include "collectives/devices/window.hpp"
#include "collectives/runtime/checks.hpp"
#include "collectives/runtime/message.hpp"
#include "support/bytes.hpp"
#include "support/system.hpp"

namespace stretto::detail {

class Group;

/// A longer message goes in chunks of this length.
inline constexpr std::size_t longest_message_bytes = 16 * mib;

/// One direction of a point-to-point call.
struct Flow {
  Transfer transfer;

  // For one that goes in chunks. Lengths are in bytes of the caller's buffer.
  std::size_t done = 0;
  std::size_t total = 0;
  std::size_t chunk_bytes = 1;
  int tag = 0;
  bool has_chunk = false;
  Scratch narrowed;
  std::array<Window, 2> windows;
  /// The chunks of a plain send, which all start at once so that the receiver can finish alone.
  std::vector<Transfer> ahead;

  void reset(int device) {
    done = total = 0;
    has_chunk = false;
    ahead.clear();
    windows = {Window(device), Window(device)};
  }
  /// For the current chunk, or one so far ahead of it.
  Window& window(std::size_t ahead = 0) {
    return windows[((done == 0 ? 0 : done / chunk_bytes) + ahead) % 2];
  }
};

/// How long an operation has gone without progress, and what has been done about it.
struct Stall {
  std::uint64_t activity = UINT64_MAX;
  Clock::time_point since = {};
  Clock::duration next_query = {};
  bool has_called_roll = false;
  bool has_warned = false;
};

/// A call in progress. Operations are pooled, and guarded by their fabric's lock.
struct Operation {
  enum class State : std::uint8_t {
    finished,  // or not started
    running,
    continuing,  // has succeeded, and its continuation has yet to return
  };

  Operation* next = nullptr;
  Group* group = nullptr;
  State state = State::finished;

  Call call;
  Extras extras;
  std::shared_ptr<const void> function;  // a user's operator, if the caller has returned
  Collective collective{};
  Shape shape;
  Site site;
  CardBuffers card_buffers;

  Flow send;
  Flow receive;
  int pending = 0;          // transfers
  bool is_stepped = false;  // Group::step ends it, and not its last transfer
  std::uint64_t activity = 0;
  Stall stall;

  Status status;
  std::exception_ptr error;
  std::function<void()> continuation;
  std::thread::id continuing_on;
  int pins = 0;
  bool is_abandoned = false;  // its request is gone, so the last pin releases it
  int exceptions_at_start = 0;
};

}  // namespace stretto::detail
