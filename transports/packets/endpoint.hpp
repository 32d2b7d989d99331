// What the ucx, mpi and cclo transports share: a table's entries, over a network that cannot take
// a send back. An eager message is one frame, and long_messages.hpp describes the others.
//
// Every entry sets the default floating-point mode, since UCX and MPI compute with infinities and
// the program may have turned traps on.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "support/float_mode.hpp"
#include "support/transport_table.hpp"
#include "transports/packets/long_messages.hpp"

namespace stretto::detail {

class PacketEndpoint : public Network {
 public:
  stretto_result send(int peer, const stretto_envelope* envelope, const void* data,
                      std::size_t bytes, int eager, void* transfer);
  stretto_result receive(void* offer, void* data, void* transfer);
  stretto_result progress();
  void cancel(void* transfer) noexcept;
  void leave() noexcept;

  [[nodiscard]] const stretto_host& host() const { return host_; }
  /// Start-up steps that the destructor must clean up after. A derived class may hide this.
  void finish_opening(const stretto_roster& /*roster*/) {}

 protected:
  struct Traits {
    std::size_t longest_payload;
    /// Whether closing may discard what was sent. If so, a rank that leaves waits until its goodbye
    /// has been seen.
    bool has_connections;
    /// Whether any peer can be sent a goodbye, without first connecting to it.
    bool reaches_all_peers;
  };

  PacketEndpoint(const stretto_host& host, const stretto_roster& roster, Traits traits);

  void receive_in_bulk() { long_messages_.receive_in_bulk(); }
  /// Exchanges a frame with each of these peers, which must do the same. Throws if one fails.
  void greet(const std::set<int>& peers);
  /// Throws if an error has been reported. For start-up.
  void check_connections() const;

  // For `poll` to call.
  void on_frame(const Frame& frame, const void* payload, std::size_t bytes);
  void on_error(int peer, std::string cause);

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return static_cast<int>(peers_.size()); }
  [[nodiscard]] bool have_all_peers_left() const;
  /// Calls `abandon(handle)` for every request that is still open, after cancelling the receives.
  template <class Abandon>
  void abandon_requests(Abandon abandon) {
    outbox_.abandon_requests(abandon);
    long_messages_.abandon_requests(abandon);
  }

 private:
  struct Peer {
    std::uint32_t next_sequence = 0;
    bool has_spoken = false;  // so it was alive and connected once
    bool has_left = false;
    bool has_seen_goodbye = false;
    bool is_cut_off = false;  // by `cancel`
    bool is_lost = false;
  };

  /// An offer that the library holds until it has a buffer.
  struct Offer {
    Offer* next = nullptr;
    Frame frame;
  };

  void dispatch(const Frame& frame, const void* payload, std::size_t bytes);
  void dispatch_held_frames();
  void answer(const Frame& frame);
  void report_errors();
  [[nodiscard]] bool has_failed(int peer) const;
  template <class HasEnded>
  void await_bulk(int peer, HasEnded has_ended);

  const stretto_host& host_;
  int rank_;
  Traits traits_;
  std::vector<Peer> peers_;
  Outbox outbox_;
  LongMessages long_messages_;
  Pool<Offer> offers_;

  bool is_leaving_ = false;
  Clock::duration greeting_patience_;
  Clock::duration cancel_patience_;
  Clock::time_point cancel_deadline_;  // shared by all cancels since the last `progress`

  // Frames are held when they overtake others, and during `cancel`, which may not call the host.
  bool is_cancelling_ = false;
  std::map<std::pair<int, std::uint32_t>, std::pair<Frame, std::vector<std::byte>>> held_frames_;
  // What `poll` provokes waits until it has returned, since the network must not be re-entered.
  std::vector<Frame> to_answer_;
  std::vector<int> to_connect_;
  std::vector<std::pair<int, std::string>> errors_;
};

/// Fills the entries that all packet transports share.
template <class Endpoint>
stretto_transport packet_table(const char* name) {
  stretto_transport table = table_for<PacketEndpoint>(name);
  table.open = [](const stretto_host* host, const stretto_roster* roster, void** opened) {
    const DefaultFloatMode mode;
    return explaining(*host, [&] {
      auto endpoint = std::make_unique<Endpoint>(*host, *roster);
      endpoint->finish_opening(*roster);
      *opened = endpoint.release();
      return STRETTO_DONE;
    });
  };
  table.close = [](void* endpoint) {
    const DefaultFloatMode mode;
    delete static_cast<Endpoint*>(endpoint);
  };
  return table;
}

}  // namespace stretto::detail
