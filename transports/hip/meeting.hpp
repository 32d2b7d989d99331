// How the kernels of different ranks wait for each other. Every wait is bounded.
#pragma once

#include "transports/hip/block.hpp"

namespace stretto::detail::enqueued {

/// A round whose pieces go through the takers' lanes.
class Meeting : Block {
 public:
  explicit STRETTO_ON_GPU Meeting(const Block& block) : Block(block) {}

  [[nodiscard]] STRETTO_ON_GPU char* outgoing_slot(const Pair& pair) const {
    return slot(pair.outbox, state_.given, pair.peer);
  }
  [[nodiscard]] STRETTO_ON_GPU const char* incoming_slot(int peer) const {
    return slot(inbox(peer), state_.taken, peer);
  }

  /// Whether the giver says in the label if the piece is lent.
  [[nodiscard]] STRETTO_ON_GPU bool may_be_loan(int peer, const Piece& piece) const {
    return round_.has_loans && piece.bytes >= shortest_loan && peer != round_.rank &&
           piece.wire == round_.signature.type;
  }

  /// The last block to come counts the round, and tells the peers.
  STRETTO_ON_GPU void arrive() const {
    if (!is_last_at(counters_.arrived)) return;
    in_block(2 * round_.pair_count, [&](int side) {
      const Pair& pair = round_.pairs[side / 2];
      const bool gives = side % 2 == 0;
      const Piece& piece = gives ? pair.give : pair.take;
      if (!piece.is_used) return;
      const std::uint32_t number = (gives ? state_.given : state_.taken)[pair.peer];
      (gives ? counters_.given : counters_.taken)[pair.peer] = number;
      if (pair.peer == round_.rank) return;
      Mail& mail = *reinterpret_cast<Mail*>(pair.outbox);
      publish((gives ? mail.given : mail.asked)[number % 2], piece, number);
    });
    if (gridDim.x > 1 && threadIdx.x == blockDim.x - 1) {
      fence_device();
      poke(counters_.generation, state_.generation + 1);
    }
  }

  /// Waits for the peers, and for this rank's other blocks, which may still read what is to be
  /// written. False if the round has failed.
  [[nodiscard]] STRETTO_ON_GPU bool await() const {
    bool is_well = true;
    in_block(2 * round_.pair_count, [&](int side) {
      const Pair& pair = round_.pairs[side / 2];
      const bool gives = side % 2 == 0;
      const Piece& piece = gives ? pair.give : pair.take;
      if (!piece.is_used || pair.peer == round_.rank) return;
      const std::uint32_t number = (gives ? state_.given : state_.taken)[pair.peer];
      const Post& post = (gives ? mail_from(pair).asked : mail_from(pair).given)[number % 2];
      std::uint64_t flag = 0;
      const bool has_come = wait_for(pair.peer, [&] {
        flag = acquire(post.flag);
        return has_number(flag, number);
      });
      is_well = has_come && agrees(pair.peer, post, flag, piece) && is_well;
    });
    if (gridDim.x > 1 && threadIdx.x == blockDim.x - 1) {
      is_well = is_well && wait_for(round_.rank, [&] {
                  return acquire(counters_.generation) != state_.generation;
                });
    }
    return __syncthreads_and(is_well ? 1 : 0) != 0;
  }

  /// For the last block to leave.
  STRETTO_ON_GPU void settle_loans() const {
    in_block(round_.pair_count, [&](int index) { give_back(round_.pairs[index]); });
    __syncthreads();
    in_block(round_.pair_count, [&](int index) { take_back(round_.pairs[index]); });
    __syncthreads();
  }

 private:
  [[nodiscard]] STRETTO_ON_GPU const Mail& mail_from(const Pair& pair) const {
    return *reinterpret_cast<const Mail*>(inbox(pair.peer));
  }
  STRETTO_ON_GPU char* slot(char* lane, const std::uint32_t* numbers, int peer) const {
    return lane + sizeof(Mail) + numbers[peer % most_pairs] % 2 * round_.slot_stride;
  }

  template <class HasCome>
  STRETTO_ON_GPU bool wait_for(int peer, HasCome has_come) const {
    constexpr unsigned polls_between_looks = 1024;  // at the panel, which is across the bus
    long long waited = 0;
    long long last_look = 0;
    bool has_warned = false;
    for (unsigned polls = 1; !has_come(); ++polls) {
      if (polls % polls_between_looks != 0) continue;
      if (peek(counters_.failures) != 0) return false;
      const long long now = clock64();
      // A kernel that has been put aside may go on with another multiprocessor's clock.
      constexpr long long longest_step = 1 << 26;
      const long long step = last_look != 0 && now > last_look ? now - last_look : 0;
      waited += step < longest_step ? step : longest_step;
      last_look = now;
      Panel& panel = *round_.panel;
      if (!has_warned && blockIdx.x == 0 && waited > peek(panel.until_warning)) {
        has_warned = true;
        poke(panel.delay,
             same_bits<std::uint64_t>(Delay{round_.signature.call, round_.signature.kind,
                                            static_cast<std::uint16_t>(peer)}));
      }
      const stretto_code code = peek(panel.is_aborted) != 0               ? STRETTO_ABORTED
                                : (peek(panel.departed) >> peer & 1) != 0 ? STRETTO_PEER_LOST
                                : waited > peek(panel.until_timeout)      ? STRETTO_TIMEOUT
                                                                          : STRETTO_OK;
      if (code == STRETTO_OK) continue;
      __threadfence_system();
      if (has_come()) break;
      give_up(code, peer);
      return false;
    }
    return true;
  }

  // A lender that gives up withdraws its post before its stream goes on to change the piece.

  STRETTO_ON_GPU void give_back(const Pair& pair) const {
    if (!may_be_loan(pair.peer, pair.take)) return;
    const std::uint32_t number = state_.taken[pair.peer];
    fence();
    if (peek(mail_from(pair).given[number % 2].flag) == 0) give_up(STRETTO_ABORTED, pair.peer);
    poke(reinterpret_cast<Mail*>(pair.outbox)->returned, number);
  }

  STRETTO_ON_GPU void take_back(const Pair& pair) const {
    if (!round_.may_lend || !may_be_loan(pair.peer, pair.give)) return;
    const std::uint32_t number = state_.given[pair.peer];
    if (peek(counters_.failures) != 0 ||
        !wait_for(pair.peer, [&] { return peek(mail_from(pair).returned) == number; })) {
      poke(reinterpret_cast<Mail*>(pair.outbox)->given[number % 2].flag, 0);
    }
  }
};

}  // namespace stretto::detail::enqueued
