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

// Each rank collects its host's blocks for the ranks of its rails, and sends each of those one
// message. So it has a message for each neighbour and each host, not for each rank.
void rails_all_to_all(Builder& steps) {
  const Placement& placement = steps.placement();
  const int rank = steps.rank();
  const int host = placement.host_of(rank);
  const std::vector<int>& neighbours = placement.ranks_on(host);
  const std::size_t crowd = neighbours.size();
  const std::size_t me = placement.position_on_host(rank);
  // By neighbour: the ranks that it serves, from this host on, so that hosts start on different
  // ones.
  std::vector<std::vector<int>> served(crowd);
  for (int step = 0; step < placement.hosts(); ++step) {
    for (const int taker : placement.ranks_on((host + step) % placement.hosts()))
      served[placement.position_on_host(taker) % crowd].push_back(taker);
  }
  const std::vector<int>& takers = served[me];
  const std::size_t most_blocks =
      static_cast<std::size_t>(placement.hosts()) * placement.largest_host();
  steps.in_segments(
      steps.shape().count, steps.segment(most_blocks), [&](std::size_t first, std::size_t count) {
        const auto room = [&](std::size_t blocks) { return steps.scratch(blocks * count, false); };
        const Region collected = room(crowd * takers.size());  // by giver, then taker
        const Region packed = room(std::max<std::size_t>(steps.size(), crowd * takers.size()));
        for (std::size_t step = 0, used = 0; step < crowd; ++step) {
          const std::size_t other = (me + step) % crowd;
          const Region theirs = collected.at(other * takers.size() * count);
          const Region going = step == 0 ? theirs : packed.at(used * count);
          for (std::size_t i = 0; i < served[other].size(); ++i)
            steps.copy(steps.input(steps.input_block(served[other][i]).offset + first),
                       going.at(i * count), count);
          if (step == 0) continue;
          steps.receive(neighbours[other], theirs, takers.size() * count);
          steps.send(neighbours[other], going, served[other].size() * count);
          used += served[other].size();
        }
        steps.wait();

        std::vector<Region> arrivals;  // by host
        for (int other = 0; other < placement.hosts(); ++other) {
          const std::size_t givers = placement.ranks_on(other).size();
          arrivals.push_back(room(givers));
          if (other != host)
            steps.receive(placement.on_rail(other, static_cast<int>(me)), arrivals.back(),
                          givers * count);
        }
        for (std::size_t i = 0; i < takers.size(); ++i) {
          const Region going = takers[i] == rank ? arrivals[host] : packed.at(i * crowd * count);
          for (std::size_t giver = 0; giver < crowd; ++giver)
            steps.copy(collected.at((giver * takers.size() + i) * count), going.at(giver * count),
                       count);
          if (takers[i] != rank) steps.send(takers[i], going, crowd * count);
        }
        steps.wait();
        for (int giver = 0; giver < steps.size(); ++giver) {
          steps.copy(
              arrivals[placement.host_of(giver)].at(placement.position_on_host(giver) * count),
              steps.output(steps.output_block(giver).offset + first), count);
        }
      });
}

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
