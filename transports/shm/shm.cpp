#include "transports/shm/shm.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <atomic>
#include <list>
#include <map>
#include <mutex>

#include "support/transport_table.hpp"
#include "transports/shared/endpoint.hpp"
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

/// An address is an offset in the island's files, laid end to end.
class FileMemory final : public SharedMemory {
 public:
  explicit FileMemory(const stretto_roster& roster)
      : handover_(hand_over_files(roster)),
        layout_(handover_.layout),
        first_file_(share_in_process(std::move(handover_.files.front()))),
        first_heap_(layout_.heap_of(0)),
        free_(empty_heap(layout_.heap_bits())) {
    for (int rank = 0; rank < roster.size; ++rank) {
      if (handover_.islands[rank] != handover_.islands[roster.rank]) continue;
      if (rank == roster.rank) index_ = is_own_process_.size();
      is_own_process_.push_back(handover_.is_own_process[rank]);
    }
    own_heap_ = layout_.heap_of(index_);
    extents_ = std::vector<std::atomic<std::byte*>>(size() * most_extents);
    control_ = map_range(0, round_up(Control::bytes_for(size()), page_bytes()));
    // The kernel drops this lock when the process ends, and no child inherits it.
    flock presence = presence_lock(index_);
    checked(fcntl(file(0), F_SETLK, &presence), "locking the shared file");
  }

  [[nodiscard]] const std::vector<int>& islands() const override { return handover_.islands; }
  [[nodiscard]] std::byte* control() const override { return control_; }

  SharedRange allocate(std::size_t bytes) override {
    const SharedRange range = take(bytes, layout_.heap_bytes());
    if (range) return range;
    raise(ErrorCode::system,
          "this rank's {} MiB of shared memory are used up; raise `ulimit -f` or `ulimit -v`",
          layout_.heap_bytes() / mib);
  }

