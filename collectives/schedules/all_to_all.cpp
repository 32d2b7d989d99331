#include "collectives/schedules/algorithms.hpp"
#include "collectives/schedules/variants.hpp"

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

/// Bruck's exchange. `held[d]` is for the peer d ahead, and ends as what came from the peer d
/// behind. It hops once for each digit of d that is not zero, so the steps are as many as the
/// digits.
void hop_by_digits(Builder& steps, const Peers& peers, int radix, std::vector<Region>& held,
                   std::size_t count) {
  const int size = peers.size();
  const Region going = steps.scratch(size * count, false);
  for (int hop = 1; hop < size; hop *= radix) {
    std::size_t packed = 0;
    for (int digit = 1; digit < radix && digit * hop < size; ++digit) {
      std::vector<int> distances;
      for (int distance = digit * hop; distance < size; ++distance) {
        if (distance / hop % radix == digit) distances.push_back(distance);
      }
      const std::size_t length = distances.size() * count;
      const Region coming = steps.scratch(length, false);
      for (std::size_t index = 0; index < distances.size(); ++index) {
        steps.copy(held[distances[index]], going.at(packed + index * count), count);
        held[distances[index]] = coming.at(index * count);
      }
      steps.receive(peers[(peers.me - digit * hop + size) % size], coming, length);
      steps.send(peers[(peers.me + digit * hop) % size], going.at(packed), length);
      packed += length;
    }
    steps.wait();
  }
}

/// A *rail* is the ranks that have the same position on each host. Each rank collects its host's
/// blocks for the ranks of its rails, and sends each of those one *bundle*. So it has a message for
/// each neighbour and each host, not for each rank.
class RailExchange {
 public:
  explicit RailExchange(Builder& steps)
      : steps_(steps),
        placement_(steps.placement()),
        host_(placement_.host_of(steps.rank())),
        me_(placement_.position_on_host(steps.rank())),
        crowd_(placement_.ranks_on(host_).size()),
        served_(crowd_) {
    // From this host on, so that hosts start on different ones.
    for (int step = 0; step < placement_.hosts(); ++step) {
      for (const int taker : placement_.ranks_on((host_ + step) % placement_.hosts()))
        served_[placement_.position_on_host(taker) % crowd_].push_back(taker);
    }
  }

  /// Moves `count` elements of each block.
  void run(std::size_t first, std::size_t count, Variant variant) {
    const std::size_t takers = served_[me_].size();
    const Region packed =
        steps_.scratch(std::max<std::size_t>(steps_.size(), crowd_ * takers) * count, false);
    const std::vector<Region> rows = collect_rows(first, count, packed, variant.radix_on_host);
    std::vector<Region> bundles;
    for (std::size_t taker = 0; taker < takers; ++taker) {
      const Region bundle = bundles.emplace_back(packed.at(taker * crowd_ * count));
      for (std::size_t giver = 0; giver < crowd_; ++giver)
        steps_.copy(rows[giver].at(taker * count), bundle.at(giver * count), count);
    }
    const std::vector<Region> arrivals =
        variant.radix > 2
            ? hop({served_[me_], steps_.rank()}, host_, bundles, crowd_ * count, variant.radix)
            : deliver(bundles, count);
    for (int giver = 0; giver < steps_.size(); ++giver) {
      steps_.copy(
          arrivals[placement_.host_of(giver)].at(placement_.position_on_host(giver) * count),
          steps_.output(steps_.output_block(giver).offset + first), count);
    }
  }

