#include "tests/traffic/recorder.hpp"

#include <algorithm>
#include <utility>

#include "support/system.hpp"

namespace traffic {
namespace {

Recorder* active = nullptr;

}  // namespace

Recorder::Recorder(std::span<const std::byte> memory, std::vector<RankPlace> places,
                   std::size_t line_bytes)
    : memory_(memory),
      places_(std::move(places)),
      line_bytes_(line_bytes),
      neighbours_(places_.size()),
      steps_(places_.size(), 1) {
  for (std::size_t one = 0; one < places_.size(); ++one) {
    for (std::size_t other = 0; other < places_.size(); ++other) {
      neighbours_[one][0].set(other, places_[one] == places_[other]);
      neighbours_[one][1].set(other, places_[one].node == places_[other].node);
      neighbours_[one][2].set(other, places_[one].socket == places_[other].socket);
    }
  }
  active = this;
}

Recorder::~Recorder() { active = nullptr; }

void Recorder::note(const volatile void* address, std::size_t bytes, bool is_write) {
  if (active == nullptr) return;
  Recorder& self = *active;
  std::size_t offset = reinterpret_cast<std::uintptr_t>(address) -
                       reinterpret_cast<std::uintptr_t>(self.memory_.data());
  if (offset >= self.memory_.size()) return;
  const std::size_t page_bytes = stretto::detail::page_bytes();
  const int node = self.places_[self.rank_].node;
  for (const std::size_t end = offset + bytes; offset < end;
       offset += self.line_bytes_ - offset % self.line_bytes_) {
    Page& page = self.pages_[offset / page_bytes];
    if (page.lines.empty()) page = {node, std::vector<Line>(page_bytes / self.line_bytes_)};
    Line& line = page.lines[offset % page_bytes / self.line_bytes_];
    is_write ? self.write(line) : self.read(line);
    self.counts_.remote_writes += is_write && page.node != node ? 1 : 0;
  }
}

void Recorder::read(Line& line) {
  if (line.holders[rank_]) return;
  if (line.writer != -1) {
    const bool is_near = (line.holders & neighbours_[rank_][0]).any();
    count_move(Ranks().set(is_near ? rank_ : line.writer), true);
    steps_[rank_] = std::max(steps_[rank_], line.step + 1);
  }
  line.holders.set(rank_);
}

void Recorder::write(Line& line) {
  const Ranks alone = Ranks().set(rank_);
  if (line.holders.any() && line.holders != alone) count_move(line.holders, !line.holders[rank_]);
  line = {alone, rank_, steps_[rank_]};
}

void Recorder::count_move(const Ranks& others, bool carries_data) {
  const auto leaves = [&](int level) { return (others & ~neighbours_[rank_][level]).any(); };
  ++counts_.moves;
  counts_.between_caches += leaves(0) ? 1 : 0;
  counts_.between_nodes += leaves(1) ? 1 : 0;
  counts_.between_sockets += leaves(2) ? 1 : 0;
  counts_.bytes_between_sockets += leaves(2) && carries_data ? line_bytes_ : 0;
}

Counts Recorder::take_counts() {
  const std::size_t last = std::ranges::max(steps_);
  counts_.longest_chain = last - first_step_;
  first_step_ = last + 1;
  std::ranges::fill(steps_, first_step_);
  return std::exchange(counts_, {});
}

}  // namespace traffic
