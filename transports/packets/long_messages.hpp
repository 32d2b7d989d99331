// A long message is offered, then accepted, and only then sent. Its data goes one of two ways, as
// the receiver asks:
//
//   in pieces  as the payloads of frames. Neither buffer is used outside a call to this class, so
//              either side can cancel at any moment, whatever has become of the other.
//   in bulk    straight between the two buffers, into a receive that is already posted. That saves
//              copies where the network can avoid them, but what has begun cannot be taken back.
#pragma once

#include <memory_resource>
#include <set>
#include <unordered_map>
#include <vector>

#include "transports/packets/outbox.hpp"

namespace stretto::detail {

class LongMessages {
 public:
  LongMessages(Network& network, Outbox& outbox, const stretto_host& host, int ranks,
               std::size_t piece_bytes)
      : network_(network),
        outbox_(outbox),
        host_(host),
        piece_bytes_(piece_bytes),
        bulk_receives_(ranks) {}

  void receive_in_bulk() { receives_in_bulk_ = true; }

  void offer(int peer, const stretto_envelope& envelope, const void* data, std::size_t bytes,
             void* transfer);
  void accept(const Frame& offer, void* data, void* transfer);

  // What to do with a peer's frame of each kind.
  void on_accept(const Frame& frame);
  void on_piece(const Frame& frame, const void* payload, std::size_t bytes);
  void on_withdrawn(const Frame& frame);

  /// True if anything moved.
  bool advance();

  /// Forgets the transfer. If bulk data still uses its buffer, calls `await(peer, has_ended)`,
  /// which polls the network until `has_ended()`, or ends the request by force.
  template <class Await>
  void cancel(void* transfer, Await await) {
    const std::uint64_t id = forget(transfer);
    for (BulkRequest& request : bulk_requests_) {
      if (request.id != id || has_ended(request)) continue;
      if (request.is_receive) network_.cancel_receive(request.handle);
      await(request.peer, [&] { return has_ended(request); });
      if (request.is_receive && request.outcome == Network::Outcome::failed)
        receive_into_sink(request);
    }
  }

  /// Calls `abandon(handle)` for every bulk request that is open. Their memory is never freed.
  template <class Abandon>
  void abandon_requests(Abandon abandon) {
    for (BulkRequest& request : bulk_requests_) {
      if (has_ended(request)) continue;
      request.sink.leak();
      if (request.is_receive) network_.cancel_receive(request.handle);
      abandon(request.handle);
    }
    bulk_requests_.clear();
  }

 private:
  struct Message {
    int peer;
    void* transfer;
    std::byte* data;
    std::size_t bytes;
    std::uint64_t peers_id = 0;  // the other side's number for it
    std::size_t started = 0;     // the bytes given to the network, or asked for in bulk
    std::size_t done = 0;
  };

  struct BulkRequest {
    std::uint64_t id;  // of a message, which may have been cancelled since
    int peer;
    bool is_receive;
    std::uint32_t tag;
    std::size_t bytes;
    Network::Handle handle;
    Network::Outcome outcome = Network::Outcome::pending;
    Scratch sink = {};
  };

  /// Pairs of a peer and a message's id, so each peer's are in the order of their age.
  using Line = std::pmr::set<std::pair<int, std::uint64_t>>;

  std::uint64_t add(const Message& message);
  /// Null if it has been cancelled.
  Message* find(std::uint64_t id, int peer);
  /// Returns its id, or 0 if it is unknown.
  std::uint64_t forget(void* transfer);
  void count_done(Message& message, std::size_t bytes);
  bool send_pieces(int peer);
  void ask_for_bulk(int peer);
  bool has_ended(BulkRequest& request);
  bool finish_bulk_requests();
  void receive_into_sink(BulkRequest& request);

  Network& network_;
  Outbox& outbox_;
  const stretto_host& host_;
  std::size_t piece_bytes_;
  bool receives_in_bulk_ = false;

  std::pmr::unsynchronized_pool_resource nodes_;
  std::pmr::unordered_map<std::uint64_t, Message> messages_{&nodes_};
  std::pmr::unordered_map<void*, std::uint64_t> ids_{&nodes_};
  std::uint64_t last_id_ = 0;
  Line sending_pieces_{&nodes_};
  Line awaiting_bulk_{&nodes_};  // receives that have yet to ask for their next part

  std::vector<BulkRequest> bulk_requests_;
  std::vector<int> bulk_receives_;  // how many are open, for each peer
  std::uint32_t last_bulk_tag_ = 0;
};

}  // namespace stretto::detail
