#pragma once

#include "support/card.hpp"
#include "transports/cclo/driver.hpp"

namespace stretto::detail::fpga {

/// The library's calls on card memory and kernels.
class Card final : public CardDriver {
 public:
  explicit Card(Driver& driver) : driver_(driver) {}

  std::shared_ptr<CardMemory> allocate(std::size_t bytes) override;
  [[nodiscard]] bool holds(const CardMemory& memory) const override;
  stretto_result run(void* team, const stretto_collective& collective, const CardOperands& operands,
                     stretto_report& report) override;
  void copy(const CardOperands& operands, std::size_t bytes, Timeout timeout) override;
  bool combine(const CardOperands& operands, const stretto_signature& what, bool any_order,
               Timeout timeout) override;
  void put(const CardSlice& data, std::size_t bytes, int peer, int stream,
           Timeout timeout) override;
  void pull(const CardSlice& data, std::size_t bytes, Timeout timeout) override;
  cclo::Loan lend(void* team, Timeout timeout) override;
  void take_back(bool have_kernels_ended) noexcept override;
  cclo::Ports simulated_ports(Timeout timeout) override;

 private:
  /// Runs `call` on each part of its buffers in turn.
  void run_in_parts(EngineCall call, std::size_t bytes, std::size_t element_bytes, Timeout timeout);

  Driver& driver_;
};

}  // namespace stretto::detail::fpga
