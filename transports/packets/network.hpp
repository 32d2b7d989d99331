// What the packet protocol needs of UCX, MPI or an FPGA engine.
#pragma once

#include <cstddef>
#include <cstdint>

#include "stretto/transport.h"
#include "support/raise.hpp"

namespace stretto::detail {

/// The header of all that a rank sends, except bulk data. A payload may follow it.
struct Frame {
  enum class Kind : std::uint32_t {
    message,    // an eager message, as the payload
    offer,      // a long message of `bytes` bytes is waiting to be received
    accept,     // asks for the next `bytes` of it: in bulk with `bulk_tag`, or in pieces with 0
    piece,      // the next part of it, as the payload
    withdrawn,  // answers an `accept` for bulk data whose send has been cancelled
    hello,      // tests a connection at start-up
    goodbye,    // the sender is leaving in good order
    goodbye_seen
  };

  Kind kind = Kind::message;
  std::int32_t source = 0;
  std::uint32_t sequence = 0;  // counts the frames from one rank to another
  std::uint32_t bulk_tag = 0;
  std::uint64_t send_id = 0;     // the sender's number for a long message
  std::uint64_t receive_id = 0;  // the receiver's
  std::uint64_t bytes = 0;
  stretto_envelope envelope{};
};

[[noreturn]] inline void refuse_frame() { raise(ErrorCode::system, "a peer sent a damaged frame"); }

class Network {
 public:
  /// Stands for a request to the network.
  using Handle = std::uintptr_t;
  enum class Outcome : std::uint8_t { pending, done, failed };

  Network() = default;
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;
  virtual ~Network() = default;

  /// Whether frames to the peer may be started. Once true, it is not asked again.
  virtual bool is_ready(int /*peer*/) { return true; }
  /// Sends a frame only if the network needs its memory no longer than this call. `pending` means
  /// that nothing was sent.
  virtual Outcome try_frame(int /*peer*/, const Frame& /*frame*/, const void* /*payload*/,
                            std::size_t /*bytes*/) {
    return Outcome::pending;
  }
  /// The payload follows the frame in memory, and both stay valid until the request ends.
  virtual Handle start_frame(int peer, const Frame& frame, std::size_t payload_bytes) = 0;
  /// Frees a request that has ended. One that was cancelled has failed.
  virtual Outcome test(Handle handle) = 0;
  /// Passes on the frames that have come, and any errors. True if anything moved.
  virtual bool poll() = 0;

  // For networks that move bulk data straight between the callers' buffers.
  virtual Handle start_bulk_send(int /*peer*/, std::uint32_t /*tag*/, const void* /*data*/,
                                 std::size_t /*bytes*/) {
    refuse_frame();
  }
  virtual Handle start_bulk_receive(int /*peer*/, std::uint32_t /*tag*/, void* /*data*/,
                                    std::size_t /*bytes*/) {
    raise(ErrorCode::system, "this network carries no bulk data");
  }
  /// Has no effect on a receive that has begun.
  virtual void cancel_receive(Handle /*handle*/) {}

  // For networks that report broken connections.
  virtual void connect(int /*peer*/) {}
  /// Makes every request that involves the peer fail.
  virtual void disconnect(int /*peer*/) {}
};

}  // namespace stretto::detail
