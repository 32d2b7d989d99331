#include <malloc.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <numeric>
#include <thread>
#include <vector>

#include "program.hpp"

namespace {

int sum_of_ones(MPI_Comm comm) {
  int value = 1;
  MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, comm);
  return value;
}

void random_calls() {
  run_random_calls(MPI_COMM_WORLD, 1, 400);
  run_random_calls(MPI_COMM_SELF, 2, 100);
  MPI_Comm part = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank_in() % 2, -rank_in(), &part);
  run_random_calls(part, 3, 200);
  MPI_Comm_free(&part);
}

void threads() {
  std::array<MPI_Comm, 3> comms{};
  for (MPI_Comm& comm : comms) MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  std::vector<std::jthread> workers;
  workers.reserve(comms.size());
  for (MPI_Comm& comm : comms) {
    workers.emplace_back([&comm, seed = workers.size()] {
      run_random_calls(comm, seed, 32);
      MPI_Comm_free(&comm);
    });
  }
}

/// Rank 1 reaches the barrier only once rank 0, which is waiting in it, has moved the message.
void message_across_a_barrier() {
  std::vector<char> data(8 << 20, static_cast<char>(rank_in()));
  MPI_Request request = MPI_REQUEST_NULL;
  const int count = static_cast<int>(data.size());
  if (rank_in() == 0) MPI_Irecv(data.data(), count, MPI_CHAR, 1, 0, MPI_COMM_WORLD, &request);
  if (rank_in() == 1) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    MPI_Ssend(data.data(), count, MPI_CHAR, 0, 0, MPI_COMM_WORLD);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  expect(rank_in() != 0 || data.back() == 1, "the message arrives");
}

void passed_on() {
  const int rank = rank_in();
  std::array best{rank, rank};
  MPI_Allreduce(MPI_IN_PLACE, best.data(), 1, MPI_2INT, MPI_MAXLOC, MPI_COMM_WORLD);
  expect(best[1] == size_of() - 1, "MPI_MAXLOC");
  MPI_Op first = MPI_OP_NULL;
  MPI_Op_create([](void* in, void* out, int*,
                   MPI_Datatype*) { *static_cast<int*>(out) = *static_cast<int*>(in); },
                0, &first);
  int value = rank + 7;
  MPI_Scan(MPI_IN_PLACE, &value, 1, MPI_INT, first, MPI_COMM_WORLD);
  expect(value == 7, "a user's operator");
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm between = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, 0, &half);
  MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - rank % 2, 0, &between);
  MPI_Barrier(between);
  expect(sum_of_ones(half) == size_of(half), "a served call");
}

