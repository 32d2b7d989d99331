#include "collectives/runtime/checks.hpp"

#include <array>
#include <bit>

#include "collectives/runtime/names.hpp"
#include "support/per_thread.hpp"
#include "support/raise.hpp"
#include "support/signature.hpp"

namespace stretto::detail {
namespace {

using namespace trait;

template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(const Call& call,
                                                   fmt::format_string<Args...> text, Args... args) {
  reject("{}: {}", kind_names[call.kind], fmt::format(text, std::move(args)...));
}

struct Range {
  std::uintptr_t begin = 0;
  std::size_t bytes = 0;

  [[nodiscard]] bool overlaps(Range other) const {
    return begin < other.begin + other.bytes && other.begin < begin + bytes && bytes != 0 &&
           other.bytes != 0;
  }
};

inline Range range_of(const Call& call, const char* name, const void* data, std::size_t count) {
  Range range{reinterpret_cast<std::uintptr_t>(data)};
  if (__builtin_mul_overflow(count, call.element_bytes, &range.bytes) ||
      range.bytes > PTRDIFF_MAX) {
    refuse(call, "{} has an impossible length, {}", name, count);
  }
  if (data == nullptr && count != 0) refuse(call, "{} is null but has {} elements", name, count);
  return range;
}

[[noreturn]] void refuse_overlap(const Call& call, const char* input = "in") {
  refuse(call, "{} and out overlap, but not as an in-place call allows", input);
}

inline void check_rank(const Call& call, const char* name, int rank, int size) {
  if (rank < 0 || rank >= size) refuse(call, "{} {} is not in 0..{}", name, rank, size - 1);
}

void check_stream(const Call& call, int stream, std::size_t count) {
  if (stream < 0 || stream >= stream_count) {
    refuse(call, "the stream id is not in 0..{}", stream_count - 1);
  }
  if (count > stream_capacity_bytes / call.element_bytes) {
    refuse(call, "{} elements exceed a stream's {} bytes", count, stream_capacity_bytes);
  }
}

inline void check_operator(const Call& call, const Reduction& reduction) {
  if (!reduction.is_defined()) {
    refuse(call, "op {} is not defined on {}", name_in(op_names, call.op.builtin.code),
           name_in(type_names, call.type));
  }
}

[[gnu::cold]] void check_compression(const Call& call) {
  if (call.type != STRETTO_F32) {
    refuse(call, "only f32 can be compressed, not {}", name_in(type_names, call.type));
  }
  if (call.wire != STRETTO_F16 && call.wire != STRETTO_BF16) {
    refuse(call, "f32 can be compressed to f16 or bf16, not {}", name_in(type_names, call.wire));
  }
  const bool uses_streams = call.extras != nullptr && call.extras->input_stream != -1;
  if (is_variable(call.kind) || call.kind > static_cast<unsigned>(Verb::send_recv) ||
      call.op.user != nullptr || uses_streams) {
    refuse(call, "_v forms, local calls, streams and users' functions cannot be compressed");
  }
}

stretto_result reduce_for_transport(const stretto_collective* self, const void* const* sources,
                                    std::size_t source_count, void* const* targets,
                                    std::size_t target_count, std::size_t count,
                                    std::size_t streaming) {
  const auto& collective = static_cast<const Collective&>(*self);
  try {
    collective.reduction.apply({{sources, source_count}}, {{targets, target_count}, streaming},
                               count);
    return STRETTO_DONE;
  } catch (...) {
    collective.exception = std::current_exception();
    return STRETTO_FAILED;
  }
}

/// Returns the sum of the counts.
std::size_t read_blocks(const Call& call, const char* name, const Blocks& blocks,
                        std::size_t length, int size, std::vector<Block>& result) {
  const auto ranks = static_cast<std::size_t>(size);
  if (blocks.counts.size() != ranks ||
      (!blocks.offsets.empty() && blocks.offsets.size() != ranks)) {
    refuse(call, "{}_blocks has {} counts and {} offsets for {} ranks", name, blocks.counts.size(),
           blocks.offsets.size(), size);
  }
  std::size_t total = 0;
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    Block block{blocks.offsets.empty() ? total : blocks.offsets[rank], blocks.counts[rank]};
    if (block.count == 0) block.offset = 0;
    if (block.count > length || block.offset > length - block.count) {
      refuse(call, "{}_blocks puts rank {}'s {} elements at {}, but {} has {}", name, rank,
             block.count, block.offset, name, length);
    }
    result.push_back(block);
    total += block.count;
  }
  return total;
}

void check_disjoint(const Call& call, const std::vector<Block>& blocks) {
  auto& sorted = per_thread<std::vector<Block>, Block>();
  sorted.assign(blocks.begin(), blocks.end());
  std::erase_if(sorted, [](Block block) { return block.count == 0; });
  std::sort(sorted.begin(), sorted.end(), [](Block a, Block b) { return a.offset < b.offset; });
  const auto clash = std::adjacent_find(
      sorted.begin(), sorted.end(), [](Block a, Block b) { return a.offset + a.count > b.offset; });
  if (clash != sorted.end()) refuse(call, "blocks overlap at element {}", clash[1].offset);
}

}  // namespace

