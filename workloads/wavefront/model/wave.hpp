#pragma once

#include <algorithm>
#include <vector>

#include "workloads/wavefront/isa/registers.hpp"
#include "workloads/wavefront/loader/code_object.hpp"
#include "workloads/wavefront/model/statistics.hpp"

namespace wavefront {

/// When an access ends. That is unknown while L2, which another rank may hold, owes it answers.
struct Arrival {
  Cycle latest = 0;
  u32 unanswered = 0;

  [[nodiscard]] Cycle when() const { return unanswered == 0 ? latest : never; }
  void no_sooner_than(Cycle cycle) { latest = std::max(latest, cycle); }
};

/// The memory instructions that s_waitcnt counts, oldest first.
class Outstanding {
 public:
  static constexpr u32 max_count = 15;

  struct Wait {
    Cycle until;
    Stall reason;
  };

  void retire(Cycle now) {
    for (; first_ != end_ && at(first_).arrival.when() <= now; ++first_) {
      vector_count_ -= at(first_).is_vector ? 1 : 0;
      scalar_count_ -= at(first_).is_scalar ? 1 : 0;
    }
  }

  /// When vmcnt and lgkmcnt will be at most these. Each counts down in the order of issue.
  [[nodiscard]] Wait wait_for(u32 vmcnt, u32 lgkmcnt) const {
    Wait wait = {0, Stall::vmcnt};
    u32 vectors = vector_count_;
    u32 scalars = scalar_count_;
    for (u32 i = first_; vectors > vmcnt || scalars > lgkmcnt; ++i) {
      const Access& access = accesses_[i % capacity];
      const bool holds_vector = access.is_vector && vectors-- > vmcnt;
      const bool holds_scalar = access.is_scalar && scalars-- > lgkmcnt;
      if ((holds_vector || holds_scalar) && access.arrival.when() > wait.until) {
        wait = {access.arrival.when(), access.is_vector ? Stall::vmcnt : Stall::lgkmcnt};
      }
    }
    return wait;
  }

  /// When the counters can take another access.
  [[nodiscard]] Cycle room() const {
    const Cycle ring = end_ - first_ == capacity ? accesses_[first_ % capacity].arrival.when() : 0;
    return std::max(ring, wait_for(max_count, max_count).until);
  }

  Arrival& add(bool is_vector, bool is_scalar) {
    vector_count_ += is_vector ? 1 : 0;
    scalar_count_ += is_scalar ? 1 : 0;
    return (at(end_++) = {{}, is_vector, is_scalar}).arrival;
  }

 private:
  static constexpr u32 capacity = 32;

  struct Access {
    Arrival arrival;
    bool is_vector;
    bool is_scalar;
  };

  Access& at(u32 index) { return accesses_[index % capacity]; }

  u32 first_ = 0;
  u32 end_ = 0;
  u32 vector_count_ = 0;
  u32 scalar_count_ = 0;
  std::array<Access, capacity> accesses_ = {};
};

struct InstructionBuffer {
  /// The address up to which it holds code.
  u64 end = 0;
  Arrival fetch;
  bool is_fetching = false;
  /// A branch has made the line on its way useless.
  bool is_stale = false;
};

struct WorkGroup {
  u32 number = 0;
  Extent id = {};
  u32 lds_offset = 0;
  std::span<std::byte> lds;
  /// Of its wavefronts. Empty while this is no work-group.
  std::vector<u32> slots;
  u32 unfinished = 0;
  u32 at_barrier = 0;
  /// The latest arrival at a barrier, or end of a wavefront.
  Cycle latest = 0;
};

struct Wave {
  /// Null while the slot is free.
  WorkGroup* group = nullptr;
  u32 slot = 0;
  u32 simd = 0;
  State state = State::dispatching;
  Cycle state_since = 0;

  /// The instruction issued last, and how many came before it.
  const Instruction* in_flight = nullptr;
  u64 in_flight_id = 0;
  u64 in_flight_pc = 0;
  /// The instruction in flight waits for the counters.
  bool is_waiting = false;
  /// Some of its registers are written when the window that ends here does.
  Cycle owed_until = 0;

  InstructionBuffer buffer;
  Registers registers;
  Outstanding outstanding;

  u32 number = 0;
  u32 address_space = 0;
  u32 vector_offset = 0;
  u32 scalar_offset = 0;
  Cycle placed_at = 0;
  /// Private memory, a register's worth for each dword of a work-item. It grows as it is used.
  std::vector<Lanes> scratch;
};

}  // namespace wavefront
