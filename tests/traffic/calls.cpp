#include "tests/traffic/calls.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <stdexcept>

#include "support/codes/kinds.hpp"

namespace traffic {
namespace {

using stretto::detail::Kind;
using Word = std::uint32_t;
using Wide = std::uint64_t;

/// The promised order, as the documentation words it.
template <class T, class Combine>
T fold_in_order(std::span<T> values, Combine combine) {
  const std::size_t power = std::bit_floor(values.size());
  const std::size_t pairs = values.size() - power;
  for (std::size_t i = 0; pairs != 0 && i < power; ++i)
    values[i] = i < pairs ? combine(values[2 * i], values[2 * i + 1]) : values[i + pairs];
  for (std::size_t left = power / 2; left != 0; left /= 2) {
    for (std::size_t i = 0; i < left; ++i) values[i] = combine(values[2 * i], values[2 * i + 1]);
  }
  return values[0];
}

Word input_of(int rank, std::size_t index, std::uint32_t call) {
  return (rank * 0x9e3779b1U + call) ^ static_cast<Word>(index * 0x85ebca6bU);
}

/// A collective with its operator.
struct Arithmetic : stretto_collective {
  [[nodiscard]] Wide combine(Wide left, Wide right) const {
    if (signature.op == STRETTO_SUM) return left + right;
    // Bits flow downwards, so a partial result that has been narrowed shows too.
    const Wide mixed = (left * 0x9e3779b97f4a7c15 + right) * 0xbf58476d1ce4e5b9;
    return partial_bytes == sizeof(Wide) ? std::rotl(mixed, 32) : mixed >> 32U;
  }

  template <class Operand>
  [[nodiscard]] Word fold(std::size_t ranks, Operand operand) const {
    std::array<Wide, most_ranks> values;
    for (std::size_t rank = 0; rank < ranks; ++rank) values[rank] = operand(rank);
    return fold_in_order(std::span(values).first(ranks),
                         [this](Wide left, Wide right) { return combine(left, right); });
  }

  std::size_t* longest_piece_bytes;
};

const Arithmetic& begin_step(const stretto_collective* self, std::size_t count) {
  const auto& arithmetic = *static_cast<const Arithmetic*>(self);
  *arithmetic.longest_piece_bytes = std::max(*arithmetic.longest_piece_bytes, count * sizeof(Word));
  return arithmetic;
}

stretto_result reduce_all(const stretto_collective* self, const void* const* sources,
                          std::size_t ranks, void* const* targets, std::size_t target_count,
                          std::size_t count, std::size_t /*streaming*/) {
  const Arithmetic& arithmetic = begin_step(self, count);
  for (const void* source : std::span(sources, ranks))
    Recorder::note(source, count * sizeof(Word), false);
  for (void* target : std::span(targets, target_count))
    Recorder::note(target, count * sizeof(Word), true);
  for (std::size_t i = 0; i < count; ++i) {
    const Word result = arithmetic.fold(
        ranks, [&](std::size_t rank) { return static_cast<const Word*>(sources[rank])[i]; });
    for (void* target : std::span(targets, target_count)) static_cast<Word*>(target)[i] = result;
  }
  return STRETTO_DONE;
}

stretto_result reduce_two(const stretto_collective* self, const void* const* sources,
                          std::size_t /*source_count*/, unsigned partial_sources, void* target,
                          int is_target_partial, std::size_t count) {
  const Arithmetic& arithmetic = begin_step(self, count);
  const auto width = [self](unsigned is_partial) {
    return is_partial != 0 ? self->partial_bytes : sizeof(Word);
  };
  const auto operand = [&](unsigned side, std::size_t i) -> Wide {
    return width(partial_sources >> side & 1U) == sizeof(Wide)
               ? static_cast<const Wide*>(sources[side])[i]
               : static_cast<const Word*>(sources[side])[i];
  };
  for (const unsigned side : {0U, 1U})
    Recorder::note(sources[side], count * width(partial_sources >> side & 1U), false);
  Recorder::note(target, count * width(is_target_partial), true);
  for (std::size_t i = 0; i < count; ++i) {
    const Wide result = arithmetic.combine(operand(0, i), operand(1, i));
    if (width(is_target_partial) == sizeof(Wide)) {
      static_cast<Wide*>(target)[i] = result;
    } else {
      static_cast<Word*>(target)[i] = result;
    }
  }
  return STRETTO_DONE;
}

/// What one call should give.
class Expectation {
 public:
  Expectation(const Arithmetic& call, int ranks)
      : call_(call), kind_(stretto::detail::kind_of(call.signature.kind)) {
    if (!kind_.has(Kind::reduces) || kind_.has(Kind::scans)) return;
    reduced_.resize(call.count * (kind_.has(Kind::blocks_in) ? ranks : 1));
    for (std::size_t i = 0; i < reduced_.size(); ++i) reduced_[i] = reduce_first(ranks, i);
  }

