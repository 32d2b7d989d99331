#include "collectives/schedules/algorithms.hpp"

namespace stretto::detail {
namespace {

/// In round k, ranks whose sum is k modulo P swap blocks. Without `one_at_a_time`, short swaps are
/// started together.
void swap_in_pairs(Builder& plan, bool one_at_a_time) {
  const Shape& shape = plan.shape();
  const std::size_t segment = plan.segment();
  for (int round = 0; round < plan.size(); ++round) {
    const int peer = (round - plan.rank() + plan.size()) % plan.size();
    const Block going = plan.input_block(peer);
    const Block coming = plan.output_block(peer);
    const auto swap = [&](std::size_t first, std::size_t count) {
      const Length sent{std::min(count, going.count), plan.whole(going).total};
      Region source = plan.input(going.offset + first);
      if (shape.in_place) {
        const Region saved = plan.scratch(sent.count, false);
        plan.copy(source, saved, sent);
        source = saved;
      }
      plan.receive(peer, plan.output(coming.offset + first),
                   {std::min(count, coming.count), plan.whole(coming).total});
      plan.send(peer, source, sent);
    };
    const std::size_t longer = std::max(going.count, coming.count);
    if (peer == plan.rank()) {
      plan.copy(plan.input(going.offset), plan.output(coming.offset), going.count);
    } else if (longer <= segment && !one_at_a_time && !shape.in_place) {
      swap(0, segment);
    } else if (shape.is_variable()) {
      plan.repeat(divide_up(std::max<std::size_t>(longer, 1), segment), segment,
                  [&] { swap(0, segment); });
    } else {
      plan.in_segments(longer, segment, swap);
    }
  }
}

}  // namespace

void direct_all_to_all(Builder& plan) { swap_in_pairs(plan, false); }

void pairwise_all_to_all(Builder& plan) { swap_in_pairs(plan, true); }

// A block that must go j ranks ahead hops once for each bit of j. That is log2 P messages instead
// of P - 1, each of half the blocks.
void bruck_all_to_all(Builder& plan) {
  const int size = plan.size();
  const int rank = plan.rank();
  const std::size_t count = plan.shape().count;
  std::vector<Region> held;  // by the distance that the block goes in all
  held.reserve(size);
  for (int distance = 0; distance < size; ++distance) {
    held.push_back(plan.input((rank + distance) % size * count));
  }
  const Region going = plan.scratch(size / 2 * count, false);
  for (int hop = 1; hop < size; hop *= 2) {
    const Region coming = plan.scratch(size / 2 * count, false);
    std::size_t packed = 0;
    for (int distance = hop; distance < size; ++distance) {
      if ((distance & hop) == 0) continue;
      plan.copy(held[distance], going.at(packed), count);
      held[distance] = coming.at(packed);
      packed += count;
    }
    plan.receive((rank - hop + size) % size, coming, packed);
    plan.send((rank + hop) % size, going, packed);
    plan.wait();
  }
  for (int distance = 0; distance < size; ++distance) {
    plan.copy(held[distance], plan.output((rank - distance + size) % size * count), count);
  }
}

}  // namespace stretto::detail
