#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace stretto::detail {

/// How to reach one rank of a communicator.
struct Member {
  std::int32_t peer;    // in the fabric
  std::uint32_t group;  // that rank's id for the communicator
};

/// Who a communicator's ranks are. It is empty until they are known, and never changes after that.
class Membership {
 public:
  Membership() = default;
  Membership(std::vector<Member> members, int rank, bool is_majority) noexcept
      : members_(std::move(members)),
        rank_(rank),
        size_(static_cast<int>(members_.size())),
        is_majority_(is_majority) {}

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] const Member& operator[](int rank) const { return members_[rank]; }
  [[nodiscard]] std::vector<int> peers() const;
  [[nodiscard]] std::vector<int> ranks() const;
  /// Whether every shrink that led to it kept more than half of the ranks.
  [[nodiscard]] bool is_majority() const { return is_majority_; }

  /// Whether a peer that calls itself rank `source` is not. A rank that a shrink left out may wake
  /// up and take itself for a member.
  [[nodiscard]] bool is_stranger(int source, int peer) const {
    return size_ != 0 && (source >= size_ || members_[source].peer != peer);
  }

  /// What one rank of a parent asks of a split.
  struct Wish {
    int color;
    int key;
    int old_rank;
    Member member;
  };
  /// The part of a split that holds this rank. `wishes` has every rank's, and is left in any order.
  /// `room` has capacity for all, so that no rank can fail alone.
  [[nodiscard]] Membership split(std::span<Wish> wishes, std::vector<Member> room) const noexcept;
  /// What is left after a shrink. `survivors` are in their old order, and this rank is among them.
  [[nodiscard]] Membership shrink(std::vector<Member> survivors) const;

 private:
  std::vector<Member> members_;
  int rank_ = 0;
  int size_ = 0;
  bool is_majority_ = true;
};

}  // namespace stretto::detail
