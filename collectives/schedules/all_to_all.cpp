#include "collectives/schedules/algorithms.hpp"

namespace stretto::detail {
namespace {

/// In round k, ranks whose sum is k modulo P swap blocks. Without `one_at_a_time`, short swaps are
/// started together.
void swap_in_pairs(Builder& steps, bool one_at_a_time) {
  const Shape& shape = steps.shape();
  const std::size_t segment = steps.segment();
  for (int round = 0; round < steps.size(); ++round) {
    const int peer = (round - steps.rank() + steps.size()) % steps.size();
    const Block going = steps.input_block(peer);
    const Block coming = steps.output_block(peer);
    const auto swap = [&](std::size_t first, std::size_t count) {
      const Length sent{std::min(count, going.count), steps.whole(going).total};
      Region source = steps.input(going.offset + first);
      if (shape.in_place) {
        const Region saved = steps.scratch(sent.count, false);
        steps.copy(source, saved, sent);
        source = saved;
      }
      steps.receive(peer, steps.output(coming.offset + first),
                    {std::min(count, coming.count), steps.whole(coming).total});
      steps.send(peer, source, sent);
    };
    const std::size_t longer = std::max(going.count, coming.count);
    if (peer == steps.rank()) {
      steps.copy(steps.input(going.offset), steps.output(coming.offset), going.count);
    } else if (longer <= segment && !one_at_a_time && !shape.in_place) {
      swap(0, segment);
    } else if (shape.is_variable()) {
      steps.repeat(divide_up(std::max<std::size_t>(longer, 1), segment), segment,
                   [&] { swap(0, segment); });
    } else {
      steps.in_segments(longer, segment, swap);
    }
  }
}

}  // namespace

void direct_all_to_all(Builder& steps) { swap_in_pairs(steps, false); }

void pairwise_all_to_all(Builder& steps) { swap_in_pairs(steps, true); }

// A block that must go j ranks ahead hops once for each bit of j. That is log2 P messages instead
// of P - 1, each of half the blocks.
void bruck_all_to_all(Builder& steps) {
  const int size = steps.size();
  const int rank = steps.rank();
  const std::size_t count = steps.shape().count;
  std::vector<Region> held;  // by the distance that the block goes in all
  held.reserve(size);
  for (int distance = 0; distance < size; ++distance) {
    held.push_back(steps.input((rank + distance) % size * count));
  }
  const Region going = steps.scratch(size / 2 * count, false);
  for (int hop = 1; hop < size; hop *= 2) {
    const Region coming = steps.scratch(size / 2 * count, false);
    std::size_t packed = 0;
    for (int distance = hop; distance < size; ++distance) {
      if ((distance & hop) == 0) continue;
      steps.copy(held[distance], going.at(packed), count);
      held[distance] = coming.at(packed);
      packed += count;
    }
    steps.receive((rank - hop + size) % size, coming, packed);
    steps.send((rank + hop) % size, going, packed);
    steps.wait();
  }
  for (int distance = 0; distance < size; ++distance) {
    steps.copy(held[distance], steps.output((rank - distance + size) % size * count), count);
  }
}

}  // namespace stretto::detail