Collective::Collective(const Call& call, int rank, int size, const KernelTable& kernels,
                       std::uint32_t number)
    : reduction(kernels, call, size) {
  const unsigned trait = traits[call.kind];
  const auto has = [trait](Trait which) { return (trait & which) != 0; };
  if (has(rooted)) check_rank(call, "root", call.peer, size);
  if (has(reduces)) check_operator(call, reduction);
  if (call.op.builtin.code == STRETTO_AVERAGE &&
      (call.kind == STRETTO_SCAN || call.kind == STRETTO_EXCLUSIVE_SCAN)) {
    refuse(call, "op average has no scan");
  }
  if (is_compressed(call)) check_compression(call);

  bool gives = !has(root_gives) || rank == call.peer;
  bool takes = !has(root_takes) || rank == call.peer;
  const auto ranks = static_cast<std::size_t>(size);
  count = has(many_in) ? call.output_count : call.input_count;
  if (call.kind == STRETTO_ALL_TO_ALL) {
    if (call.input_count % ranks != 0) {
      refuse(call, "in has {} elements, which is not {} equal blocks", call.input_count, size);
    }
    count = call.input_count / ranks;
  }
  if (call.kind == STRETTO_REDUCE && call.extras != nullptr) {
    check_stream(call, call.extras->input_stream, count);
    gives = false;
    if (call.extras->output_stream != -1) {
      check_stream(call, call.extras->output_stream, count);
      takes = false;
    }
  }
  input = gives ? call.input : nullptr;
  output = takes ? call.output : nullptr;
  element_bytes = call.element_bytes;
  reduce = reduce_for_transport;
  algorithm = nullptr;

  std::uint32_t extra = call.type == STRETTO_OPAQUE ? call.element_bytes : 0;
  if (call.op.builtin.code == STRETTO_SCALED_SUM) {
    const DefaultFloatMode mode;
    extra = std::bit_cast<std::uint32_t>(static_cast<float>(call.op.builtin.factor));
  }
  const auto pair = [](std::uint64_t first, std::uint64_t second, int bits) {
    return std::endian::native == std::endian::little ? first | second << bits
                                                      : first << bits | second;
  };
  const std::uint64_t codes =
      pair(pair(call.kind, call.type, 8),
           pair(static_cast<std::uint8_t>(call.op.builtin.code), call.wire, 8), 16);
  store({count, pair(number, extra, 32), pair(static_cast<std::uint32_t>(call.peer), codes, 32)},
        signature);

  const Range in = gives ? range_of(call, "in", input, call.input_count) : Range{};
  const Range out = takes ? range_of(call, "out", output, call.output_count) : Range{};
  if (is_variable(call.kind)) return;
  const std::size_t input_blocks = has(many_in) ? ranks : 1;
  const std::size_t output_blocks = has(many_out) ? ranks : 1;
  if (gives && call.input_count != count * input_blocks) {
    refuse(call, "in has {} elements, but needs {} blocks of {}", call.input_count, size, count);
  }
  if (takes && call.output_count != count * output_blocks) {
    refuse(call, "out has {} elements, but needs {}", call.output_count, count * output_blocks);
  }
  if (in.overlaps(out)) {
    const std::size_t own_block = count * element_bytes * static_cast<std::size_t>(rank);
    const bool is_in_place = in.begin + (input_blocks > output_blocks ? own_block : 0) ==
                             out.begin + (output_blocks > input_blocks ? own_block : 0);
    if (!is_in_place && (call.kind != STRETTO_REDUCE_SCATTER || in.begin != out.begin)) {
      refuse_overlap(call);
    }
  }
}

