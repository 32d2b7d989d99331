/* Every function of the C API, called from C. */
#include <stdio.h>
#include <stretto/stretto.h>
#include <string.h>

#define CHECK(condition)                                                                 \
  do {                                                                                   \
    if (!(condition)) {                                                                  \
      fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, stretto_last_error()); \
      return -1;                                                                         \
    }                                                                                    \
  } while (0)
#define OK(call) CHECK((call) == STRETTO_OK)

enum { ranks = 3 };

static void keep_most_negative(void* left, const void* right, size_t count, void* context) {
  (void)context;
  for (size_t i = 0; i < count; ++i) {
    if (((const int*)right)[i] < ((int*)left)[i]) ((int*)left)[i] = ((const int*)right)[i];
  }
}

static void append_digits(void* left, const void* right, size_t count, void* base) {
  for (size_t i = 0; i < count; ++i) {
    ((int*)left)[i] = ((int*)left)[i] * *(int*)base + ((const int*)right)[i];
  }
}

static void count_call(void* calls) { ++*(int*)calls; }

static int fixed_counts(stretto_comm* comm, int rank) {
  const stretto_operator sum = stretto_builtin(STRETTO_SUM);
  int one = rank + 1;
  int got = -1;
  int all[ranks] = {0};
  OK(stretto_barrier(comm, NULL));
  OK(stretto_all_gather(comm, &one, all, 1, STRETTO_I32, NULL));
  CHECK(all[0] == 1 && all[2] == 3);
  OK(stretto_reduce_scatter(comm, all, &got, 1, STRETTO_I32, sum, NULL));
  CHECK(got == 3 * one);
  OK(stretto_scatter(comm, rank == 1 ? all : NULL, &got, 1, STRETTO_I32, 1, NULL));
  CHECK(got == one);
  OK(stretto_all_to_all(comm, all, all, 1, STRETTO_I32, NULL));
  CHECK(all[0] == one && all[2] == one);
  OK(stretto_gather(comm, &one, rank == 2 ? all : NULL, 1, STRETTO_I32, 2, NULL));
  CHECK(rank != 2 || all[1] == 2);
  OK(stretto_reduce(comm, &one, &got, 1, STRETTO_I32, sum, 0, NULL));
  OK(stretto_bcast(comm, &got, 1, STRETTO_I32, 0, NULL));
  CHECK(got == 6);
  OK(stretto_exclusive_scan(comm, &one, &got, 1, STRETTO_I32, sum, NULL));
  CHECK(got == (rank == 0 ? 6 : rank * one / 2));
  OK(stretto_scan(comm, &one, &got, 1, STRETTO_I32, sum, NULL));
  CHECK(got == one * (one + 1) / 2);

  int base = 10;
  const stretto_operator digits = {STRETTO_USER_OP, 1, append_digits, &base};
  OK(stretto_all_reduce(comm, &one, &got, 1, STRETTO_BYTES(sizeof(int)), digits, NULL));
  CHECK(got == 123);
  /* A minimum of a user's type is its function's, and has no meaning without one. */
  const stretto_operator least = {STRETTO_MIN, 1, keep_most_negative, NULL};
  const int negated = -one;
  OK(stretto_all_reduce(comm, &negated, &got, 1, STRETTO_BYTES(sizeof(int)), least, NULL));
  CHECK(got == -3);
  CHECK(stretto_all_reduce(comm, &one, &got, 1, STRETTO_BYTES(sizeof(int)),
                           stretto_builtin(STRETTO_MIN), NULL) == STRETTO_INVALID_ARGUMENT);
  OK(stretto_copy(comm, &one, &got, 1, STRETTO_I32, NULL));
  OK(stretto_combine(comm, &base, &got, &got, 1, STRETTO_I32, digits, NULL));
  CHECK(got == 100 + one);
  return 0;
}

static int variable_counts(stretto_comm* comm, int rank) {
  const size_t counts[ranks] = {0, 1, 2};
  const size_t offsets[ranks] = {9, 3, 0};
  const stretto_blocks packed = {counts, NULL};
  const stretto_blocks spread = {counts, offsets};
  int mine[2] = {rank, rank};
  int all[4] = {0};
  OK(stretto_all_gather_v(comm, mine, rank, all, spread, STRETTO_I32, NULL));
  CHECK(all[0] == 2 && all[1] == 2 && all[2] == 0 && all[3] == 1);
  OK(stretto_reduce_scatter_v(comm, all, spread, mine, rank, STRETTO_I32,
                              stretto_builtin(STRETTO_SUM), NULL));
  CHECK(mine[0] == 3 * rank);
  OK(stretto_gather_v(comm, mine, rank, all, packed, STRETTO_I32, 0, NULL));
  OK(stretto_scatter_v(comm, all, spread, mine, rank, STRETTO_I32, 0, NULL));
  CHECK(rank != 2 || (mine[0] == 3 && mine[1] == 6));
  const size_t ones[ranks] = {1, 1, 1};
  const stretto_blocks each = {ones, NULL};
  const int copies[ranks] = {rank, rank, rank};
  OK(stretto_all_to_all_v(comm, copies, each, all, each, STRETTO_I32, NULL));
  CHECK(all[0] == 0 && all[1] == 1 && all[2] == 2);
  return 0;
}

