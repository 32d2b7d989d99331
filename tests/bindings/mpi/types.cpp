// Derived datatypes, and the operators that are more than arithmetic.
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <numeric>
#include <random>
#include <vector>

#include "program.hpp"

namespace {

/// Makes types whose parts do not overlap, so that they may be received into.
class RandomTypes {
 public:
  explicit RandomTypes(unsigned seed) : random_(seed) {}
  RandomTypes(const RandomTypes&) = delete;
  RandomTypes& operator=(const RandomTypes&) = delete;
  // MPICH 4.0 packs wrongly once hundreds of types are alive.
  ~RandomTypes() {
    for (MPI_Datatype& type : made_) MPI_Type_free(&type);
  }

  MPI_Datatype make(int depth) {
    const std::array basic{MPI_CHAR, MPI_SHORT, MPI_INT, MPI_DOUBLE, MPI_SHORT_INT, MPI_DOUBLE_INT};
    if (depth == 0) return basic[up_to(basic.size()) - 1];
    MPI_Datatype part = make(depth - 1);
    MPI_Datatype type = MPI_DATATYPE_NULL;
    const auto [low, extent] = extent_of(part);
    const int count = up_to(3);
    const int length = up_to(3);
    const int stride = length + up_to(3) - 1;
    const std::array lengths{length, 1, up_to(length)};
    const std::array offsets{2 * stride, 0, stride};
    const std::array<MPI_Aint, 3> addresses{2 * stride * extent, 0, stride * extent};
    switch (up_to(12)) {
      case 1: MPI_Type_contiguous(count, part, &type); break;
      case 2: MPI_Type_vector(count, length, stride, part, &type); break;
      case 3: MPI_Type_create_hvector(count, length, -stride * extent, part, &type); break;
      case 4: MPI_Type_indexed(count, lengths.data(), offsets.data(), part, &type); break;
      case 5: MPI_Type_create_hindexed(count, lengths.data(), addresses.data(), part, &type); break;
      case 6: MPI_Type_create_indexed_block(count, length, offsets.data(), part, &type); break;
      case 7: MPI_Type_create_hindexed_block(count, length, addresses.data(), part, &type); break;
      case 8: MPI_Type_create_resized(part, low - 8, extent + 8 * stride, &type); break;
      case 9: MPI_Type_dup(part, &type); break;
      case 10: return make_struct(part, make(depth - 1));
      default: return make_array(part);
    }
    return made_.emplace_back(type);
  }

  int up_to(std::size_t most) { return 1 + static_cast<int>(random_() % most); }

  static std::pair<MPI_Aint, MPI_Aint> extent_of(MPI_Datatype type) {
    std::pair<MPI_Aint, MPI_Aint> bounds;
    MPI_Type_get_extent(type, &bounds.first, &bounds.second);
    return bounds;
  }

 private:
  MPI_Datatype make_struct(MPI_Datatype first, MPI_Datatype second) {
    const auto [low, extent] = extent_of(first);
    const auto [second_low, second_extent] = extent_of(second);
    const std::array<MPI_Aint, 2> offsets{-low, 2 * extent - second_low};
    MPI_Datatype type = MPI_DATATYPE_NULL;
    MPI_Type_create_struct(2, std::array{2, 1}.data(), offsets.data(),
                           std::array{first, second}.data(), &type);
    // MPIs disagree about the bounds of a struct that has resized parts.
    MPI_Type_create_resized(made_.emplace_back(type), 0, 2 * extent + second_extent, &type);
    return made_.emplace_back(type);
  }

