#include "bindings/mpi/transfer.hpp"

#include <algorithm>
#include <array>

#include "bindings/mpi/process.hpp"

namespace stretto::preload {
namespace {

std::ptrdiff_t number_of(const void* address) { return std::bit_cast<std::ptrdiff_t>(address); }

/// False if an argument is bad. The type of a buffer with no elements is not read.
bool read_side(Side& side, Blocks form, const Buffer& buffer, const Channel& channel) {
  const bool has_counts = form != Blocks::one && form != Blocks::equal;
  if (buffer.address == MPI_IN_PLACE || (has_counts && buffer.counts.address() == nullptr) ||
      (form == Blocks::listed && buffer.offsets.address() == nullptr)) {
    return false;
  }
  const Predefined& known = predefined(buffer.type);
  const Layout* layout = known.layout;
  const int blocks = form == Blocks::one || form == Blocks::own ? 1 : channel.size;
  MPI_Count offset = 0;
  MPI_Count most = 0;
  for (int i = 0; i < blocks; ++i) {
    const MPI_Count count =
        has_counts ? buffer.counts[form == Blocks::own ? channel.rank : i] : buffer.count;
    Block& block = side.blocks.emplace_back();
    if (count == 0) continue;
    if (count < 0 || (layout == nullptr && buffer.type == MPI_DATATYPE_NULL)) return false;
    if (layout == nullptr) layout = (side.layout = layout_of(buffer.type)).get();
    if (layout->bytes == 0) continue;
    if (form == Blocks::listed) offset = buffer.offsets[i];
    std::byte* origin = displaced(buffer.address, offset * layout->extent);
    block = {origin, count * layout->bytes};
    side.bounds.include(layout->bounds.repeated(number_of(origin), count, layout->extent));
    offset += count;
    most = std::max(most, count);
  }
  if (most == 0 || known.dense_bytes != 0) return side.bounds.low != 0;
  if (layout->is_dense(most)) {
    for (Block& block : side.blocks) block.address = displaced(block.address, layout->bounds.low);
    side.layout = nullptr;
  } else if (known.layout != nullptr) {
    side.layout = layout_of(buffer.type);
  }
  return side.bounds.low != 0;
}

void clear(Side& side) {
  side.blocks.clear();
  side.layout = nullptr;
  side.bounds = {};
}

/// Whether the host MPI refuses a rank's own block as both its input and its output. MPIs differ in
/// that, from call to call, so a call of this process alone asks.
int hosts_verdict_on_aliasing(stretto_kind kind, MPI_Count elements) {
  std::array<unsigned char, 2> both{};
  void* data = both.data();
  const int count = elements == 1 ? 1 : 2;
  const MPI_Datatype type = MPI_UNSIGNED_CHAR;
  const MPI_Comm self = process.self;
  switch (kind) {
    case STRETTO_SCATTER:
    case STRETTO_SCATTER_V: return PMPI_Scatter(data, count, type, data, count, type, 0, self);
    case STRETTO_GATHER:
    case STRETTO_GATHER_V: return PMPI_Gather(data, count, type, data, count, type, 0, self);
    case STRETTO_ALL_GATHER:
    case STRETTO_ALL_GATHER_V: return PMPI_Allgather(data, count, type, data, count, type, self);
    case STRETTO_ALL_TO_ALL:
    case STRETTO_ALL_TO_ALL_V: return PMPI_Alltoall(data, count, type, data, count, type, self);
    case STRETTO_REDUCE: return PMPI_Reduce(data, data, count, type, MPI_SUM, 0, self);
    case STRETTO_ALL_REDUCE: return PMPI_Allreduce(data, data, count, type, MPI_SUM, self);
    case STRETTO_SCAN: return PMPI_Scan(data, data, count, type, MPI_SUM, self);
    case STRETTO_EXCLUSIVE_SCAN: return PMPI_Exscan(data, data, count, type, MPI_SUM, self);
    default: return PMPI_Reduce_scatter_block(data, data, count, type, MPI_SUM, self);
  }
}

/// Whether this rank's own block is the very same in both buffers.
bool is_aliased(const Transfer& transfer, const Call& call) {
  const auto& [send, receive, op, root] = call;
  if (shapes[transfer.kind].reduces) {
    return send.address == receive.address && send.address != nullptr && transfer.longest != 0;
  }
  const Block& given = transfer.in.block_for(transfer.channel->rank);
  const Block& taken = transfer.out.block_for(transfer.channel->rank);
  return given.address == taken.address && given.bytes == taken.bytes && given.bytes != 0 &&
         send.type == receive.type &&
         (transfer.kind != STRETTO_ALL_TO_ALL_V ||
          send.counts.address() == receive.counts.address());
}

/// A rank that is refused takes no part, as in the host MPI, and may make the call again.
void check_aliasing(const Transfer& transfer, const Call& call) {
  const int code = hosts_verdict_on_aliasing(transfer.kind, call.send.count);
  if (code == MPI_SUCCESS) return;
  int error_class = 0;
  check(PMPI_Error_class(code, &error_class), "MPI_Error_class");
  throw Failure{error_class,
                "the host MPI refuses one buffer as both input and output; use MPI_IN_PLACE"};
}

std::size_t longest_in(const Side& side) {
  std::size_t longest = 0;
  for (const Block& block : side.blocks) longest = std::max(longest, block.bytes);
  return longest;
}

}  // namespace

Fate Transfer::describe(stretto_kind of_kind, const Call& call, Channel& on) {
  kind = of_kind;
  root = call.root;
  channel = &on;
  clear(in);
  clear(out);
  reduction = {};
  failure.reset();
  longest = 0;
  if (kind == STRETTO_BARRIER) return Fate::served;

  const Shape& shape = shapes[kind];
  if (root < 0 || root >= on.size) return Fate::bad_arguments;
  const bool is_root = on.rank == root;
  const bool gives = shape.who != Shape::root_gives || is_root;
  const bool takes = kind == STRETTO_BCAST ? !is_root : shape.who != Shape::root_takes || is_root;
  const bool scatters = shape.who == Shape::root_gives;
  is_in_place = gives && takes && (scatters ? call.receive : call.send).address == MPI_IN_PLACE;
  // The first rank of an exclusive scan gets no result, and need not give a buffer for one.
  const bool has_out =
      takes && !(scatters && is_in_place) && !(kind == STRETTO_EXCLUSIVE_SCAN && on.rank == 0);
  if (has_out && !read_side(out, shape.out, call.receive, on)) return Fate::bad_arguments;
  if (is_in_place && !scatters && !shape.reduces) {
    in = out;
    if (shape.in == Blocks::one) in.blocks.assign(1, out.blocks[on.rank]);
  } else if (gives) {
    const Buffer& given = is_in_place && !scatters ? call.receive : call.send;
    if (!read_side(in, shape.in, given, on)) return Fate::bad_arguments;
  }

  const bool all_take_each = shape.who == Shape::all && !shape.reduces;
  longest = longest_in(all_take_each || !gives ? out : in);
  if (shape.reduces && longest != 0 &&
      !reduction.choose(call.op, call.send.type, longest, shape.in == Blocks::one)) {
    return Fate::other_arithmetic;
  }
  if (gives && takes && !is_in_place && is_aliased(*this, call)) check_aliasing(*this, call);
  // Stretto's v forms cost more than padding short blocks to one length does.
  const auto is_longest = [&](const Block& block) { return block.bytes == longest; };
  if (kind == STRETTO_ALL_GATHER_V && is_short(longest, on.size)) kind = STRETTO_ALL_GATHER;
  if (kind == STRETTO_REDUCE_SCATTER_V && is_short(longest, on.size) &&
      std::ranges::all_of(in.blocks, is_longest)) {
    kind = STRETTO_REDUCE_SCATTER;
  }
  return Fate::served;
}

bool Transfer::is_empty() const {
  // In the first three, a rank cannot know what the others move.
  return longest == 0 && kind != STRETTO_SCATTER_V && kind != STRETTO_GATHER_V &&
         kind != STRETTO_ALL_TO_ALL_V && kind != STRETTO_BARRIER &&
         (kind != STRETTO_SCATTER || longest_in(out) == 0);
}

const Side& Transfer::copy_in() {
  std::size_t total = 0;
  for (const Block& block : in.blocks) total += block.bytes;
  std::byte* next = copied.reserve(total);
  copy_of_in.blocks.clear();
  for (const Block& block : in.blocks) {
    in.read(block, 0, block.bytes, next);
    copy_of_in.blocks.push_back({next, block.bytes});
    next += block.bytes;
  }
  return copy_of_in;
}

void Transfer::move_own_block(const Side& from) {
  if (is_in_place || from.blocks.empty() || out.blocks.empty()) return;
  const Block& given = from.block_for(channel->rank);
  const Block& taken = out.block_for(channel->rank);
  check_room(channel->rank, given.bytes, taken.bytes);
  const std::size_t bytes = std::min(given.bytes, taken.bytes);
  if (from.layout == nullptr && !is_on_gpu(given.address)) {
    return out.write(taken, 0, bytes, given.address);
  }
  constexpr std::size_t cached = 16 * detail::kib;
  std::array<std::byte, cached> between;
  for (std::size_t done = 0; done < bytes; done += cached) {
    from.read(given, done, std::min(cached, bytes - done), between.data());
    out.write(taken, done, std::min(cached, bytes - done), between.data());
  }
}

void Transfer::fail_for_length(int sender, std::size_t bytes, std::size_t room) {
  if (failure) return;
  failure = {bytes > room ? MPI_ERR_TRUNCATE : MPI_ERR_OTHER,
             "rank " + std::to_string(sender) + " sends " + std::to_string(bytes) +
                 " bytes, but rank " + std::to_string(channel->rank) + " expects " +
                 std::to_string(room)};
}

void Transfer::finish() {
  reduction.user = nullptr;
  if (copied.capacity() > detail::mib) copied = {};
}

}  // namespace stretto::preload
