// A collective's arguments as MPI gives them, and what they come to on this rank: blocks of bytes
// to give, and blocks to fill.
#pragma once

#include <mpi.h>

#include <array>
#include <cstring>
#include <memory>
#include <optional>
#include <vector>

#include "bindings/mpi/errors.hpp"
#include "bindings/mpi/memory.hpp"
#include "bindings/mpi/operators.hpp"
#include "support/bytes.hpp"

namespace stretto::preload {

/// A number for each rank: ints, or in a large-count call MPI_Counts.
class PerRank {
 public:
  PerRank() = default;
  PerRank(const int* values) : values_(values) {}
  PerRank(const MPI_Count* values) : values_(values), is_large_(true) {}

  [[nodiscard]] const void* address() const { return values_; }
  [[gnu::always_inline]] MPI_Count operator[](int rank) const {
    return is_large_ ? static_cast<const MPI_Count*>(values_)[rank]
                     : static_cast<const int*>(values_)[rank];
  }

 private:
  const void* values_ = nullptr;
  bool is_large_ = false;
};

struct Buffer {
  const void* address = nullptr;
  MPI_Datatype type = {};
  MPI_Count count = 0;
  PerRank counts = {};
  PerRank offsets = {};
};

/// Only what the standard makes significant on this rank may be read.
struct Call {
  Buffer send = {};
  Buffer receive = {};
  MPI_Op op = {};
  int root = 0;
};

/// How the blocks of a buffer are given.
enum class Blocks : std::uint8_t {
  none,
  one,
  own,         // one, whose count is this rank's in the list
  equal,       // one for each rank, as the rest are
  end_to_end,  // with a list of counts
  listed,      // with lists of counts and offsets
};

struct Shape {
  Blocks in;
  Blocks out;
  enum : std::uint8_t { all, root_gives, root_takes } who = all;
  bool reduces = false;
};

/// For each stretto_kind.
inline constexpr std::array<Shape, all_to_all_w> shapes = [] {
  using enum Blocks;
  std::array<Shape, all_to_all_w> all{};
  all[STRETTO_BCAST] = {one, one, Shape::root_gives};
  all[STRETTO_SCATTER] = {equal, one, Shape::root_gives};
  all[STRETTO_GATHER] = {one, equal, Shape::root_takes};
  all[STRETTO_ALL_GATHER] = {one, equal};
  all[STRETTO_ALL_TO_ALL] = {equal, equal};
  all[STRETTO_SCATTER_V] = {listed, one, Shape::root_gives};
  all[STRETTO_GATHER_V] = {one, listed, Shape::root_takes};
  all[STRETTO_ALL_GATHER_V] = {one, listed};
  all[STRETTO_ALL_TO_ALL_V] = {listed, listed};
  all[STRETTO_REDUCE] = {one, one, Shape::root_takes, true};
  all[STRETTO_ALL_REDUCE] = all[STRETTO_SCAN] = {one, one, Shape::all, true};
  all[STRETTO_EXCLUSIVE_SCAN] = all[STRETTO_SCAN];
  all[STRETTO_REDUCE_SCATTER] = {equal, one, Shape::all, true};
  all[STRETTO_REDUCE_SCATTER_V] = {end_to_end, own, Shape::all, true};
  return all;
}();

struct Block {
  std::byte* address;
  std::size_t bytes;  // packed
};

/// What a rank gives, or what it takes: no block, one, or one for each rank.
struct Side {
  std::vector<Block> blocks;
  /// Null if the blocks are plain bytes.
  std::shared_ptr<const Layout> layout;
  /// The addresses of all its bytes.
  Bounds bounds;

  [[nodiscard]] const Block& block_for(int rank) const {
    return blocks[blocks.size() > 1 ? rank : 0];
  }

  void read(const Block& block, std::size_t first, std::size_t bytes, std::byte* to) const {
    if (layout != nullptr) return pack(*layout, block.address, first, bytes, to);
    if (bytes != 0) move(to, block.address + first, bytes, block);
  }
  void write(const Block& block, std::size_t first, std::size_t bytes,
             const std::byte* from) const {
    if (layout != nullptr) return unpack(*layout, block.address, first, bytes, from);
    if (bytes != 0) move(block.address + first, from, bytes, block);
  }

 private:
  static void move(std::byte* to, const std::byte* from, std::size_t bytes, const Block& block) {
    is_on_gpu(block.address) ? copy_with_gpu(to, from, bytes) : void(std::memcpy(to, from, bytes));
  }
};

/// It is kept from call to call, so that a repeated one allocates nothing.
struct Transfer {
  stretto_kind kind = STRETTO_BARRIER;
  int root = 0;
  Channel* channel = nullptr;
  Side in;
  Side out;
  /// Whether `in` is part of `out`, or the other way round, as MPI_IN_PLACE makes it.
  bool is_in_place = false;
  /// The bytes in the longest block, if all ranks know it, and otherwise in this rank's.
  std::size_t longest = 0;
  Reduction reduction;
  /// Found while the call ran, and reported at its end so that the ranks stay in step.
  std::optional<Failure> failure;

  // Working memory.
  Side copy_of_in;
  detail::Scratch copied;
  detail::Scratch packed_in;
  detail::Scratch packed_out;
  std::vector<std::size_t> block_lists;
  std::vector<std::size_t> pair_lists;

  /// Reads the arguments, and says whether the call can be served.
  Fate describe(stretto_kind of_kind, const Call& call, Channel& on);

  /// Whether the call moves nothing on any rank. MPIs return from it at once, so some programs
  /// make it on some ranks only.
  [[nodiscard]] bool is_empty() const;

  /// `in`, or a copy of it if the program has let it overlap `out`.
  const Side& source() { return !is_in_place && in.bounds.overlaps(out.bounds) ? copy_in() : in; }
  const Side& copy_in();

  /// Copies what this rank gives to itself, unless it is in place.
  void move_own_block(const Side& from);

  /// Notes the failure if `sender` gives more than there is room for.
  void check_room(int sender, std::size_t bytes, std::size_t room) {
    if (bytes > room) fail_for_length(sender, bytes, room);
  }
  [[gnu::cold]] void fail_for_length(int sender, std::size_t bytes, std::size_t room);

  /// Lets go of the program's objects, and of memory that only this call needed.
  void finish();
};

/// Blocks up to this length may be copied once more, to save a round or a v form of Stretto's.
inline bool is_short(std::size_t bytes, int blocks) {
  return bytes <= 2 * detail::kib && bytes * blocks <= 32 * detail::kib;
}

inline constexpr std::size_t shortest_piece = 4 * detail::kib;

/// How much of each block is packed at a time. All ranks cut at the same places.
inline std::size_t piece_bytes(int blocks) {
  return std::max(detail::mib / static_cast<unsigned>(blocks), shortest_piece);
}

}  // namespace stretto::preload
