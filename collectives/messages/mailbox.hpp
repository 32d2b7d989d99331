#pragma once

#include "collectives/messages/match_list.hpp"
#include "collectives/network/message.hpp"

namespace stretto::detail {

/// Either may be a wildcard.
constexpr std::uint64_t match_key(int source, int tag) {
  return std::uint64_t{static_cast<std::uint32_t>(source)} << 32U | static_cast<std::uint32_t>(tag);
}

inline std::array<std::uint64_t, 1> keys_of(const Transfer& receive) {
  return {match_key(receive.peer, receive.tag)};
}

/// Those of all receives that would take it.
inline std::array<std::uint64_t, 4> keys_of(const Arrival& arrival) {
  const Envelope& envelope = arrival.envelope;
  return {match_key(envelope.source, envelope.tag), match_key(any_source, envelope.tag),
          match_key(envelope.source, any_tag), match_key(any_source, any_tag)};
}

/// Matches one channel's receives with its messages, each in order.
class Mailbox {
 public:
  static bool matches(int source, int tag, const Envelope& envelope) {
    return (source == envelope.source || source == any_source) &&
           (tag == envelope.tag || tag == any_tag);
  }

  [[nodiscard]] bool has_receives() const { return !posted_.empty(); }
  void post(Transfer& receive) {
    receive.is_posted = true;
    posted_.push(&receive);
  }
  void withdraw(Transfer& receive) {
    receive.is_posted = false;
    posted_.remove(&receive);
  }
  /// The earliest receive that takes the message, or null.
  Transfer* take_receive(const Arrival& arrival) {
    if (posted_.empty()) return nullptr;
    Transfer* receive = posted_.find(keys_of(arrival), [&](const Transfer& posted) {
      return matches(posted.peer, posted.tag, arrival.envelope);
    });
    if (receive != nullptr) withdraw(*receive);
    return receive;
  }

  void keep(KeptArrival* arrival) { unexpected_.push(arrival); }
  void remove(KeptArrival* arrival) { unexpected_.remove(arrival); }
  [[nodiscard]] const MatchList<KeptArrival>& unexpected() const { return unexpected_; }
  /// The earliest message that such a receive would take, or null.
  KeptArrival* find(int source, int tag) {
    if (unexpected_.empty()) return nullptr;
    return unexpected_.find(std::array{match_key(source, tag)}, [=](const KeptArrival& arrival) {
      return matches(source, tag, arrival.envelope);
    });
  }

 private:
  MatchList<Transfer> posted_;
  MatchList<KeptArrival> unexpected_;
};

}  // namespace stretto::detail
