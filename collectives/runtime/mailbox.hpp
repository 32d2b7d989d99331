#pragma once

#include <vector>

#include "collectives/runtime/message.hpp"
#include "support/intrusive.hpp"

namespace stretto::detail {

/// Matches one channel's receives with its messages, each in order. Unexpected messages are kept
/// by source, so that a flood from one rank does not slow receives from another.
class Mailbox {
 public:
  void post(Transfer& receive) { posted_.push(&receive); }

  static bool matches(const Transfer& receive, const Envelope& envelope) {
    return (receive.peer == envelope.source || receive.peer == any_source) &&
           (receive.tag == envelope.tag || receive.tag == any_tag);
  }

  Transfer* take_receive(const Envelope& envelope) {
    return posted_.take([&](const Transfer& receive) { return matches(receive, envelope); });
  }

  void keep(Arrival* arrival) {
    const auto source = static_cast<std::size_t>(arrival->envelope.source);
    if (source >= unexpected_.size()) unexpected_.resize(source + 1);
    arrival->sequence = ++arrivals_;
    unexpected_[source].push(arrival);
    ++kept_;
  }

  /// The earliest that matches, or null.
  [[nodiscard]] Arrival* find(int source, int tag) const {
    if (kept_ == 0) return nullptr;
    const auto has_tag = [tag](const Arrival& arrival) {
      return tag == any_tag || arrival.envelope.tag == tag;
    };
    if (source != any_source) {
      return source < static_cast<int>(unexpected_.size()) ? unexpected_[source].find(has_tag)
                                                           : nullptr;
    }
    Arrival* earliest = nullptr;
    for (const Queue<Arrival>& queue : unexpected_) {
      Arrival* found = queue.find(has_tag);
      if (found != nullptr && (earliest == nullptr || found->sequence < earliest->sequence)) {
        earliest = found;
      }
    }
    return earliest;
  }

  Arrival* take(int source, int tag) {
    Arrival* arrival = find(source, tag);
    if (arrival != nullptr) {
      unexpected_[arrival->envelope.source].remove(arrival);
      --kept_;
    }
    return arrival;
  }

  /// Visits the oldest unexpected message of each source.
  template <class Visitor>
  void for_each_oldest(Visitor visit) const {
    if (kept_ == 0) return;
    for (const Queue<Arrival>& queue : unexpected_) {
      if (!queue.empty()) visit(*queue.front());
    }
  }

  /// Forgets the posted receives, and hands each unexpected message to `drop`.
  template <class Drop>
  void clear(Drop drop) {
    posted_ = {};
    for (Queue<Arrival>& queue : unexpected_) {
      while (Arrival* arrival = queue.pop()) drop(arrival);
    }
    kept_ = 0;
  }

 private:
  Queue<Transfer> posted_;
  std::vector<Queue<Arrival>> unexpected_;
  std::size_t kept_ = 0;
  std::uint64_t arrivals_ = 0;
};

}  // namespace stretto::detail
