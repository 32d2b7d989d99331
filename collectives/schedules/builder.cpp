#include "collectives/schedules/builder.hpp"

namespace stretto::detail {

Region Builder::scratch(std::size_t count, bool partial) {
  const Region region{scratch_used_, partial ? shape_.partial_bytes : shape_.stored_bytes,
                      Area::scratch, partial};
  scratch_used_ += round_up(count * region.element_bytes, cache_line);
  schedule_.scratch_bytes = std::max(schedule_.scratch_bytes, scratch_used_);
  return region;
}

Region Builder::reuse(Region spent, std::size_t count) {
  if (spent.element_bytes != shape_.partial_bytes) return scratch(count, true);
  spent.partial = true;
  return spent;
}

void Builder::add(const Step& step) {
  const bool is_message = step.action == Action::send || step.action == Action::receive;
  if (is_message && step.length.total < shortest_sent_) return;
  if (step.length.count != 0 || step.length.total != Length::unlimited) append(step);
}

void Builder::append(const Step& step) {
  if (!phase_) return schedule_.steps.push_back(step);
  phases_.resize(std::max(phases_.size(), *phase_ + 1));
  phases_[*phase_].push_back(step);
}

void Builder::end_overlap() {
  phase_.reset();
  for (const std::vector<Step>& phase : phases_) {
    schedule_.steps.insert(schedule_.steps.end(), phase.begin(), phase.end());
    if (!phase.empty()) wait();
  }
  phases_.clear();
}

void Builder::embed(const Schedule& other, Region input, Region output) {
  const Region room = scratch(divide_up(other.scratch_bytes, shape_.stored_bytes), false);
  std::vector<Region> sources;
  for (Cursor cursor(other); !cursor.at_end(); cursor.advance()) {
    const auto moved = [&](Region region) {
      const Region base = region.area == Area::input    ? input
                          : region.area == Area::output ? output
                                                        : room;
      return Region{base.offset + cursor.offset(region), region.element_bytes, base.area,
                    region.partial};
    };
    const Step& step = cursor.step();
    sources.clear();
    for (const Region& source : cursor.sources()) sources.push_back(moved(source));
    if (step.action == Action::wait) {
      wait();
    } else if (sources.empty()) {
      append({step.action, step.peer, cursor.count(), moved(step.region)});
    } else {
      compute(step.action, sources, moved(step.region), cursor.count());
    }
  }
  scratch_used_ = room.offset;  // it has ended with a wait
}

void Builder::compute(Action action, std::span<const Region> sources, Region to, Length length) {
  if (length.count == 0) return;
  add({action, 0, length, to, static_cast<std::uint32_t>(schedule_.sources.size()),
       static_cast<std::uint32_t>(sources.size())});
  schedule_.sources.insert(schedule_.sources.end(), sources.begin(), sources.end());
}

void Builder::wait() {
  if (phase_) {
    ++*phase_;
    return;
  }
  const std::size_t open = schedule_.loops.empty() ? 0 : schedule_.loops.back().end_step;
  if (schedule_.steps.size() == open || schedule_.steps.back().action != Action::wait) {
    schedule_.steps.push_back({Action::wait});
  }
}

void Builder::close_loop(std::size_t repeats, std::size_t stride) {
  const std::size_t first = schedule_.loops.empty() ? 0 : schedule_.loops.back().end_step;
  if (first != schedule_.steps.size()) {
    schedule_.loops.push_back({first, schedule_.steps.size(), repeats, stride});
  }
}

Schedule Builder::finish(const char* algorithm) && {
  wait();
  close_loop(1, 0);
  schedule_.algorithm = algorithm;
  return std::move(schedule_);
}

}  // namespace stretto::detail
