#include "workloads/wavefront/model/l2_link.hpp"

namespace wavefront {

bool L2Link::read(L1& cache, u32 line, Cycle now, Arrival& arrival) {
  const auto [entry, is_hit] = cache.tags.use(line);
  ++(is_hit ? counters_.hits : counters_.misses)[cache.level];
  if (!is_hit) {
    entry.filled_at = never;
    entry.miss = open(cache, {.line = line, .cycle = 0, .busy = 1, .needs_content = true}, now);
  }
  arrival.no_sooner_than(now + cache.latency);
  if (entry.filled_at == never) {
    wait_for(entry.miss, arrival);
  } else {
    arrival.no_sooner_than(entry.filled_at + cache.latency);
  }
  return !is_hit;
}

void L2Link::pass(L1& cache, Request request, Cycle now, Arrival& arrival) {
  if (Cache::Entry* const entry = cache.tags.find(request.line)) *entry = {};
  wait_for(open(cache, request, now), arrival);
}

u32 L2Link::open(L1& cache, Request request, Cycle now) {
  if (unused_.empty()) {
    unused_.push_back(misses_.size());
    misses_.emplace_back();
  }
  const u32 index = unused_.back();
  unused_.pop_back();
  unsent_.push_back(index);
  Miss& miss = misses_[index];
  miss.request = request;
  miss.leaves_at = now;
  miss.cache = &cache;
  return index;
}

void L2Link::wait_for(u32 miss, Arrival& arrival) {
  ++arrival.unanswered;
  misses_[miss].waiting.push_back(&arrival);
}

void L2Link::send(Cycle begin, Cycle end, std::vector<u64>& out) {
  next_departure_ = never;
  std::erase_if(unsent_, [&](u32 index) {
    Miss& miss = misses_[index];
    if (miss.leaves_at >= end) {
      next_departure_ = std::min(next_departure_, miss.leaves_at);
      return false;
    }
    miss.request.cycle = miss.leaves_at - begin;
    out.push_back(std::bit_cast<u64>(miss.request));
    sent_.push_back(index);
    return true;
  });
}

void L2Link::receive(Cycle begin, std::span<const u32> answers) {
  for (std::size_t i = 0; i < sent_.size(); ++i) {
    Miss& miss = misses_[sent_[i]];
    const Cycle filled_at = begin + answers[i];
    Cache::Entry* const entry = miss.cache->tags.find(miss.request.line);
    if (entry != nullptr && entry->filled_at == never && entry->miss == sent_[i]) {
      entry->filled_at = filled_at;
    }
    for (Arrival* const arrival : miss.waiting) {
      --arrival->unanswered;
      arrival->no_sooner_than(filled_at + miss.cache->latency);
    }
    miss.waiting.clear();
    unused_.push_back(sent_[i]);
  }
  sent_.clear();
}

}  // namespace wavefront
