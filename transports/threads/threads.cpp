#include "transports/threads/threads.hpp"

#include <sys/mman.h>

#include <memory>
#include <mutex>
#include <unordered_map>

#include "support/system.hpp"
#include "support/transport_table.hpp"
#include "transports/common/endpoint.hpp"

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
    void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) raise_errno(fmt::format("mapping {} bytes", bytes));
    const std::scoped_lock lock(mutex_);
    mappings_.emplace(memory, bytes);
    return memory;
  }

  void release(void* memory) {
    const std::scoped_lock lock(mutex_);
    munmap(memory, mappings_.extract(memory).mapped());
  }

 private:
  std::mutex mutex_;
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
    struct Card {
      std::uint64_t process;
      const ProcessMemory* memory;
    };
    const std::vector<Card> cards = gather_from(roster, Card{process_id(), this});
    for (int rank = 1; rank < roster.size; ++rank) {
      if (cards[rank].process != cards[0].process) {
        raise(ErrorCode::unavailable, "ranks 0 and {} are different processes", rank);
      }
    }
    if (roster.rank != 0) {
      pages_ = cards[0].memory->pages_;
      control_ = cards[0].memory->control_;
    }
    gather_from(roster, roster.rank);  // rank 0 stays until all have copied from it
  }

  [[nodiscard]] const std::vector<int>& islands() const override { return islands_; }
  [[nodiscard]] std::byte* control() const override { return static_cast<std::byte*>(control_); }
  Address allocate(std::size_t bytes) override { return locate(pages_->allocate(bytes), bytes); }
  void release(Address address, std::size_t bytes) noexcept override {
    pages_->release(map(address, bytes));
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