  SharedRange allocate_spare(std::size_t bytes) override {
    // The kernel would accept any size, and kill a process when the pages are touched.
    static const std::size_t physical =
        page_bytes() * static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES));
    if (bytes > physical) raise(ErrorCode::system, "the host has no room for {} bytes", bytes);
    return take(bytes, layout_.heap_bytes() / 2);
  }

  void release(Address address, std::size_t bytes) noexcept override {
    bytes = round_up(bytes, page_bytes());
    const bool is_zeroed = punch(address, bytes);
    const Lock lock(mutex_);
    if (!is_zeroed || !may_reuse_) return;
    free_.give_back(address - own_heap_, bytes);
    used_bytes_ -= bytes;
  }

  void discard(Address address, std::size_t bytes) noexcept override {
    static_cast<void>(punch(address, round_up(bytes, page_bytes())));  // or the pages merely stay
  }

  [[nodiscard]] Address locate(const void* memory, std::size_t bytes) const override {
    const unsigned extents = own_extents_.load(std::memory_order_acquire);
    for (unsigned extent = 0; extent < extents; ++extent) {
      const std::byte* base = extents_[index_ * most_extents + extent].load();
      const std::uint64_t offset =
          reinterpret_cast<std::uintptr_t>(memory) - reinterpret_cast<std::uintptr_t>(base);
      const std::uint64_t length = extent_end(extent) - extent_begin(extent);
      if (base != nullptr && offset < length && bytes <= length - offset) {
        return own_heap_ + extent_begin(extent) + offset;
      }
    }
    return 0;
  }

  std::byte* map(Address address, std::size_t bytes) override {
    const std::size_t owner = (address - first_heap_) >> layout_.heap_bits();
    const std::uint64_t offset = address & (layout_.heap_bytes() - 1);
    const unsigned extent = extent_of(offset);
    if (owner >= size() || bytes > extent_end(extent) - offset) {
      raise(ErrorCode::system, "a peer named {} bytes at {:#x}, outside shared memory", bytes,
            address);
    }
    std::byte* base = extents_[owner * most_extents + extent].load(std::memory_order_acquire);
    if (base == nullptr) base = map_extent(owner, extent);
    return base + (offset - extent_begin(extent));
  }

  [[nodiscard]] bool exposes_everything() const override { return false; }

  [[nodiscard]] bool is_alive(int index) const override {
    flock presence = presence_lock(index);
    return is_own_process_[index] || fcntl(file(0), F_GETLK, &presence) != 0 ||
           presence.l_type != F_UNLCK;
  }

  void stop_reuse() override {
    const Lock lock(mutex_);
    may_reuse_ = false;
  }

 private:
  static flock presence_lock(std::size_t index) {
    flock lock{};
    lock.l_type = F_WRLCK;
    lock.l_start = static_cast<off_t>(index);
    lock.l_len = 1;
    return lock;
  }

  [[nodiscard]] int file(std::size_t number) const {
    return number == 0 ? first_file_->get() : handover_.files[number].get();
  }
  [[nodiscard]] std::size_t size() const { return is_own_process_.size(); }

  /// Nothing if more than `most_used` bytes of the heap would then be in use.
  SharedRange take(std::size_t bytes, std::size_t most_used) {
    bytes = round_up(bytes, page_bytes());
    Lock lock(mutex_);
    const auto offset = used_bytes_ + bytes <= most_used ? free_.take(bytes) : std::nullopt;
    if (!offset) return {};
    used_bytes_ += bytes;
    lock.unlock();
    return {own_heap_ + *offset, map(own_heap_ + *offset, bytes)};
  }

  [[nodiscard]] bool punch(Address address, std::size_t bytes) const {
    bool is_zeroed = true;
    layout_.for_each_part(address, bytes, [&](auto number, auto offset, auto length, auto) {
      is_zeroed &= fallocate(file(number), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                             static_cast<off_t>(offset), static_cast<off_t>(length)) == 0;
    });
    return is_zeroed;
  }

  std::byte* map_range(Address address, std::size_t bytes) {
    const auto check = [bytes](void* memory) {
      if (memory == MAP_FAILED) raise_errno(fmt::format("mapping {} shared bytes", bytes));
      return static_cast<std::byte*>(memory);
    };
    Mapping whole(check(mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)),
                  Unmap{bytes});
    layout_.for_each_part(address, bytes, [&](auto number, auto offset, auto length, auto done) {
      check(mmap(whole.get() + done, length, PROT_READ | PROT_WRITE,
                 MAP_SHARED | MAP_NORESERVE | MAP_FIXED, file(number), static_cast<off_t>(offset)));
    });
    return mappings_.emplace_back(std::move(whole)).get();
  }

  [[gnu::noinline]] std::byte* map_extent(std::size_t owner, unsigned extent) {
    const Lock lock(mutex_);
    std::atomic<std::byte*>& base = extents_[owner * most_extents + extent];
    if (base.load() == nullptr) {
      base = map_range(layout_.heap_of(owner) + extent_begin(extent),
                       extent_end(extent) - extent_begin(extent));
      if (owner == index_) own_extents_ = std::max(own_extents_.load(), extent + 1);
    }
    return base.load();
  }

  Handover handover_;
  const Layout& layout_;
  std::shared_ptr<const FileDescriptor> first_file_;  // which bears the locks
  std::vector<bool> is_own_process_;                  // by index
  std::size_t index_ = 0;
  Address first_heap_;
  Address own_heap_ = 0;
  std::byte* control_ = nullptr;
  std::vector<std::atomic<std::byte*>> extents_;  // by index, then extent
  std::atomic<unsigned> own_extents_ = 0;

  ShortLock mutex_;
  std::vector<Mapping> mappings_;
  FreeRanges free_;
  std::size_t used_bytes_ = 0;
  bool may_reuse_ = true;
};

}  // namespace

const stretto_transport& shm_transport() {
  static const stretto_transport table = shared_table<FileMemory>("shm");
  return table;
}

}  // namespace stretto::detail
