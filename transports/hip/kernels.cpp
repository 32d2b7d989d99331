// The fused kernels. A thread takes 16 bytes at one offset, and does all that the collective does
// there, in every block of every rank. No two threads touch the same bytes, and each reads before
// it writes, so any in-place call is safe and nothing has to synchronise.
#include <initializer_list>

#include "transports/hip/arithmetic.hpp"

namespace stretto::detail {
namespace {

constexpr unsigned threads_per_block = 256;

struct alignas(16) Vector {
  std::uint32_t words[4];
};

template <class T, int Count>
struct Array {
  T at[Count];
};

template <class Word>
STRETTO_ON_GPU Word load(const char* address) {
  return *reinterpret_cast<const Word*>(address);
}

template <class Word>
STRETTO_ON_GPU void store(char* address, Word word) {
  *reinterpret_cast<Word*>(address) = word;
}

template <class Word>
STRETTO_ON_GPU void store_everywhere(const FusedCall& call, std::size_t offset, Word word,
                                     int except = -1) {
  for (int rank = 0; rank < call.ranks; ++rank) {
    if (call.outputs[rank] != nullptr && rank != except) store(call.outputs[rank] + offset, word);
  }
}

template <class Word, class Body>
STRETTO_ON_GPU void for_each_offset(const FusedCall& call, Body body) {
  const std::size_t thread = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const std::size_t stride = std::size_t{gridDim.x} * blockDim.x * sizeof(Word);
  for (std::size_t offset = call.first + thread * sizeof(Word); offset < call.end; offset += stride)
    body(offset);
}

template <class Word>
__global__ void move_words(const FusedCall call) {
  for_each_offset<Word>(call, [&](std::size_t offset) {
    const auto in_block = [&](int rank) { return rank * call.block_bytes + offset; };
    if (call.kind == STRETTO_BCAST) {
      store_everywhere(call, offset, load<Word>(call.inputs[call.root] + offset), call.root);
      return;
    }
    for (int rank = 0; rank < call.ranks; ++rank) {
      if (call.kind == STRETTO_SCATTER) {
        store(call.outputs[rank] + offset, load<Word>(call.inputs[call.root] + in_block(rank)));
      } else if (call.kind != STRETTO_ALL_TO_ALL) {
        store_everywhere(call, in_block(rank), load<Word>(call.inputs[rank] + offset));
      } else {
        for (int peer = 0; peer <= rank; ++peer) {
          const Word going = load<Word>(call.inputs[rank] + in_block(peer));
          const Word coming = load<Word>(call.inputs[peer] + in_block(rank));
          store(call.outputs[peer] + in_block(rank), going);
          store(call.outputs[rank] + in_block(peer), coming);
        }
      }
    }
  });
}

/// Reduces one word of every rank's input, in the promised order.
template <class Format, class Word>
class Tree {
  using Lane = typename Format::Lane;
  // NOLINTNEXTLINE(bugprone-sizeof-expression): a word may be one element
  static constexpr int lanes = sizeof(Word) / sizeof(typename Format::Stored);
  using Stored = Array<typename Format::Stored, lanes>;
  using Value = Array<Lane, lanes>;

 public:
  STRETTO_ON_GPU Tree(const FusedCall& call, stretto_op op)
      : call_(call), op_(op), factor_(static_cast<Lane>(call.factor)), leaves_(1) {
    while (2 * leaves_ <= call.ranks) leaves_ *= 2;
  }

  STRETTO_ON_GPU Word reduce(std::size_t offset) const {
    // Subtrees wait for their siblings as the bits of a binary counter do. Unrolled, they are
    // registers.
    constexpr int levels = 3;
    static_assert(group << levels == most_fused_ranks);
    Value waiting[levels] = {};
    Value total = {};
    for (int index = 0; index * group < leaves_; ++index) {
      total = reduce_group(index * group, offset);
      bool carries = true;
#pragma unroll
      for (int level = 0; level < levels; ++level) {
        if (carries && (index >> level & 1) != 0) {
          total = join(waiting[level], total);
        } else if (carries) {
          waiting[level] = total;
          carries = false;
        }
      }
    }
    if (call_.op == STRETTO_AVERAGE) {
#pragma unroll
      for (Lane& lane : total.at) lane = divide(lane, call_.ranks);
    }
    Stored result;
#pragma unroll
    for (int i = 0; i < lanes; ++i) result.at[i] = Format::encode(total.at[i]);
    return same_bits<Word>(result);
  }

 private:
  /// So many leaves are loaded before any is used, to keep the memory busy.
  static constexpr int group = 4;

  // The first leaves are pairs of ranks, so that the leaves number a power of two.
  STRETTO_ON_GPU Value reduce_group(int first, std::size_t offset) const {
    const int pairs = call_.ranks - leaves_;
    Word left[group] = {};
    Word right[group] = {};
#pragma unroll
    for (int i = 0; i < group; ++i) {
      const int leaf = first + i;
      if (leaf < leaves_)
        left[i] = load<Word>(call_.inputs[leaf + (leaf < pairs ? leaf : pairs)] + offset);
      if (leaf < pairs) right[i] = load<Word>(call_.inputs[2 * leaf + 1] + offset);
    }
    const auto leaf = [&](int i) {
      return first + i < pairs ? join(operand(left[i]), operand(right[i])) : operand(left[i]);
    };
    Value value = leaf(0);
    if (leaves_ > 1) value = join(value, leaf(1));
    if (leaves_ > 2) value = join(value, join(leaf(2), leaf(3)));
    return value;
  }

