// The model's firmware: it turns a call into the moves that the real one would give its data path.
#pragma once

#include <cstdint>
#include <vector>

#include "support/raise.hpp"
#include "transports/cclo/layout.hpp"

namespace stretto::detail::fpga {

/// Where the real engine would hang or give wrong data, the model throws.
template <class... Args>
[[noreturn]] void defect(fmt::format_string<Args...> text, Args&&... args) {
  raise(ErrorCode::system, "the model: {}", fmt::format(text, std::forward<Args>(args)...));
}

struct Place {
  enum class Kind : std::uint8_t { nowhere, memory, kernel, peer, peers_kernel };

  Kind kind = Kind::nowhere;
  std::uint64_t where = 0;  // an address, or a rank
  bool is_narrow = false;
};

/// result = left, or right, or the function of both.
struct Move {
  Place left;
  Place right;
  Place result;
  std::uint32_t count;
  std::uint32_t tag = untagged;
};

struct FirmwareState {
  std::uint32_t size;
  std::uint32_t rank;
  ArithmeticRecord arithmetic;
  std::uint32_t buffer_bytes;
  std::uint32_t eager_limit;
};

std::vector<Move> moves_for(const EngineCall& call, const FirmwareState& state);

}  // namespace stretto::detail::fpga
