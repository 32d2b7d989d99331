// How the kernels of different ranks wait for each other. Every wait is bounded.
#pragma once

#include "transports/hip/exchange.hpp"
#include "transports/hip/tree.hpp"

namespace stretto::detail::enqueued {

// For words that others write, or wait for. NVIDIA's leave the ordering to fences.

template <class T>
STRETTO_ON_GPU T peek(const T& word) {
#ifdef __CUDACC__
  return *static_cast<const volatile T*>(&word);
#else
  return __atomic_load_n(&word, __ATOMIC_ACQUIRE);
#endif
}

template <class T>
STRETTO_ON_GPU void poke(T& word, std::common_type_t<T> value) {
#ifdef __CUDACC__
  *static_cast<volatile T*>(&word) = value;
#else
  __atomic_store_n(&word, value, __ATOMIC_RELEASE);
#endif
}

/// A peek after which this block sees what the writer had written before.
STRETTO_ON_GPU std::uint64_t acquire(const std::uint64_t& word) {
#ifdef __CUDACC__
  std::uint64_t value;
  asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(value) : "l"(&word) : "memory");
  return value;
#else
  return peek(word);
#endif
}

/// Quicker than NVIDIA's __threadfence, which also orders all fences among themselves.
STRETTO_ON_GPU void fence_device() {
#ifdef __CUDACC__
  asm volatile("fence.acq_rel.gpu;" ::: "memory");
#else
  __threadfence();
#endif
}

/// Shares the numbers below `count` among a block's threads.
template <class Body>
STRETTO_ON_GPU void in_block(int count, Body body) {
  for (int i = static_cast<int>(threadIdx.x); i < count; i += static_cast<int>(blockDim.x)) body(i);
}

/// One block's view of a round's meeting. All its threads call each method.
class Meeting {
 public:
  /// In shared memory.
  struct State {
    // The numbers of this round, by peer.
    std::uint32_t given[most_pairs];
    std::uint32_t taken[most_pairs];
    std::uint64_t generation;
    bool had_failed;
    bool is_last;
  };

  STRETTO_ON_GPU Meeting(const Round& round, State& state)
      : round_(round), counters_(*round.counters), state_(state) {
    in_block(most_pairs, [&](int peer) {
      const std::uint32_t given = counters_.given[peer];
      const std::uint32_t taken = counters_.taken[peer];
      const std::uint64_t generation = peek(counters_.generation);
      const std::uint32_t failures = peek(counters_.failures);
      state.given[peer] = given + 1;
      state.taken[peer] = taken + 1;
      if (peer != 0) return;
      state.generation = generation;
      state.had_failed = failures != 0;
    });
    __syncthreads();
  }

