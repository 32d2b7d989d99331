#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>

#include "support/list.hpp"

namespace stretto::detail {

/// Items in the order in which they came, searched for the earliest that has one of some keys.
///
/// Nearly every search ends among the first few, so those are simply looked at. Only a longer
/// search makes an index of the rest, which then keeps any order of searches from taking quadratic
/// time. `keys_of(item)` gives an item's keys, and an item has a `sequence` for this list's use.
template <class T>
class MatchList {
 public:
  [[nodiscard]] bool empty() const { return items_.empty(); }
  [[nodiscard]] T* front() const { return items_.front(); }

  void push(T* item) {
    item->sequence = ++last_sequence_;
    items_.push(item);
  }

  void remove(T* item) {
    items_.remove(item);
    if (item->sequence > indexed_) return;
    for (const std::uint64_t key : keys_of(*item)) index_.erase({key, item->sequence});
  }

  /// `matches(item)` says whether the item has one of the keys.
  template <std::size_t Keys, class Predicate>
  T* find(const std::array<std::uint64_t, Keys>& keys, Predicate matches) {
    // Once there is an index, it is quicker than a long look.
    const std::size_t most_looks = index_.empty() ? 64 : 2;
    T* item = items_.front();
    for (std::size_t looks = 0; item != nullptr && looks < most_looks; ++looks) {
      if (matches(*item)) return item;
      item = items_.after(item);
    }
    return item == nullptr ? nullptr : look_up(keys);
  }

  template <class Predicate>
  T* find_slowly(Predicate matches) const {
    return items_.find(matches);
  }

 private:
  template <std::size_t Keys>
  [[gnu::noinline]] T* look_up(const std::array<std::uint64_t, Keys>& keys) {
    for (T* item = items_.back(); item != nullptr && item->sequence > indexed_;
         item = item->previous) {
      for (const std::uint64_t key : keys_of(*item)) index_.insert({{key, item->sequence}, item});
    }
    indexed_ = last_sequence_;
    T* earliest = nullptr;
    for (const std::uint64_t key : keys) {
      const auto first = index_.lower_bound({key, 0});
      if (first == index_.end() || first->first.first != key) continue;
      if (earliest == nullptr || first->second->sequence < earliest->sequence)
        earliest = first->second;
    }
    return earliest;
  }

  List<T> items_;
  std::uint64_t last_sequence_ = 0;
  std::uint64_t indexed_ = 0;                                    // all items up to this sequence
  std::map<std::pair<std::uint64_t, std::uint64_t>, T*> index_;  // by key and sequence
};

}  // namespace stretto::detail
