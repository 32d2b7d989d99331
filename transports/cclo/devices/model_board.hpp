// One modelled card's registers and memory, in a file that its peers map. They deliver straight
// into its receive buffers, as a network would, whatever its own host is doing.
#pragma once

#include <array>
#include <atomic>
#include <optional>
#include <span>

#include "stretto/cclo.hpp"
#include "support/file_descriptor.hpp"
#include "transports/cclo/layout.hpp"

namespace stretto::detail::fpga {

class Board {
 public:
  static constexpr std::size_t memory_bytes = std::size_t{4} << 30;

  /// What the real engine does not know about a message, and so cannot check.
  struct Origin {
    std::uint64_t communicator;  // a hash of its members
    Opcode opcode;

    bool operator==(const Origin&) const = default;
  };

  struct Message {
    std::uint32_t tag;
    std::uint32_t source;
    std::uint32_t sequence;
    Origin origin;
  };

  static FileDescriptor create_file();
  explicit Board(const FileDescriptor& file);
  Board(const Board&) = delete;
  Board& operator=(const Board&) = delete;
  ~Board();

  [[nodiscard]] std::atomic<std::uint32_t>& word(std::uint32_t offset) const;
  [[nodiscard]] std::span<std::byte> memory(std::uint64_t address, std::size_t bytes) const;
  void discard(std::uint64_t address, std::size_t bytes) const noexcept;

  void deliver(const Message& message, std::span<const std::byte> data) const;
  /// The buffer that holds it.
  [[nodiscard]] std::optional<std::uint32_t> find(std::uint32_t source,
                                                  std::uint32_t sequence) const;
  [[nodiscard]] std::span<std::byte> contents(std::uint32_t buffer) const;
  [[nodiscard]] const Origin& origin(std::uint32_t buffer) const;

  /// False while the kernel's queue has no room.
  [[nodiscard]] bool push_to_kernel(std::span<const std::byte> data, std::uint32_t id) const;
  [[nodiscard]] std::optional<cclo::DataWord> pull_for_kernel() const;

 private:
  struct Shared;

  Shared* shared_;
};

}  // namespace stretto::detail::fpga