  [[nodiscard]] STRETTO_ON_GPU bool had_failed() const { return state_.had_failed; }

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
    if (round_.slot_stride == 0 || !is_last_at(counters_.arrived)) return;
    in_block(2 * round_.pair_count, [&](int side) {
      const Pair& pair = round_.pairs[side / 2];
      const bool gives = side % 2 == 0;
      const Piece& piece = gives ? pair.give : pair.take;
      if (!piece.is_used || !(gives ? round_.deposits : round_.collects)) return;
      const std::uint32_t number = (gives ? state_.given : state_.taken)[pair.peer];
      (gives ? counters_.given : counters_.taken)[pair.peer] = number;
      if (!round_.meets || pair.peer == round_.rank) return;
      Mail& mail = *reinterpret_cast<Mail*>(pair.outbox);
      Post& post = (gives ? mail.given : mail.asked)[number % 2];
      const stretto_signature signature = signature_of(piece);
      post.signature = signature;
      fence();
      poke(post.flag, flag_for(signature, number));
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
        return flag != 0 && static_cast<std::uint32_t>(flag) == number;
      });
      const stretto_signature ours = signature_of(piece);
      const bool agrees = flag == flag_for(ours, number);
      if (has_come && !agrees) give_up(STRETTO_MISMATCH, pair.peer, ours, post.signature);
      is_well = is_well && has_come && agrees;
    });
    if (gridDim.x > 1 && threadIdx.x == blockDim.x - 1) {
      is_well = is_well && wait_for(round_.rank, [&] {
                  return acquire(counters_.generation) != state_.generation;
                });
    }
    return __syncthreads_and(is_well ? 1 : 0) != 0;
  }

  /// The last block to come settles the loans, and gives the signal.
  STRETTO_ON_GPU void leave() const {
    // Once the host lets a stream pass without meeting, a deposit could overwrite one that is
    // unread.
    if (!round_.meets && round_.collects && blockIdx.x == 0 && threadIdx.x == 0 &&
        peek(round_.panel->is_aborted) != 0) {
      poke(counters_.failures, 1);
    }
    if ((!round_.has_loans && round_.signal == nullptr) || !is_last_at(counters_.left)) return;
    if (round_.has_loans && !had_failed()) {
      in_block(round_.pair_count, [&](int index) { give_back(round_.pairs[index]); });
      __syncthreads();
      in_block(round_.pair_count, [&](int index) { take_back(round_.pairs[index]); });
      __syncthreads();
    }
    if (round_.signal == nullptr || threadIdx.x != 0) return;
    round_.meets && !round_.may_write_to_host ? fence_device() : __threadfence_system();
    poke(*round_.signal, round_.signal_value);
  }

 private:
  [[nodiscard]] STRETTO_ON_GPU char* inbox(int peer) const {
    return round_.inboxes + peer * round_.lane_stride;
  }
  [[nodiscard]] STRETTO_ON_GPU const Mail& mail_from(const Pair& pair) const {
    return *reinterpret_cast<const Mail*>(inbox(pair.peer));
  }
  STRETTO_ON_GPU char* slot(char* lane, const std::uint32_t* numbers, int peer) const {
    return lane + sizeof(Mail) + numbers[peer % most_pairs] % 2 * round_.slot_stride;
  }

  STRETTO_ON_GPU void fence() const {
    round_.is_on_one_device ? fence_device() : __threadfence_system();
  }

  STRETTO_ON_GPU bool is_last_at(std::uint32_t& counter) const {
    __syncthreads();
    if (gridDim.x == 1) return true;
    if (threadIdx.x == 0) {
      fence();
      state_.is_last = atomicAdd(&counter, 1U) == gridDim.x - 1;
      if (state_.is_last) counter = 0;
      fence();
    }
    __syncthreads();
    return state_.is_last;
  }

  [[nodiscard]] STRETTO_ON_GPU stretto_signature signature_of(const Piece& piece) const {
    stretto_signature signature = round_.signature;
    signature.count = piece.count;
    signature.wire = piece.wire;
    return signature;
  }

  /// It leaves out the call's number, which a graph repeats. It is never 0.
  static STRETTO_ON_GPU std::uint64_t flag_for(stretto_signature signature, std::uint32_t number) {
    signature.call = 0;
    std::uint64_t hash = 0;
#pragma unroll
    for (const std::uint64_t word : same_bits<Array<std::uint64_t, 3>>(signature).at) {
      hash = ((hash << 29 | hash >> 35) + word) * 0x9e3779b97f4a7c15;
    }
    return (hash >> 32 | 1) << 32 | number;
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
      give_up(code, peer, round_.signature, round_.signature);
      return false;
    }
    return true;
  }

  STRETTO_ON_GPU void give_up(stretto_code code, int peer, const stretto_signature& ours,
                              const stretto_signature& theirs) const {
    if (atomicAdd(&counters_.failures, 1U) != 0) return;
    Report& report = round_.panel->report;
    report.peer = peer;
    report.ours = ours;
    report.theirs = theirs;
    __threadfence_system();
    poke(report.code, code);
    __threadfence_system();
  }

  // A lender that gives up withdraws its post before its stream goes on to change the piece.

  STRETTO_ON_GPU void give_back(const Pair& pair) const {
    if (!may_be_loan(pair.peer, pair.take)) return;
    const std::uint32_t number = state_.taken[pair.peer];
    fence();
    if (peek(mail_from(pair).given[number % 2].flag) == 0)
      give_up(STRETTO_ABORTED, pair.peer, round_.signature, round_.signature);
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

  const Round& round_;
  Counters& counters_;
  State& state_;
};

}  // namespace stretto::detail::enqueued
