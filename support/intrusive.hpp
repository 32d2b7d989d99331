// Containers that stop allocating once they have reached their working size.
#pragma once

#include <deque>

namespace stretto::detail {

/// A first-in, first-out list linked through `T::next`. It does not own its items.
template <class T>
class Queue {
 public:
  [[nodiscard]] bool empty() const { return head_ == nullptr; }
  [[nodiscard]] T* front() const { return head_; }

  void push(T* item) {
    item->next = nullptr;
    (head_ == nullptr ? head_ : tail_->next) = item;
    tail_ = item;
  }

  /// Null when empty.
  T* pop() {
    T* item = head_;
    if (item != nullptr) head_ = item->next;
    return item;
  }

  template <class Predicate>
  [[nodiscard]] T* find(Predicate matches) const {
    T* item = head_;
    while (item != nullptr && !matches(*item)) item = item->next;
    return item;
  }

  /// Removes the first item that matches.
  template <class Predicate>
  T* take(Predicate matches) {
    T* previous = nullptr;
    for (T* item = head_; item != nullptr; previous = item, item = item->next) {
      if (!matches(*item)) continue;
      (previous == nullptr ? head_ : previous->next) = item->next;
      if (item == tail_) tail_ = previous;
      return item;
    }
    return nullptr;
  }

  void remove(const T* item) {
    take([item](const T& other) { return &other == item; });
  }

  template <class Visitor>
  void for_each(Visitor visit) const {
    for (T* item = head_; item != nullptr; item = item->next) visit(*item);
  }

 private:
  T* head_ = nullptr;
  T* tail_ = nullptr;
};

/// Owns items at stable addresses. A reused item is as its last user left it.
template <class T>
class Pool {
 public:
  T* acquire() {
    if (spare_ == nullptr) return &items_.emplace_back();
    T* item = spare_;
    spare_ = item->next;
    return item;
  }

  void release(T* item) {
    item->next = spare_;
    spare_ = item;
  }

  /// Visits spare items too.
  template <class Visitor>
  void for_each(Visitor visit) {
    for (T& item : items_) visit(item);
  }

 private:
  std::deque<T> items_;
  T* spare_ = nullptr;
};

}  // namespace stretto::detail