void buffers_in_gaps_and_at_absolute_addresses() {
  const int size = size_of();
  std::vector<int> mixed(2 * size);
  const std::vector<int> ones(size, 1);
  std::vector<int> even(size);
  for (int peer = 0; peer < size; ++peer) {
    even[peer] = 2 * peer;
    mixed[even[peer]] = 100 * rank_in() + peer;
  }
  MPI_Alltoallv(mixed.data(), ones.data(), even.data(), MPI_INT, &mixed[1], ones.data(),
                even.data(), MPI_INT, MPI_COMM_WORLD);
  for (int peer = 0; peer < size; ++peer) {
    expect(mixed[even[peer] + 1] == 100 * peer + rank_in(), "interleaved buffers");
  }
  mixed[1] = rank_in();
  MPI_Allgatherv(&mixed[1], 1, MPI_INT, mixed.data(), ones.data(), even.data(), MPI_INT,
                 MPI_COMM_WORLD);
  expect(mixed[even.back()] == size - 1, "an input between the output's blocks");

  int before = 0;
  MPI_Exscan(ones.data(), rank_in() == 0 ? nullptr : &before, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  expect(before == rank_in(), "an exclusive scan with no buffer on the first rank");

  int value = rank_in() + 5;
  MPI_Aint address = 0;
  MPI_Datatype absolute = MPI_DATATYPE_NULL;
  MPI_Get_address(&value, &address);
  MPI_Type_create_hindexed(1, ones.data(), &address, MPI_INT, &absolute);
  MPI_Type_commit(&absolute);
  MPI_Bcast(MPI_BOTTOM, 1, absolute, 0, MPI_COMM_WORLD);
  expect(value == 5, "MPI_BOTTOM");

#if MPI_VERSION >= 4
  std::array pair{rank_in(), rank_in() + 1};
  MPI_Datatype both = MPI_DATATYPE_NULL;
  MPI_Type_contiguous_c(2, MPI_INT, &both);
  MPI_Type_commit(&both);
  rank_in() == 0 ? MPI_Bcast(pair.data(), 2, MPI_INT, 0, MPI_COMM_WORLD)
                 : MPI_Bcast_c(pair.data(), 1, both, 0, MPI_COMM_WORLD);
  expect(pair[1] == 1, "a large-count call matches a classic one");
#endif
}

void past_two_gibibytes() {
  constexpr int count = (1 << 29) + 3;
  MPI_Datatype all = MPI_DATATYPE_NULL;
  MPI_Type_vector(1, count, count, MPI_INT, &all);
  MPI_Type_commit(&all);
  std::vector<int> data(count);
  if (rank_in() == 0) std::iota(data.begin(), data.end(), 0);
  MPI_Bcast(data.data(), rank_in() == 0 ? 1 : count, rank_in() == 0 ? all : MPI_INT, 0,
            MPI_COMM_WORLD);
  for (int i = 0; i < count; i += 997) expect(data[i] == i, "a long packed broadcast");
  expect(data.back() == count - 1, "its last element");
}

void many_communicators() {
  std::size_t settled = 0;
  for (int turn = 0; turn < 600; ++turn) {
    MPI_Comm part = MPI_COMM_NULL;
    MPI_Comm_split(MPI_COMM_WORLD, rank_in() % (1 + turn % 3), 0, &part);
    expect(sum_of_ones(part) == size_of(part), "a reused handle is a new communicator");
    MPI_Comm_free(&part);
    if (turn == 300) settled = mallinfo2().uordblks;
  }
  expect(mallinfo2().uordblks < settled + (100 << 10), "state is freed with its communicator");
}

void collectives_in_attribute_callbacks() {
  const auto on_delete = [](MPI_Comm comm, int, void*, void*) {
    MPI_Comm used = comm == MPI_COMM_SELF ? MPI_COMM_WORLD : comm;
    expect(sum_of_ones(used) == size_of(), "a collective in a callback");
    return MPI_SUCCESS;
  };
  int key = 0;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key, nullptr);
  MPI_Comm copy = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &copy);
  MPI_Comm_set_attr(copy, key, nullptr);
  MPI_Barrier(copy);
  MPI_Comm_free(&copy);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr);
}

int class_of(int code) {
  int error_class = 0;
  MPI_Error_class(code, &error_class);
  return error_class;
}

int handled = 0;
void count_error(MPI_Comm* /*comm*/, int* /*code*/, ...) { ++handled; }

void error_handlers() {
  MPI_Errhandler counter = MPI_ERRHANDLER_NULL;
  MPI_Comm_create_errhandler(count_error, &counter);
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  MPI_Comm_set_errhandler(comm, counter);
  std::array<int, 2> data{};
  expect(class_of(MPI_Bcast(data.data(), 1, MPI_INT, 99, comm)) == MPI_ERR_ROOT, "a bad root");
  expect(class_of(MPI_Bcast(data.data(), -1, MPI_INT, 0, comm)) == MPI_ERR_COUNT, "a bad count");
  expect(class_of(MPI_Bcast(data.data(), 1, MPI_DATATYPE_NULL, 0, comm)) == MPI_ERR_TYPE,
         "a bad type");
  expect(handled == 3 && sum_of_ones(comm) == size_of(), "the communicator stays usable");

  const int code =
      MPI_Allreduce(MPI_IN_PLACE, data.data(), rank_in() == 0 ? 2 : 1, MPI_INT, MPI_SUM, comm);
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  expect(handled == 4 && std::string(text.data()).find("count is") != std::string::npos,
         text.data());
  MPI_Comm_free(&comm);
}

void mismatch() { rank_in() == 0 ? MPI_Barrier(MPI_COMM_WORLD) : sum_of_ones(MPI_COMM_WORLD); }

void late_rank() {
  if (rank_in() == 1) std::this_thread::sleep_for(std::chrono::seconds(2));
  MPI_Barrier(MPI_COMM_WORLD);
}

}  // namespace

const std::map<std::string, std::function<void()>>& situations() {
  static const std::map<std::string, std::function<void()>> all{
      {"random", random_calls},
      {"threads", threads},
      {"progress", message_across_a_barrier},
      {"passed-on", passed_on},
      {"addresses", buffers_in_gaps_and_at_absolute_addresses},
      {"long", past_two_gibibytes},
      {"communicators", many_communicators},
      {"callbacks", collectives_in_attribute_callbacks},
      {"handlers", error_handlers},
      {"mismatch", mismatch},
      {"late", late_rank},
  };
  return all;
}
