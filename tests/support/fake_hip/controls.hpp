#pragma once

#include <atomic>
#include <cstddef>

/// What a test may ask of the fake GPU, and learn from it. The module exports it as `fake_gpu`.
struct FakeGpu {
  /// A program's own hipMalloc. It comes first, where Python finds it.
  void* (*allocate)(std::size_t bytes);
  /// And its hipSetDevice.
  void (*choose_device)(int device);

  std::atomic<bool> can_share = true;
  /// If not, what is allocated meanwhile can never be shared.
  std::atomic<bool> makes_shareable = true;
  std::atomic<bool> stalls_unmapping = false;
  std::atomic<bool> has_peer_access = true;
  std::atomic<bool> can_pin = true;
  std::atomic<bool> has_kernels = true;
  /// Every copy and kernel then fails.
  std::atomic<bool> is_broken = false;
  /// What a device says that it holds.
  std::atomic<std::size_t> stated_bytes = std::size_t{8} << 30;

  std::atomic<std::size_t> launches = 0;
  std::atomic<std::size_t> mappings = 0;
  std::atomic<std::size_t> mapped_bytes = 0;
  std::atomic<std::size_t> allocations = 0;
  /// Copied between a device and the host.
  std::atomic<std::size_t> host_bytes = 0;
  std::atomic<std::size_t> pinned_bytes = 0;

  /// Destroys all memory, pinned memory and streams. Whatever touches them afterwards aborts.
  void (*reset)();
  /// By this thread, or -1.
  int (*chosen_device)();

  /// As on a card, freeing memory then waits for all of the process's streams.
  std::atomic<bool> frees_wait = false;
  /// Allocating device memory then waits, and counts the threads that do.
  std::atomic<bool> stalls_allocating = false;
  std::atomic<int> stalled = 0;
};
