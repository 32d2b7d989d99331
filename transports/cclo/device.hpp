// All that the driver needs of a card, an emulator or the model. A failure is an Error.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "stretto/transport.h"
#include "support/card.hpp"
#include "transports/cclo/layout.hpp"

namespace stretto::detail::fpga {

/// How the engine reaches one rank.
struct Connection {
  std::uint32_t ip = 0;
  std::uint32_t port = 0;
  std::uint32_t id = 0;
};

/// The engine as a kernel sees it. Any thread may use it, and nothing here blocks.
class KernelPort {
 public:
  virtual ~KernelPort() = default;
  virtual void start_for_kernel(const EngineCall& call) = 0;
  virtual std::optional<std::uint32_t> take_code() = 0;
  virtual void push(const cclo::DataWord& word) = 0;
  virtual std::optional<cclo::DataWord> pull() = 0;
};

/// Cuts a packet into the words that a kernel gets.
template <class Visit>
void for_each_word(std::span<const std::byte> packet, unsigned stream, Visit visit) {
  while (!packet.empty()) {
    const std::size_t bytes = std::min<std::size_t>(packet.size(), cclo::word_bytes);
    cclo::DataWord word{{},
                        ~std::uint64_t{0} >> (cclo::word_bytes - bytes),
                        bytes == packet.size(),
                        static_cast<std::uint8_t>(stream)};
    std::copy_n(packet.begin(), bytes, word.data.begin());
    visit(word);
    packet = packet.subspan(bytes);
  }
}

class Device : public std::enable_shared_from_this<Device> {
 public:
  enum class Use : std::uint8_t { data, receive_buffers };

  virtual ~Device() = default;

  /// Collective: brings the network up. Returns a connection for each rank.
  virtual std::vector<Connection> connect(const stretto_roster& roster) = 0;
  [[nodiscard]] virtual std::uint32_t receive_buffer_bytes() const { return 64 * 1024; }

  virtual std::uint32_t read_register(std::uint32_t offset) = 0;
  virtual void write_register(std::uint32_t offset, std::uint32_t value) = 0;
  /// It keeps the device open. Any thread may call this, and use the memory.
  virtual std::shared_ptr<CardMemory> allocate(std::size_t bytes, Use use) = 0;

  /// One at a time. The code is then in a register.
  virtual void start(const EngineCall& call) = 0;
  virtual bool has_finished() = 0;

  /// Null on a card, where kernels are hardware.
  virtual KernelPort* kernel_port() { return nullptr; }
};

/// The one that STRETTO_CCLO_DEVICE names.
std::shared_ptr<Device> open_device(const stretto_roster& roster);

std::shared_ptr<Device> open_model();
std::shared_ptr<Device> open_emulator(unsigned base_port, const stretto_roster& roster);
std::shared_ptr<Device> open_xrt(unsigned index, const stretto_roster& roster);

}  // namespace stretto::detail::fpga
