#pragma once

#include <array>
#include <bit>
#include <vector>

#include "collectives/call/checks.hpp"
#include "collectives/plan/selector.hpp"

namespace stretto::detail {

/// What has been checked and decided for all collectives that differ only in their buffers.
struct Plan {
  Collective collective;
  BufferRule buffers;
  /// Null unless the call can go straight to the team.
  stretto_team_routine routine;
};

/// A communicator's recent plans. They belong to the thread that starts its collectives.
class Plans {
 public:
  /// `is_observed` keeps every call off the quick path.
  Plans(const Selector& selector, const Membership& members, bool is_observed)
      : selector_(selector), members_(members), is_observed_(is_observed) {}
  Plans(const Plans&) = delete;
  Plans& operator=(const Plans&) = delete;

  /// Checks the call, and binds the plan to its buffers and blocks until the next.
  [[gnu::always_inline]] Plan& bind(const Call& call) {
    if (!recent_->key.matches(call)) find_or_make(call);
    Plan& plan = recent_->plan;
    plan.buffers.bind(call, plan.collective);
    if (call.extras != nullptr) bind_blocks(call, plan);
    return plan;
  }

  /// Lends the vector that holds the bound plan's blocks, or takes it back.
  void swap_blocks(std::vector<stretto_block>& other) { blocks_.swap(other); }

  /// For when the selector's choices have changed.
  void forget() {
    for (Entry& entry : entries_) entry.key.kind = Key::no_kind;
  }

 private:
  // Compared field by field, since a load that spans several fresh stores has to wait for them.
  struct Key {
    static constexpr std::uint8_t no_kind = UINT8_MAX;

    /// Keeps the compiler from merging the load of a field with those of its neighbours.
    [[gnu::always_inline]] static std::uint32_t alone(std::uint32_t field) {
      asm("" : "+r"(field));
      return field;
    }

    [[nodiscard]] [[gnu::always_inline]] bool matches(const Call& call) const {
      return kind == alone(call.kind) && type == alone(call.type) && wire == alone(call.wire) &&
             element_bytes == alone(call.element_bytes) && root == call.peer &&
             input_count == call.input_count && output_count == call.output_count &&
             op == call.op.builtin.code && user == call.op.user &&
             factor == std::bit_cast<std::uint64_t>(call.op.builtin.factor) &&
             has_extras == (call.extras != nullptr);
    }

    std::uint8_t kind = no_kind;
    std::uint8_t type;
    std::uint8_t wire;
    bool has_extras;
    std::uint32_t element_bytes;
    int root;
    stretto_op op;
    std::size_t input_count;
    std::size_t output_count;
    std::uint64_t factor;
    const UserFunction* user;
  };

  struct Entry {
    Key key;
    Plan plan;
  };

  void find_or_make(const Call& call);
  void bind_blocks(const Call& call, Plan& plan);

  const Selector& selector_;
  const Membership& members_;
  bool is_observed_;
  std::array<Entry, 8> entries_;
  Entry* recent_ = entries_.data();
  std::vector<stretto_block> blocks_;
};

}  // namespace stretto::detail
