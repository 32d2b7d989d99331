#pragma once

#include <mutex>

#include "support/bytes.hpp"
#include "support/free_ranges.hpp"
#include "support/raise.hpp"
#include "transports/cclo/device.hpp"

namespace stretto::detail::fpga {

/// A device with one flat memory, whose addresses are the host's to give out.
class FlatDevice : public Device {
 public:
  static constexpr std::size_t page_bytes = 4 * kib;

  virtual void write(std::uint64_t address, const void* source, std::size_t bytes) = 0;
  virtual void read(std::uint64_t address, void* target, std::size_t bytes) = 0;

  std::shared_ptr<CardMemory> allocate(std::size_t bytes, Use /*use*/) final {
    const std::scoped_lock lock(ranges_mutex_);
    const std::size_t taken = round_up(std::clamp<std::size_t>(bytes, 1, capacity_), page_bytes);
    const std::optional<std::uint64_t> address = ranges_.take(taken);
    if (!address) {
      raise(ErrorCode::system, "the card's {} MiB have no room for {} bytes", capacity_ / mib,
            bytes);
    }
    return std::make_shared<Memory>(std::static_pointer_cast<FlatDevice>(shared_from_this()),
                                    *address, taken);
  }

 protected:
  // The first page stays unused, since a stray engine call writes to address 0.
  explicit FlatDevice(std::size_t capacity) : capacity_(capacity) {
    ranges_.add(page_bytes, capacity);
  }

  virtual void discard(std::uint64_t /*address*/, std::size_t /*bytes*/) noexcept {}

 private:
  class Memory final : public CardMemory {
   public:
    Memory(std::shared_ptr<FlatDevice> device, std::uint64_t address, std::size_t bytes)
        : device_(std::move(device)), address_(address), bytes_(bytes) {}
    Memory(const Memory&) = delete;
    Memory& operator=(const Memory&) = delete;
    ~Memory() override {
      device_->discard(address_, bytes_);
      const std::scoped_lock lock(device_->ranges_mutex_);
      device_->ranges_.give_back(address_, bytes_);
    }

    [[nodiscard]] std::uint64_t address() const override { return address_; }
    [[nodiscard]] const void* home() const override { return static_cast<Device*>(device_.get()); }
    void write(std::size_t offset, const void* source, std::size_t bytes) override {
      device_->write(address_ + offset, source, bytes);
    }
    void read(std::size_t offset, void* target, std::size_t bytes) override {
      device_->read(address_ + offset, target, bytes);
    }

   private:
    std::shared_ptr<FlatDevice> device_;
    std::uint64_t address_;
    std::size_t bytes_;
  };

  std::size_t capacity_;
  std::mutex ranges_mutex_;
  FreeRanges ranges_;
};

}  // namespace stretto::detail::fpga
