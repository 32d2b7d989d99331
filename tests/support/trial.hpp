#pragma once

#include <vector>

#include "tests/support/kinds.hpp"
#include "tests/support/ranks.hpp"
#include "tests/support/reference.hpp"

namespace test {

/// Whether STRETTO_TRANSPORT is hip, which puts all trials on the GPU.
bool is_gpu_run();

/// On a GPU: all on one device, spread over the devices, or every other rank's on the host.
enum class Memory : std::uint8_t { ordinary, allocated, mixed };
enum class Mode : std::uint8_t { blocking, waited, polled, persistent };
enum class Placing : std::uint8_t { apart, in_place, mixed };

using GpuAllocator = std::shared_ptr<void> (*)(std::size_t bytes, int device);
std::shared_ptr<void> allocate_device_buffer(std::size_t bytes, int device);
/// As a program's own hipMalloc does, so that the library does not see it freed.
std::shared_ptr<void> allocate_unseen(std::size_t bytes, int device);

/// One collective call on seeded data. "Mixed" differs from rank to rank.
struct Trial {
  stretto_kind kind = STRETTO_ALL_REDUCE;
  /// A block's length. The _v forms draw their lengths from 0 up to it.
  std::size_t count = 1;
  stretto_type type = STRETTO_F32;
  stretto::Operator op = stretto::sum;
  int root = 0;
  Placing placing = Placing::apart;
  Memory memory = Memory::ordinary;
  Mode mode = Mode::blocking;
  std::uint64_t seed = 0;
  bool on_gpu = is_gpu_run();
  /// If given, the call is enqueued on it, and the buffers are on its device.
  stretto::DeviceCommunicator* enqueuing = nullptr;
  int enqueuing_device = 0;
  /// For the call, if not a new one.
  const stretto::DeviceStream* stream = nullptr;
  GpuAllocator allocate_on_gpu = allocate_device_buffer;
};

/// Makes the call, on buffers whose alignment differs by rank, and compares every byte of both, and
/// of the guards round them, with the serial reference. Errors from the library pass through.
testing::AssertionResult passes(Communicator& comm, const Trial& trial);

/// Compares `combine` with the reference, for every operator and every two 8-bit floats.
testing::AssertionResult combines_every_f8_pair(Communicator& comm, bool on_gpu);

/// All but the barrier.
std::vector<stretto_kind> data_kinds();

/// Anything that is valid on `size` ranks.
Trial random_trial(std::uint64_t seed, int size, std::size_t longest);

}  // namespace test
