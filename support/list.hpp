#pragma once

#include <cstddef>

namespace stretto::detail {

/// The base of an item that can be in one List<T> at a time.
template <class T>
struct Listed {  // NOLINT(bugprone-crtp-constructor-accessibility): it never casts to T
  T* next = nullptr;
  T* previous = nullptr;
};

/// A first-in, first-out list from which any item leaves in constant time. It owns none of them.
template <class T>
class List {
 public:
  [[nodiscard]] bool empty() const { return head_ == nullptr; }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] T* front() const { return head_; }
  [[nodiscard]] T* back() const { return tail_; }
  static T* after(T* item) { return links(item).next; }
  /// For an item that is in this list or in none.
  [[nodiscard]] bool holds(T* item) const {
    return links(item).previous != nullptr || item == head_;
  }

  void push(T* item) {
    links(item) = {nullptr, tail_};
    (tail_ == nullptr ? head_ : links(tail_).next) = item;
    tail_ = item;
    ++size_;
  }

  void remove(T* item) {
    const auto [next, previous] = links(item);
    (previous == nullptr ? head_ : links(previous).next) = next;
    (next == nullptr ? tail_ : links(next).previous) = previous;
    links(item) = {};
    --size_;
  }

  /// Null when empty.
  T* pop() {
    T* item = head_;
    if (item != nullptr) remove(item);
    return item;
  }

  template <class Predicate>
  [[nodiscard]] T* find(Predicate matches) const {
    T* item = head_;
    while (item != nullptr && !matches(*item)) item = after(item);
    return item;
  }

 private:
  static Listed<T>& links(T* item) { return *item; }

  T* head_ = nullptr;
  T* tail_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace stretto::detail