static int messages_and_requests(stretto_comm* comm, int rank) {
  const int next = (rank + 1) % ranks;
  const int previous = (rank + 2) % ranks;
  int got[2] = {-1, -1};
  int flag = 0;
  int calls = 0;
  stretto_status status;
  stretto_request* request = NULL;
  OK(stretto_send_recv(comm, &rank, 1, next, 3, got, 2, STRETTO_ANY_SOURCE, STRETTO_ANY_TAG,
                       STRETTO_I32, &status, NULL));
  CHECK(got[0] == previous && status.source == previous && status.tag == 3 && status.count == 1);
  OK(stretto_send(comm, got, 2, STRETTO_I32, next, 4, &request));
  OK(stretto_then(request, count_call, &calls));
  OK(stretto_probe(comm, STRETTO_I16, previous, 4, NULL, &status));
  CHECK(status.count == 4);
  OK(stretto_probe(comm, STRETTO_I16, previous, 5, &flag, NULL));
  CHECK(!flag);
  while (!flag) OK(stretto_test(request, &flag, NULL));
  CHECK(calls == 1 && stretto_start(request) == STRETTO_INVALID_ARGUMENT);
  stretto_request_free(request);
  OK(stretto_recv(comm, got, 2, STRETTO_I32, previous, 4, NULL, &request));
  OK(stretto_wait(request, &status));
  CHECK(got[0] == next && status.count == 2);
  stretto_request_free(request);

  OK(stretto_stream_put(comm, &rank, 1, STRETTO_I32, next, 0, NULL));
  OK(stretto_reduce_stream(comm, 0, NULL, 1, 1, STRETTO_I32, stretto_builtin(STRETTO_SUM), 0,
                           NULL));
  if (rank == 0) OK(stretto_pull(comm, got, 1, STRETTO_I32, 1, NULL));
  CHECK(rank != 0 || got[0] == 3);
  return 0;
}

static int views_and_communicators(stretto_comm* comm, int rank) {
  stretto_comm* narrow = NULL;
  stretto_comm* repeated = NULL;
  stretto_request* request = NULL;
  void* memory = NULL;
  OK(stretto_allocate(comm, sizeof(float), &memory));
  float* value = memory;
  *value = 1.001F;
  OK(stretto_compressed(comm, STRETTO_BF16, &narrow));
  OK(stretto_persistent(narrow, &repeated));
  const stretto_operator doubled = {STRETTO_SCALED_SUM, 2, NULL, NULL};
  OK(stretto_all_reduce(repeated, value, value, 1, STRETTO_F32, doubled, &request));
  for (int run = 0; run < 2; ++run) OK(stretto_start(request) || stretto_wait(request, NULL));
  CHECK(*value == 36.0F);
  stretto_request_free(request);
  stretto_comm_free(narrow);
  stretto_comm_free(repeated);
  OK(stretto_free(memory));
  CHECK(stretto_free(&rank) == STRETTO_INVALID_ARGUMENT);

  stretto_comm* made[4] = {NULL};
  OK(stretto_split(comm, rank - 1, 0, &made[0]));
  CHECK(stretto_size(made[0]) == (rank == 0 ? -1 : 1));
  OK(stretto_split_by_host(comm, &made[1]));
  OK(stretto_duplicate(made[1], &made[2]));
  if (rank == 1) stretto_abort(made[2], "on purpose");
  CHECK(stretto_barrier(made[2], NULL) == STRETTO_ABORTED);
  CHECK(strstr(stretto_last_error(), "on purpose"));
  OK(stretto_shrink(made[2], &made[3]));
  OK(stretto_barrier(made[3], NULL));
  CHECK(!strcmp(stretto_transport_name(made[3]), "shm") &&
        !strcmp(stretto_last_algorithm(made[3]), "eager"));
  for (int i = 0; i < 4; ++i) stretto_comm_free(made[i]);
  return 0;
}

