// What a unique id holds, and what is said over the connections that it leads to:
//
//   rank: Greeting         listener: Reply, empty
//   rank: length, entry    listener: Reply, with all ranks' entries     (as often as needed)
#pragma once

#include <array>
#include <cstdint>

#include "bindings/nccl/api.hpp"
#include "bindings/nccl/sockets.hpp"

namespace stretto::nccl {

using Secret = std::array<std::uint64_t, 2>;

struct Invitation {
  /// Tells our ids from NCCL's, and from those of another protocol.
  static constexpr std::uint64_t current_format = 0x31'6f'74'74'65'72'74'73;  // "stretto1"

  std::uint64_t format;
  Secret secret;
  Address address;
  /// Whether the listener may open after the ranks have begun to call.
  std::uint32_t opens_late;
};

struct Greeting {
  Secret secret;
  std::int32_t rank;
  std::int32_t size;
};

/// With a code other than STRETTO_OK, the bytes that follow are the text of a failure.
struct Reply {
  std::int32_t code;
  std::uint32_t text_bytes;
};

inline constexpr std::uint32_t longest_entry = 1U << 20U;
inline constexpr std::uint32_t longest_text = 1024;

/// An invitation to a port of this host, which stays ours while this lives.
struct Venue {
  Venue();

  Invitation invitation{};
  Socket reservation;
};

ncclUniqueId to_id(const Invitation& invitation);
Invitation from_id(const ncclUniqueId& id);

/// How long start-up waits for a rank.
Clock::duration start_up_limit();

}  // namespace stretto::nccl
