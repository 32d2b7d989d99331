// What only an FPGA card offers: its memory, its kernels' streams, and its engine for them to
// drive. Collectives need none of this to run on the engine. docs/cclo.md is the guide.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include "stretto/cclo_kernel.hpp"
#include "stretto/communicator.hpp"

namespace stretto::cclo {

/// Card memory, which every operation takes wherever it takes a range on the host. It starts
/// uninitialised, and its copies and subspans share it.
template <class T>
class Buffer {
 public:
  Buffer() = default;

  /// Names the memory to the library. The host cannot read it there: use `copy`.
  [[nodiscard]] T* data() const noexcept { return static_cast<T*>(memory_.get()); }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  /// For kernels.
  [[nodiscard]] std::uint64_t address() const noexcept { return address_; }

  [[nodiscard]] Buffer subspan(std::size_t offset, std::size_t count) const {
    if (offset > size_ || count > size_ - offset) {
      throw Error(ErrorCode::invalid_argument, "subspan: the range is not within the buffer");
    }
    return {{memory_, data() + offset}, count, address_ + offset * sizeof(T)};
  }

 private:
  friend class Card;
  Buffer(std::shared_ptr<void> memory, std::size_t size, std::uint64_t address)
      : memory_(std::move(memory)), size_(size), address_(address) {}

  std::shared_ptr<void> memory_;
  std::size_t size_ = 0;
  std::uint64_t address_ = 0;
};

/// What a kernel needs for its calls, while it has the engine.
struct Loan {
  std::uint32_t communicator;
  /// The longest block of a collective, but for all_reduce.
  std::uint32_t piece_bytes;
  /// How many pieces may wait at one rank for its kernel to take them.
  std::uint32_t pieces_ahead;
  /// For each type of element. With narrow_wire, `f32` travels and is summed as f16.
  struct {
    std::uint32_t bytes, i32, i64, f16, f32, f64, narrowed_f32;
  } arithmetic;
};

struct ControlWord {
  std::uint32_t data;
  std::uint8_t keep;
  bool last;
};

struct DataWord {
  std::array<std::byte, word_bytes> data;
  std::uint64_t keep;
  bool last;
  std::uint8_t dest;
};

/// Stands for a kernel's two streams of one kind. `read` throws after the communicator's timeout.
template <class Word>
struct Port {
  std::function<void(const Word&)> write;
  std::function<Word()> read;
};

struct Ports {
  Port<ControlWord> control;
  Port<DataWord> data;
};

/// This rank's card. It refers to the communicator, which must outlive it.
class STRETTO_EXPORT Card {
 public:
  /// Throws unless the communicator's transport is cclo.
  explicit Card(Communicator& comm);

  /// Not collective. The buffer may outlive the communicator.
  template <class T>
    requires std::is_trivially_copyable_v<T>
  [[nodiscard]] Buffer<T> allocate(std::size_t count) {
    std::uint64_t address = 0;
    std::shared_ptr<void> memory = allocate_bytes(count, sizeof(T), address);
    return {std::move(memory), count, address};
  }

  // A stream takes whole 64-byte words.

  /// The data comes out of the kernel port of `peer`, which makes no call and may be this rank.
  template <class T>
  void stream_put(const Buffer<T>& data, int peer, int stream) {
    put_bytes(data.data(), data.size() * sizeof(T), peer, stream);
  }

  /// Fills `data` with what this card's kernel pushes.
  template <class T>
  void pull(const Buffer<T>& data) {
    pull_bytes(data.data(), data.size() * sizeof(T));
  }

  /// Collective. While `kernels` runs, the engines are theirs, and this rank sends nothing. It
  /// starts them and waits until they have ended.
  void lend(const std::function<void(const Loan&)>& kernels);

  /// For running a kernel as plain C++, on the model or the emulator.
  [[nodiscard]] Ports simulated_ports();

 private:
  std::shared_ptr<void> allocate_bytes(std::size_t count, std::size_t element_bytes,
                                       std::uint64_t& address);
  void put_bytes(const void* data, std::size_t bytes, int peer, int stream);
  void pull_bytes(const void* data, std::size_t bytes);

  Communicator& comm_;
};

}  // namespace stretto::cclo
