// GPU memory. Every operation takes these ranges wherever it takes those on the host.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "stretto/codes.h"
#include "stretto/error.hpp"

namespace stretto {

struct Device {
  int index;
  std::string name;
  std::size_t bytes;
};

/// Empty if there is no GPU that this installation can use.
STRETTO_EXPORT std::vector<Device> devices();

/// The one that this thread has chosen, as with hipSetDevice or cudaSetDevice.
STRETTO_EXPORT int current_device();

/// Device memory that something else owns. It has no iterators, since the host cannot read it.
template <class T>
class DeviceSpan {
 public:
  static constexpr bool is_on_device = true;

  DeviceSpan() = default;
  DeviceSpan(T* data, std::size_t size) : data_(data), size_(size) {}

  [[nodiscard]] T* data() const noexcept { return data_; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }

  [[nodiscard]] DeviceSpan subspan(std::size_t offset, std::size_t count) const {
    if (offset > size_ || count > size_ - offset) {
      throw Error(ErrorCode::invalid_argument, "subspan: the range is not within the buffer");
    }
    return {data_ + offset, count};
  }

 private:
  T* data_ = nullptr;
  std::size_t size_ = 0;
};

namespace detail {
STRETTO_EXPORT std::shared_ptr<void> allocate_on_device(int device, std::size_t count,
                                                        std::size_t element_bytes);
}

/// Owns device memory, which starts uninitialised.
template <class T>
  requires std::is_trivially_copyable_v<T>
class DeviceBuffer {
 public:
  static constexpr bool is_on_device = true;

  DeviceBuffer() = default;
  explicit DeviceBuffer(std::size_t size, int device = 0)
      : memory_(detail::allocate_on_device(device, size, sizeof(T))), size_(size) {}
  DeviceBuffer(DeviceBuffer&& other) noexcept { *this = std::move(other); }
  DeviceBuffer& operator=(DeviceBuffer&& other) noexcept {
    memory_ = std::move(other.memory_);
    size_ = std::exchange(other.size_, 0);
    return *this;
  }

  [[nodiscard]] T* data() noexcept { return static_cast<T*>(memory_.get()); }
  [[nodiscard]] const T* data() const noexcept { return static_cast<const T*>(memory_.get()); }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }

  [[nodiscard]] DeviceSpan<T> subspan(std::size_t offset, std::size_t count) {
    return DeviceSpan(data(), size_).subspan(offset, count);
  }
  [[nodiscard]] DeviceSpan<const T> subspan(std::size_t offset, std::size_t count) const {
    return DeviceSpan(data(), size_).subspan(offset, count);
  }

 private:
  std::shared_ptr<void> memory_;
  std::size_t size_ = 0;
};

/// A stream that does not wait for the default one. Copies share it, and the last destroys it.
class STRETTO_EXPORT DeviceStream {
 public:
  explicit DeviceStream(int device = 0);

  /// A hipStream_t or cudaStream_t.
  [[nodiscard]] void* native() const noexcept { return stream_.get(); }
  void synchronize() const;

 private:
  int device_;
  std::shared_ptr<void> stream_;
};

}  // namespace stretto
