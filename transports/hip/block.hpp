// What a block of the enqueued form's kernel needs, however the ranks meet.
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

/// One block's view of a round. All its threads call each public method, as in derived classes.
class Block {
 public:
  /// In shared memory.
  struct State {
    // The numbers of this round, by peer.
    std::uint32_t given[most_pairs];
    std::uint32_t taken[most_pairs];
    const char* slots[most_pairs];  // in the peers' depots
    std::uint64_t generation;
    bool had_failed;
    bool is_last;
  };

  STRETTO_ON_GPU Block(const Round& round, State& state)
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

  /// Once the host lets a stream pass without meeting, a deposit could overwrite one that is
  /// unread.
  STRETTO_ON_GPU void heed_abort() const {
    if (blockIdx.x != 0 || threadIdx.x != 0) return;
    const bool has_waited = round_.method == Method::host || counters_.has_rung;
    if (has_waited && peek(round_.panel->is_aborted) != 0) give_up(STRETTO_ABORTED, round_.rank);
  }

  [[nodiscard]] STRETTO_ON_GPU bool is_last_to_leave() const { return is_last_at(counters_.left); }

  /// For the last block to leave.
  STRETTO_ON_GPU void signal() const {
    if (round_.signal == nullptr || threadIdx.x != 0) return;
    round_.may_write_to_host ? __threadfence_system() : fence_device();
    poke(*round_.signal, round_.signal_value);
  }

 protected:
  [[nodiscard]] STRETTO_ON_GPU char* inbox(int peer) const {
    return round_.inboxes + peer * round_.lane_stride;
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

  static STRETTO_ON_GPU bool has_number(std::uint64_t flag, std::uint32_t number) {
    return flag != 0 && static_cast<std::uint32_t>(flag) == number;
  }

  STRETTO_ON_GPU void publish(Post& post, const Piece& piece, std::uint32_t number) const {
    const stretto_signature signature = signature_of(round_.signature, piece);
    post.signature = signature;
    fence();
    poke(post.flag, flag_for(signature, number));
  }

  /// For a post whose flag has come. It gives up unless the signature is that of our piece.
  [[nodiscard]] STRETTO_ON_GPU bool agrees(int peer, const Post& post, std::uint64_t flag,
                                           const Piece& piece) const {
    const stretto_signature ours = signature_of(round_.signature, piece);
    if (flag == flag_for(ours, static_cast<std::uint32_t>(flag))) return true;
    give_up(STRETTO_MISMATCH, peer, ours, post.signature);
    return false;
  }

  STRETTO_ON_GPU void give_up(stretto_code code, int peer) const {
    give_up(code, peer, round_.signature, round_.signature);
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

  const Round& round_;
  Counters& counters_;
  State& state_;
};

}  // namespace stretto::detail::enqueued
