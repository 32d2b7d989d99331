// The engine in HIP. It works on the default stream, which Stretto's calls follow too.
#include <cstring>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>

#include "workloads/morton/gpu/primitives.hpp"

namespace morton::gpu {
namespace {

constexpr unsigned block_threads = 256;
/// The vendors' sorts and grids do not all count further.
constexpr std::size_t most_elements = (std::size_t{1} << 31) - 1;

void check(hipError_t result, const std::string& action) {
  if (result == hipSuccess) return;
  static_cast<void>(hipGetLastError());
  throw std::runtime_error("the GPU failed to " + action + ": " + hipGetErrorString(result));
}

void check_size(std::size_t count) {
  if (count > most_elements) throw std::length_error("a rank on a GPU takes under 2^31 points");
}

template <class Step>
__global__ void __launch_bounds__(block_threads) each(std::size_t count, Step step) {
  const std::size_t i = std::size_t{blockIdx.x} * block_threads + threadIdx.x;
  if (i < count) step(i);
}

template <class Filter>
struct Store {
  Filter filter;
  Index* out;

  __device__ void operator()(std::size_t i) const { out[i] = filter(i); }
};

template <class Step>
void launch(std::size_t count, const Step& step) {
  check_size(count);
  const dim3 grid(static_cast<unsigned>((count + block_threads - 1) / block_threads));
  hipLaunchKernelGGL(each<Step>, grid, dim3(block_threads), 0, nullptr, count, step);
  check(hipGetLastError(), "launch a kernel");
}

/// One for the process, and never destroyed: when threads made and destroyed their own, NVIDIA's
/// driver 580 deadlocked in hipStreamSynchronize.
hipMemPool_t pool_of(int device) {
  static std::mutex mutex;
  static std::map<int, hipMemPool_t> pools;
  const std::scoped_lock lock(mutex);
  if (const auto known = pools.find(device); known != pools.end()) return known->second;
  hipMemPoolProps properties{};
  properties.allocType = hipMemAllocationTypePinned;
  properties.location = {hipMemLocationTypeDevice, device};
  hipMemPool_t pool = nullptr;
  check(hipMemPoolCreate(&pool, &properties), "create a memory pool");
  std::uint64_t kept = UINT64_MAX;
  check(hipMemPoolSetAttribute(pool, hipMemPoolAttrReleaseThreshold, &kept), "set up its pool");
  return pools[device] = pool;
}

/// Keeps freed memory for the next tree, until the engine and its arrays are gone. Where it cannot
/// throw, it leaves a failed device to the next call that can.
class Memory {
 public:
  explicit Memory(int device) : device_(device), pool_(pool_of(device)) {}
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory() {
    if (hipSetDevice(device_) == hipSuccess && hipStreamSynchronize(nullptr) == hipSuccess) {
      static_cast<void>(hipMemPoolTrimTo(pool_, 0));
    }
  }

  void give(void* memory) const {
    if (hipSetDevice(device_) == hipSuccess) static_cast<void>(hipFreeAsync(memory, nullptr));
  }

  [[nodiscard]] void* take(std::size_t bytes) const {
    void* memory = nullptr;
    check(hipMallocFromPoolAsync(&memory, bytes, pool_, nullptr),
          "allocate " + std::to_string(bytes) + " bytes");
    return memory;
  }

 private:
  int device_;
  hipMemPool_t pool_;
};

class GpuEngine final : public Engine {
 public:
  explicit GpuEngine(int device) : device_(device) {
    enter();
    memory_ = std::make_shared<Memory>(device);
  }

  std::shared_ptr<void> allocate(std::size_t bytes) override {
    if (bytes == 0) return nullptr;
    enter();
    return {memory_->take(bytes), [owner = memory_](void* freed) { owner->give(freed); }};
  }

  void copy(void* to, const void* from, std::size_t bytes) override {
    post(to, from, bytes);
    wait();
  }

  void post(void* to, const void* from, std::size_t bytes) override {
    if (bytes == 0) return;
    enter();
    check(hipMemcpyAsync(to, from, bytes, hipMemcpyDefault, nullptr), "copy");
  }

  void wait() override {
    enter();
    check(hipStreamSynchronize(nullptr), "run a kernel");
  }

  void for_each(std::size_t count, const steps::Step& step) override {
    if (count == 0) return;
    enter();
    std::visit([count](const auto& chosen) { launch(count, chosen); }, step);
  }

  std::size_t select(std::size_t count, const steps::Filter& filter, Index* out) override {
    if (count == 0) return 0;
    const auto memory = allocate((count + 1) * sizeof(Index));
    auto* values = static_cast<Index*>(memory.get());
    std::visit([&](auto chosen) { launch(count, Store<decltype(chosen)>{chosen, values}); },
               filter);
    with_scratch("select", [&](void* scratch, std::size_t& bytes) {
      return drop_none(scratch, bytes, values, count, out, values + count);
    });
    Index kept = 0;
    copy(&kept, values + count, sizeof kept);
    return kept;
  }

  void group(const SortInput& in, const SortOutput& out) override {
    sort_from(in.bits - bucket_bits, in, out);
  }

  void sort(const SortInput& in, const SortOutput& out,
            const std::vector<std::size_t>& /*runs*/) override {
    sort_from(0, in, out);
  }

 private:
  void enter() const { check(hipSetDevice(device_), "select its device"); }

  template <class Call>
  void with_scratch(const char* action, const Call& call) {
    std::size_t bytes = 0;
    check(call(nullptr, bytes), action);
    check(call(allocate(bytes).get(), bytes), action);
  }

  void sort_from(int low_bit, SortInput in, const SortOutput& out) {
    if (in.size == 0) return;
    check_size(in.size);
    enter();
    std::shared_ptr<void> counted;
    if (in.tags == nullptr) {
      counted = allocate(in.size * sizeof(Index));
      auto* tags = static_cast<Index*>(counted.get());
      launch(in.size, steps::Sequence{in.first_tag, 1, tags});
      in.tags = tags;
    }
    with_scratch("sort", [&](void* scratch, std::size_t& bytes) {
      return radix_sort(scratch, bytes, in, out, low_bit);
    });
  }

  int device_;
  std::shared_ptr<Memory> memory_;
};

}  // namespace
}  // namespace morton::gpu

morton::Engine* stretto_morton_engine(const char* version, int device) {
  return std::strcmp(version, STRETTO_VERSION) == 0 ? new morton::gpu::GpuEngine(device) : nullptr;
}
