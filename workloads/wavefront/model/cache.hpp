#pragma once

#include <algorithm>
#include <vector>

#include "workloads/wavefront/model/config.hpp"

namespace wavefront {

/// The tags of a set-associative cache that evicts the least recently used. It holds no data.
class Cache {
 public:
  struct Entry {
    u64 tag = ~u64{0};
    /// When the content arrives, or `never` while `miss` is unanswered.
    Cycle filled_at = 0;
    u32 miss = 0;
  };

  struct Lookup {
    Entry& entry;
    bool is_hit;
  };

  Cache(u32 entries, u32 ways) : ways_(ways), sets_(entries / ways), entries_(entries) {}

  Entry* find(u64 tag) {
    Entry* const set = set_of(tag);
    for (u32 way = 0; way < ways_; ++way) {
      if (set[way].tag == tag) return set + way;
    }
    return nullptr;
  }

  /// Makes `tag` the most recent of its set, in the place of the oldest if it was absent.
  Lookup use(u64 tag) {
    Entry* const set = set_of(tag);
    Entry carried = set[0];
    for (u32 way = 1; way < ways_ && carried.tag != tag; ++way) std::swap(carried, set[way]);
    const bool is_hit = carried.tag == tag;
    set[0] = is_hit ? carried : Entry{.tag = tag};
    return {set[0], is_hit};
  }

  void clear() { std::ranges::fill(entries_, Entry()); }

 private:
  Entry* set_of(u64 tag) { return &entries_[std::size_t{static_cast<u32>(tag) % sets_} * ways_]; }

  u32 ways_;
  u32 sets_;
  std::vector<Entry> entries_;
};

}  // namespace wavefront
