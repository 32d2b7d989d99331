// What the standard forbids and MPIs let pass. Each length is tried short, framed and long.
#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>
#include <vector>

#include "program.hpp"

namespace {

constexpr std::array lengths{1, 4, 4, 300, 300, 2, 300'000};
constexpr int untouched = -7;

/// Whether the `count` values from `first` on all equal `value`.
bool holds(const std::vector<int>& values, int first, int count, int value) {
  return std::count(&values[first], &values[first] + count, value) == count;
}

std::vector<int> multiples_of(int step) {
  std::vector<int> multiples(size_of());
  for (int rank = 0; rank < size_of(); ++rank) multiples[rank] = rank * step;
  return multiples;
}

void aliased_buffers() {
  const int size = size_of();
  const int rank = rank_in();
  const int root = size - 1;
  for (const int n : lengths) {
    std::vector<int> data(static_cast<std::size_t>(size) * n);
    std::fill_n(data.begin(), n, rank);
    MPI_Gather(data.data(), n, MPI_INT, data.data(), n, MPI_INT, root, MPI_COMM_WORLD);
    for (int i = 0; i < size && rank == root; ++i) expect(holds(data, i * n, n, i), "gather");
    std::fill_n(data.begin(), n, 0);
    MPI_Scatter(data.data(), n, MPI_INT, data.data(), n, MPI_INT, root, MPI_COMM_WORLD);
    expect(holds(data, 0, n, rank), "scatter");
    // In the next rank's block, since MPICH refuses a rank's own.
    int* mine = &data[static_cast<std::size_t>((rank + 1) % size) * n];
    std::fill_n(mine, n, rank + 9);
    MPI_Allgather(mine, n, MPI_INT, data.data(), n, MPI_INT, MPI_COMM_WORLD);
    for (int i = 0; i < size; ++i) expect(holds(data, i * n, n, i + 9), "allgather");
    std::fill(data.begin(), data.end(), 1);
    MPI_Allreduce(&data[1], data.data(), n, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    expect(holds(data, 0, n, size), "allreduce");
  }
}

void overlapping_blocks() {
  const int size = size_of();
  for (const int n : lengths) {
    const std::vector<int> counts(size, 2 * n);
    const std::vector<int> offsets = multiples_of(n);
    std::vector<int> whole(static_cast<std::size_t>(size + 1) * n);
    std::iota(whole.begin(), whole.end(), 0);
    std::vector<int> part(2 * n);
    MPI_Scatterv(whole.data(), counts.data(), offsets.data(), MPI_INT, part.data(), 2 * n, MPI_INT,
                 0, MPI_COMM_WORLD);
    expect(std::equal(part.begin(), part.end(), &whole[offsets[rank_in()]]), "scatterv");
    std::vector<int> again(whole.size());
    MPI_Gatherv(part.data(), 2 * n, MPI_INT, again.data(), counts.data(), offsets.data(), MPI_INT,
                1, MPI_COMM_WORLD);
    expect(rank_in() != 1 || again == whole, "gatherv");
    std::ranges::fill(again, 0);
    MPI_Allgatherv(part.data(), 2 * n, MPI_INT, again.data(), counts.data(), offsets.data(),
                   MPI_INT, MPI_COMM_WORLD);
    expect(again == whole, "allgatherv");
  }
}

/// Rank i sends n + i values, of i, into rooms of n + size + 1.
void roomy_counts_of(int n) {
  const int size = size_of();
  const int rank = rank_in();
  const int room = n + size + 1;
  const std::vector<int> rooms(size, room);
  const std::vector<int> offsets = multiples_of(room);
  const std::vector<int> sent(size, n + rank);
  const std::vector<int> in(static_cast<std::size_t>(room) * size, rank);
  std::vector<int> out(in.size(), untouched);
  const auto check = [&](const char* call, int first, int senders) {
    for (int i = 0; i < senders; ++i) {
      const int length = n + first + i;
      expect(holds(out, i * room, length, first + i) &&
                 holds(out, i * room + length, room - length, untouched),
             call + (" of " + std::to_string(n)));
    }
    std::ranges::fill(out, untouched);
  };
  const int at_root = rank == 1 ? size : 0;
  MPI_Comm world = MPI_COMM_WORLD;
  MPI_Gather(in.data(), n + rank, MPI_INT, out.data(), room, MPI_INT, 1, world);
  check("gather", 0, at_root);
  MPI_Gatherv(in.data(), n + rank, MPI_INT, out.data(), rooms.data(), offsets.data(), MPI_INT, 1,
              world);
  check("gatherv", 0, at_root);
  MPI_Scatter(in.data(), n + rank, MPI_INT, out.data(), room, MPI_INT, 1, world);
  check("scatter", 1, 1);
  MPI_Scatterv(in.data(), sent.data(), offsets.data(), MPI_INT, out.data(), room, MPI_INT, 1,
               world);
  check("scatterv", 1, 1);
  MPI_Allgather(in.data(), n + rank, MPI_INT, out.data(), room, MPI_INT, world);
  check("allgather", 0, size);
  MPI_Allgatherv(in.data(), n + rank, MPI_INT, out.data(), rooms.data(), offsets.data(), MPI_INT,
                 world);
  check("allgatherv", 0, size);
  MPI_Alltoall(in.data(), n + rank, MPI_INT, out.data(), room, MPI_INT, world);
  check("alltoall", 0, size);
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ialltoallv(in.data(), sent.data(), offsets.data(), MPI_INT, out.data(), rooms.data(),
                 offsets.data(), MPI_INT, world, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  check("ialltoallv", 0, size);
#ifdef OPEN_MPI  // MPICH itself refuses this one
  if (rank == 1) std::fill_n(out.begin(), n + 1, 1);
  MPI_Bcast(out.data(), rank == 1 ? n + 1 : room, MPI_INT, 1, world);
  check("bcast", 1, 1);
#endif
}

template <class Signed>
void signed_against_unsigned(MPI_Datatype with_sign, MPI_Datatype without) {
  const bool is_signed = rank_in() % 2 == 0;
  MPI_Datatype type = is_signed ? with_sign : without;
  const std::array<Signed, 2> in{static_cast<Signed>(rank_in()),
                                 rank_in() == 0 ? Signed{-1} : Signed{1}};
  std::array<Signed, 2> out{};
  const auto gives = [&](MPI_Op op, int first, int second) {
    MPI_Allreduce(in.data(), out.data(), 2, type, op, MPI_COMM_WORLD);
    return out[0] == first && out[1] == second;
  };
  const int last = size_of() - 1;
  expect(gives(MPI_SUM, last * (last + 1) / 2, last - 1), "a sum of both");
  expect(gives(MPI_MAX, last, is_signed ? 1 : -1), "each rank's own maximum");
  expect(gives(MPI_MIN, 0, is_signed ? -1 : 1), "each rank's own minimum");

  // In a long call ranks share the arithmetic, so only numbers that both types hold have one order.
  for (const int n : {301, 300'001}) {
    const auto value = [](int rank, int i) { return static_cast<Signed>((i + 7 * rank) % 100); };
    for (const bool is_max : {false, true}) {
      std::vector<Signed> values(n);
      std::vector<Signed> expected(n);
      for (int i = 0; i < n; ++i) {
        expected[i] = values[i] = value(rank_in(), i);
        for (int rank = 0; rank <= last; ++rank) {
          if ((value(rank, i) > expected[i]) == is_max) expected[i] = value(rank, i);
        }
      }
      MPI_Allreduce(MPI_IN_PLACE, values.data(), n, type, is_max ? MPI_MAX : MPI_MIN,
                    MPI_COMM_WORLD);
      expect(values == expected, "a long minimum or maximum of both");
    }
  }
}

/// Each type keeps its own order, in vectors and in the elements after them.
template <class Integer>
void own_order(MPI_Datatype type) {
  constexpr auto all_ones = static_cast<Integer>(-1);
  constexpr int n = 71;
  const std::vector<Integer> in(n, rank_in() == 1 ? all_ones : Integer{1});
  std::vector<Integer> out(n);
  MPI_Allreduce(in.data(), out.data(), n, type, MPI_MAX, MPI_COMM_WORLD);
  expect(std::ranges::count(out, std::max(all_ones, Integer{1})) == n, "a maximum");
  MPI_Allreduce(in.data(), out.data(), n, type, MPI_MIN, MPI_COMM_WORLD);
  expect(std::ranges::count(out, std::min(all_ones, Integer{1})) == n, "a minimum");
}

template <class Signed>
void signs(MPI_Datatype with_sign, MPI_Datatype without) {
  own_order<Signed>(with_sign);
  own_order<std::make_unsigned_t<Signed>>(without);
  signed_against_unsigned<Signed>(with_sign, without);
}

void empty_calls_on_one_rank() {
  const std::vector<int> zeros(size_of());
  int unused = 0;
  if (rank_in() == 0) {
    MPI_Bcast(nullptr, 0, MPI_INT, 1, MPI_COMM_WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &unused, 0, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Gather(nullptr, 0, MPI_INT, nullptr, 0, MPI_INT, 0, MPI_COMM_WORLD);
    MPI_Scatter(nullptr, 0, MPI_INT, nullptr, 0, MPI_INT, 0, MPI_COMM_WORLD);
    MPI_Alltoall(nullptr, 0, MPI_INT, nullptr, 0, MPI_INT, MPI_COMM_WORLD);
    MPI_Allgatherv(nullptr, 0, MPI_INT, nullptr, zeros.data(), zeros.data(), MPI_INT,
                   MPI_COMM_WORLD);
  }
  expect(sum_of_ones() == size_of(), "the next call");
}

void too_little_room_on_one_rank() {
  MPI_Comm comm = forgiving_world();
  const int rank = rank_in();
  for (const int n : lengths) {
    const std::vector<int> in(n + 1, rank);
    std::vector<int> out(static_cast<std::size_t>(n + 1) * size_of(), untouched);
    const auto is_cut_on_0 = [&](int code) {
      return class_of(code) == (rank == 0 ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
    };
    expect(is_cut_on_0(MPI_Gather(in.data(), n + 1, MPI_INT, out.data(), n, MPI_INT, 0, comm)) &&
               holds(out, n * size_of(), size_of(), untouched),
           "a root with too little room");
    std::ranges::fill(out, rank);
    expect(is_cut_on_0(MPI_Bcast(out.data(), rank == 0 ? n : n + 1, MPI_INT, 1, comm)) &&
               holds(out, 0, n, 1) && out[n] == (rank == 0 ? 0 : 1),
           "a receiver with too little room");
  }
  // Both hosts refuse this at the root alone, before it takes part.
  std::array<int, 2> data{1, 1};
  if (MPI_Reduce(data.data(), data.data(), 1, MPI_INT, MPI_SUM, 0, comm) != MPI_SUCCESS) {
    MPI_Reduce(MPI_IN_PLACE, data.data(), 1, MPI_INT, MPI_SUM, 0, comm);
  }
  expect(data[0] == (rank == 0 ? size_of() : 1), "a refused root tries again");
  expect(sum_of_ones(comm) == size_of(), "the ranks are in step");
  MPI_Comm_free(&comm);
}

void a_bad_buffer_on_the_root_alone() {
  MPI_Comm comm = forgiving_world();
  const int rank = rank_in();
  std::vector<int> all(size_of());
  const auto gather = [&](int room) {
    return class_of(MPI_Gather(&rank, 1, MPI_INT, all.data(), room, MPI_INT, 1, comm));
  };
  expect(gather(-1) == (rank == 1 ? MPI_ERR_COUNT : MPI_SUCCESS), "a bad count");
  expect(rank != 1 || (gather(1) == MPI_SUCCESS && all.back() == size_of() - 1), "a second try");
  gather(-1);
  const int code = MPI_Reduce(&rank, MPI_IN_PLACE, 1, MPI_INT, MPI_SUM, 1, comm);
  expect((code != MPI_SUCCESS) == (rank == 1), "a bad buffer");
  expect(sum_of_ones(comm) == size_of(), "no second try");
  MPI_Comm_free(&comm);
}

}  // namespace

Situations bending_situations() {
  return {
      {"aliased", aliased_buffers},
      {"overlapping", overlapping_blocks},
      {"roomy", [] { std::ranges::for_each(lengths, roomy_counts_of); }},
      {"signs",
       [] {
         signs<std::int8_t>(MPI_INT8_T, MPI_UINT8_T);
         signs<short>(MPI_SHORT, MPI_UNSIGNED_SHORT);
         signs<int>(MPI_INT, MPI_UNSIGNED);
         signs<long>(MPI_LONG, MPI_UNSIGNED_LONG);
       }},
      {"empty", empty_calls_on_one_rank},
      {"truncated", too_little_room_on_one_rank},
      {"refused", a_bad_buffer_on_the_root_alone},
  };
}
