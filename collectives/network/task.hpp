#pragma once

#include <algorithm>

#include "support/list.hpp"
#include "support/short_lock.hpp"

namespace stretto::detail {

class Link;

/// Work that any waiting thread may move on: a communicator's collectives, a message in chunks, or
/// a continuation.
class Task : public Listed<Task> {
 public:
  /// Called with the fabric's lock, which it releases for anything long. So it may be called again
  /// meanwhile, and then does nothing. It wakes itself if it wants another turn, and may poll
  /// `patience` times before it gives up. True if anything moved.
  virtual bool take_turn(Lock& lock, unsigned patience) = 0;
  /// If it has stalled, and all that it waits for comes by one link. Also with the lock.
  [[nodiscard]] virtual Link* awaited_link() const { return nullptr; }

 protected:
  ~Task() = default;
};

/// A task's stretch without the lock.
class Working {
 public:
  /// `is_working` is true meanwhile.
  Working(Lock& lock, bool& is_working) : flag_(is_working), unlocked_(lock) {}

 private:
  struct Flag {
    explicit Flag(bool& flag) : is_set(flag = true) {}
    Flag(const Flag&) = delete;
    Flag& operator=(const Flag&) = delete;
    ~Flag() { is_set = false; }
    bool& is_set;
  };

  CriticalSection section_;
  Flag flag_;
  Unlocked unlocked_;
};

/// The tasks of a fabric that want a turn.
class TaskList {
 public:
  /// So that a poll costs the same with ten thousand tasks as with ten.
  static constexpr std::size_t turns_per_poll = 8;

  [[nodiscard]] std::size_t size() const { return tasks_.size(); }

  void wake(Task& task) {
    if (!tasks_.holds(&task)) tasks_.push(&task);
  }
  void remove(Task& task) {
    if (tasks_.holds(&task)) tasks_.remove(&task);
  }

  /// Gives a turn to each of the first `most`, but for one that has just had its own.
  bool run(Lock& lock, std::size_t most, const Task* except) {
    bool advanced = false;
    for (most = std::min(most, size()); most > 0 && !tasks_.empty(); --most) {
      Task* task = tasks_.pop();
      if (task == except) {
        tasks_.push(task);
      } else {
        advanced |= task->take_turn(lock, 0);
      }
    }
    return advanced;
  }

 private:
  List<Task> tasks_;
};

}  // namespace stretto::detail
