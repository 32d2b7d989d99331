#pragma once

#include "collectives/devices/mappings.hpp"

namespace stretto::detail {

/// GPU memory from the process's pool, through which a caller's buffer passes if peers cannot use
/// that where it lies. It is own memory, so they map it only once.
class Relay {
 public:
  /// It may be shorter than `bytes`. Nothing if the pool or the device is full.
  static std::optional<Relay> borrow(int device, std::size_t bytes);

  Relay(Relay&&) = default;
  Relay& operator=(Relay&&) = default;
  /// Unless it has been given back, its call has failed, and no other call gets it.
  ~Relay();
  /// Once no peer uses it.
  void give_back();

  [[nodiscard]] char* data() const { return static_cast<char*>(lease_.memory.get()); }
  [[nodiscard]] std::size_t bytes() const { return lease_.bytes; }
  [[nodiscard]] SharedBuffer describe() const {
    return SharedBuffer::describe(data(), lease_.location);
  }

  struct Lease {
    std::shared_ptr<void> memory;
    std::size_t bytes = 0;
    Location location;
  };

 private:
  explicit Relay(Lease lease) : lease_(std::move(lease)) {}

  Lease lease_;
};

}  // namespace stretto::detail
