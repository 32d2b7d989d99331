#include "collectives/devices/bounce_buffer.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <mutex>
#include <utility>
#include <vector>

#include "collectives/devices/loader.hpp"
#include "support/copy.hpp"
#include "support/short_lock.hpp"

namespace stretto::detail {

struct BounceBuffer::Lease {
  int device = on_host;
  std::shared_ptr<void> stream = {};
  bool is_copying = false;
  std::shared_ptr<void> pinned = {};
  std::size_t pinned_bytes = 0;
  /// Ordinary memory, when there is no room in the pool. Copies are then slower, but never wait for
  /// room, which could deadlock.
  Scratch spare = {};
  std::byte* data = nullptr;
};

namespace {

using Lease = BounceBuffer::Lease;

/// Pinning takes milliseconds and unpinning stalls the device, so nothing in the pool is released.
class LeasePool {
 public:
  /// The smallest that is large enough.
  Lease* borrow(int device, std::size_t bytes) {
    const std::size_t size = bytes == 0 ? 0 : std::max(std::bit_ceil(bytes), smallest_bytes);
    std::unique_lock lock(mutex_);
    if (Lease* idle = take(device, size)) return idle;
    const bool may_pin = pinned_bytes_ + size <= most_pinned_bytes;
    if (Lease* idle = may_pin ? nullptr : take(device, 0)) return idle;
    pinned_bytes_ += may_pin ? size : 0;
    lock.unlock();
    auto lease = std::make_unique<Lease>(Lease{device, require_gpu().create_stream(device)});
    if (may_pin && size != 0) lease->pinned = require_gpu().allocate_pinned(device, size);
    lease->pinned_bytes = lease->pinned != nullptr ? size : 0;
    return lease.release();
  }

  /// The one that came back last, whose memory is likeliest to be in the cache.
  Lease* borrow_for_host() {
    const std::scoped_lock lock(mutex_);
    return idle_for_host_ == 0 ? new Lease : for_host_[--idle_for_host_].release();
  }

  void give_back(std::unique_ptr<Lease> lease) {
    if (lease->device != on_host || lease->spare.capacity() > most_kept_bytes) lease->spare = {};
    const std::scoped_lock lock(mutex_);
    if (lease->device == on_host) {
      if (idle_for_host_ < for_host_.size()) for_host_[idle_for_host_++] = std::move(lease);
      return;
    }
    const auto larger = std::find_if(idle_.begin(), idle_.end(), [&](const Lease* idle) {
      return idle->pinned_bytes >= lease->pinned_bytes;
    });
    idle_.insert(larger, lease.release());
  }

 private:
  static constexpr std::size_t smallest_bytes = 64 * kib;
  static constexpr std::size_t most_kept_bytes = 16 * mib;
  static constexpr std::size_t most_pinned_bytes = 256 * mib;

  Lease* take(int device, std::size_t bytes) {
    for (auto fit = idle_.begin(); fit != idle_.end();) {
      if ((*fit)->device != device || (*fit)->pinned_bytes < bytes) {
        ++fit;
        continue;
      }
      std::unique_ptr<Lease> lease(*fit);
      fit = idle_.erase(fit);
      if (require_gpu().is_alive(lease->stream)) return lease.release();
      pinned_bytes_ -= lease->pinned_bytes;
    }
    return nullptr;
  }

  ShortLock mutex_;
  std::array<std::unique_ptr<Lease>, 8> for_host_;
  std::size_t idle_for_host_ = 0;
  std::vector<Lease*> idle_;  // by size
  std::size_t pinned_bytes_ = 0;
};

LeasePool& pool() {
  static auto* only = new LeasePool;
  return *only;
}

void finish_copies(Lease& lease) {
  if (std::exchange(lease.is_copying, false)) {
    require_gpu().synchronize({lease.device, lease.stream.get()});
  }
}

}  // namespace

void BounceBuffer::GiveBack::operator()(Lease* lease) const noexcept {
  std::unique_ptr<Lease> owned(lease);
  try {
    finish_copies(*lease);
    pool().give_back(std::move(owned));
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): only a failed call gets here
  }
}

std::byte* BounceBuffer::reserve(std::size_t bytes) {
  wait();
  if (device_ == on_host) {
    if (lease_ == nullptr) lease_.reset(pool().borrow_for_host());
  } else if (lease_ == nullptr || capacity() < bytes) {
    lease_.reset();
    lease_.reset(pool().borrow(device_, bytes));
  }
  Lease& lease = *lease_;
  lease.data = lease.pinned != nullptr && bytes <= lease.pinned_bytes
                   ? static_cast<std::byte*>(lease.pinned.get())
                   : lease.spare.reserve(std::max<std::size_t>(bytes, 1));
  return lease.data;
}

std::byte* BounceBuffer::data() const { return lease_->data; }

std::size_t BounceBuffer::capacity() const {
  return lease_ == nullptr ? 0 : std::max(lease_->pinned_bytes, lease_->spare.capacity());
}

void BounceBuffer::start_copy(void* to, const void* from, std::size_t bytes) {
  if (device_ == on_host || bytes == 0 || to == from) {
    copy_data(to, from, bytes);
    return;
  }
  require_gpu().copy(stream(), to, from, bytes);
}

GpuStream BounceBuffer::stream() {
  if (lease_ == nullptr) reserve(0);
  lease_->is_copying = true;
  return {device_, lease_->stream.get()};
}

void BounceBuffer::wait() {
  if (lease_ != nullptr) finish_copies(*lease_);
}

}  // namespace stretto::detail
