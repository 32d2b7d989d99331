#pragma once

#include <optional>
#include <queue>
#include <string>
#include <vector>

#include "workloads/wavefront/model/pipeline.hpp"

namespace wavefront {

/// Holds work-groups, and takes their wavefronts through their states.
class ComputeUnit {
 public:
  ComputeUnit(const Machine& machine, ArrayContext& array, u32 number);
  ComputeUnit(const ComputeUnit&) = delete;
  ComputeUnit& operator=(const ComputeUnit&) = delete;

  /// The dispatcher has seen that there is room.
  void place(u32 group_number, Cycle now);

  /// Runs to the end of the array's window. A Fault names the PC and the wavefront.
  void run();

  [[nodiscard]] Cycle next_event() const { return events_.empty() ? never : events_.top().cycle; }

  /// Says where an unfinished wavefront is, if there is one.
  [[nodiscard]] std::optional<std::string> describe_unfinished() const;

  [[nodiscard]] const UnitSummary& summary() const { return summary_; }
  [[nodiscard]] const Timeline& timeline() const { return timeline_; }

 private:
  static constexpr u32 slot_bits = 10;

  /// Within a cycle, the wavefront that has been ready longest goes first, so none starves.
  struct Event {
    Cycle cycle;
    /// The cycle since which the wavefront waits, and below it its slot.
    u64 rank;

    bool operator<(const Event& other) const {
      return cycle != other.cycle ? cycle > other.cycle : rank > other.rank;
    }
  };

  void allocate();
  Wave& take_slot();
  void schedule(const Wave& wave, Cycle cycle);
  void step(Wave& wave, Cycle now);
  void run_untimed(Wave& wave, Cycle now);
  const Traffic* execute(Wave& wave, const Instruction& instruction, Cycle now);
  void wait_for_counters(Wave& wave, Cycle now, Cycle earliest);
  void arrive_at_barrier(Wave& wave, Cycle now);
  void open_barrier_if_full(WorkGroup& group);
  void complete(Wave& wave, Cycle now);
  [[nodiscard]] std::string describe(const Wave& wave, u64 pc) const;

  const Machine& machine_;
  ArrayContext& array_;
  UnitSummary summary_;
  Timeline timeline_;
  std::optional<Pipeline> pipeline_;
  std::priority_queue<Event> events_;

  // All of a kernel's wavefronts need the same, so a slot stands for a range of each register file.
  std::vector<Wave> waves_;
  std::vector<WorkGroup> groups_;
  std::vector<Lanes> vector_file_;
  std::vector<bool> is_scalar_range_taken_;
  Bytes lds_;
  u32 next_simd_ = 0;
};

}  // namespace wavefront
