#include <malloc.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <numeric>
#include <thread>
#include <vector>

#include "program.hpp"

namespace {

void random_calls() {
  run_random_calls(MPI_COMM_WORLD, 1, 400);
  MPI_Comm part = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank_in() < 2 ? 0 : 1, -rank_in(), &part);
  if (size_of(part) > 1) run_random_calls(part, 3, 200);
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

/// The loop ends only once rank 0's MPI has answered rank 1's synchronous send.
void progress_without_waiting() {
  int word = 0;
  int has_ended = 0;
  MPI_Request request = MPI_REQUEST_NULL;
  if (rank_in() == 0) MPI_Irecv(&word, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank_in() == 1) MPI_Issend(&word, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, &request);
  for (int all = 0; all == 0;) {
    // This only makes rank 0 likely to come last, which is the case that needs the test.
    if (rank_in() == 0) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    rank_in() == 1 ? MPI_Test(&request, &has_ended, MPI_STATUS_IGNORE) : has_ended = 1;
    MPI_Allreduce(&has_ended, &all, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
  }
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/// One from MPI_Comm_idup is set up at its first blocking collective.
void first_call_while_a_copy_is_pending() {
  for (int turn = 0; turn < 10; ++turn) {
    std::array<MPI_Comm, 2> comms{};
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Comm_idup(MPI_COMM_WORLD, comms.data(), &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_idup(comms[0], &comms[1], &request);
    int has_ended = 0;
    for (int i = 0; i < turn && rank_in() == 0; ++i)
      MPI_Test(&request, &has_ended, MPI_STATUS_IGNORE);
    expect(sum_of_ones(comms[0]) == size_of(), "the parent's first call");
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (MPI_Comm& comm : comms) MPI_Comm_free(&comm);
  }
}

/// MPICH deletes the attributes of rank 0's communicator from within whichever call ends the send.
void communicator_freed_with_a_send_pending() {
  std::vector<char> data(4 << 20);
  const int count = static_cast<int>(data.size());
  MPI_Comm comm = forgiving_world();
  MPI_Barrier(comm);
  if (rank_in() == 0) {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Issend(data.data(), count, MPI_CHAR, 1, 0, comm, &request);
    MPI_Request_free(&request);
    MPI_Comm_free(&comm);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank_in() == 1) MPI_Recv(data.data(), count, MPI_CHAR, 0, 0, comm, MPI_STATUS_IGNORE);
  if (rank_in() != 0) MPI_Comm_free(&comm);
  expect(sum_of_ones() == size_of(), "the call that ends the send");
  PMPI_Barrier(MPI_COMM_WORLD);
}

/// A non-blocking first call is served only on a communicator that was derived as it was made.
void every_constructor() {
  MPI_Comm world = MPI_COMM_WORLD;
  const int size = size_of();
  const int next = (rank_in() + 1) % size;
  const int previous = (rank_in() + size - 1) % size;
  const int zero = 0;
  const int one = 1;
  MPI_Group group = MPI_GROUP_NULL;
  MPI_Comm_group(world, &group);
  MPI_Group_excl(group, 1, &one, &group);
  std::array<MPI_Comm, 8> comms{};
  MPI_Comm_dup_with_info(world, MPI_INFO_NULL, comms.data());
  MPI_Comm_split(world, 0, -rank_in(), &comms[1]);
  MPI_Comm_split_type(world, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &comms[2]);
  MPI_Cart_create(world, 2, std::array{size, 1}.data(), std::array{0, 0}.data(), 1, &comms[3]);
  MPI_Cart_sub(comms[3], std::array{1, 0}.data(), &comms[4]);
  MPI_Dist_graph_create_adjacent(world, 1, &previous, &one, 1, &next, &one, MPI_INFO_NULL, 0,
                                 &comms[5]);
  MPI_Dist_graph_create(world, 1, &previous, &one, &zero, &one, MPI_INFO_NULL, 0, &comms[6]);
  MPI_Comm_create(world, group, &comms[7]);
  for (MPI_Comm& comm : comms) {
    if (comm == MPI_COMM_NULL) continue;
    const int rank = rank_in(comm);
    std::vector<int> ranks(size_of(comm));
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallgather(&rank, 1, MPI_INT, ranks.data(), 1, MPI_INT, comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect(std::ranges::is_sorted(ranks) && ranks.back() == size_of(comm) - 1, "the ranks' order");
    MPI_Comm_free(&comm);
  }
}

void passed_on() {
  const int rank = rank_in();
  long double value = 1;
  MPI_Scan(MPI_IN_PLACE, &value, 1, MPI_LONG_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  expect(value == rank + 1, "a type that is left to the host");
  const std::vector<int> zeros(size_of());
  const std::vector<MPI_Datatype> types(size_of(), MPI_INT);
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ialltoallw(zeros.data(), zeros.data(), zeros.data(), types.data(), &value, zeros.data(),
                 zeros.data(), types.data(), MPI_COMM_WORLD, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Ibarrier(MPI_COMM_WORLD, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm between = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, 0, &half);
  MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - rank % 2, 0, &between);
  MPI_Barrier(between);
  expect(sum_of_ones(half) == size_of(half) && sum_of_ones() == size_of(), "sums");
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
  // Its two parts change places, so it must be packed.
  MPI_Type_indexed(2, std::array{count - 5, 5}.data(), std::array{5, 0}.data(), MPI_INT, &all);
  MPI_Type_commit(&all);
  std::vector<int> data(count);
  if (rank_in() == 0) std::iota(data.begin(), data.end(), 0);
  MPI_Bcast(data.data(), rank_in() == 0 ? 1 : count, rank_in() == 0 ? all : MPI_INT, 0,
            MPI_COMM_WORLD);
  for (int i = 0; i < count - 5 && rank_in() != 0; i += 997)
    expect(data[i] == i + 5, "a long packed broadcast");
  expect(rank_in() == 0 || data.back() == 4, "its last element");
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
  const auto on_delete = [](MPI_Comm comm, int, void*, void*) -> int {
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

int handled = 0;
void count_error(MPI_Comm* /*comm*/, int* /*code*/, ...) { ++handled; }

/// Under MPICH a copy of the world follows the world's handler, if none was set before the copy.
void handler_set_after_a_copy() {
  MPI_Comm copy = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &copy);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  expect(class_of(MPI_Comm_split(copy, 0, 0, nullptr)) == MPI_ERR_ARG, "the world's handler");
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
  MPI_Comm_free(&copy);
}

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
  const std::string message = text_of(code);
  expect(handled == 4 && class_of(code) == MPI_ERR_ARG &&
             message.find("count is") != message.npos &&
             message.find("STRETTO_MPI_SKIP=Allreduce") != message.npos,
         message);
  MPI_Comm_free(&comm);
}

void mismatch() { rank_in() == 0 ? MPI_Barrier(MPI_COMM_WORLD) : sum_of_ones(MPI_COMM_WORLD); }

void two_roots() {
  int word = 0;
  std::vector<int> all(size_of());
  MPI_Gather(&word, 1, MPI_INT, all.data(), 1, MPI_INT, rank_in(), MPI_COMM_WORLD);
}

void two_locations() {
  std::array<int, 2> pair{};
  MPI_Allreduce(MPI_IN_PLACE, pair.data(), 1, MPI_2INT, rank_in() == 0 ? MPI_MINLOC : MPI_MAXLOC,
                MPI_COMM_WORLD);
}

/// A copy may inherit the channel of one that was freed, but none of its past. It needs the summary
/// off, with which the lone broadcast below would wait for the other ranks.
void copies_after_freed_ones() {
  const auto copy_of = [](MPI_Comm original) {
    MPI_Comm copy = MPI_COMM_NULL;
    MPI_Comm_dup(original, &copy);
    return copy;
  };
  MPI_Comm reversed = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, 0, -rank_in(), &reversed);
  for (int turn = 0; turn < 24; ++turn) {
    std::array copies{copy_of(MPI_COMM_WORLD), copy_of(reversed), copy_of(MPI_COMM_WORLD)};
    for (MPI_Comm copy : copies) {
      std::vector<int> data(1 + turn * turn, rank_in());
      MPI_Bcast(data.data(), static_cast<int>(data.size()), MPI_INT, 0, copy);
      expect(data.back() == (copy == copies[1] ? size_of() - 1 : 0), "a broadcast on a copy");
    }
    if (turn % 3 == 0 && rank_in() == 0) std::ranges::reverse(copies);
    for (MPI_Comm& copy : copies) MPI_Comm_free(&copy);
  }
  MPI_Comm_free(&reversed);

  for (const bool is_noticed : {true, false}) {
    MPI_Comm spoiled = forgiving_world();
    int word = 0;
    if (is_noticed) {
      const int code = MPI_Allreduce(MPI_IN_PLACE, &word, 1, MPI_INT,
                                     rank_in() == 0 ? MPI_SUM : MPI_PROD, spoiled);
      expect(code != MPI_SUCCESS, "a mismatch");
    } else if (rank_in() == 0) {
      MPI_Bcast(&word, 1, MPI_INT, 0, spoiled);
    }
    MPI_Comm_free(&spoiled);
    MPI_Comm next = copy_of(MPI_COMM_WORLD);
    expect(sum_of_ones(next) == size_of(), "a copy after one that failed");
    MPI_Comm_free(&next);
  }
}

/// Only the first 32 are derived. The last is set up by its sum, and not by what one rank skips.
void many_copies_held() {
  std::vector<MPI_Comm> copies(40);
  const std::vector<int> zeros(size_of());
  for (int turn = 0; turn < 2; ++turn) {
    for (MPI_Comm& copy : copies) MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    int unused = 0;
    if (rank_in() == 0) {
      MPI_Gatherv(nullptr, 0, MPI_INT, &unused, zeros.data(), zeros.data(), MPI_INT, 0,
                  copies.back());
    }
    expect(sum_of_ones(copies.back()) == size_of(), "a sum on the last of many copies");
    for (MPI_Comm& copy : copies) {
      MPI_Request request = MPI_REQUEST_NULL;
      MPI_Ibarrier(copy, &request);
      MPI_Wait(&request, MPI_STATUS_IGNORE);
      MPI_Comm_free(&copy);
    }
  }
}

void two_operators() {
  int word = 0;
  MPI_Allreduce(MPI_IN_PLACE, &word, 1, MPI_INT, rank_in() == 0 ? MPI_MIN : MPI_MAX,
                MPI_COMM_WORLD);
}

void late_rank() {
  if (rank_in() == 1) std::this_thread::sleep_for(std::chrono::seconds(30));
  MPI_Barrier(MPI_COMM_WORLD);
}

}  // namespace

Situations general_situations() {
  return {
      {"random", random_calls},
      {"threads", threads},
      {"progress", message_across_a_barrier},
      {"always-last", progress_without_waiting},
      {"idup", first_call_while_a_copy_is_pending},
      {"pending-send", communicator_freed_with_a_send_pending},
      {"constructors", every_constructor},
      {"passed-on", passed_on},
      {"addresses", buffers_in_gaps_and_at_absolute_addresses},
      {"long", past_two_gibibytes},
      {"communicators", many_communicators},
      {"copies", copies_after_freed_ones},
      {"held", many_copies_held},
      {"callbacks", collectives_in_attribute_callbacks},
      {"handlers", error_handlers},
      {"late-handler", handler_set_after_a_copy},
      {"mismatch", mismatch},
      {"roots", two_roots},
      {"two-operators", two_operators},
      {"two-locations", two_locations},
      {"late", late_rank},
  };
}