  MPI_Datatype make_array(MPI_Datatype element) {
    // An array's bounds begin at 0 whatever its element's do.
    MPI_Datatype part = make_struct(element, MPI_CHAR);
    const std::array sizes{3 + up_to(2), 3 + up_to(4)};
    const int order = up_to(2) == 1 ? MPI_ORDER_C : MPI_ORDER_FORTRAN;
    MPI_Datatype type = MPI_DATATYPE_NULL;
    if (up_to(2) == 1) {
      const std::array taken{up_to(3), up_to(3)};
      const std::array starts{up_to(2) - 1, up_to(2) - 1};
      MPI_Type_create_subarray(2, sizes.data(), taken.data(), starts.data(), order, part, &type);
    } else {
      const std::array<int, 2> ways{MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC};
      const std::array<int, 2> blocks{MPI_DISTRIBUTE_DFLT_DARG, up_to(2)};
      MPI_Type_create_darray(4, up_to(4) - 1, 2, sizes.data(), ways.data(), blocks.data(),
                             std::array{2, 2}.data(), order, part, &type);
    }
    return made_.emplace_back(type);
  }

  std::mt19937 random_;
  std::vector<MPI_Datatype> made_;
};

/// Rank 0 has the type and the others plain bytes. The host's MPI_Pack and MPI_Unpack are the
/// judge.
void random_types() {
  for (unsigned seed = 0; seed < 300; ++seed) {
    RandomTypes types(seed);
    MPI_Datatype type = types.make(1 + static_cast<int>(seed % 3));
    MPI_Type_commit(&type);
    int element_bytes = 0;
    MPI_Type_size(type, &element_bytes);
    // Now and then long enough to be cut, in the middle of an element.
    const int count = seed % 100 == 1 ? (3 << 19) / element_bytes : types.up_to(5);
    const int bytes = count * element_bytes;
    const auto [low, extent] = RandomTypes::extent_of(type);
    std::vector<unsigned char> memory(count * extent + 2 * std::abs(low));
    for (std::size_t i = 0; i < memory.size(); ++i) memory[i] = i * 7 % 251;
    std::vector<unsigned char> expected(bytes);
    int position = 0;
    PMPI_Pack(&memory[std::abs(low)], count, type, expected.data(), bytes, &position,
              MPI_COMM_SELF);
    std::vector<unsigned char> packed =
        rank_in() == 0 ? expected : std::vector<unsigned char>(bytes);
    const auto bcast = [&](int root) {
      rank_in() == 0 ? MPI_Bcast(&memory[std::abs(low)], count, type, root, MPI_COMM_WORLD)
                     : MPI_Bcast(packed.data(), bytes, MPI_PACKED, root, MPI_COMM_WORLD);
    };
    bcast(0);
    expect(packed == expected, "packing with seed " + std::to_string(seed));
    std::ranges::reverse(packed);
    expected = memory;
    position = 0;
    PMPI_Unpack(packed.data(), bytes, &position, &expected[std::abs(low)], count, type,
                MPI_COMM_SELF);
    bcast(1);
    expect(rank_in() != 0 || memory == expected, "unpacking with seed " + std::to_string(seed));
  }
}

long peak_mebibytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss >> 10;
}

void long_broadcasts_take_no_copy() {
  std::vector<char> data(128 << 20, static_cast<char>(rank_in()));
  const long before = peak_mebibytes();
  for (const MPI_Aint last : {56, 64}) {
    MPI_Datatype type = MPI_DATATYPE_NULL;
    MPI_Type_create_struct(2, std::array{7, 1}.data(), std::array<MPI_Aint, 2>{0, last}.data(),
                           std::array{MPI_DOUBLE, MPI_LONG}.data(), &type);
    MPI_Type_commit(&type);
    MPI_Bcast(data.data(), static_cast<int>(data.size() / (last + 8)), type, 1, MPI_COMM_WORLD);
  }
  expect(data.back() == 1 && peak_mebibytes() - before < 64, "with gaps or without");
}

struct Cell {
  std::uint64_t value;
  std::uint64_t gap;
};

/// Neither commutative nor associative, so its result spells out the order.
std::uint64_t mix(std::uint64_t left, std::uint64_t right) {
  return left * 1'000'003 + right * right;
}

std::uint64_t operand(int rank, std::size_t index) { return 17 * index + rank + 1; }

