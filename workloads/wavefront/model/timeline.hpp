#pragma once

#include <vector>

#include "workloads/wavefront/model/context.hpp"

namespace wavefront {

/// Accounts for the time of one compute unit's wavefronts.
class Timeline {
 public:
  Timeline(const Machine& machine, Counters& counters, u32 unit)
      : counters_(counters),
        unit_(unit),
        is_on_(machine.span_budget != 0),
        budget_(machine.span_budget),
        last_(machine.config.slots()) {}

  void enter(Wave& wave, State state, Cycle now) {
    counters_.states[wave.state] += now - wave.state_since;
    if (wave.state == State::at_barrier) counters_.stalls[Stall::barrier] += now - wave.state_since;
    // Ready and Running alternate at every instruction, so their stalls are shown in their place.
    if (is_on_ && wave.state != State::ready && wave.state != State::running) {
      record(wave, Span::Kind::state, static_cast<u8>(wave.state), wave.state_since, now);
    }
    wave.state = state;
    wave.state_since = now;
  }

  void stall(const Wave& wave, Stall reason, Cycle begin, Cycle end) {
    counters_.stalls[reason] += end - begin;
    if (is_on_ && reason >= Stall::fetch) {
      record(wave, Span::Kind::stall, static_cast<u8>(reason), begin, end);
    }
  }

  /// The wavefront gives up its slot.
  void leave(Wave& wave, Cycle now) {
    enter(wave, State::completed, now);
    if (!is_on_) return;
    spans_.push_back({wave.placed_at, now, wave.group->number, unit_, static_cast<u16>(wave.slot),
                      Span::Kind::wave, static_cast<u8>(wave.number),
                      static_cast<u16>(wave.vector_offset), static_cast<u16>(wave.scalar_offset),
                      static_cast<u16>(wave.group->lds_offset / 256)});
  }

  [[nodiscard]] const std::vector<Span>& spans() const { return spans_; }

 private:
  void record(const Wave& wave, Span::Kind kind, u8 detail, Cycle begin, Cycle end) {
    if (begin == end) return;
    const u32 pc =
        (wave.state == State::ready ? wave.registers.pc : wave.in_flight_pc) - code_address;
    if (const std::size_t last = last_[wave.slot]; last != 0) {
      // A wait for an unanswered request is told one window at a time.
      Span& span = spans_[last - 1];
      if (span.end == begin && span.kind == kind && span.detail == detail && span.subject == pc) {
        span.end = end;
        return;
      }
    }
    if (budget_ == 0) {
      ++counters_.dropped_spans;
      return;
    }
    --budget_;
    spans_.push_back({begin, end, pc, unit_, static_cast<u16>(wave.slot), kind, detail});
    last_[wave.slot] = spans_.size();
  }

  Counters& counters_;
  u16 unit_;
  bool is_on_;
  u64 budget_;
  std::vector<Span> spans_;
  /// For each slot, one more than the index of its last span.
  std::vector<std::size_t> last_;
};

}  // namespace wavefront