  [[nodiscard]] Word at(int rank, std::size_t index) const {
    if (kind_.has(Kind::scans)) return reduce_first(rank + 1, index);
    const std::size_t from =
        (kind_.has(Kind::blocks_in) ? rank * call_.count : 0) + index % call_.count;
    if (kind_.has(Kind::reduces)) return reduced_[from];
    const int giver =
        kind_.has(Kind::root_gives) ? call_.signature.root : static_cast<int>(index / call_.count);
    return input_of(giver, from, call_.signature.call);
  }

 private:
  [[nodiscard]] Word reduce_first(int ranks, std::size_t index) const {
    return call_.fold(ranks, [&](std::size_t rank) {
      return input_of(static_cast<int>(rank), index, call_.signature.call);
    });
  }

  Arithmetic call_;
  Kind kind_;
  std::vector<Word> reduced_;
};

/// Whether this rank's call ended well.
bool make_call(Host& host, int rank, const Call& call, Arithmetic collective,
               const Expectation& expected, std::string& algorithm) {
  const Kind& kind = stretto::detail::kind_of(call.kind);
  const std::size_t all = collective.count * host.setting().ranks;
  std::vector<Word> input(kind.has(Kind::blocks_in) ? all : collective.count);
  for (std::size_t i = 0; i < input.size(); ++i)
    input[i] = input_of(rank, i, collective.signature.call);
  const std::size_t length = kind.has(Kind::blocks_out) ? all : collective.count;
  const bool is_in_place = kind.has(Kind::one_buffer) ||
                           (call.is_in_place && length <= input.size() && !kind.has_root());
  std::vector<Word> apart(is_in_place ? 0 : length);
  Word* output = is_in_place ? input.data() : apart.data();
  const bool takes = !kind.has(Kind::root_takes) || rank == call.root;
  collective.input = !kind.has(Kind::root_gives) || rank == call.root ? input.data() : nullptr;
  collective.output = takes ? output : nullptr;
  stretto_report report{};
  if (host.call(rank, collective, report) != STRETTO_DONE) return false;
  algorithm = report.algorithm;
  for (std::size_t i = 0; takes && i < length; ++i) {
    if (output[i] != expected.at(rank, i)) return false;
  }
  return true;
}

}  // namespace

Outcome make_calls(Host& host, const Call& call, int times) {
  static std::uint32_t number = 0;  // so that no call's data are like an earlier one's
  Outcome outcome;
  Arithmetic collective{};
  collective.signature.kind = call.kind;
  collective.signature.root = call.root;
  collective.signature.op = host.setting().any_order ? STRETTO_SUM : STRETTO_USER_OP;
  collective.signature.count = collective.count = call.bytes / sizeof(Word);
  collective.element_bytes = sizeof(Word);
  collective.partial_bytes = call.has_wide_partials ? sizeof(Wide) : sizeof(Word);
  collective.reduce = reduce_all;
  collective.reduce_partial = reduce_two;
  collective.algorithm = call.algorithm;
  collective.longest_piece_bytes = &outcome.longest_piece_bytes;
  std::vector<std::pair<Arithmetic, Expectation>> calls;
  while (std::ssize(calls) < times) {
    collective.signature.call = ++number;
    calls.emplace_back(collective, Expectation(collective, host.setting().ranks));
  }
  int failures = 0;
  outcome.counts = host.run([&](int rank) {
    for (const auto& [one, expected] : calls) {
      if (!make_call(host, rank, call, one, expected, outcome.algorithm)) ++failures;
    }
  });
  if (failures == 0) return outcome;
  throw std::runtime_error(fmt::format("{} of {} bytes went wrong {} times",
                                       stretto::detail::kind_of(call.kind).name, call.bytes,
                                       failures));
}

Outcome make_warm_calls(Host& host, const Call& call, int times) {
  make_calls(host, call, 2 * times - 1);
  return make_calls(host, call, times);
}

// Every value that is combined on another socket crosses once, and the result reaches each other
// socket once. Under any order, each socket first combines all that it has.
std::size_t least_bytes_between_sockets(const Host& host, std::size_t bytes) {
  const int sockets = std::ranges::max(host.places()).socket + 1;
  if (host.setting().any_order) return bytes * 2 * (sockets - 1);
  using Crossings = std::vector<std::size_t>;  // for a value to be on each socket
  std::vector<Crossings> values;
  for (const RankPlace& place : host.places()) values.emplace_back(sockets, 1)[place.socket] = 0;
  const Crossings result =
      fold_in_order(std::span(values), [](Crossings sum, const Crossings& right) {
        std::ranges::transform(sum, right, sum.begin(), std::plus());
        const std::size_t by_moving = std::ranges::min(sum) + 1;
        for (std::size_t& crossings : sum) crossings = std::min(crossings, by_moving);
        return sum;
      });
  return bytes * (std::ranges::min(result) + sockets - 1);
}

}  // namespace traffic
