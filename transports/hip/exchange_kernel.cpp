// The enqueued form's kernel: one rank's part in one round. There is one for each format that it
// reduces, and one for rounds that only move data.
#include <algorithm>

#include "transports/hip/depot.hpp"
#include "transports/hip/early_start.hpp"
#include "transports/hip/meeting.hpp"

namespace stretto::detail::enqueued {
namespace {

constexpr unsigned threads_per_block = 512;

/// One thread's share of a piece. Successive pieces start at different threads, so that short ones
/// are moved side by side.
struct Share {
  STRETTO_ON_GPU Share(int piece, int pieces) : stride(gridDim.x * blockDim.x) {
    constexpr unsigned warp = 32;
    first = blockIdx.x * blockDim.x + threadIdx.x + stride / warp / pieces * warp * piece;
    if (first >= stride) first -= stride;
  }

  unsigned stride;
  unsigned first;
};

STRETTO_ON_GPU unsigned low_bits(const char* address) {
  return reinterpret_cast<std::uintptr_t>(address) % sizeof(Vector);
}

template <class Word>
STRETTO_ON_GPU void copy_words(char* to, const char* from, unsigned count, Share share) {
  constexpr unsigned in_flight = 4;
  for (unsigned first = share.first; first < count; first += in_flight * share.stride) {
    Word words[in_flight] = {};
#pragma unroll
    for (unsigned i = 0; i < in_flight; ++i) {
      const unsigned index = first + i * share.stride;
      if (index < count) words[i] = load<Word>(from + index * sizeof(Word));
    }
#pragma unroll
    for (unsigned i = 0; i < in_flight; ++i) {
      const unsigned index = first + i * share.stride;
      if (index < count) store(to + index * sizeof(Word), words[i]);
    }
  }
}

STRETTO_ON_GPU void copy(char* to, const char* from, unsigned bytes, Share share) {
  const unsigned misfit = low_bits(to) | low_bits(from);
  unsigned done = 0;
  if (misfit == 0) {
    copy_words<Vector>(to, from, bytes / sizeof(Vector), share);
    done = bytes - bytes % sizeof(Vector);
  } else if (misfit % 4 == 0) {
    copy_words<std::uint32_t>(to, from, bytes / 4, share);
    done = bytes - bytes % 4;
  }
  copy_words<std::uint8_t>(to + done, from + done, bytes - done, share);
}

STRETTO_ON_GPU void narrow(char* to, const Piece& piece, Share share) {
  for (std::size_t i = share.first; i < piece.bytes / 2; i += share.stride) {
    const auto value = load<float>(piece.data + 4 * i);
    store(to + 2 * i, piece.wire == STRETTO_F16 ? Half::encode(value) : Brain::encode(value));
  }
}

STRETTO_ON_GPU float widened(std::uint16_t bits, std::uint8_t wire) {
  return Plain<float>::encode(wire == STRETTO_F16 ? Half::decode(bits) : Brain::decode(bits));
}

STRETTO_ON_GPU void widen(const Piece& piece, const char* from, Share share) {
  for (std::size_t i = share.first; i < piece.bytes / 2; i += share.stride) {
    store(piece.data + 4 * i, widened(load<std::uint16_t>(from + 2 * i), piece.wire));
  }
}

/// One rank's part in a round. `Format` is that of the lanes.
template <class Format>
class Part {
  using Lane = typename Format::Lane;
  using Stored = typename Format::Stored;

 public:
  /// In shared memory, by rank.
  struct Operands {
    const char* source[most_pairs];
    Lane factor[most_pairs];
  };

  STRETTO_ON_GPU Part(const Round& round, const Meeting& meeting, const Depot& depot)
      : round_(round), meeting_(meeting), depot_(depot) {}

  STRETTO_ON_GPU void deposit() const {
    for (int index = 0; index < round_.pair_count; ++index) {
      const Pair& pair = round_.pairs[index];
      const Piece& piece = pair.give;
      if (piece.bytes == 0 || piece.is_repeat || is_read_in_place(pair)) continue;
      const Share share(index, round_.pair_count);
      char* slot = has_depot() ? depot_.outgoing_slot(pair) : meeting_.outgoing_slot(pair);
      const bool may_be_loan = meeting_.may_be_loan(pair.peer, piece);
      const bool lends = may_be_loan && round_.may_lend;
      if (share.first == 0 && (may_be_loan || is_weighted())) {
        auto& label = *reinterpret_cast<Label*>(slot);
        if (is_weighted()) label.weight = bits_of(own_factor());
        label.loan = lends ? piece.data : nullptr;
      }
      if (is_compressed(piece)) {
        narrow(slot + sizeof(Label), piece, share);
      } else if (!lends) {
        copy(slot + sizeof(Label), piece.data, piece.bytes, share);
      }
    }
  }

  STRETTO_ON_GPU void move() const {
    for (int index = 0; index < round_.pair_count; ++index) {
      const Pair& pair = round_.pairs[index];
      const Piece& piece = pair.take;
      if (piece.bytes == 0) continue;
      const Share share(index, round_.pair_count);
      const char* from = source(pair.peer, pair);
      if (is_compressed(piece)) {
        widen(piece, from, share);
      } else if (from != piece.data) {
        copy(piece.data, from, piece.bytes, share);
      }
    }
  }

