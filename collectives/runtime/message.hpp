#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

#include "stretto/transport.h"
#include "stretto/types.hpp"

namespace stretto::detail {

class Link;
struct Operation;

/// Messages on different channels never match each other.
enum class Channel : std::uint8_t {
  user,
  collective,
  chunks,  // of a user's message, after its header
  stream,
  notice,
  credit,
};

/// Messages between the ranks' libraries. The tag says which.
enum class Notice : std::uint8_t {
  failure,    // signature: the code as `detail`, and the first unfinished call. Payload: the text
  query,      // signature: the call that has stalled, if any. Payload: a Query
  position,   // signature.call: the last call started
  departure,  // the sender has destroyed the communicator
  join,       // signature.detail: the sender's id for the shrunken communicator
  proposal,   // payload: a bit for each rank that it should hold
};

struct Envelope {
  std::uint32_t group = 0;  // the receiver's own id for the communicator
  std::int32_t source = 0;  // in the communicator
  std::int32_t tag = 0;
  Channel channel = Channel::user;
  std::uint8_t is_charged = 0;  // against the sender's window of unreceived eager messages
  std::uint16_t unused = 0;
  /// The header of a message in chunks gives its bytes as `count`, a chunk's as `detail`, the
  /// chunks' tag as `call`, and `wire`.
  stretto_signature signature{};
};

struct Query {
  std::uint32_t group;  // the asker's id
  std::int32_t asked;   // the receiver's rank, which it has forgotten if the communicator is gone
  std::uint32_t wants_position;
};

/// A message that has come: with its data, or as an offer to be fetched.
struct Arrival {
  Arrival* next = nullptr;
  Envelope envelope;
  int peer = 0;  // in the fabric
  std::size_t bytes = 0;
  const void* data = nullptr;
  void* offer = nullptr;
  std::uint64_t sequence = 0;
};

/// One send or receive.
struct Transfer {
  Transfer* next = nullptr;
  Operation* owner = nullptr;  // may be null
  bool is_pending = false;
  int peer = 0;  // in the communicator. A match replaces a wildcard here and in the tag
  int tag = 0;
  void* data = nullptr;
  std::size_t bytes = 0;  // a receive's room, then the message's length
  /// What a collective's message must carry. For other receives, what the message did.
  stretto_signature signature{};
  Link* link = nullptr;   // set while a transport has it
  void* offer = nullptr;  // set while it waits to be passed to `link`
};

}  // namespace stretto::detail
