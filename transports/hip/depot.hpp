// How ranks that take turns on a card exchange. No kernel waits here.
//
// A round is two kernels. The first leaves the rank's pieces in its depot, and sends each taker a
// slip that says where. It rings the doorbell, which holds the stream, only if a piece that the
// rank needs has not come, or if the next round might find no room. The second kernel collects. So
// a rank gets through all the rounds that it can in one turn.
#pragma once

#include "transports/hip/block.hpp"

namespace stretto::detail::enqueued {

class Depot : Block {
 public:
  explicit STRETTO_ON_GPU Depot(const Block& block) : Block(block) {}

  [[nodiscard]] STRETTO_ON_GPU char* outgoing_slot(const Pair& pair) const {
    return round_.inboxes + place_of(next_deposit(), pair);
  }
  /// After `locate`.
  [[nodiscard]] STRETTO_ON_GPU const char* incoming_slot(int peer) const {
    return state_.slots[peer];
  }

  /// The last block to have deposited tells the peers, and rings if the stream must wait.
  STRETTO_ON_GPU void announce() const {
    if (!is_last_at(counters_.arrived)) return;
    const Deposit deposit = next_deposit();
    if (deposit.half != counters_.half) {
      // The half that has just been left is the next deposit's only sure room.
      in_block(round_.size, [&](int peer) { counters_.owed[peer] = state_.given[peer] - 1; });
    }
    __syncthreads();
    if (threadIdx.x == 0) {
      counters_.half = deposit.half;
      counters_.start = deposit.start;
      counters_.end = deposit.start + static_cast<std::uint32_t>(round_.deposit_bytes);
    }
    in_block(round_.pair_count, [&](int index) { send_slip(round_.pairs[index], deposit); });
    __syncthreads();
    ring_if_lacking();
  }

  /// Finds the pieces, and compares their signatures. False if the round has failed.
  ///
  /// A formality that has not come is passed over. Its giver is then the later of the two, and will
  /// compare this rank's slip with its own call.
  [[nodiscard]] STRETTO_ON_GPU bool locate() const {
    bool is_well = true;
    in_block(round_.pair_count, [&](int index) {
      const Pair& pair = round_.pairs[index];
      if (!pair.take.is_used) return;
      if (pair.peer == round_.rank) {
        state_.slots[pair.peer] =
            round_.inboxes + place_of({counters_.half, counters_.start}, pair);
        return;
      }
      const Slips::Slip& slip = slip_from(pair.peer);
      const std::uint64_t flag = acquire(slip.post.flag);
      if (has_number(flag, state_.taken[pair.peer])) {
        state_.slots[pair.peer] = pair.outbox - round_.rank * round_.lane_stride + slip.place;
        is_well = agrees(pair.peer, slip.post, flag, pair.take) && is_well;
      } else if (!pair.take.is_formality) {
        give_up(STRETTO_ABORTED, pair.peer);  // or the host would not have let the stream pass
        is_well = false;
      }
    });
    return __syncthreads_and(is_well ? 1 : 0) != 0;
  }

  /// For the last block to have collected. The givers may then use their room again.
  STRETTO_ON_GPU void acknowledge() const {
    in_block(round_.pair_count, [&](int index) {
      const Pair& pair = round_.pairs[index];
      if (!pair.take.is_used || pair.peer == round_.rank || peek(counters_.failures) != 0) return;
      const std::uint32_t number = state_.taken[pair.peer];
      counters_.taken[pair.peer] = number;
      poke(reinterpret_cast<Slips*>(pair.outbox)->taken, number);
      poke(round_.panel->taken[pair.peer], number);
    });
  }

 private:
  struct Deposit {
    std::uint32_t half;
    std::uint32_t start;
  };

  [[nodiscard]] STRETTO_ON_GPU Deposit next_deposit() const {
    const bool fits = counters_.end + round_.deposit_bytes <= round_.half_bytes;
    return fits ? Deposit{counters_.half, counters_.end} : Deposit{1 - counters_.half, 0};
  }

  [[nodiscard]] STRETTO_ON_GPU std::size_t place_of(Deposit deposit, const Pair& pair) const {
    return round_.size * round_.lane_stride + deposit.half * round_.half_bytes + deposit.start +
           pair.offset;
  }

  [[nodiscard]] STRETTO_ON_GPU const Slips& slips_from(int peer) const {
    return *reinterpret_cast<const Slips*>(inbox(peer));
  }
  [[nodiscard]] STRETTO_ON_GPU const Slips::Slip& slip_from(int peer) const {
    return slips_from(peer).given[state_.taken[peer] % most_ahead];
  }

  STRETTO_ON_GPU void send_slip(const Pair& pair, Deposit deposit) const {
    if (!pair.give.is_used || pair.peer == round_.rank) return;
    const std::uint32_t number = state_.given[pair.peer];
    Slips::Slip& slip = reinterpret_cast<Slips*>(pair.outbox)->given[number % most_ahead];
    slip.place = place_of(deposit, pair);
    publish(slip.post, pair.give, number);
    counters_.given[pair.peer] = number;
    std::uint32_t& owed = counters_.owed[pair.peer];
    if (number - owed >= most_ahead) owed = number + 1 - most_ahead;
    fence();
    poke(round_.panel->given[pair.peer], number);
  }

  [[nodiscard]] STRETTO_ON_GPU bool awaits_piece(int peer) const {
    for (int index = 0; index < round_.pair_count; ++index) {
      const Pair& pair = round_.pairs[index];
      if (pair.peer != peer) continue;
      return peer != round_.rank && pair.take.is_used && !pair.take.is_formality &&
             !has_number(acquire(slip_from(peer).post.flag), state_.taken[peer]);
    }
    return false;
  }

  STRETTO_ON_GPU void ring_if_lacking() const {
    bool has_all = true;
    in_block(round_.size, [&](int peer) {
      const bool has_room = has_reached(peek(slips_from(peer).taken), counters_.owed[peer]);
      has_all = has_all && has_room && !awaits_piece(peer);
    });
    const bool rings = __syncthreads_and(has_all ? 1 : 0) == 0;
    if (threadIdx.x == 0) counters_.has_rung = rings;
    if (!rings) return;
    Panel& panel = *round_.panel;
    in_block(round_.size, [&](int peer) {
      panel.owed[peer] = counters_.owed[peer];
      panel.awaits_piece[peer] = awaits_piece(peer);
      if (peer == 0) panel.waiting_call = round_.signature;
      __threadfence_system();
    });
    __syncthreads();
    if (threadIdx.x == 0) poke(panel.doorbell, 1);
  }
};

}  // namespace stretto::detail::enqueued
