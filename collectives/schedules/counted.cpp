// The _v forms on many ranks. A rank in the middle of a route does not know the lengths of other
// ranks' blocks, so the counts travel first, in a collective with equal blocks, and each rank
// checks those that concern it. That finds the same mismatches as a message between every pair
// would.
#include "collectives/schedules/algorithms.hpp"
#include "collectives/schedules/selection.hpp"

namespace stretto::detail {
namespace {

std::size_t elements_for_count(const Shape& shape) {
  return divide_up(sizeof(std::uint64_t), shape.stored_bytes);
}

/// Sends each taker a *slot* with the count of its block, and the block itself if that fits.
/// Returns the longest block that does.
std::size_t exchange_slots(Builder& steps) {
  const Shape slots = shape_of_slots(steps.shape());
  const std::size_t head = elements_for_count(slots);
  const std::size_t room = slots.count - head;
  const Kind& kind = kind_of(slots.kind);
  const int me = steps.rank();
  const bool gives = !kind.has(Kind::root_gives) || me == slots.root;
  const bool takes = !kind.has(Kind::root_takes) || me == slots.root;
  const int given = !gives ? 0 : kind.has(Kind::blocks_in) ? steps.size() : 1;
  const int taken = !takes ? 0 : kind.has(Kind::blocks_out) ? steps.size() : 1;

  steps.repeat(1, 0, [&] {
    const Region going = steps.scratch(given * slots.count, false);
    const Region coming = steps.scratch(taken * slots.count, false);
    for (int index = 0; index < given; ++index) {
      const Block block = steps.input_block(index);
      const Region slot = going.at(index * slots.count);
      steps.write_count(slot, block.count);
      if (block.count <= room) steps.copy(steps.input(block.offset), slot.at(head), block.count);
    }
    add_collective(steps, slots, going, coming);
    for (int index = 0; index < taken; ++index) {
      const Block block = steps.output_block(index);
      const Region slot = coming.at(index * slots.count);
      steps.check_count(kind.has(Kind::root_gives) ? slots.root : index, slot, block.count);
      if (block.count <= room) steps.copy(slot.at(head), steps.output(block.offset), block.count);
    }
  });
  return room;
}

void in_slots_or_directly(Builder& steps, void (*direct)(Builder&)) {
  steps.leave_out_blocks_up_to(exchange_slots(steps));
  direct(steps);
}

}  // namespace

Shape shape_of_slots(const Shape& shape) {
  // An all-to-all has a slot for every pair of ranks, most of which are empty in a sparse one.
  const auto [kind, data_bytes] = shape.kind == STRETTO_SCATTER_V  ? std::pair(STRETTO_SCATTER, 56U)
                                  : shape.kind == STRETTO_GATHER_V ? std::pair(STRETTO_GATHER, 56U)
                                  : shape.kind == STRETTO_ALL_TO_ALL_V
                                      ? std::pair(STRETTO_ALL_TO_ALL, 8U)
                                      : std::pair(STRETTO_ALL_GATHER, 0U);
  return {kind, elements_for_count(shape) + data_bytes / shape.stored_bytes, shape.root,
          shape.stored_bytes, shape.stored_bytes};
}

void counted_scatter(Builder& steps) { in_slots_or_directly(steps, direct_scatter); }

void counted_gather(Builder& steps) { in_slots_or_directly(steps, direct_gather); }

void counted_all_to_all(Builder& steps) { in_slots_or_directly(steps, direct_all_to_all); }

// A rank that gets past its checks has the givers' own counts, as have all others that do. So from
// there on, what they do may depend on the counts.
void counted_all_gather(Builder& steps) {
  steps.leave_out_blocks_up_to(exchange_slots(steps));
  std::size_t total = 0;
  for (const Block& block : steps.shape().output_blocks) total += block.count;
  // Long blocks are worth a message each, and then need no packing.
  total <= steps.segment() ? rails_all_gather(steps) : direct_all_gather(steps);
}

// All ranks must have the same counts, so it is enough that each compares them with its
// neighbour's. The barrier keeps any from acting on its counts while another may yet object.
void counted_reduce_scatter(Builder& steps) {
  const int me = steps.rank();
  const std::size_t head = elements_for_count(steps.shape());
  steps.repeat(1, 0, [&] {
    const Region ours = steps.scratch(head * steps.size(), false);
    const Region theirs = steps.scratch(head * steps.size(), false);
    for (int rank = 0; rank < steps.size(); ++rank)
      steps.write_count(ours.at(rank * head), steps.input_block(rank).count);
    if (me > 0) steps.receive(me - 1, theirs, head * steps.size());
    if (me + 1 < steps.size()) steps.send(me + 1, ours, head * steps.size());
    steps.wait();
    for (int rank = 0; me > 0 && rank < steps.size(); ++rank)
      steps.check_count(me - 1, theirs.at(rank * head), steps.input_block(rank).count);
    dissemination_barrier(steps);
  });
  steps.leave_out_blocks_up_to(0);
  rails_reduce_scatter(steps);
}

}  // namespace stretto::detail
