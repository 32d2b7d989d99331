#pragma once

#include <cstddef>
#include <cstdint>

#include "stretto/transport.h"
#include "stretto/types.hpp"
#include "support/codes/kinds.hpp"
#include "support/list.hpp"

namespace stretto::detail {

class Link;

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
  farewell,   // payload: a Farewell
};

/// What a user's message carries in place of a signature.
struct MessageHeader {
  /// CallHistory::stamp of the sender.
  std::uint64_t history;
  // If `chunk_bytes` is not 0 the message is empty, and its data follows in chunks with this tag.
  std::uint64_t bytes;
  std::uint32_t chunk_bytes;
  std::int32_t chunk_tag;
};

struct Envelope {
  std::uint32_t group = 0;  // the receiver's own id for the communicator
  std::int32_t source = 0;  // in the communicator
  std::int32_t tag = 0;
  Channel channel = Channel::user;
  std::uint8_t is_charged = 0;      // against the sender's allowance
  std::uint8_t wire = 0;            // of a user's message that is compressed
  std::uint8_t may_be_relayed = 0;  // a user's message that need not leave the GPUs
  union {
    stretto_signature signature{};
    MessageHeader header;
  };
};
static_assert(sizeof(Envelope) == sizeof(stretto_envelope));

struct Query {
  std::uint32_t group;  // the asker's id
  std::int32_t asked;   // the receiver's rank, which it has forgotten if the communicator is gone
  std::uint32_t wants_position;
};

/// A message that has come: with its data, or as an offer to be fetched.
struct Arrival {
  Envelope envelope;
  int peer = 0;  // in the fabric
  std::size_t bytes = 0;
  const void* data = nullptr;
  void* offer = nullptr;
};

/// Whether it is a collective's, and its sender may never learn that nobody took it. The sender of
/// any other waits for an answer, and so gets an error of its own.
inline bool could_go_unnoticed(const Arrival& arrival) {
  const Envelope& envelope = arrival.envelope;
  return envelope.channel == Channel::collective && arrival.offer == nullptr &&
         kind_of(envelope.signature.kind).has(Kind::root_gives | Kind::root_takes | Kind::scans);
}

/// A copy of one that no receive has taken yet.
struct KeptArrival : Listed<KeptArrival>, Arrival {
  std::uint64_t sequence = 0;
};

struct Transfer;

/// Whoever starts transfers. It is called with the fabric's lock, perhaps from inside a transport.
class TransferOwner {
 public:
  /// A message has matched this receive. The owner has the fabric deliver, drop or keep it.
  virtual void matched(const Arrival& arrival, Transfer& receive) = 0;
  /// A transfer has finished with its buffer, and no longer counts as pending.
  virtual void transfer_ended() = 0;

  int pending = 0;
  /// Grows whenever something moves.
  std::uint64_t activity = 0;

 protected:
  ~TransferOwner() = default;
};

/// One send or receive. It is in at most one list: of posted receives, or of offers to fetch.
struct Transfer : Listed<Transfer> {
  Transfer() = default;
  /// A send only reads its buffer.
  Transfer(TransferOwner* its_owner, int its_peer, int its_tag, const void* buffer,
           std::size_t length)
      : owner(its_owner),
        peer(its_peer),
        tag(its_tag),
        data(const_cast<void*>(buffer)),
        bytes(length) {}

  TransferOwner* owner = nullptr;  // may be null
  bool is_pending = false;
  bool is_posted = false;  // a receive that no message has matched
  Channel channel = Channel::user;
  int peer = 0;  // in the communicator. A match replaces a wildcard here
  int tag = 0;
  void* data = nullptr;
  std::size_t bytes = 0;
  std::uint64_t sequence = 0;  // among posted receives
  Link* link = nullptr;        // set while a transport has it
  void* offer = nullptr;       // set while it waits to be passed to `link`
};

}  // namespace stretto::detail
