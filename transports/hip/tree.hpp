// The promised orders on the GPU, for one word of every rank's operand.
#pragma once

#include <cstddef>

#include "stretto/codes.h"
#include "transports/hip/arithmetic.hpp"

namespace stretto::detail {

/// The widest load and store.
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

/// Combines up to 2^Depth ranks. `word_of(rank)` loads a rank's word, and `factor_of(rank)` gives
/// the Lane by which it is scaled.
template <class Format, class Word, int Depth>
class Tree {
  using Lane = typename Format::Lane;
  // NOLINTNEXTLINE(bugprone-sizeof-expression): a word may be one element
  static constexpr int lanes = sizeof(Word) / sizeof(typename Format::Stored);
  using Stored = Array<typename Format::Stored, lanes>;
  using Value = Array<Lane, lanes>;

 public:
  /// All sums may give STRETTO_SUM as `op`, so that it is a constant.
  STRETTO_ON_GPU Tree(stretto_op op, int ranks, bool averages)
      : op_(op), ranks_(ranks), averages_(averages) {
    while (2 * leaves_ <= ranks) leaves_ *= 2;
  }

  template <class WordOf, class FactorOf>
  STRETTO_ON_GPU Word reduce(WordOf word_of, FactorOf factor_of) const {
    Array<Value, Depth - 2> waiting = {};
    Value total = {};
    for (int index = 0; index * group < leaves_; ++index) {
      total = carry<false>(waiting, index, reduce_group(index * group, word_of, factor_of));
    }
    if (averages_) {
#pragma unroll
      for (Lane& lane : total.at) lane = divide(lane, ranks_);
    }
    return encode(total);
  }

  /// What a scan gives the last of the ranks. Its subtrees are counted from that rank down.
  template <class WordOf, class FactorOf>
  STRETTO_ON_GPU Word scan(WordOf word_of, FactorOf factor_of) const {
    Array<Value, Depth> waiting = {};
    Value total = {};
    for (int index = 0; index < ranks_; ++index) {
      const int rank = ranks_ - 1 - index;
      total = carry<true>(waiting, index, operand(word_of(rank), factor_of(rank)));
    }
    const int higher_subtrees = ranks_ & (ranks_ - 1);
#pragma unroll
    for (int level = 1; level < Depth; ++level) {
      if ((higher_subtrees >> level & 1) != 0) total = join(total, waiting.at[level]);
    }
    return encode(total);
  }

 private:
  /// So many leaves are loaded before any is used, to keep the memory busy.
  static constexpr int group = 4;

  // Subtrees wait for their siblings as the bits of a binary counter do. Unrolled, they are
  // registers.
  template <bool IsDescending, int Levels>
  STRETTO_ON_GPU Value carry(Array<Value, Levels>& waiting, int index, Value value) const {
    bool carries = true;
#pragma unroll
    for (int level = 0; level < Levels; ++level) {
      if (carries && (index >> level & 1) != 0) {
        value = IsDescending ? join(value, waiting.at[level]) : join(waiting.at[level], value);
      } else if (carries) {
        waiting.at[level] = value;
        carries = false;
      }
    }
    return value;
  }

  // The first leaves are pairs of ranks, so that the leaves number a power of two.
  template <class WordOf, class FactorOf>
  STRETTO_ON_GPU Value reduce_group(int first, WordOf word_of, FactorOf factor_of) const {
    const int pairs = ranks_ - leaves_;
    const auto rank_of = [&](int leaf) { return leaf + (leaf < pairs ? leaf : pairs); };
    Word left[group] = {};
    Word right[group] = {};
#pragma unroll
    for (int i = 0; i < group; ++i) {
      if (first + i < leaves_) left[i] = word_of(rank_of(first + i));
      if (first + i < pairs) right[i] = word_of(rank_of(first + i) + 1);
    }
    const auto leaf = [&](int i) {
      const int rank = rank_of(first + i);
      const Value value = operand(left[i], factor_of(rank));
      return first + i < pairs ? join(value, operand(right[i], factor_of(rank + 1))) : value;
    };
    Value value = leaf(0);
    if (leaves_ > 1) value = join(value, leaf(1));
    if (leaves_ > 2) value = join(value, join(leaf(2), leaf(3)));
    return value;
  }

  STRETTO_ON_GPU Value operand(Word word, Lane factor) const {
    const auto stored = same_bits<Stored>(word);
    Value value;
#pragma unroll
    for (int i = 0; i < lanes; ++i) value.at[i] = lift(op_, Format::decode(stored.at[i]), factor);
    return value;
  }

  STRETTO_ON_GPU Value join(Value left, const Value& right) const {
#pragma unroll
    for (int i = 0; i < lanes; ++i) left.at[i] = combine(op_, left.at[i], right.at[i]);
    return left;
  }

  static STRETTO_ON_GPU Word encode(const Value& value) {
    Stored result;
#pragma unroll
    for (int i = 0; i < lanes; ++i) result.at[i] = Format::encode(value.at[i]);
    return same_bits<Word>(result);
  }

  stretto_op op_;
  int ranks_;
  bool averages_;
  int leaves_ = 1;
};

/// Calls `use` with a value of the type's format. Bytes serve for any type that has none.
template <class Use>
auto with_format(stretto_type type, Use use) {
  switch (type) {
    case STRETTO_I8: return use(Plain<std::int8_t>());
    case STRETTO_I16: return use(Plain<std::int16_t>());
    case STRETTO_U16: return use(Plain<std::uint16_t>());
    case STRETTO_I32: return use(Plain<std::int32_t>());
    case STRETTO_U32: return use(Plain<std::uint32_t>());
    case STRETTO_I64: return use(Plain<std::int64_t>());
    case STRETTO_U64: return use(Plain<std::uint64_t>());
    case STRETTO_F8_E4M3: return use(E4M3());
    case STRETTO_F8_E5M2: return use(E5M2());
    case STRETTO_F16: return use(Half());
    case STRETTO_BF16: return use(Brain());
    case STRETTO_F32: return use(Plain<float>());
    case STRETTO_F64: return use(Plain<double>());
    default: return use(Plain<std::uint8_t>());
  }
}

}  // namespace stretto::detail
