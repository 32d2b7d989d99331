// Messages that do not fit a cell. The sender offers one, and once its receive is posted the
// receiver drains a pipe that the sender fills.
//
// A sender has one pipe, which it starts to fill at once. While that is taken, receivers lend
// theirs. A receiver that can reach the sender's buffer copies from that instead of lending, and
// whenever the sender stops filling. Otherwise the pipe is faster, since the sender keeps its
// buffer in its own cache.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <vector>

#include "stretto/transport.h"
#include "support/caches.hpp"
#include "support/intrusive.hpp"
#include "support/list.hpp"
#include "transports/shared/adaptive_copy.hpp"
#include "transports/shared/control.hpp"
#include "transports/shared/shared_memory.hpp"

namespace stretto::detail {

inline constexpr std::size_t pipe_bytes = 128 * kib;
inline constexpr std::size_t pipe_piece_bytes = 32 * kib;
inline constexpr std::size_t most_pipes = 4;

/// What travels through the inbox.
struct Offer {
  Address answer;
  std::uint64_t serial;
  std::uint64_t bytes;
  Address data;      // 0 if the receiver cannot reach it
  Address pipe = 0;  // the sender's own
  std::uint32_t ring_bytes = pipe_bytes;
  std::uint32_t ring_start = 0;
  std::uint32_t number = 0;  // of the answer, from 1
};

class Rendezvous {
 public:
  Rendezvous(const stretto_host& host, SharedMemory& memory, Control control, int index)
      : host_(host),
        memory_(memory),
        control_(control),
        index_(index),
        awaiting_pipe_(control.size()),
        is_served_(control.size()) {}

  Offer offer(int peer, const void* data, std::size_t bytes, void* transfer);
  /// Once the offer is on its way, so that the two overlap.
  void fill_for_last_offer();
  /// The handle that the library later passes to `accept`.
  void* hold(int peer, const Offer& offer);
  stretto_result accept(void* handle, void* data, void* transfer);

  [[nodiscard]] bool is_idle() const {
    return offered_.empty() && draining_.empty() && next_in_line_.empty();
  }
  bool progress();
  void cancel(const void* transfer);
  void forget_peer(int peer);

 private:
  enum State : std::uint64_t { open, taken, piped, finished, withdrawn, states };

  /// In the sender's shared memory. The serial in `state` tells this offer from the next.
  struct alignas(widest_line) Answer {
    std::atomic<std::uint64_t> state;
    /// The pipe that the receiver lends, or the one that the sender owns from now on.
    Address pipe;
    /// In the sender's stack of answers that it has yet to read: the number of the one beneath.
    std::uint32_t beneath;
  };

  struct Pipe {
    static constexpr std::uint64_t abandoned = UINT64_MAX;
    alignas(widest_line) std::atomic<std::uint64_t> filled;
    alignas(widest_line) std::atomic<std::uint64_t> drained;

    /// Of the ring that follows, for a byte of the message.
    [[nodiscard]] std::byte* place(const Offer& offer, std::size_t byte) {
      return offset_by(this + 1, (offer.ring_start + byte) & (offer.ring_bytes - 1));
    }
  };

  /// One for each of this rank's answers, which it keeps when it is used again.
  struct Outgoing : Listed<Outgoing> {
    Answer* answer = nullptr;
    Offer offer{};
    int peer = 0;
    const void* data = nullptr;
    void* transfer = nullptr;
    Pipe* pipe = nullptr;
    std::size_t moved = 0;
  };

  struct Incoming {
    Incoming* next = nullptr;
    Offer offer{};
    int peer = 0;
    void* data = nullptr;  // null once cancelled: the rest is drained and dropped
    void* transfer = nullptr;
    Address pipe = 0;
    std::size_t moved = 0;
    unsigned empty_polls = 0;
  };

  static std::uint64_t stamp(const Offer& offer, State state) {
    return offer.serial * states + state;
  }
  /// The length of the piece that starts at `moved`. Short messages have shorter ones, so that the
  /// two copies overlap.
  static std::size_t piece_at(const Offer& offer, std::size_t moved);
  Pipe& map_pipe(Address address, const Offer& offer);
  Outgoing& new_outgoing();
  [[nodiscard]] bool has_free_pipe() const {
    return is_own_pipe_free_ && abandoned_pipe_ == nullptr;
  }
  void use_own_pipe(Outgoing& outgoing);
  /// An answer that a receiver may still write to is never used again.
  void release(Outgoing* outgoing, bool is_answer_free = true);
  Answer& answer_of(const Incoming& incoming);
  bool answer(const Incoming& incoming, State from, State to);

  bool read_answers();
  bool lend_pipes();
  bool fill(Outgoing& outgoing);
  void prepare_next(const Outgoing& sent) const;
  bool drain(Incoming& incoming);
  void copy_rest(Incoming& incoming);
  void withdraw(Outgoing* outgoing);
  void finish_in_senders_pipe(const Incoming& incoming);
  void retire(Incoming* incoming);
  void serve_next(int peer);

  const stretto_host& host_;
  SharedMemory& memory_;
  Control control_;
  int index_;

  AdaptiveCopy writer_;
  std::deque<Outgoing> outgoing_;  // by number
  std::vector<Outgoing*> spare_;
  List<Outgoing> offered_;          // all that have not ended
  std::vector<Outgoing*> filling_;  // those with a pipe and something left to put in it
  Address own_pipe_ = 0;
  bool is_own_pipe_free_ = true;
  Pipe* abandoned_pipe_ = nullptr;  // this rank's own, while a receiver may still be in it
  // Lines that are claimed ahead are cheap to take back, and a short ring leaves L2 to the data.
  std::uint32_t own_ring_bytes_ =
      is_intel_server() ? std::max(caches().l2_bytes() / 4, pipe_bytes) : one_way_ring_bytes();
  std::uint32_t own_ring_start_ = 0;
  std::uint64_t serial_ = 0;
  SharedRange answers_;  // the latest batch

  Pool<Incoming> incoming_;
  // A sender has one message in line or in a pipe, so one that has gone to compute holds up no
  // other.
  std::vector<Queue<Incoming>> awaiting_pipe_;  // by sender
  std::vector<bool> is_served_;                 // by sender
  Queue<Incoming> next_in_line_;
  Queue<Incoming> draining_;
  std::vector<Address> spare_pipes_;
  std::size_t pipes_lent_ = 0;
};

}  // namespace stretto::detail
