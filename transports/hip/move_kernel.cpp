// The kernel for ranges of any lengths and alignments. Each block of threads takes one tile of one
// range, so short and long ranges run side by side.
#include "transports/hip/tree.hpp"

namespace stretto::detail {
namespace {

constexpr std::size_t tile_bytes = 16384;

template <class Word>
STRETTO_ON_GPU void move_range(const Move& move, std::size_t first, std::size_t end) {
  for (std::size_t at = first + threadIdx.x * sizeof(Word); at < end;
       at += blockDim.x * sizeof(Word)) {
    const Word going = load<Word>(move.from + at);
    if (move.back_to != nullptr) store(move.back_to + at, load<Word>(move.back_from + at));
    store(move.to + at, going);
  }
}

/// All of the move's addresses are misaligned alike for such words. Bytes take the two ends.
template <class Word>
STRETTO_ON_GPU void move_in_words(const Move& move, std::size_t first, std::size_t end) {
  const std::size_t head = (0 - reinterpret_cast<std::uintptr_t>(move.to + first)) % sizeof(Word);
  const std::size_t body = head < end - first ? first + head : end;
  const std::size_t tail = end - (end - body) % sizeof(Word);
  move_range<Word>(move, body, tail);
  move_range<std::uint8_t>(move, first, body);
  move_range<std::uint8_t>(move, tail, end);
}

struct CopyTile {
  static STRETTO_ON_GPU void run(const Move& move, std::size_t first, std::size_t end) {
    const auto differing = [&](const char* other) {
      return reinterpret_cast<std::uintptr_t>(move.to) ^ reinterpret_cast<std::uintptr_t>(other);
    };
    std::uintptr_t misfit = differing(move.from);
    if (move.back_to != nullptr) misfit |= differing(move.back_from) | differing(move.back_to);
    if (misfit % sizeof(Vector) == 0) return move_in_words<Vector>(move, first, end);
    if (misfit % 4 == 0) return move_in_words<std::uint32_t>(move, first, end);
    if (misfit % 2 == 0) return move_in_words<std::uint16_t>(move, first, end);
    move_range<std::uint8_t>(move, first, end);
  }
};

template <class From, class To, class Wire>
struct ConvertTile {
  static STRETTO_ON_GPU void run(const Move& move, std::size_t first, std::size_t end) {
    using Source = typename From::Stored;
    constexpr std::size_t wire_bytes = sizeof(typename Wire::Stored);
    for (std::size_t i = first / wire_bytes + threadIdx.x; i < end / wire_bytes; i += blockDim.x) {
      store(move.to + i * sizeof(typename To::Stored),
            To::encode(From::decode(load<Source>(move.from + i * sizeof(Source)))));
    }
  }
};

template <class Tile>
__global__ void run_moves(const Moves moves) {
  std::size_t tile = blockIdx.x;  // counted from the start of the move at hand
  for (int index = 0; index < moves.count; ++index) {
    const std::size_t bytes = moves.at[index].bytes;
    const std::size_t tiles = (bytes + tile_bytes - 1) / tile_bytes;
    for (; tile < tiles; tile += gridDim.x) {
      const Move move = moves.at[index];
      Tile::run(move, tile * tile_bytes, tile + 1 < tiles ? (tile + 1) * tile_bytes : bytes);
    }
    tile -= tiles;
  }
}

template <class Wire>
auto converter(Conversion conversion) {
  void (*const narrow)(Moves) = run_moves<ConvertTile<Plain<float>, Wire, Wire>>;
  void (*const widen)(Moves) = run_moves<ConvertTile<Wire, Plain<float>, Wire>>;
  return conversion == Conversion::narrow ? narrow : widen;
}

}  // namespace

hipError_t launch_moves(hipStream_t stream, const Moves& moves) {
  void (*kernel)(Moves) = run_moves<CopyTile>;
  if (moves.conversion != Conversion::none) {
    kernel = moves.wire == STRETTO_F16 ? converter<Half>(moves.conversion)
                                       : converter<Brain>(moves.conversion);
  }
  std::size_t tiles = 0;
  for (int index = 0; index < moves.count; ++index)
    tiles += (moves.at[index].bytes + tile_bytes - 1) / tile_bytes;
  constexpr std::size_t most_blocks = 1 << 22;
  const dim3 grid(static_cast<unsigned>(tiles < most_blocks ? tiles : most_blocks));
  static_cast<void>(hipGetLastError());  // what the program left there is not ours
  hipLaunchKernelGGL(kernel, grid, dim3(256), 0, stream, moves);
  return hipGetLastError();
}

}  // namespace stretto::detail
