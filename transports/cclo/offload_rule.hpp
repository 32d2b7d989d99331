// Which calls the engine may run.
//
// It sums and takes the max of five types. It combines ranks round a ring, flushes subnormals, has
// no rule for NaN or -0, and may round to f16 as it likes.
#pragma once

#include <optional>

#include "stretto/transport.h"
#include "transports/cclo/engine.hpp"

namespace stretto::detail::fpga {

/// The algorithm's name of a call that the card runs.
inline constexpr const char* engine_algorithm = "engine";

struct OffloadRule {
  Opcode opcode;
  Arithmetic arithmetic = Arithmetic::bytes;
  cclo::Function function = cclo::Function::sum;
  std::size_t element_bytes = 1;

  [[nodiscard]] bool is_floating() const { return arithmetic >= Arithmetic::f16; }
  /// For operands on the card. The engine's max of floats would lose a NaN.
  [[nodiscard]] bool suits_unseen_values(bool any_order) const {
    return !is_floating() || (any_order && function == cclo::Function::sum);
  }
  /// Without addresses, a communicator or a count.
  [[nodiscard]] EngineCall make_call(const Engine& engine) const;
};

/// From what all ranks share. Nothing if the engine cannot give the promised bits for any values.
std::optional<OffloadRule> rule_for(const stretto_collective& collective, int ranks,
                                    bool any_order);
std::optional<OffloadRule> reduction_for(Opcode opcode, unsigned type, unsigned op, int ranks,
                                         bool any_order);

/// Whether these operands avoid every value that the engine treats in a way of its own.
bool are_plain(const OffloadRule& rule, const void* elements, std::size_t bytes);

}  // namespace stretto::detail::fpga
