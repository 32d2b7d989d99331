#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <thread>

#include "collectives/runtime/checks.hpp"
#include "collectives/runtime/message.hpp"
#include "support/bytes.hpp"
#include "support/system.hpp"

namespace stretto::detail {

class Group;

/// One direction of a point-to-point call. Compressed, it goes a chunk at a time.
struct Flow {
  Transfer transfer;
  std::size_t done = 0;  // elements
  std::size_t total = 0;
  int remainder_tag = 0;
  bool has_chunk = false;
  Scratch chunk;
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

  Flow send;
  Flow receive;
  int pending = 0;  // transfers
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
