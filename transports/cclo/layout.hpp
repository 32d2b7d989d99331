// The engine's exchange memory: 8 KiB of 32-bit words, addressed in bytes.
#pragma once

#include <cstdint>

#include "stretto/cclo_kernel.hpp"

namespace stretto::detail::fpga {

using cclo::EngineCall;
using cclo::Opcode;

namespace at {

inline constexpr std::uint32_t buffer_count = 0x0;
inline constexpr std::uint32_t buffer_bytes = 0x4;
inline constexpr std::uint32_t records_end = 0x1FC4;
inline constexpr std::uint32_t ready = 0x1FF4;
inline constexpr std::uint32_t id = 0x1FF8;
inline constexpr std::uint32_t return_code = 0x1FFC;
inline constexpr std::uint32_t end = 0x2000;

enum BufferField : std::uint32_t {
  state,
  address_low,
  address_high,
  tag,
  length,
  source,
  sequence
};

constexpr std::uint32_t buffer(std::uint32_t index, BufferField field = state) {
  return 8 + 28 * index + 4 * field;
}

// A communicator record starts with the number of ranks and this one's.
enum MemberField : std::uint32_t { ip, port, inbound, outbound, connection, segment_bytes };

constexpr std::uint32_t member(std::uint32_t record, std::uint32_t rank, MemberField field = ip) {
  return record + 8 + 24 * rank + 4 * field;
}

}  // namespace at

enum BufferState : std::uint32_t { idle = 0, armed = 1, filled = 2, failed = 4 };

enum class Config : std::uint32_t { reset, start, timeout, eager_limit, rendezvous_limit };

/// Collectives send and receive with this tag. It is a wildcard only on a message.
inline constexpr std::uint32_t untagged = 0xFFFFFFFF;

struct ArithmeticRecord {
  std::uint32_t element_bytes;
  std::uint32_t narrow_bytes;
  std::uint32_t narrow_ratio_log;
  std::uint32_t compressor;
  std::uint32_t decompressor;
  std::uint32_t functions;
  std::uint32_t computes_narrow;
  std::uint32_t sum_route;
  std::uint32_t max_route;

  bool operator==(const ArithmeticRecord&) const = default;
};

/// The routes of the sums. A type's max is five further on.
enum Route : std::uint32_t { f32_route, f64_route, i32_route, i64_route, f16_route, route_types };

}  // namespace stretto::detail::fpga