  /// Whether the operands cannot be listed until the peers have come.
  [[nodiscard]] STRETTO_ON_GPU bool reads_labels() const {
    return round_.has_loans || is_weighted();
  }

  /// By the block's last threads, while its first ones meet the peers.
  STRETTO_ON_GPU void list(Operands& operands) const {
    if (round_.size > most_pairs) return;
    for (int rank = static_cast<int>(blockDim.x - 1 - threadIdx.x); rank < round_.operands;
         rank += static_cast<int>(blockDim.x)) {
      operands.source[rank] = source(rank, round_.pairs[round_.own_pair]);
      operands.factor[rank] = factor(rank);
    }
  }

  STRETTO_ON_GPU void reduce(const Operands& operands) const {
    const Pair& own = round_.pairs[round_.own_pair];
    const Piece& result = own.take;
    const int count = round_.operands;
    const auto op = static_cast<stretto_op>(round_.joining);
    const bool is_sum =
        op == STRETTO_SUM || op == STRETTO_AVERAGE || op == STRETTO_SCALED_SUM || is_weighted();
    const bool averages = op == STRETTO_AVERAGE;
    const bool scans =
        round_.signature.kind == STRETTO_SCAN || round_.signature.kind == STRETTO_EXCLUSIVE_SCAN;
    const bool is_listed = round_.size <= most_pairs;
    const Share share(0, 1);

    unsigned misfit = !is_listed || scans || is_compressed(result) ? 1 : low_bits(result.data);
    for (int rank = 0; rank < count && is_listed; ++rank) misfit |= low_bits(operands.source[rank]);
    const unsigned vectors = misfit == 0 ? result.bytes / sizeof(Vector) : 0;
    const auto reduce_vectors = [&](stretto_op joining) {
      static_assert(1 << 4 == most_pairs);
      const Tree<Format, Vector, 4> tree(joining, count, averages);
      for (unsigned i = share.first; i < vectors; i += share.stride) {
        const std::size_t offset = i * sizeof(Vector);
        store(result.data + offset,
              tree.reduce([&](int rank) { return load<Vector>(operands.source[rank] + offset); },
                          [&](int rank) { return operands.factor[rank]; }));
      }
    };
    // Sums have code of their own, in which the operator is a constant.
    is_sum ? reduce_vectors(STRETTO_SUM) : reduce_vectors(op);
    if (vectors * sizeof(Vector) == result.bytes) return;

    static_assert(1 << 12 == most_ranks);
    const Tree<Format, Stored, 12> tree(is_sum ? STRETTO_SUM : op, count, averages);
    for (std::size_t offset = vectors * sizeof(Vector) + share.first * sizeof(Stored);
         offset < result.bytes; offset += share.stride * sizeof(Stored)) {
      const auto word_of = [&](int rank) {
        return load<Stored>((is_listed ? operands.source[rank] : source(rank, own)) + offset);
      };
      const auto factor_of = [&](int rank) {
        return is_listed ? operands.factor[rank] : factor(rank);
      };
      const Stored value = scans ? tree.scan(word_of, factor_of) : tree.reduce(word_of, factor_of);
      if constexpr (std::is_same_v<Format, Half> || std::is_same_v<Format, Brain>) {
        if (is_compressed(result)) {
          store(result.data + 2 * offset, widened(value, result.wire));
          continue;
        }
      }
      store(result.data + offset, value);
    }
  }

 private:
  [[nodiscard]] STRETTO_ON_GPU bool has_depot() const { return round_.method == Method::streams; }
  [[nodiscard]] STRETTO_ON_GPU const char* incoming_slot(int rank) const {
    return has_depot() ? depot_.incoming_slot(rank) : meeting_.incoming_slot(rank);
  }
  [[nodiscard]] STRETTO_ON_GPU bool is_weighted() const {
    return round_.joining == STRETTO_WEIGHTED_SUM;
  }
  [[nodiscard]] STRETTO_ON_GPU bool is_compressed(const Piece& piece) const {
    return piece.wire != round_.signature.type;
  }
  [[nodiscard]] STRETTO_ON_GPU bool is_read_in_place(const Pair& pair) const {
    return pair.peer == round_.rank && !is_compressed(pair.give);
  }
  [[nodiscard]] STRETTO_ON_GPU const Label& label_from(int rank) const {
    return *reinterpret_cast<const Label*>(incoming_slot(rank));
  }

  /// Where a rank's piece is. All operands are as long as the own pair's, so that may stand in.
  [[nodiscard]] STRETTO_ON_GPU const char* source(int rank, const Pair& like) const {
    if (rank == round_.rank && is_read_in_place(like)) return like.give.data;
    if (meeting_.may_be_loan(rank, like.take) && label_from(rank).loan != nullptr)
      return label_from(rank).loan;
    return incoming_slot(rank) + sizeof(Label);
  }

