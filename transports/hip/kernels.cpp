// The fused kernels. A thread takes 16 bytes at one offset, and does all that the collective does
// there, in every block of every rank. No two threads touch the same bytes, and each reads before
// it writes, so any in-place call is safe and nothing has to synchronise.
#include <initializer_list>

#include "transports/hip/tree.hpp"

namespace stretto::detail {
namespace {

constexpr unsigned threads_per_block = 256;
constexpr int depth = 5;
static_assert(1 << depth == most_fused_ranks);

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

/// For the kernels that serve any operator, to which a weighted sum is a sum.
STRETTO_ON_GPU stretto_op joining_of(const FusedCall& call) {
  return call.op == STRETTO_WEIGHTED_SUM ? STRETTO_SUM : call.op;
}

template <class Lane>
STRETTO_ON_GPU Lane factor_of(const FusedCall& call, int rank, Lane common) {
  if (call.op != STRETTO_WEIGHTED_SUM) return common;
  if constexpr (std::is_integral_v<Lane>) {
    return static_cast<Lane>(call.weights[rank]);
  } else {
    using Bits = std::conditional_t<sizeof(Lane) == 4, std::uint32_t, std::uint64_t>;
    return same_bits<Lane>(static_cast<Bits>(call.weights[rank]));
  }
}

/// Sums have kernels of their own. The other operators share one, which saves much compiling.
template <class Format, class Word, bool IsSum>
__global__ void __launch_bounds__(threads_per_block) reduce_words(const FusedCall call) {
  const Tree<Format, Word, depth> tree(IsSum ? STRETTO_SUM : joining_of(call), call.ranks,
                                       call.op == STRETTO_AVERAGE);
  const auto factor = static_cast<typename Format::Lane>(call.factor);
  const bool scatters = call.kind == STRETTO_REDUCE_SCATTER;
  for_each_offset<Word>(call, [&](std::size_t offset) {
    for (int block = 0; block < (scatters ? call.ranks : 1); ++block) {
      const std::size_t place = block * call.block_bytes + offset;
      const Word result =
          tree.reduce([&](int rank) { return load<Word>(call.inputs[rank] + place); },
                      [&](int rank) { return IsSum ? factor : factor_of(call, rank, factor); });
      scatters ? store(call.outputs[block] + offset, result)
               : store_everywhere(call, offset, result);
    }
  });
}

/// From the last rank down, since in place a result replaces what the higher ranks need.
template <class Format>
__global__ void __launch_bounds__(threads_per_block) scan_elements(const FusedCall call) {
  using Element = typename Format::Stored;
  const auto factor = static_cast<typename Format::Lane>(call.factor);
  const int left_out = call.kind == STRETTO_EXCLUSIVE_SCAN ? 1 : 0;
  for_each_offset<Element>(call, [&](std::size_t offset) {
    for (int taker = call.ranks - 1; taker >= left_out; --taker) {
      const Tree<Format, Element, depth> tree(joining_of(call), taker + 1 - left_out, false);
      store(call.outputs[taker] + offset,
            tree.scan([&](int rank) { return load<Element>(call.inputs[rank] + offset); },
                      [&](int rank) { return factor_of(call, rank, factor); }));
    }
  });
}

bool is_scan(const FusedCall& call) {
  return call.kind == STRETTO_SCAN || call.kind == STRETTO_EXCLUSIVE_SCAN;
}

using Kernel = void (*)(FusedCall);

struct Kernels {
  Kernel vectors;  // may be null
  Kernel elements;
  std::size_t element_bytes;
};

template <class Format>
Kernels reducers(const FusedCall& call) {
  using Element = typename Format::Stored;
  if (is_scan(call)) return {nullptr, scan_elements<Format>, sizeof(Element)};
  const stretto_op op = call.op;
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
  return with_format(call.type, [&](auto format) { return reducers<decltype(format)>(call); });
}

}  // namespace

hipError_t find_kernels() {
  hipFuncAttributes attributes{};
  void (*kernel)(FusedCall) = move_words<Vector>;
  return hipFuncGetAttributes(&attributes, reinterpret_cast<const void*>(kernel));
}

// Vectors need all buffers to be misaligned alike. Then single elements take only the two ends.
hipError_t launch_fused(hipStream_t stream, const FusedCall& whole) {
  FusedCall call = whole;
  if (call.type == STRETTO_BOOL) call.op = as_logical(call.op);
  const auto address = [](const char* buffer) { return reinterpret_cast<std::uintptr_t>(buffer); };
  const std::uintptr_t model = address(call.inputs[call.root]);
  const bool has_blocks = call.kind != STRETTO_BCAST && call.kind != STRETTO_REDUCE &&
                          call.kind != STRETTO_ALL_REDUCE && !is_scan(call);
  std::uintptr_t differing = has_blocks ? call.block_bytes : 0;
  for (int rank = 0; rank < call.ranks; ++rank) {
    for (const char* buffer : {call.inputs[rank], static_cast<const char*>(call.outputs[rank])}) {
      if (buffer != nullptr) differing |= address(buffer) ^ model;
    }
  }
  const Kernels kernels = kernels_for(call, differing | model | call.first | call.end);
  std::size_t body = whole.first + (0 - (model + whole.first)) % sizeof(Vector);
  if (kernels.vectors == nullptr || differing % sizeof(Vector) != 0 || body > whole.end)
    body = whole.end;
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
