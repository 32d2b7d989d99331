// What the ucx, mpi and cclo transports share: the protocol over a network that cannot take a send
// back.
//
// A short message is one frame. A long one is offered, accepted, and only then sent in bulk, into a
// receive that is already posted. So a message that is never accepted can be cancelled at no cost,
// and one that was accepted soon ends by itself.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "stretto/transport.h"
#include "support/bytes.hpp"
#include "support/intrusive.hpp"

namespace stretto::detail {

struct Frame {
  enum class Kind : std::uint32_t { message, offer, accept, withdrawn, goodbye, farewell };

  Kind kind = Kind::message;
  std::int32_t source = 0;
  std::uint32_t sequence = 0;
  std::uint32_t bulk_tag = 0;
  std::uint64_t offer = 0;
  std::uint64_t bytes = 0;  // offered
  stretto_envelope envelope{};
};

class PacketEndpoint {
 public:
  PacketEndpoint(const PacketEndpoint&) = delete;
  PacketEndpoint& operator=(const PacketEndpoint&) = delete;
  virtual ~PacketEndpoint() = default;

  stretto_result send(int peer, const stretto_envelope* envelope, const void* data,
                      std::size_t bytes, int eager, void* transfer);
  stretto_result receive(void* offer, void* data, void* transfer);
  stretto_result progress();
  void cancel(void* transfer) noexcept;
  void leave() noexcept;

  [[nodiscard]] const stretto_host& host() const { return host_; }

 protected:
  /// The network's request. 0 is one that has finished.
  using Handle = std::uintptr_t;
  enum class Outcome : std::uint8_t { pending, done, failed };

  struct Traits {
    /// A payload up to this long is copied to follow its frame, which makes it safe to cancel.
    std::size_t copied_bytes;
    /// Whether the network reports dead peers. If so, a goodbye must be answered before closing, or
    /// it might be lost with the connection. If not, it goes to every peer of a small job.
    bool has_connections;
    /// Whether those all exist from the start, so that every peer can be told too.
    bool is_fully_connected = false;
  };

  PacketEndpoint(const stretto_host& host, const stretto_roster& roster, Traits traits)
      : host_(host), rank_(roster.rank), traits_(traits), peers_(roster.size) {}

  /// The frame and the payload stay valid until the request ends.
  virtual Handle start_frame(int peer, const Frame& frame, const void* payload,
                             std::size_t bytes) = 0;
  virtual Handle start_bulk_send(int peer, std::uint32_t tag, const void* data,
                                 std::size_t bytes) = 0;
  virtual Handle start_bulk_receive(int peer, std::uint32_t tag, void* data, std::size_t bytes) = 0;
  /// Frees a request that has ended. One that was cancelled has failed.
  virtual Outcome test(Handle handle) = 0;
  virtual void cancel_receive(Handle handle) = 0;
  /// Calls on_frame and on_error. True if anything moved.
  virtual bool poll() = 0;
  // For networks with connections. `sever` ends every request to the peer.
  virtual void sever(int /*peer*/) {}
  virtual void connect(int /*peer*/) {}

  void on_frame(const Frame& frame, const void* payload, std::size_t bytes);
  void on_error(int peer, std::string cause);
  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return static_cast<int>(peers_.size()); }
  [[nodiscard]] bool have_all_peers_left() const;
  /// Hands every request still open to `abandon`. Their memory is never freed.
  template <class Abandon>
  void abandon_requests(Abandon abandon) {
    while (Pending* pending = pending_.pop()) {
      for (const Handle handle : pending->handles) abandon(handle, pending->is_receive);
      if (!pending->handles.empty()) pending->storage.leak();
    }
  }

 private:
  struct Peer {
    std::uint32_t sent = 0;
    std::uint32_t received = 0;
    std::size_t unanswered_bytes = 0;  // of frames, since the last from the peer
    bool has_answered = false;         // so it was alive and connected once
    bool has_left = false;
    bool has_seen_goodbye = false;
    bool is_lost = false;
  };

  /// Requests that the network has yet to finish.
  struct Pending {
    Pending* next = nullptr;
    int peer = 0;
    void* transfer = nullptr;
    bool uses_callers_memory = false;
    bool is_receive = false;
    std::size_t failures = 0;
    Frame offer;  // of a receive
    std::vector<Handle> handles;
    Scratch storage;
  };

  struct Offered {
    Offered* next = nullptr;
    std::uint64_t id = 0;
    const void* data = nullptr;
    std::size_t bytes = 0;
    void* transfer = nullptr;
  };

  struct Held {
    Held* next = nullptr;
    Frame offer;
  };

  Pending& open_pending(int peer, void* transfer);
  stretto_result keep_if_unfinished(Pending& pending);
  stretto_result post_frame(int peer, Frame frame, const void* payload = nullptr,
                            std::size_t bytes = 0, void* transfer = nullptr);
  bool has_ended(Pending& pending);
  void await_end(Pending& pending);
  void dispatch(const Frame& frame, const void* payload, std::size_t bytes);
  void answer(const Frame& frame);
  void replay_held_frames();
  bool reap();

  const stretto_host& host_;
  int rank_;
  Traits traits_;
  std::vector<Peer> peers_;

  Pool<Pending> pendings_;
  Queue<Pending> pending_;
  Pool<Held> held_offers_;
  Pool<Offered> offers_;
  Queue<Offered> offered_;
  std::uint64_t last_offer_ = 0;
  std::uint32_t last_bulk_tag_ = 0;

  // The network is not re-entered from its callbacks, nor the host called from `cancel`.
  bool is_holding_frames_ = false;
  std::map<std::pair<int, std::uint32_t>, std::pair<Frame, std::vector<std::byte>>> held_frames_;
  std::vector<Frame> to_answer_;
  std::vector<int> to_connect_;
  std::vector<std::pair<int, std::string>> errors_;
};

}  // namespace stretto::detail