void check_blocks(const Call& call, int rank, int size, Collective& collective, Shape& shape) {
  const unsigned trait = traits[call.kind];
  const bool gives = (trait & root_gives) == 0 || rank == call.peer;
  const bool takes = (trait & root_takes) == 0 || rank == call.peer;
  std::size_t total = 0;
  if ((trait & many_in) == 0) {
    shape.input_blocks.push_back({0, call.input_count});
  } else if (gives) {
    total = read_blocks(call, "in", call.extras->input_blocks, call.input_count, size,
                        shape.input_blocks);
  }
  if ((trait & many_out) == 0) {
    shape.output_blocks.push_back({0, call.output_count});
  } else if (takes) {
    total = read_blocks(call, "out", call.extras->output_blocks, call.output_count, size,
                        shape.output_blocks);
    check_disjoint(call, shape.output_blocks);
  }
  // Only where every rank knows all the counts can their sum be compared.
  const bool is_common = call.kind == STRETTO_ALL_GATHER_V || call.kind == STRETTO_REDUCE_SCATTER_V;
  collective.signature.count = is_common ? total : 0;
  collective.count = 0;
  if (!gives || !takes) return;

  const Block own_in = shape.input_blocks[(trait & many_in) != 0 ? rank : 0];
  const Block own_out = shape.output_blocks[(trait & many_out) != 0 ? rank : 0];
  if (own_in.count != own_out.count) {
    refuse(call, "this rank's own block has {} elements of in, but {} of out", own_in.count,
           own_out.count);
  }
  const Range in = range_of(call, "in", call.input, call.input_count);
  const Range out = range_of(call, "out", call.output, call.output_count);
  const bool is_in_place = call.kind == STRETTO_ALL_TO_ALL_V
                               ? in.begin == out.begin && shape.input_blocks == shape.output_blocks
                               : in.begin + own_in.offset * call.element_bytes ==
                                     out.begin + own_out.offset * call.element_bytes;
  if (in.overlaps(out) && !is_in_place) refuse_overlap(call);
  if (in.overlaps(out) && (trait & many_in) != 0) check_disjoint(call, shape.input_blocks);
}

void check_message(const Call& call, int size) {
  if (is_compressed(call)) check_compression(call);
  const bool is_exchange = is(call, Verb::send_recv);
  const Range in = range_of(call, is_exchange ? "in" : "data", call.input, call.input_count);
  const Range out = range_of(call, is_exchange ? "out" : "data", call.output, call.output_count);
  if (in.overlaps(out)) refuse(call, "in and out overlap");
  if (is(call, Verb::pull) || is(call, Verb::stream_put)) {
    check_stream(call, call.tag, call.input_count);
  }
  if (is(call, Verb::send) || is(call, Verb::stream_put) || is_exchange) {
    check_rank(call, is_exchange ? "destination" : "peer", call.peer, size);
    if (call.tag < 0) refuse(call, "tag {} is negative", call.tag);
  }
  if (is(call, Verb::recv) || is(call, Verb::probe) || is_exchange) {
    const Extras& extras = *call.extras;
    if (extras.source != any_source) {
      check_rank(call, is_exchange ? "source" : "peer", extras.source, size);
    }
    if (extras.source_tag < any_tag) refuse(call, "tag {} is negative", extras.source_tag);
  }
}

void check_local(const Call& call, const KernelTable& kernels) {
  if (is_compressed(call)) check_compression(call);
  const Range out = range_of(call, "out", call.output, call.output_count);
  const auto check_operand = [&](const char* name, const void* data, std::size_t count) {
    const Range operand = range_of(call, name, data, count);
    if (count != call.output_count) {
      refuse(call, "out has {} elements, but {} has {}", call.output_count, name, count);
    }
    if (operand.overlaps(out) && operand.begin != out.begin) refuse_overlap(call, name);
  };
  check_operand(is(call, Verb::copy) ? "in" : "left", call.input, call.input_count);
  if (is(call, Verb::combine)) {
    check_operator(call, Reduction(kernels, call, 2));
    check_operand("right", call.extras->right, call.extras->right_count);
  }
}

}  // namespace stretto::detail
