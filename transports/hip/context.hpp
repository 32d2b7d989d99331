// A context holds all that a process has made on a device. The program may destroy it, as
// hipDeviceReset does, and then no handle that was made in it may be used, or even released.
#pragma once

#include <cstdint>

namespace stretto::detail {

class Context {
 public:
  /// The one in which this thread has just made something.
  static Context current();
  [[nodiscard]] bool is_alive() const;

 private:
  Context(void* witness, std::uint64_t id) : witness_(witness), id_(id) {}

  /// Its number is never used again, though its address may be. Null if none could be had.
  void* witness_;
  std::uint64_t id_;
};

}  // namespace stretto::detail