 private:
  /// Returns each neighbour's blocks for the ranks that this one serves. `packed` is free again.
  std::vector<Region> collect_rows(std::size_t first, std::size_t count, Region packed, int radix) {
    const Peers neighbours = placement_.neighbours(steps_.rank());
    const std::size_t row = served_[me_].size() * count;
    std::vector<Region> going;  // by the neighbour's distance ahead
    std::vector<Region> rows(crowd_);
    for (std::size_t step = 0, used = 0; step < crowd_; ++step) {
      const auto other = static_cast<int>((me_ + step) % crowd_);
      const std::vector<int>& takers = served_[other];
      if (step == 0 || radix <= 2) rows[other] = steps_.scratch(row, false);
      going.push_back(step == 0 ? rows[other] : packed.at(used));
      for (std::size_t i = 0; i < takers.size(); ++i) {
        steps_.copy(steps_.input(steps_.input_block(takers[i]).offset + first),
                    going.back().at(i * count), count);
      }
      if (step == 0) continue;
      used += takers.size() * count;
      if (radix > 2) continue;
      steps_.receive(neighbours[other], rows[other], row);
      steps_.send(neighbours[other], going.back(), takers.size() * count);
    }
    if (radix > 2) return hop(neighbours, me_, going, row, radix);
    steps_.wait();
    return rows;
  }

  /// Returns the bundles for this rank, by the host that they came from.
  std::vector<Region> deliver(const std::vector<Region>& bundles, std::size_t count) {
    std::vector<Region> arrivals(placement_.hosts());
    for (int step = 1; step < placement_.hosts(); ++step) {
      const int other = (host_ - step + placement_.hosts()) % placement_.hosts();
      const std::size_t length = placement_.ranks_on(other).size() * count;
      arrivals[other] = steps_.scratch(length, false);
      steps_.receive(placement_.on_rail(other, me_), arrivals[other], length);
    }
    for (std::size_t index = 0; index < bundles.size(); ++index) {
      const int taker = served_[me_][index];
      if (taker == steps_.rank()) {
        arrivals[host_] = bundles[index];
      } else {
        steps_.send(taker, bundles[index], crowd_ * count);
      }
    }
    steps_.wait();
    return arrivals;
  }

  /// `going` is by the peer's distance ahead. Returns what came, by the peer's number, of which
  /// this rank's is `own`.
  std::vector<Region> hop(const Peers& peers, int own, std::vector<Region> going, std::size_t count,
                          int radix) {
    hop_by_digits(steps_, peers, radix, going, count);
    std::vector<Region> came(peers.size());
    for (int distance = 0; distance < peers.size(); ++distance)
      came[(own - distance + peers.size()) % peers.size()] = going[distance];
    return came;
  }

  Builder& steps_;
  const Placement& placement_;
  int host_;
  int me_;
  std::size_t crowd_;
  std::vector<std::vector<int>> served_;  // by neighbour, the ranks of its rails
};

}  // namespace

void direct_all_to_all(Builder& steps) { swap_in_pairs(steps, false); }

void pairwise_all_to_all(Builder& steps) { swap_in_pairs(steps, true); }

bool may_hop(const Problem& problem) {
  return problem.placement.largest_host() == problem.placement.smallest_host() &&
         all_blocks_fit(problem);
}

bool all_blocks_fit(const Problem& problem) {
  const std::size_t room = default_segment_bytes / 4 / problem.shape.partial_bytes;
  return problem.shape.count <= room / problem.placement.size();
}

void rails_all_to_all(Builder& steps) {
  const Placement& placement = steps.placement();
  Variant variant = choose_variant(steps, steps.shape().count);
  if (!may_hop(steps.problem())) variant = {variant.chunks};
  const std::size_t most_blocks =
      static_cast<std::size_t>(placement.hosts()) * placement.largest_host();
  RailExchange exchange(steps);
  steps.in_segments(
      steps.shape().count, steps.segment(most_blocks), [&](std::size_t start, std::size_t length) {
        steps.overlap(start, length, variant.chunks, [&](std::size_t first, std::size_t count) {
          exchange.run(first, count, variant);
        });
      });
}

void bruck_all_to_all(Builder& steps) {
  const int size = steps.size();
  const int rank = steps.rank();
  const std::size_t count = steps.shape().count;
  std::vector<Region> held;
  held.reserve(size);
  for (int distance = 0; distance < size; ++distance) {
    held.push_back(steps.input((rank + distance) % size * count));
  }
  hop_by_digits(steps, steps.placement().everyone(rank), 2, held, count);
  for (int distance = 0; distance < size; ++distance) {
    steps.copy(held[distance], steps.output((rank - distance + size) % size * count), count);
  }
}

}  // namespace stretto::detail
