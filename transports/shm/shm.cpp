#include "transports/shm/shm.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <atomic>
#include <list>
#include <map>
#include <mutex>

#include "support/transport_table.hpp"
#include "transports/common/endpoint.hpp"
#include "transports/shm/handover.hpp"
#include "transports/shm/heap.hpp"

namespace stretto::detail {
namespace {

struct Unmap {
  std::size_t bytes;
  void operator()(std::byte* memory) const { munmap(memory, bytes); }
};
using Mapping = std::unique_ptr<std::byte, Unmap>;

/// Closing any descriptor of a file drops all of the process's locks on it, so ranks that are
/// threads of one process close theirs together.
std::shared_ptr<const FileDescriptor> share_in_process(FileDescriptor file) {
  using Descriptors = std::list<FileDescriptor>;
  static std::mutex mutex;
  static auto& by_inode = *new std::map<ino_t, std::weak_ptr<Descriptors>>;
  struct stat status{};
  checked(fstat(file.get(), &status), "fstat");
  const std::scoped_lock lock(mutex);
  std::erase_if(by_inode, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<Descriptors> all = by_inode[status.st_ino].lock();
  if (all == nullptr) by_inode[status.st_ino] = all = std::make_shared<Descriptors>();
  return {all, &all->emplace_back(std::move(file))};
}

/// An address is an offset in the island's file: the control block first, then each rank's heap.
class FileMemory final : public SharedMemory {
 public:
  explicit FileMemory(const stretto_roster& roster)
      : handover_(hand_over_file(roster)), file_(share_in_process(std::move(handover_.file))) {
    for (int rank = 0; rank < roster.size; ++rank) {
      if (handover_.islands[rank] != handover_.islands[roster.rank]) continue;
      if (rank == roster.rank) index_ = is_own_process_.size();
      is_own_process_.push_back(handover_.is_own_process[rank]);
    }
    extents_ = std::vector<std::atomic<std::byte*>>(size() * extent_count);
    size_file();
    control_ = map_range(0, Control::bytes_for(size()));
    // The kernel drops this lock when the process ends, and a forked child does not inherit it.
    flock presence = presence_lock(index_);
    checked(fcntl(file(), F_SETLK, &presence), "locking the shared file");
  }

  [[nodiscard]] const std::vector<int>& islands() const override { return handover_.islands; }
  [[nodiscard]] std::byte* control() const override { return control_; }

  Address allocate(std::size_t bytes) override {
    // The kernel would accept any size, and kill a process when the pages are touched.
    const std::size_t physical = page_bytes_ * static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES));
    const std::scoped_lock lock(mutex_);
    const auto offset = bytes <= physical ? free_.take(round_up(bytes, page_bytes_)) : std::nullopt;
    if (!offset) raise(ErrorCode::system, "the host has no room for {} shared bytes", bytes);
    return heap_of(index_) + *offset;
  }

  void release(Address address, std::size_t bytes) noexcept override {
    bytes = round_up(bytes, page_bytes_);
    const bool is_zeroed = fallocate(file(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                                     static_cast<off_t>(address), static_cast<off_t>(bytes)) == 0;
    const std::scoped_lock lock(mutex_);
    if (is_zeroed && may_reuse_) free_.give_back(address - heap_of(index_), bytes);
  }

  [[nodiscard]] Address locate(const void* memory, std::size_t bytes) const override {
    const unsigned extents = own_extents_.load(std::memory_order_acquire);
    for (unsigned extent = 0; extent < extents; ++extent) {
      const std::byte* base = extents_[index_ * extent_count + extent].load();
      const std::uint64_t offset =
          reinterpret_cast<std::uintptr_t>(memory) - reinterpret_cast<std::uintptr_t>(base);
      const std::uint64_t length = extent_end(extent) - extent_begin(extent);
      if (base != nullptr && offset < length && bytes <= length - offset) {
        return heap_of(index_) + extent_begin(extent) + offset;
      }
    }
    return 0;
  }

  std::byte* map(Address address, std::size_t bytes) override {
    const std::size_t owner = (address >> heap_bits) - 1;
    const std::uint64_t offset = address % heap_of(0);
    const unsigned extent = extent_of(offset);
    if (owner >= size() || bytes > extent_end(extent) - offset) {
      raise(ErrorCode::system, "a peer named {} bytes at {:#x}, outside shared memory", bytes,
            address);
    }
    std::byte* base = extents_[owner * extent_count + extent].load(std::memory_order_acquire);
    if (base == nullptr) base = map_extent(owner, extent);
    return base + (offset - extent_begin(extent));
  }

  [[nodiscard]] bool exposes_everything() const override { return false; }

  [[nodiscard]] bool is_alive(int index) const override {
    flock presence = presence_lock(index);
    return is_own_process_[index] || fcntl(file(), F_GETLK, &presence) != 0 ||
           presence.l_type != F_UNLCK;
  }

  void stop_reuse() override {
    const std::scoped_lock lock(mutex_);
    may_reuse_ = false;
  }

 private:
  static Address heap_of(std::size_t index) { return Address{index + 1} << heap_bits; }
  static flock presence_lock(std::size_t index) {
    flock lock{};
    lock.l_type = F_WRLCK;
    lock.l_start = static_cast<off_t>(index);
    lock.l_len = 1;
    return lock;
  }

  [[nodiscard]] int file() const { return file_->get(); }
  [[nodiscard]] std::size_t size() const { return is_own_process_.size(); }

  // Every rank sets the same size, so none waits for another. The seal means that no mapping can
  // ever lose its pages and raise a bus error.
  void size_file() const {
    rlimit limit{};
    checked(getrlimit(RLIMIT_FSIZE, &limit), "getrlimit");
    if (limit.rlim_cur < heap_of(size())) {
      raise(ErrorCode::unavailable, "the shared file is sparse but vast; lift `ulimit -f`");
    }
    checked(ftruncate(file(), static_cast<off_t>(heap_of(size()))), "sizing the shared file");
    checked(fcntl(file(), F_ADD_SEALS, F_SEAL_SHRINK), "sealing the shared file");
  }

  std::byte* map_range(Address address, std::size_t bytes) {
    void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, file(),
                        static_cast<off_t>(address));
    if (memory == MAP_FAILED) raise_errno(fmt::format("mapping {} shared bytes", bytes));
    return mappings_.emplace_back(static_cast<std::byte*>(memory), Unmap{bytes}).get();
  }

  std::byte* map_extent(std::size_t owner, unsigned extent) {
    const std::scoped_lock lock(mutex_);
    std::atomic<std::byte*>& base = extents_[owner * extent_count + extent];
    if (base.load() == nullptr) {
      base = map_range(heap_of(owner) + extent_begin(extent),
                       extent_end(extent) - extent_begin(extent));
      if (owner == index_) own_extents_ = std::max(own_extents_.load(), extent + 1);
    }
    return base.load();
  }

  Handover handover_;
  std::shared_ptr<const FileDescriptor> file_;
  std::vector<bool> is_own_process_;  // by index
  std::size_t index_ = 0;
  std::size_t page_bytes_ = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  std::byte* control_ = nullptr;
  std::vector<std::atomic<std::byte*>> extents_;  // by index, then extent
  std::atomic<unsigned> own_extents_ = 0;

  std::mutex mutex_;
  std::vector<Mapping> mappings_;
  FreeRanges free_ = empty_heap();
  bool may_reuse_ = true;
};

}  // namespace

const stretto_transport& shm_transport() {
  static const stretto_transport table = shared_table<FileMemory>("shm");
  return table;
}

}  // namespace stretto::detail