  STRETTO_ON_GPU Value operand(Word word) const {
    const auto stored = same_bits<Stored>(word);
    Value value;
#pragma unroll
    for (int i = 0; i < lanes; ++i) value.at[i] = lift(op_, Format::decode(stored.at[i]), factor_);
    return value;
  }

  STRETTO_ON_GPU Value join(Value left, const Value& right) const {
#pragma unroll
    for (int i = 0; i < lanes; ++i) left.at[i] = combine(op_, left.at[i], right.at[i]);
    return left;
  }

  const FusedCall& call_;
  stretto_op op_;
  Lane factor_;
  int leaves_;
};

/// Sums have kernels of their own. The other operators share one, which saves much compiling.
template <class Format, class Word, bool IsSum>
__global__ void __launch_bounds__(threads_per_block) reduce_words(const FusedCall call) {
  const Tree<Format, Word> tree(call, IsSum ? STRETTO_SUM : call.op);
  const bool scatters = call.kind == STRETTO_REDUCE_SCATTER;
  for_each_offset<Word>(call, [&](std::size_t offset) {
    for (int block = 0; block < (scatters ? call.ranks : 1); ++block) {
      const Word result = tree.reduce(block * call.block_bytes + offset);
      scatters ? store(call.outputs[block] + offset, result)
               : store_everywhere(call, offset, result);
    }
  });
}

using Kernel = void (*)(FusedCall);

struct Kernels {
  Kernel vectors;
  Kernel elements;
  std::size_t element_bytes;
};

template <class Format>
Kernels reducers(stretto_op op) {
  using Element = typename Format::Stored;
  Kernels kernels{reduce_words<Format, Vector, false>, reduce_words<Format, Element, false>,
                  sizeof(Element)};
  if (op == STRETTO_SUM || op == STRETTO_AVERAGE || op == STRETTO_SCALED_SUM) {
    kernels.vectors = reduce_words<Format, Vector, true>;
  }
  return kernels;
}

/// `misfit` has the low bits in which the buffers' addresses differ, or the range is uneven.
Kernels kernels_for(const FusedCall& call, std::uintptr_t misfit) {
  if (call.op == STRETTO_NO_OP) {
    if (misfit % 4 == 0) return {move_words<Vector>, move_words<std::uint32_t>, 4};
    return {move_words<Vector>, move_words<std::uint8_t>, 1};
  }
  switch (call.type) {
    case STRETTO_I8: return reducers<Plain<std::int8_t>>(call.op);
    case STRETTO_I16: return reducers<Plain<std::int16_t>>(call.op);
    case STRETTO_U16: return reducers<Plain<std::uint16_t>>(call.op);
    case STRETTO_I32: return reducers<Plain<std::int32_t>>(call.op);
    case STRETTO_U32: return reducers<Plain<std::uint32_t>>(call.op);
    case STRETTO_I64: return reducers<Plain<std::int64_t>>(call.op);
    case STRETTO_U64: return reducers<Plain<std::uint64_t>>(call.op);
    case STRETTO_F8_E4M3: return reducers<E4M3>(call.op);
    case STRETTO_F8_E5M2: return reducers<E5M2>(call.op);
    case STRETTO_F16: return reducers<Half>(call.op);
    case STRETTO_BF16: return reducers<Brain>(call.op);
    case STRETTO_F32: return reducers<Plain<float>>(call.op);
    case STRETTO_F64: return reducers<Plain<double>>(call.op);
    default: return reducers<Plain<std::uint8_t>>(call.op);
  }
}

}  // namespace

// Vectors need all buffers to be misaligned alike. Then single elements take only the two ends.
hipError_t launch_fused(hipStream_t stream, const FusedCall& whole) {
  FusedCall call = whole;
  if (call.type == STRETTO_BOOL) call.op = as_logical(call.op);
  const auto address = [](const char* buffer) { return reinterpret_cast<std::uintptr_t>(buffer); };
  const std::uintptr_t model = address(call.inputs[call.root]);
  const bool has_blocks =
      call.kind != STRETTO_BCAST && call.kind != STRETTO_REDUCE && call.kind != STRETTO_ALL_REDUCE;
  std::uintptr_t differing = has_blocks ? call.block_bytes : 0;
  for (int rank = 0; rank < call.ranks; ++rank) {
    for (const char* buffer : {call.inputs[rank], static_cast<const char*>(call.outputs[rank])}) {
      if (buffer != nullptr) differing |= address(buffer) ^ model;
    }
  }
  const Kernels kernels = kernels_for(call, differing | model | call.first | call.end);
  std::size_t body = whole.first + (0 - (model + whole.first)) % sizeof(Vector);
  if (differing % sizeof(Vector) != 0 || body > whole.end) body = whole.end;
  const std::size_t tail = whole.end - (whole.end - body) % sizeof(Vector);

  hipError_t result = hipSuccess;
  const auto run = [&](Kernel kernel, std::size_t word_bytes, std::size_t first, std::size_t end) {
    if (first == end || result != hipSuccess) return;
    call.first = first;
    call.end = end;
    constexpr std::size_t most_blocks = 1 << 22;
    const std::size_t blocks =
        ((end - first) / word_bytes + threads_per_block - 1) / threads_per_block;
    const dim3 grid(static_cast<unsigned>(blocks < most_blocks ? blocks : most_blocks));
    hipLaunchKernelGGL(kernel, grid, dim3(threads_per_block), 0, stream, call);
    result = hipGetLastError();
  };
  static_cast<void>(hipGetLastError());  // what the program left there is not ours
  run(kernels.vectors, sizeof(Vector), body, tail);
  run(kernels.elements, kernels.element_bytes, whole.first, body);
  run(kernels.elements, kernels.element_bytes, tail, whole.end);
  return result;
}

}  // namespace stretto::detail
