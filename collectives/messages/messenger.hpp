// A communicator's messages: it addresses those that go, and matches those that come.
//
// Every method needs the fabric's lock.
#pragma once

#include <array>
#include <optional>

#include "collectives/health/monitor.hpp"
#include "collectives/messages/mailbox.hpp"
#include "collectives/messages/streams.hpp"
#include "stretto/detail/call.hpp"
#include "support/copy.hpp"

namespace stretto::detail {

class Messenger {
 public:
  explicit Messenger(Monitor& monitor)
      : monitor_(monitor), fabric_(monitor.fabric()), members_(monitor.members()) {}
  Messenger(const Messenger&) = delete;
  Messenger& operator=(const Messenger&) = delete;

  [[nodiscard]] Monitor& monitor() const { return monitor_; }
  [[nodiscard]] Fabric& fabric() const { return fabric_; }
  Streams& streams();

  /// `envelope` lacks only the addresses and the tag.
  void post_send(Transfer& send, Envelope envelope);
  void post_receive(Transfer& receive, Channel channel);
  /// Not from inside a transport.
  void cancel(Transfer& transfer);
  /// The message that such a receive would take, or null.
  const Arrival* find(int source, int tag);
  static constexpr int chunk_tags = 1 << 30;
  int next_chunk_tag() { return last_chunk_tag_ = (last_chunk_tag_ + 1) % chunk_tags; }
  [[nodiscard]] MessageHeader plain_header() const { return {monitor_.history().stamp(), 0, 0, 0}; }

  // A short message in host memory takes half the time without a Transfer. For anything else, or
  // anything wrong, these do nothing.

  [[gnu::always_inline]] bool try_send(int rank, int tag, const void* data, std::size_t bytes) {
    if (monitor_.has_failed() || fabric_.has_losses()) return false;
    Envelope envelope{.group = members_[rank].group,
                      .source = members_.rank(),
                      .tag = tag,
                      .header = plain_header()};
    return fabric_.try_send(members_[rank].peer, envelope, data, bytes);
  }
  /// Polls for a while, unless there is something else to do.
  [[gnu::always_inline]] bool try_receive(const Call& call, Status& status) {
    Mailbox& box = mailbox(Channel::user);
    if (monitor_.has_failed() || box.has_receives()) return false;
    if (!box.unexpected().empty()) {
      if (KeptArrival* kept = box.find(call.extras->source, call.extras->source_tag))
        return try_receive_kept(call, *kept, status);
    }
    quick_ = {&call, &status, false};
    for (unsigned polls = 0; !fabric_.poll_links() && may_poll_again(polls); ++polls) cpu_relax();
    quick_.call = nullptr;
    fabric_.settle();
    return quick_.has_received;
  }

  [[gnu::always_inline]] void arrived(const Arrival& arrival) {
    const Envelope& envelope = arrival.envelope;
    if (quick_.call != nullptr && envelope.channel == Channel::user &&
        Mailbox::matches(quick_.call->extras->source, quick_.call->extras->source_tag, envelope)) {
      // Later messages must not overtake this one, even if it is left to a Transfer.
      const Call& call = *std::exchange(quick_.call, nullptr);
      if (envelope.header.history == monitor_.history().stamp() && !monitor_.has_failed() &&
          !members_.is_stranger(envelope.source, arrival.peer) &&
          receive_plainly(call, arrival, *quick_.status)) {
        quick_.has_received = true;
        return;
      }
    }
    sort(arrival);
  }

  /// Fails the communicator if a collective's message is left over once that call has ended.
  void check_unclaimed(std::uint32_t call);
  /// The same, once all calls have.
  void check_none_left();
  /// Drops all unexpected messages. It may be called from inside a transport.
  void drop_unexpected();
  /// Ends the streams' transfers too.
  void close();

 private:
  /// A receive that is polling with the lock held.
  struct QuickReceive {
    const Call* call = nullptr;  // null once a message has matched
    Status* status = nullptr;
    bool has_received = false;
  };

  [[nodiscard]] Mailbox& mailbox(Channel channel) {
    return mailboxes_[static_cast<std::size_t>(channel)];
  }

  [[gnu::always_inline]] bool receive_plainly(const Call& call, const Arrival& arrival,
                                              Status& status) {
    const Envelope& envelope = arrival.envelope;
    const std::size_t room = call.output_count * call.element_bytes;
    if (arrival.offer != nullptr || envelope.header.chunk_bytes != 0 || envelope.wire != 0 ||
        (arrival.bytes != room &&
         (arrival.bytes > room || arrival.bytes % call.element_bytes != 0))) {
      return false;
    }
    copy_data(call.output, arrival.data, arrival.bytes);
    fabric_.note_received(arrival);
    status = {envelope.source, envelope.tag,
              arrival.bytes == room ? call.output_count : arrival.bytes / call.element_bytes};
    return true;
  }
  [[nodiscard]] bool may_poll_again(unsigned polls) const {
    constexpr unsigned patience = 500;
    return polls < patience && !fabric_.is_crowded() && fabric_.remote() == nullptr &&
           fabric_.tasks().size() == 0 && !fabric_.mutex().is_wanted();
  }
  bool try_receive_kept(const Call& call, KeptArrival& kept, Status& status);
  void sort(const Arrival& arrival);
  void drop(Mailbox& box, KeptArrival* kept);
  void fail_for_leftover(Envelope envelope);

  Monitor& monitor_;
  Fabric& fabric_;
  const Membership& members_;
  QuickReceive quick_;
  std::array<Mailbox, 3> mailboxes_;  // by channel
  std::unique_ptr<Streams> streams_;  // once they are used
  int last_chunk_tag_ = 0;
};

}  // namespace stretto::detail
