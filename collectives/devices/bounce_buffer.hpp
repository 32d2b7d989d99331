#pragma once

#include <memory>

#include "support/bytes.hpp"
#include "support/gpu.hpp"

namespace stretto::detail {

/// Host memory from the process's pool, through which part of a caller's buffer passes. For a
/// buffer on a GPU it is pinned, and has a GPU stream of its own for the copies. Waits for those
/// block, so callers keep them short.
class BounceBuffer {
 public:
  explicit BounceBuffer(int device = on_host) : device_(device) {}

  /// Waits for earlier copies. Growing discards the contents.
  std::byte* reserve(std::size_t bytes);
  [[nodiscard]] std::byte* data() const;
  [[nodiscard]] std::size_t capacity() const;
  void start_copy(void* to, const void* from, std::size_t bytes);
  /// Its GPU stream, for any work. `wait` covers what is put there before it.
  GpuStream stream();
  void wait();

  void copy(void* to, const void* from, std::size_t bytes) {
    start_copy(to, from, bytes);
    wait();
  }

  /// These bytes, where the host can read them.
  const void* read(const void* from, std::size_t bytes) {
    if (device_ == on_host) return from;
    copy(reserve(bytes), from, bytes);
    return data();
  }

  /// Has `produce(host_pointer)` fill these bytes.
  template <class Produce>
  void write(void* to, std::size_t bytes, Produce produce) {
    produce(device_ == on_host ? to : reserve(bytes));
    if (device_ != on_host) copy(to, data(), bytes);
  }

  struct Lease;

 private:
  /// Waits first, so that nothing touches the caller's buffer once a bounce buffer has gone.
  struct GiveBack {
    void operator()(Lease* lease) const noexcept;
  };

  int device_;
  std::unique_ptr<Lease, GiveBack> lease_;
};

}  // namespace stretto::detail