  [[nodiscard]] STRETTO_ON_GPU Lane own_factor() const {
    if (round_.weight_at != nullptr) {
      if constexpr (std::is_same_v<Lane, float>) {
        if (round_.signature.type == STRETTO_F32) return load<float>(round_.weight_at);
      }
      return Format::decode(load<Stored>(round_.weight_at));
    }
    using Bits = std::conditional_t<std::is_integral_v<Lane>, std::uint64_t, double>;
    return static_cast<Lane>(same_bits<Bits>(round_.weight));
  }

  [[nodiscard]] STRETTO_ON_GPU Lane factor(int rank) const {
    if (!is_weighted() || rank == round_.rank) return own_factor();
    return load<Lane>(reinterpret_cast<const char*>(&label_from(rank).weight));
  }

  static STRETTO_ON_GPU std::uint64_t bits_of(Lane factor) {
    std::uint64_t bits = 0;
    __builtin_memcpy(&bits, &factor, sizeof factor);
    return bits;
  }

  const Round& round_;
  const Meeting& meeting_;
  const Depot& depot_;
};

// Two blocks fit a multiprocessor, so the kernels of two communicators can wait at once.
template <class Format, bool Reduces>
__global__ void __launch_bounds__(threads_per_block, 2) exchange(const Round round) {
  await_previous_kernel();
  __shared__ Block::State state;
  const Block block(round, state);
  const Meeting meeting(block);
  const Depot depot(block);
  const Part<Format> part(round, meeting, depot);
  const bool meets = round.method == Method::kernels;
  const bool uses_depot = round.method == Method::streams;
  const bool takes_from_depots = uses_depot && round.collects;
  if (!block.had_failed()) {
    if (round.deposits) part.deposit();
    if (uses_depot && round.deposits) depot.announce();
    __shared__ typename Part<Format>::Operands operands;
    const bool reduces = Reduces && round.collects && round.operands != 0;
    const bool lists_early = meets && !part.reads_labels();
    if (meets) meeting.arrive();
    if (reduces && lists_early) part.list(operands);
    const bool has_met = meets ? meeting.await() : !takes_from_depots || depot.locate();
    if (reduces && has_met) {
      if (!lists_early) {
        part.list(operands);
        __syncthreads();
      }
      part.reduce(operands);
    }
    if (!Reduces && round.collects && has_met) part.move();
  }
  if (!meets && round.collects) block.heed_abort();
  const bool has_last_steps = round.has_loans || takes_from_depots || round.signal != nullptr;
  if (!has_last_steps || !block.is_last_to_leave()) return;
  if (round.has_loans && !block.had_failed()) meeting.settle_loans();
  if (takes_from_depots) depot.acknowledge();
  block.signal();
}

using Kernel = void (*)(Round);

Kernel mover() { return exchange<Plain<std::uint8_t>, false>; }

Kernel reducer(unsigned type) {
  return with_format(static_cast<stretto_type>(type),
                     [](auto format) -> Kernel { return exchange<decltype(format), true>; });
}

}  // namespace

hipError_t load_kernels() {
  hipFuncAttributes attributes{};
  const auto load = [&](Kernel kernel) {
    return hipFuncGetAttributes(&attributes, reinterpret_cast<const void*>(kernel));
  };
  hipError_t result = load(mover());
  for (unsigned type = 0; type <= STRETTO_F8_E5M2 && result == hipSuccess; ++type)
    result = load(reducer(type));
  return result;
}

bool kernels_can_start_early() { return can_start_early(reinterpret_cast<const void*>(mover())); }

hipError_t launch_round(hipStream_t stream, const Round& whole, int most_blocks) {
  Round round = whole;
  if (round.signature.type == STRETTO_BOOL)
    round.joining = as_logical(static_cast<stretto_op>(round.joining));
  std::size_t deposited = 0;
  std::size_t collected = 0;
  for (int index = 0; index < round.pair_count; ++index) {
    const std::size_t given = round.pairs[index].give.bytes;
    const bool is_lent = round.may_lend && given >= shortest_loan &&
                         round.pairs[index].give.wire == round.signature.type;
    if (round.deposits && !is_lent && !round.pairs[index].give.is_repeat) deposited += given;
    if (round.collects) collected += round.pairs[index].take.bytes;
  }
  // One block needs no counting in, which is worth two loads for each of its threads.
  constexpr std::size_t block_bytes = 2 * sizeof(Vector) * threads_per_block;
  const std::size_t blocks = (std::max(deposited, collected) + block_bytes - 1) / block_bytes;
  const dim3 grid(static_cast<unsigned>(std::clamp<std::size_t>(blocks, 1, most_blocks)));
  const Kernel kernel = round.joining == STRETTO_NO_OP ? mover() : reducer(round.signature.wire);
#ifdef STRETTO_HAS_EARLY_STARTS
  if (round.starts_early) return launch_early(kernel, grid, dim3(threads_per_block), stream, round);
#endif
  static_cast<void>(hipGetLastError());  // what the program left there is not ours
  hipLaunchKernelGGL(kernel, grid, dim3(threads_per_block), 0, stream, round);
  return hipGetLastError();
}

}  // namespace stretto::detail::enqueued