static int exact_sums(stretto_comm* comm, int rank) {
  const stretto_operator sum = stretto_builtin(STRETTO_SUM);
  const double terms[ranks] = {1e300, 3, -1e300};
  const float factors[2] = {0x1p100F, 0x1p-100F};
  double wide = 0;
  float narrow = 0;
  OK(stretto_exact_sum(comm, &terms[rank], 1, STRETTO_F64, &wide));
  OK(stretto_exact_dot(comm, &factors[0], &factors[1], rank == 0 ? 0 : 1, STRETTO_F32, &narrow));
  CHECK(wide == 3 && narrow == 2);
  stretto_exact_accumulator sums[2] = {0};
  OK(stretto_exact_add(&sums[0], &terms[rank], 1, STRETTO_F64));
  OK(stretto_exact_add_products(&sums[1], &factors[0], &factors[1], 1, STRETTO_F32));
  OK(stretto_all_reduce(comm, sums, sums, 2, STRETTO_EXACT_ACCUMULATOR, sum, NULL));
  OK(stretto_exact_merge(&sums[0], &sums[1]));
  OK(stretto_exact_round(&sums[0], STRETTO_F32, &narrow));
  CHECK(narrow == 6);
  CHECK(stretto_exact_sum(comm, &rank, 1, STRETTO_I32, &wide) == STRETTO_INVALID_ARGUMENT &&
        strstr(stretto_last_error(), "not i32"));
  CHECK(stretto_exact_dot(comm, terms, NULL, 1, STRETTO_F64, &wide) == STRETTO_INVALID_ARGUMENT);
  CHECK(stretto_exact_sum(comm, terms, 1, STRETTO_F64, NULL) == STRETTO_INVALID_ARGUMENT);
  return 0;
}

static int for_solvers(stretto_comm* comm, int rank) {
  struct {
    double value;
    int64_t place;
  } best = {rank > 0, 10 - rank};
  double number[2] = {1, rank};
  stretto_request* requests[4] = {NULL};
  OK(stretto_all_reduce(comm, &best, &best, 1, STRETTO_F64_WITH_PLACE, stretto_builtin(STRETTO_MAX),
                        &requests[0]));
  OK(stretto_all_reduce(comm, number, number, 1, STRETTO_COMPLEX_F64, stretto_builtin(STRETTO_SUM),
                        &requests[1]));
  OK(stretto_wait_all(requests, 4));
  CHECK(best.place == 8 && number[0] == 3 && number[1] == 3);
  /* With no operator to need it, ranks may name such a type or give only its size. */
  OK(stretto_bcast(comm, number, 1, rank == 0 ? STRETTO_COMPLEX_F64 : STRETTO_BYTES(16), 0, NULL));
  OK(stretto_recv(comm, number, 2, STRETTO_F64, STRETTO_NULL_RANK, 0, NULL, &requests[3]));
  size_t index = 0;
  stretto_status status;
  OK(stretto_wait_any(requests + 2, 2, &index, &status));
  CHECK(index == 1 && status.source == STRETTO_NULL_RANK && status.count == 0);
  OK(stretto_wait_any(requests + 2, 2, &index, NULL));
  CHECK(index == 2);
  for (int i = 0; i < 4; ++i) stretto_request_free(requests[i]);
  return 0;
}

static int body(stretto_comm* comm, void* context) {
  (void)context;
  const int rank = stretto_rank(comm);
  return fixed_counts(comm, rank) || variable_counts(comm, rank) ||
                 messages_and_requests(comm, rank) || views_and_communicators(comm, rank) ||
                 exact_sums(comm, rank) || for_solvers(comm, rank)
             ? -1
             : 0;
}

static int gather_alone(const void* mine, void* all, size_t bytes, void* code) {
  memcpy(all, mine, bytes);
  return *(int*)code;
}

static int creation_and_misuse(void) {
  stretto_comm* comms[2] = {NULL};
  const stretto_options bad = {.order = "sideways"};
  int code = 0;
  CHECK(stretto_world(&bad, comms) == STRETTO_INVALID_ARGUMENT &&
        strstr(stretto_last_error(), "fixed, any"));
  OK(stretto_world(NULL, comms));
  CHECK(stretto_bcast(comms[0], &code, 1, 99, 0, NULL) == STRETTO_INVALID_ARGUMENT);
  CHECK(stretto_barrier(NULL, NULL) == STRETTO_INVALID_ARGUMENT);
  stretto_comm_free(comms[0]);
  OK(stretto_bootstrap(0, 1, gather_alone, &code, NULL, comms));
  stretto_comm_free(comms[0]);
  code = 9;
  CHECK(stretto_bootstrap(0, 1, gather_alone, &code, NULL, comms) == STRETTO_SYSTEM && !comms[0]);
  OK(stretto_make_thread_comms(2, NULL, comms));
  CHECK(stretto_rank(comms[1]) == 1);
  stretto_comm_free(comms[0]);
  stretto_comm_free(comms[1]);

  double values[2] = {1, 2};
  void* const replicas[2] = {&values[0], &values[1]};
  OK(stretto_all_reduce_replicas(replicas, 2, 1, STRETTO_F64, stretto_builtin(STRETTO_AVERAGE)));
  CHECK(values[0] == 1.5 && values[1] == 1.5);
  return 0;
}

int main(void) {
  const stretto_options options = {.transport = "shm", .timeout = "60", .progress_thread = "0"};
  OK(stretto_run_threads(ranks, body, NULL, &options));
  return creation_and_misuse();
}
