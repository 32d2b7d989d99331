#include "transports/threads/threads.hpp"

#include <sys/mman.h>

#include <memory>
#include <unordered_map>

#include "support/system.hpp"
#include "support/transport_table.hpp"
#include "transports/shared/endpoint.hpp"

namespace stretto::detail {
namespace {

/// Owned by all ranks together, because one may still use what another allocated.
class Pages {
 public:
  Pages() = default;
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages() {
    for (const auto& [memory, bytes] : mappings_) munmap(memory, bytes);
  }

  void* allocate(std::size_t bytes) {
    void* memory = map_private_pages(bytes);
    const std::scoped_lock lock(mutex_);
    mappings_.emplace(memory, bytes);
    return memory;
  }

  void release(void* memory) {
    const std::scoped_lock lock(mutex_);
    munmap(memory, mappings_.extract(memory).mapped());
  }

 private:
  ShortLock mutex_;
  std::unordered_map<void*, std::size_t> mappings_;
};

/// An address is simply a pointer.
class ProcessMemory final : public SharedMemory {
 public:
  explicit ProcessMemory(const stretto_roster& roster) : islands_(roster.size) {
    if (roster.rank == 0) {
      pages_ = std::make_shared<Pages>();
      control_ = pages_->allocate(Control::bytes_for(roster.size));
    }
    struct Introduction {
      std::uint64_t process;
      const ProcessMemory* memory;
    };
    const std::vector<Introduction> all = gather_from(roster, Introduction{process_id(), this});
    for (int rank = 1; rank < roster.size; ++rank) {
      if (all[rank].process != all[0].process) {
        raise(ErrorCode::unavailable, "ranks 0 and {} are different processes", rank);
      }
    }
    if (roster.rank != 0) {
      pages_ = all[0].memory->pages_;
      control_ = all[0].memory->control_;
    }
    gather_from(roster, roster.rank);  // rank 0 stays until all have copied from it
  }

  [[nodiscard]] const std::vector<int>& islands() const override { return islands_; }
  [[nodiscard]] std::byte* control() const override { return static_cast<std::byte*>(control_); }
  SharedRange allocate(std::size_t bytes) override {
    void* memory = pages_->allocate(bytes);
    return {locate(memory, bytes), static_cast<std::byte*>(memory)};
  }
  SharedRange allocate_spare(std::size_t bytes) override { return allocate(bytes); }
  void release(Address address, std::size_t bytes) noexcept override {
    pages_->release(map(address, bytes));
  }
  void discard(Address address, std::size_t bytes) noexcept override {
    madvise(map(address, bytes), bytes, MADV_DONTNEED);  // if it fails, the pages merely stay
  }
  [[nodiscard]] Address locate(const void* memory, std::size_t /*bytes*/) const override {
    return reinterpret_cast<Address>(memory);
  }
  std::byte* map(Address address, std::size_t /*bytes*/) override {
    return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
  }
  [[nodiscard]] bool exposes_everything() const override { return true; }
  [[nodiscard]] bool is_alive(int /*index*/) const override { return true; }
  void stop_reuse() override {}  // threads are always waited for

 private:
  std::vector<int> islands_;
  std::shared_ptr<Pages> pages_;
  void* control_ = nullptr;
};

}  // namespace

const stretto_transport& threads_transport() {
  static const stretto_transport table = shared_table<ProcessMemory>("threads");
  return table;
}

}  // namespace stretto::detail
