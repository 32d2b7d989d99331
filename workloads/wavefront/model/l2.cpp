#include "workloads/wavefront/model/l2.hpp"

namespace wavefront {

L2::L2(const Config& config, u32 rank, u32 ranks)
    : config_(config), rank_(rank), ranks_(ranks), turns_(config.l2.latency) {
  for (u32 slice = rank; slice < config.l2_slices; slice += ranks) {
    slices_.push_back({Cache(config.l2.bytes / config.l2_slices / line_bytes, config.l2.ways)});
  }
}

void L2::serve(Cycle begin, std::span<const Request> requests, std::span<u32> answers) {
  const u32 run = config_.l2_interleave_bytes / line_bytes;
  for (u32 i = 0; i < requests.size(); ++i) {
    const u32 line = requests[i].line;
    const u32 slice = line / run % config_.l2_slices;
    answers[i] = 0;
    if (slice % ranks_ != rank_) continue;
    turns_[requests[i].cycle].push_back(
        {i, slice / ranks_, line / run / config_.l2_slices * run + line % run});
  }
  for (std::vector<Turn>& turns : turns_) {
    for (const Turn& turn : turns) {
      const Request& request = requests[turn.request];
      Slice& slice = slices_[turn.slice];
      const Cycle start = std::max(begin + request.cycle, slice.free_at);
      slice.free_at = start + request.busy;
      const auto [entry, is_hit] = slice.cache.use(turn.tag);
      ++(is_hit ? counters_.hits : counters_.misses)[Level::l2];
      if (!is_hit) entry.filled_at = start + (request.needs_content ? config_.dram_latency : 0);
      answers[turn.request] =
          std::max(slice.free_at - 1, entry.filled_at) + config_.l2.latency - begin;
    }
    turns.clear();
  }
}

}  // namespace wavefront
