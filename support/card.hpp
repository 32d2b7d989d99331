// What the library asks of a transport with an FPGA card, through the table's `extension`. Any
// thread may call it, and a failure is an Error. It changes between releases, so it is not part of
// the API.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "stretto/cclo.hpp"
#include "stretto/transport.h"

namespace stretto::detail {

inline constexpr const char* card_extension = "stretto-card-" STRETTO_VERSION;

class CardMemory {
 public:
  virtual ~CardMemory() = default;
  [[nodiscard]] virtual std::uint64_t address() const = 0;
  virtual void write(std::size_t offset, const void* source, std::size_t bytes) = 0;
  virtual void read(std::size_t offset, void* target, std::size_t bytes) = 0;
  /// The same for all memory of one card.
  [[nodiscard]] virtual const void* home() const = 0;
};

/// Where a buffer lies on a card, or nothing for one on the host.
struct CardSlice {
  std::shared_ptr<CardMemory> memory;
  std::size_t offset = 0;

  explicit operator bool() const { return memory != nullptr; }
  [[nodiscard]] std::uint64_t address() const { return memory->address() + offset; }
};

struct CardOperands {
  CardSlice input = {};
  CardSlice output = {};
  CardSlice right = {};  // of a combine
  bool is_on_gpu = false;
};

class CardDriver {
 public:
  /// Zero waits for ever.
  using Timeout = std::chrono::duration<double>;

  virtual ~CardDriver() = default;
  virtual std::shared_ptr<CardMemory> allocate(std::size_t bytes) = 0;
  [[nodiscard]] virtual bool holds(const CardMemory& memory) const = 0;

  /// team_run, for buffers that may be on this card, and for a compressed call that is still f32.
  virtual stretto_result run(void* team, const stretto_collective& collective,
                             const CardOperands& operands, stretto_report& report) = 0;
  virtual void copy(const CardOperands& operands, std::size_t bytes, Timeout timeout) = 0;
  /// False if the engine would not give the promised bits.
  virtual bool combine(const CardOperands& operands, const stretto_signature& what, bool any_order,
                       Timeout timeout) = 0;
  /// `peer` is a rank of the endpoint.
  virtual void put(const CardSlice& data, std::size_t bytes, int peer, int stream,
                   Timeout timeout) = 0;
  virtual void pull(const CardSlice& data, std::size_t bytes, Timeout timeout) = 0;

  /// Collective over the team, which is null for a lone rank.
  virtual cclo::Loan lend(void* team, Timeout timeout) = 0;
  /// Kernels that were cut short may have left a call or a message behind, so the engine is given
  /// up.
  virtual void take_back(bool have_kernels_ended) noexcept = 0;
  virtual cclo::Ports simulated_ports(Timeout timeout) = 0;
};

}  // namespace stretto::detail
