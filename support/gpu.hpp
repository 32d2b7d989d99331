// All that the library asks of a GPU runtime. A module for each vendor supplies it, so libstretto
// links no such runtime. Any thread may call anything, and failures throw Error.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "stretto/device.hpp"
#include "support/exact_call.hpp"
#include "support/fused_call.hpp"

namespace stretto::detail {

inline constexpr int on_host = -1;

/// Where a pointer points.
struct Location {
  int device = on_host;
  std::uintptr_t base = 0;       // of the allocation that holds it
  std::uint64_t allocation = 0;  // never used twice in a process, though an address may be
};

struct GpuStream {
  int device = on_host;    // or this thread's current device
  void* native = nullptr;  // null for the device's default stream
};

using MemoryHandle = std::array<char, 64>;

class GpuProgram;
namespace enqueued {
class Runtime;
}

class Gpu {
 public:
  virtual std::vector<Device> devices() = 0;
  virtual int current_device() = 0;
  /// The same in all processes on a host, however they number their devices.
  virtual std::uint64_t identity(int device) = 0;
  /// False for a device whose architecture was not built for. It can still copy.
  virtual bool has_kernels(int device) = 0;
  /// Starts no runtime that the program has not started, where the vendor allows that.
  virtual Location locate(const void* pointer) noexcept = 0;

  /// Whether something that this has made still exists: a program may destroy the context that
  /// holds it, as by resetting the device. Ask before using what an earlier call has kept.
  virtual bool is_alive(const std::shared_ptr<void>& made) = 0;

  virtual std::shared_ptr<void> allocate(int device, std::size_t bytes) = 0;
  /// Null if there is none to be had.
  virtual std::shared_ptr<void> allocate_pinned(int device, std::size_t bytes) = 0;

  /// For another process. Nothing if this kind of memory cannot be shared.
  virtual std::optional<MemoryHandle> share(const Location& location) = 0;
  /// Another process's allocation, or null if `device` cannot reach it.
  virtual std::shared_ptr<void> map(int device, const MemoryHandle& handle) = 0;
  /// Lets one of this process's devices use another's memory, if it can.
  virtual bool connect(int device, int peer) = 0;

  virtual std::shared_ptr<void> create_stream(int device) = 0;
  virtual void copy(GpuStream stream, void* to, const void* from, std::size_t bytes) = 0;
  virtual void launch(GpuStream stream, const FusedCall& call) = 0;
  virtual void add_exactly(GpuStream stream, const ExactCall& call) = 0;
  virtual void move(GpuStream stream, const Moves& moves) = 0;
  virtual void synchronize(GpuStream stream) = 0;

  /// An event after all that the stream holds now, or null if it holds nothing.
  virtual std::shared_ptr<void> mark(GpuStream stream) = 0;
  virtual bool has_passed(void* event) = 0;

  virtual enqueued::Runtime& enqueuing() = 0;
  virtual GpuProgram& program() = 0;

 protected:
  ~Gpu() = default;
};

}  // namespace stretto::detail

/// The one symbol of a GPU module. Null if the module is of another version.
extern "C" STRETTO_EXPORT stretto::detail::Gpu* stretto_gpu(const char* version);
