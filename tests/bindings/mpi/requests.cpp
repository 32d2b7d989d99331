#include <algorithm>
#include <array>
#include <vector>

#include "program.hpp"

namespace {

/// Two collectives, a message each way round the ring, and a null request.
struct Mixed {
  static constexpr int count = 5;
  static constexpr int active = 4;

  std::array<MPI_Request, count> requests{};
  std::array<MPI_Status, count> statuses{};
  std::array<int, count> indices{};
  int rank = rank_in();
  int size = size_of();
  int left = (rank + size - 1) % size;
  int received = -1;
  int sum = 1;
  std::vector<int> spread = std::vector<int>(100'000, rank);

  Mixed() {
    MPI_Irecv(&received, 1, MPI_INT, left, 5, MPI_COMM_WORLD, requests.data());
    MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &requests[1]);
    requests[2] = MPI_REQUEST_NULL;
    MPI_Ibcast(spread.data(), static_cast<int>(spread.size()), MPI_INT, 1, MPI_COMM_WORLD,
               &requests[3]);
    MPI_Issend(&rank, 1, MPI_INT, (rank + 1) % size, 5, MPI_COMM_WORLD, &requests[4]);
  }

  /// Checks what a call has said of one request.
  void ended(int index, const MPI_Status& status) const {
    expect(requests[index] == MPI_REQUEST_NULL, "an ended request is null");
    if (index == 0) expect(received == left && status.MPI_SOURCE == left, "the message");
    if (index == 1) expect(sum == size, "the sum");
    if (index == 3) expect(spread.back() == 1, "the broadcast");
  }
};

template <class Call>
void one_by_one(Call call) {
  Mixed mixed;
  for (int index = 0; index < Mixed::count; ++index) {
    while (!call(&mixed.requests[index], mixed.statuses.data())) {
    }
    mixed.ended(index, mixed.statuses[0]);
  }
}

template <class Call>
void all_at_once(Call call) {
  Mixed mixed;
  while (!call(mixed)) {
    expect(mixed.requests[1] != MPI_REQUEST_NULL, "all or none are completed");
  }
  for (int index = 0; index < Mixed::count; ++index) mixed.ended(index, mixed.statuses[index]);
}

/// `call` returns how many have ended, or MPI_UNDEFINED once all had.
template <class Call>
void as_they_end(Call call) {
  Mixed mixed;
  int ended = 0;
  for (int found = 0; (found = call(mixed)) != MPI_UNDEFINED; ended += found) {
    for (int i = 0; i < found; ++i) mixed.ended(mixed.indices[i], mixed.statuses[i]);
  }
  expect(ended == Mixed::active, "each request is reported once");
}

void every_wait_and_test() {
  int flag = 0;
  int found = 0;
  one_by_one([](auto... request) { return MPI_Wait(request...) == MPI_SUCCESS; });
  one_by_one([&](MPI_Request* request, MPI_Status* status) {
    return MPI_Test(request, &flag, status) == MPI_SUCCESS && flag != 0;
  });
  one_by_one([&](MPI_Request* request, MPI_Status* status) {
    MPI_Request_get_status(*request, &flag, status);
    if (flag == 0) return false;
    MPI_Test(request, &flag, status);
    expect(flag != 0, "a request that was seen to have ended");
    return true;
  });
  all_at_once(
      [](Mixed& m) { return MPI_Waitall(m.count, m.requests.data(), m.statuses.data()) == 0; });
  all_at_once([&](Mixed& m) {
    return MPI_Testall(m.count, m.requests.data(), &flag, m.statuses.data()) == 0 && flag != 0;
  });
  as_they_end([](Mixed& m) {
    MPI_Waitany(m.count, m.requests.data(), m.indices.data(), m.statuses.data());
    return m.indices[0] == MPI_UNDEFINED ? MPI_UNDEFINED : 1;
  });
  as_they_end([&](Mixed& m) {
    MPI_Testany(m.count, m.requests.data(), m.indices.data(), &flag, m.statuses.data());
    return flag == 0 ? 0 : m.indices[0] == MPI_UNDEFINED ? MPI_UNDEFINED : 1;
  });
  for (const auto some : {MPI_Waitsome, MPI_Testsome}) {
    as_they_end([&](Mixed& m) {
      some(m.count, m.requests.data(), &found, m.indices.data(), m.statuses.data());
      return found;
    });
  }
}

/// Rank 1 makes `block`, a call that it cannot leave until rank 0 has made it too. Rank 0 does so
/// only once its requests have ended, and they need rank 1 for more than their first step.
template <class Block>
void block_with_requests_running(Block block) {
  std::array<std::vector<int>, 3> data;
  std::array<MPI_Request, data.size()> requests{};
  for (std::size_t i = 0; i < data.size(); ++i) {
    data[i].assign(20'000, 1);
    MPI_Iallreduce(MPI_IN_PLACE, data[i].data(), 20'000, MPI_INT, MPI_SUM, MPI_COMM_WORLD,
                   &requests[i]);
  }
  if (rank_in() == 1) block();
  MPI_Waitall(requests.size(), requests.data(), MPI_STATUSES_IGNORE);
  if (rank_in() != 1) block();
  expect(data.back().back() == size_of(), "requests advance in a blocking call");
}

void requests_advance_in_blocking_calls() {
  MPI_Comm world = MPI_COMM_WORLD;
  const int rank = rank_in();
  int word = 0;
  for (const bool rank_1_sends : {false, true}) {
    block_with_requests_running([&] {
      if (rank == (rank_1_sends ? 1 : 0)) MPI_Ssend(&word, 1, MPI_INT, 1 - rank, 0, world);
      if (rank != (rank_1_sends ? 0 : 1)) return;
      MPI_Probe(1 - rank, 0, world, MPI_STATUS_IGNORE);
      MPI_Recv(&word, 1, MPI_INT, 1 - rank, 0, world, MPI_STATUS_IGNORE);
    });
  }
  block_with_requests_running([&] {
    if (rank > 1) return;
    MPI_Status status;
    MPI_Sendrecv(&rank, 1, MPI_INT, 1 - rank, 3, &word, 1, MPI_INT, 1 - rank, 3, world, &status);
    expect(word == 1 - rank && status.MPI_TAG == 3, "an exchange");
  });
  MPI_Comm other = forgiving_world();
  block_with_requests_running([&] { expect(sum_of_ones(other) == size_of(), "a served call"); });
  block_with_requests_running([&] { PMPI_Barrier(other); });
  MPI_Comm_free(&other);
}

void persistent_requests_in_any_order() {
  std::array<int, 2> values{};
  std::array<MPI_Request, 3> requests{};
  int word = 0;
  PERSISTENT(Allreduce)(MPI_IN_PLACE, values.data(), 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD,
                        MPI_INFO_NULL, requests.data());
  PERSISTENT(Bcast)(&values[1], 1, MPI_INT, 1, MPI_COMM_WORLD, MPI_INFO_NULL, &requests[1]);
  MPI_Recv_init(&word, 1, MPI_INT, 0, 0, MPI_COMM_SELF, &requests[2]);
  if (rank_in() % 2 == 1) std::ranges::reverse(requests);
  for (int turn = 1; turn < 20; ++turn) {
    values = {turn, turn + rank_in()};
    MPI_Startall(requests.size(), requests.data());
    MPI_Send(&turn, 1, MPI_INT, 0, 0, MPI_COMM_SELF);
    expect(sum_of_ones() == size_of(), "a blocking call among them");
    MPI_Waitall(requests.size(), requests.data(), MPI_STATUSES_IGNORE);
    expect(values == std::array{turn * size_of(), turn + 1} && word == turn, "each start");
  }
  int index = 0;
  MPI_Waitany(requests.size(), requests.data(), &index, MPI_STATUS_IGNORE);
  expect(index == MPI_UNDEFINED, "all are inactive");
  for (MPI_Request& request : requests) MPI_Request_free(&request);
  expect(requests[1] == MPI_REQUEST_NULL, "a freed request is null");
}

void objects_freed_before_the_wait() {
  MPI_Comm comm = forgiving_world();
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Type_vector(2, 1, 2, MPI_INT, &type);
  MPI_Type_commit(&type);
  MPI_Op op = MPI_OP_NULL;
  MPI_Op_create(
      [](void* left, void* right, int* /*count*/, MPI_Datatype* given) {
        int bytes = 0;
        MPI_Type_size(*given, &bytes);
        expect(bytes == 8, "the function's type");
        for (const int i : {0, 2}) static_cast<int*>(right)[i] += static_cast<int*>(left)[i];
      },
      1, &op);
  std::array data{1, -1, 2};
  MPI_Request request = MPI_REQUEST_NULL;
  // So that rank 0 has freed them all before the call can end.
  if (rank_in() != 0) PMPI_Barrier(MPI_COMM_WORLD);
  MPI_Iallreduce(MPI_IN_PLACE, data.data(), 1, type, op, comm, &request);
  MPI_Type_free(&type);
  MPI_Op_free(&op);
  MPI_Comm_free(&comm);
  if (rank_in() == 0) PMPI_Barrier(MPI_COMM_WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  expect(data == std::array{size_of(), -1, 2 * size_of()}, "the result");
}

void a_failure_in_a_status() {
  MPI_Comm comm = forgiving_world();
  std::array<int, 2> data{};
  std::array<MPI_Request, 2> requests{};
  std::array<MPI_Status, 2> statuses{};
  MPI_Ibarrier(comm, requests.data());
  MPI_Ibcast(data.data(), rank_in() == 0 ? 1 : 2, MPI_INT, 1, comm, &requests[1]);
  const int code = MPI_Waitall(2, requests.data(), statuses.data());
  expect(rank_in() != 0 ? code == MPI_SUCCESS
                        : code == MPI_ERR_IN_STATUS && statuses[0].MPI_ERROR == MPI_SUCCESS &&
                              class_of(statuses[1].MPI_ERROR) == MPI_ERR_TRUNCATE,
         "the failed request is marked");
  MPI_Comm_free(&comm);
}

}  // namespace

Situations request_situations() {
  return {
      {"waits", every_wait_and_test},
      {"blocked", requests_advance_in_blocking_calls},
      {"persistent", persistent_requests_in_any_order},
      {"freed", objects_freed_before_the_wait},
      {"statuses", a_failure_in_a_status},
  };
}