/// The order that docs/reproducibility.md promises.
std::uint64_t in_promised_order(std::size_t index) {
  const int extra = size_of() - static_cast<int>(std::bit_floor<unsigned>(size_of()));
  std::vector<std::uint64_t> values;
  for (int rank = 0; rank < size_of(); ++rank) {
    const bool is_second = rank < 2 * extra && rank % 2 == 1;
    if (is_second) values.back() = mix(values.back(), operand(rank, index));
    if (!is_second) values.push_back(operand(rank, index));
  }
  for (std::size_t step = 1; step < values.size(); step *= 2) {
    for (std::size_t i = 0; i < values.size(); i += 2 * step)
      values[i] = mix(values[i], values[i + step]);
  }
  return values[0];
}

void users_operators() {
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Type_create_resized(MPI_UINT64_T, 0, sizeof(Cell), &type);
  MPI_Type_commit(&type);
  MPI_Op op = MPI_OP_NULL;
  MPI_Op_create(
      [](void* left, void* right, int* count, MPI_Datatype* /*type*/) {
        for (int i = 0; i < *count; ++i) {
          Cell& result = static_cast<Cell*>(right)[i];
          result = {mix(static_cast<Cell*>(left)[i].value, result.value), 0};
        }
      },
      0, &op);
  for (const int count : {1, 100, 5000, 140'000}) {
    std::vector<Cell> in(count);
    for (int i = 0; i < count; ++i) in[i] = {operand(rank_in(), i), 3};
    std::vector<Cell> out(count, {0, 4});
    const auto check = [&](const char* call, int first, int results) {
      for (int i = 0; i < results; i += 1 + i / 64) {
        expect(out[i].value == in_promised_order(first + i) && out[i].gap == 4, call);
        out[i].value = 0;
      }
    };
    MPI_Allreduce(in.data(), out.data(), count, type, op, MPI_COMM_WORLD);
    check("allreduce", 0, count);
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Ireduce(in.data(), out.data(), count, type, op, 1, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    check("ireduce", 0, rank_in() == 1 ? count : 0);
    const int each = count / size_of();
    MPI_Reduce_scatter_block(in.data(), out.data(), each, type, op, MPI_COMM_WORLD);
    check("reduce_scatter_block", each * rank_in(), each);
    MPI_Scan(in.data(), out.data(), count, type, op, MPI_COMM_WORLD);
    expect(rank_in() != 1 || out.back().value == mix(operand(0, count - 1), operand(1, count - 1)),
           "scan");
  }
}

template <class Value, class Index = int>
void locations_of(MPI_Datatype type) {
  struct Pair {
    Value value;
    Index index;
    bool operator==(const Pair&) const = default;
  };
  std::minstd_rand random(rank_in() + 1);
  for (const int count : {1, 3000}) {
    std::vector<Pair> in(count);
    for (Pair& pair : in)
      pair = {static_cast<Value>(int(random() % 3) - 1), static_cast<Index>(random() % 9)};
    for (MPI_Op op : {MPI_MINLOC, MPI_MAXLOC}) {
      std::vector<Pair> expected(count);
      std::vector<Pair> result = in;
      PMPI_Allreduce(in.data(), expected.data(), count, type, op, MPI_COMM_WORLD);
      MPI_Allreduce(MPI_IN_PLACE, result.data(), count, type, op, MPI_COMM_WORLD);
      expect(result == expected, "the place of an extreme, of " + std::to_string(sizeof(Value)));
    }
  }
}

void locations() {
  locations_of<short>(MPI_SHORT_INT);
  locations_of<int>(MPI_2INT);
  locations_of<long>(MPI_LONG_INT);
  locations_of<float>(MPI_FLOAT_INT);
  locations_of<double>(MPI_DOUBLE_INT);
  locations_of<long double>(MPI_LONG_DOUBLE_INT);
  locations_of<float, float>(MPI_2REAL);
  locations_of<double, double>(MPI_2DOUBLE_PRECISION);
}

}  // namespace

Situations type_situations() {
  return {
      {"types", random_types},
      {"no-copy", long_broadcasts_take_no_copy},
      {"operators", users_operators},
      {"locations", locations},
  };
}
