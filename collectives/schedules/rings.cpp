// Algorithms in which each rank talks only to its neighbours: many steps, but no link is shared.
#include "collectives/schedules/algorithms.hpp"
#include "collectives/schedules/trees.hpp"

namespace stretto::detail {
namespace {

int behind(const Peers& ring, int steps) { return (ring.me - steps + ring.size()) % ring.size(); }
int next_rank(const Peers& ring) { return ring[(ring.me + 1) % ring.size()]; }

/// Each peer starts with the block at its own position, and passes on the last that it received.
/// Blocks go both ways round, which halves the steps.
template <class BlockAt>
void circulate(Builder& steps, const Peers& ring, Region data, BlockAt block_at) {
  const auto pass = [&](int step, int direction) {
    const Block coming = block_at(behind(ring, direction * (step + 1)));
    const Block going = block_at(behind(ring, direction * step));
    steps.receive(ring[behind(ring, direction)], data.at(coming.offset), steps.whole(coming));
    steps.send(ring[behind(ring, -direction)], data.at(going.offset), steps.whole(going));
  };
  for (int step = 0; 2 * step + 1 < ring.size(); ++step) {
    pass(step, 1);
    if (2 * step + 2 < ring.size()) pass(step, -1);
    steps.wait();
  }
}

/// Each share goes once round the ring gathering operands, from a different start, then once more.
void reduce_around(Builder& steps, const Peers& ring, Region from, Region to, std::size_t count) {
  const auto share = [&](int position) { return share_of(count, ring.size(), position); };
  if (ring.size() == 1) steps.reduce({from}, to, count);
  const Region landing = steps.scratch(share(0).count, true);
  const Region sum = steps.scratch(share(0).count, true);
  for (int step = 1; step < ring.size(); ++step) {
    const Block going = share(behind(ring, step));
    const Block coming = share(behind(ring, step + 1));
    Region theirs = landing;
    if (step == 1 && !from.partial) theirs = {landing.offset, from.element_bytes};
    steps.receive(ring[behind(ring, 1)], theirs, coming.count);
    steps.send(next_rank(ring), step == 1 ? from.at(going.offset) : sum, going.count);
    steps.wait();
    steps.reduce({theirs, from.at(coming.offset)},
                 step + 1 == ring.size() ? to.at(coming.offset) : sum, coming.count);
  }
  circulate(steps, ring, to, share);
}

}  // namespace

// A rank forwards one piece while it receives the next.
void pipeline_bcast(Builder& steps) {
  const Peers chain = steps.placement().by_host(steps.rank(), steps.shape().root);
  const std::size_t count = steps.shape().count;
  const std::size_t piece = std::min(steps.segment(pipeline_pieces), count);
  const std::size_t whole_pieces = count / piece;
  const auto receive = [&](std::size_t index) {
    if (chain.me == 0 || index * piece >= count) return;
    steps.receive(chain[chain.me - 1], steps.output(index * piece),
                  std::min(piece, count - index * piece));
  };
  const auto send = [&](std::size_t index) {
    if (chain.me + 1 == chain.size() || index * piece >= count) return;
    steps.send(chain[chain.me + 1], steps.output(index * piece),
               std::min(piece, count - index * piece));
  };
  receive(0);
  steps.wait();
  steps.repeat(whole_pieces - 1, piece, [&] {
    receive(1);
    send(0);
  });
  receive(whole_pieces);
  send(whole_pieces - 1);
  steps.wait();
  send(whole_pieces);
}

void ring_all_gather(Builder& steps) {
  const Peers ring = steps.placement().by_host(steps.rank(), 0);
  const Block own = steps.output_block(steps.rank());
  steps.over_blocks(steps.segment(), [&] {
    steps.copy(steps.input(), steps.output(own.offset), steps.whole(own));
    circulate(steps, ring, steps.output(),
              [&](int position) { return steps.output_block(ring[position]); });
  });
}

void ring_all_reduce(Builder& steps) {
  steps.in_segments(
      steps.shape().count, steps.segment(), [&](std::size_t first, std::size_t count) {
        all_reduce_by_host(steps, reduce_around, steps.input(first), steps.output(first), count);
      });
}

}  // namespace stretto::detail
