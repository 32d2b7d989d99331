#include "collectives/call/checks.hpp"

#include <algorithm>
#include <span>

#include "support/per_thread.hpp"
#include "support/raise.hpp"

namespace stretto::detail {
namespace {

template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(const Call& call,
                                                   fmt::format_string<Args...> text, Args... args) {
  reject("{}: {}", kind_of(call.kind).name, fmt::format(text, std::move(args)...));
}

struct Range {
  std::uintptr_t begin = 0;
  std::size_t bytes = 0;

  [[nodiscard]] bool overlaps(Range other) const {
    return begin < other.begin + other.bytes && other.begin < begin + bytes && bytes != 0 &&
           other.bytes != 0;
  }
};

std::size_t bytes_of(const Call& call, const char* name, std::size_t count) {
  std::size_t bytes = 0;
  if (__builtin_mul_overflow(count, call.element_bytes, &bytes) || bytes > PTRDIFF_MAX)
    refuse(call, "{} has an impossible length, {}", name, count);
  return bytes;
}

Range range_of(const Call& call, const char* name, const void* data, std::size_t count) {
  const Range range{reinterpret_cast<std::uintptr_t>(data), bytes_of(call, name, count)};
  if (data == nullptr && count != 0) refuse(call, "{} is null but has {} elements", name, count);
  return range;
}

[[noreturn]] void refuse_overlap(const Call& call, const char* input = "in") {
  refuse(call, "{} and out overlap, but not as an in-place call allows", input);
}

void check_rank(const Call& call, const char* name, int rank, int size) {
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

void check_operator(const Call& call, const Reduction& reduction) {
  const OperatorRow& op = operator_of(call.op.builtin.code);
  if (!reduction.is_defined())
    refuse(call, "op {} is not defined on {}", op.name, type_of(call.type).name);
  if (kind_of(call.kind).has(Kind::scans) && !op.has(OperatorRow::has_scan))
    refuse(call, "op {} has no scan", op.name);
  if (kind_of(call.kind).has(Kind::local) && reduction.is_weighted())
    refuse(call, "op {} needs ranks, each with its weight", op.name);
}

Weight check_weight(const Call& call) {
  const Operator& op = call.op.builtin;
  if (op.code == STRETTO_WEIGHTED_SUM_AT) {
    if (address_of_weight(op) == nullptr) refuse(call, "the weight's address is null");
    return {};
  }
  const auto type = static_cast<stretto_type>(call.type);
  if (!can_be_weight(type, op.factor)) {
    const DefaultFloatMode mode;
    refuse(call, "a weight of {} must be a whole number of at most 64 bits, not {}",
           type_of(type).name, op.factor);
  }
  return weight_from_number(type, op.factor);
}

bool reduces_stream(const Call& call) {
  return call.kind == STRETTO_REDUCE && call.extras != nullptr;
}

void check_compression(const Call& call) {
  if (!is_compressed(call)) return;
  if (call.type != STRETTO_F32) {
    refuse(call, "only f32 can be compressed, not {}", type_of(call.type).name);
  }
  if (!type_of(call.wire).is_wire_type) {
    refuse(call, "f32 can be compressed to f16 or bf16, not {}", type_of(call.wire).name);
  }
  if (!kind_of(call.kind).has(Kind::may_be_compressed) || call.op.user != nullptr ||
      reduces_stream(call)) {
    refuse(call, "_v forms, local calls, streams and users' functions cannot be compressed");
  }
}

bool uses_input(const Call& call, int rank) {
  const Kind& kind = kind_of(call.kind);
  return !reduces_stream(call) &&
         (!kind.has(Kind::root_gives) || kind.has(Kind::one_buffer) || rank == call.peer);
}

bool uses_output(const Call& call, int rank) {
  return !(reduces_stream(call) && call.extras->output_stream != -1) &&
         (!kind_of(call.kind).has(Kind::root_takes) || rank == call.peer);
}

std::size_t block_count_of(const Call& call, int size) {
  const Kind& kind = kind_of(call.kind);
  if (!kind.has(Kind::blocks_in)) return call.input_count;
  if (!kind.has(Kind::blocks_out)) return call.output_count;
  if (kind.has(Kind::variable)) return 0;
  if (call.input_count % size != 0)
    refuse(call, "in has {} elements, which is not {} equal blocks", call.input_count, size);
  return call.input_count / size;
}

/// Returns the sum of the counts.
std::size_t read_blocks(const Call& call, const char* name, const Blocks& given, std::size_t length,
                        std::span<stretto_block> blocks) {
  if (given.counts.size() != blocks.size() ||
      (!given.offsets.empty() && given.offsets.size() != blocks.size())) {
    refuse(call, "{}_blocks has {} counts and {} offsets for {} ranks", name, given.counts.size(),
           given.offsets.size(), blocks.size());
  }
  std::size_t total = 0;
  for (std::size_t rank = 0; rank < blocks.size(); ++rank) {
    const std::size_t count = given.counts[rank];
    const std::size_t offset = count == 0 ? 0 : given.offsets.empty() ? total : given.offsets[rank];
    if (count > length || offset > length - count) {
      refuse(call, "{}_blocks puts rank {}'s {} elements at {}, but {} has {}", name, rank, count,
             offset, name, length);
    }
    blocks[rank] = {offset, count};
    total += count;
  }
  return total;
}

/// The first block that begins before the end of an earlier one, or null.
const stretto_block* first_out_of_order(std::span<const stretto_block> blocks) {
  std::size_t end = 0;
  for (const stretto_block& block : blocks) {
    if (block.count == 0) continue;
    if (block.offset < end) return &block;
    end = block.offset + block.count;
  }
  return nullptr;
}

void check_disjoint(const Call& call, std::span<const stretto_block> blocks) {
  if (first_out_of_order(blocks) == nullptr) return;
  auto& sorted = per_thread<std::vector<stretto_block>, stretto_block>();
  sorted.assign(blocks.begin(), blocks.end());
  std::ranges::sort(sorted, {}, &stretto_block::offset);
  if (const stretto_block* clash = first_out_of_order(sorted))
    refuse(call, "blocks overlap at element {}", clash->offset);
}

}  // namespace

BufferRule::BufferRule(const Call& call, std::size_t block_count, int rank, int size) {
  const Kind& kind = kind_of(call.kind);
  if (uses_input(call, rank)) {
    input_mask_ = UINTPTR_MAX;
    input_bytes_ = bytes_of(call, "in", call.input_count);
  }
  if (uses_output(call, rank)) {
    output_mask_ = UINTPTR_MAX;
    output_bytes_ = bytes_of(call, "out", call.output_count);
  }
  if (kind.has(Kind::variable)) return;  // check_blocks checks a _v form's overlap

  const std::size_t blocks_in = kind.has(Kind::blocks_in) ? size : 1;
  const std::size_t blocks_out = kind.has(Kind::blocks_out) ? size : 1;
  if (input_mask_ != 0 && call.input_count != block_count * blocks_in) {
    refuse(call, "in has {} elements, but needs {} blocks of {}", call.input_count, size,
           block_count);
  }
  if (output_mask_ != 0 && call.output_count != block_count * blocks_out) {
    refuse(call, "out has {} elements, but needs {}", call.output_count, block_count * blocks_out);
  }
  if (input_bytes_ != 0 && output_bytes_ != 0)
    overlapping_distances_ = input_bytes_ + output_bytes_ - 1;
  const std::size_t own_block = block_count * call.element_bytes * rank;
  if (blocks_in != blocks_out) in_place_distance_ = blocks_in > blocks_out ? own_block : -own_block;
}

void BufferRule::check_closely(const Call& call) const {
  if (input_mask_ != 0) range_of(call, "in", call.input, call.input_count);
  if (output_mask_ != 0) range_of(call, "out", call.output, call.output_count);
  if (!kind_of(call.kind).has(Kind::may_end_in_first) || call.input != call.output)
    refuse_overlap(call);
}

Collective check_collective(const Call& call, int rank, int size, BufferRule& buffers) {
  const Kind& kind = kind_of(call.kind);
  if (kind.has_root()) check_rank(call, "root", call.peer, size);
  Collective collective(call, block_count_of(call, size), size);
  if (kind.has(Kind::reduces)) check_operator(call, collective.reduction);
  if (collective.reduction.is_weighted()) collective.weight = check_weight(call);
  check_compression(call);
  if (reduces_stream(call)) {
    check_stream(call, call.extras->input_stream, collective.count);
    if (call.extras->output_stream != -1)
      check_stream(call, call.extras->output_stream, collective.count);
  }
  buffers = BufferRule(call, collective.count, rank, size);
  return collective;
}

void check_blocks(const Call& call, int rank, int size, Collective& collective,
                  std::vector<stretto_block>& blocks) {
  const Kind& kind = kind_of(call.kind);
  const bool gives = uses_input(call, rank);
  const bool takes = uses_output(call, rank);
  blocks.resize(2 * static_cast<std::size_t>(size));
  const std::span in_blocks = std::span(blocks).first(size);
  const std::span out_blocks = std::span(blocks).last(size);
  stretto_block own_in{0, call.input_count};
  stretto_block own_out{0, call.output_count};
  std::size_t total = 0;
  if (gives && kind.has(Kind::blocks_in)) {
    total = read_blocks(call, "in", call.extras->input_blocks, call.input_count, in_blocks);
    collective.input_blocks = in_blocks.data();
    own_in = in_blocks[rank];
  }
  if (takes && kind.has(Kind::blocks_out)) {
    total = read_blocks(call, "out", call.extras->output_blocks, call.output_count, out_blocks);
    check_disjoint(call, out_blocks);
    collective.output_blocks = out_blocks.data();
    own_out = out_blocks[rank];
  }
  // Only where every rank knows all the counts can their sum be compared.
  const bool has_two_lists = kind.has(Kind::blocks_in) && kind.has(Kind::blocks_out);
  collective.signature.count = kind.has_root() || has_two_lists ? 0 : total;
  if (!gives || !takes) return;

  if (own_in.count != own_out.count) {
    refuse(call, "this rank's own block has {} elements of in, but {} of out", own_in.count,
           own_out.count);
  }
  const Range in = range_of(call, "in", call.input, call.input_count);
  const Range out = range_of(call, "out", call.output, call.output_count);
  if (!in.overlaps(out)) return;
  const auto are_alike = [](stretto_block a, stretto_block b) {
    return a.offset == b.offset && a.count == b.count;
  };
  const bool is_in_place =
      has_two_lists ? in.begin == out.begin && std::ranges::equal(in_blocks, out_blocks, are_alike)
                    : in.begin + own_in.offset * call.element_bytes ==
                          out.begin + own_out.offset * call.element_bytes;
  if (!is_in_place) refuse_overlap(call);
  if (kind.has(Kind::blocks_in)) check_disjoint(call, in_blocks);
}

void check_message(const Call& call, int size) {
  check_compression(call);
  const Kind& kind = kind_of(call.kind);
  const bool is_exchange = is(call, Verb::send_recv);
  const Range in = range_of(call, is_exchange ? "in" : "data", call.input, call.input_count);
  const Range out = range_of(call, is_exchange ? "out" : "data", call.output, call.output_count);
  if (in.overlaps(out)) refuse(call, "in and out overlap");
  if (kind.has(Kind::uses_stream)) check_stream(call, call.tag, call.input_count);
  if (kind.has(Kind::sends)) {
    if (call.peer != null_rank)
      check_rank(call, is_exchange ? "destination" : "peer", call.peer, size);
    if (call.tag < 0) refuse(call, "tag {} is negative", call.tag);
  }
  if (kind.has(Kind::matches)) {
    const Extras& extras = *call.extras;
    if (extras.source != any_source && extras.source != null_rank) {
      check_rank(call, is_exchange ? "source" : "peer", extras.source, size);
    }
    if (extras.source_tag < any_tag) refuse(call, "tag {} is negative", extras.source_tag);
  }
}

void check_local(const Call& call) {
  check_compression(call);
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
    check_operator(call, Reduction(best_kernels(), call, 2));
    check_operand("right", call.extras->right, call.extras->right_count);
  }
}

}  // namespace stretto::detail
