#include "collectives/devices/relay.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "collectives/devices/loader.hpp"
#include "support/short_lock.hpp"

namespace stretto::detail {
namespace {

/// Freeing stalls the device, and peers would have to map anew, so it keeps what it has.
class RelayPool {
 public:
  std::optional<Relay::Lease> borrow(int device, std::size_t wanted) {
    const std::size_t longest = longest_on(device);
    const std::size_t bytes = std::clamp(std::bit_ceil(wanted), shortest_bytes, longest);
    Lock lock(mutex_);
    Shelf& shelf = shelves_[device];
    if (auto fit = shelf.take(bytes)) return fit;
    if (shelf.bytes + bytes <= longest_per_shelf * longest) {
      shelf.bytes += bytes;
      std::vector<std::shared_ptr<void>> spoiled;
      if (!WaitingGpuStreams::exist()) spoiled.swap(shelf.spoiled);
      lock.unlock();
      spoiled.clear();
      if (auto fresh = allocate(device, bytes)) return fresh;
      lock.lock();
      shelf.bytes -= bytes;
    }
    return shelf.idle.empty() ? std::nullopt : shelf.take(shelf.idle.rbegin()->first);
  }

  void give_back(Relay::Lease lease) {
    const std::scoped_lock lock(mutex_);
    shelves_[lease.location.device].idle.emplace(lease.bytes, std::move(lease));
  }

  void spoil(Relay::Lease& lease) {
    const std::scoped_lock lock(mutex_);
    shelves_[lease.location.device].spoil(lease);
  }

 private:
  static constexpr std::size_t shortest_bytes = 2 * mib;  // a GPU's page
  static constexpr std::size_t longest_per_shelf = 4;

  /// Of one device.
  struct Shelf {
    /// The shortest that is long enough, and has not gone with a reset of the device.
    std::optional<Relay::Lease> take(std::size_t least) {
      for (auto fit = idle.lower_bound(least); fit != idle.end(); fit = idle.lower_bound(least)) {
        Relay::Lease lease = std::move(idle.extract(fit).mapped());
        if (require_gpu().locate(lease.memory.get()).allocation == lease.location.allocation)
          return lease;
        spoil(lease);
      }
      return std::nullopt;
    }

    /// It is freed at a later allocation, since a call that fails must not wait for the device.
    void spoil(Relay::Lease& lease) {
      bytes -= lease.bytes;
      spoiled.push_back(std::move(lease.memory));
    }

    std::size_t bytes = 0;  // idle or lent
    std::multimap<std::size_t, Relay::Lease> idle;
    std::vector<std::shared_ptr<void>> spoiled;
  };

  /// Processes that share a GPU each need a turn for every piece, so pieces are long.
  static std::size_t longest_on(int device) {
    static const std::vector<Device> all = require_gpu().devices();
    return std::clamp(std::bit_floor(all.at(device).bytes / 512), shortest_bytes, 128 * mib);
  }

  static std::optional<Relay::Lease> allocate(int device, std::size_t bytes) try {
    const std::shared_ptr<void> memory = allocate_own(device, bytes);
    return Relay::Lease{memory, bytes, require_gpu().locate(memory.get())};
  } catch (const Error&) {
    return std::nullopt;
  }

  ShortLock mutex_;
  std::map<int, Shelf> shelves_;
};

RelayPool& relay_pool() {
  static auto* const only = new RelayPool;
  return *only;
}

}  // namespace

std::optional<Relay> Relay::borrow(int device, std::size_t bytes) {
  std::optional<Lease> lease = relay_pool().borrow(device, bytes);
  return lease ? std::optional(Relay(std::move(*lease))) : std::nullopt;
}

Relay::~Relay() {
  try {
    if (lease_.memory != nullptr) relay_pool().spoil(lease_);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): then it is freed now
  }
}

void Relay::give_back() { relay_pool().give_back(std::exchange(lease_, {})); }

}  // namespace stretto::detail
