/* The C API. Each function does what its C++ namesake does; docs/c-api.md lists the differences.
 *
 * Functions return STRETTO_OK or another stretto_code, and stretto_last_error gives the message.
 * A buffer may be in GPU memory. An operation blocks if its `request` is null, and otherwise stores
 * a request there. */
#ifndef STRETTO_STRETTO_H
#define STRETTO_STRETTO_H

#include <stddef.h>
#include <stdint.h>

#include "stretto/codes.h"

#ifdef __cplusplus
extern "C" {
#endif

#define STRETTO_ANY_SOURCE (-1)
#define STRETTO_ANY_TAG (-1)

typedef struct stretto_comm stretto_comm;
typedef struct stretto_request stretto_request;

/* A stretto_type, or STRETTO_BYTES(n) for a user's type of n bytes. */
typedef uint64_t stretto_datatype;
#define STRETTO_BYTES(n) ((stretto_datatype)(n) << 8 | STRETTO_OPAQUE)

typedef struct stretto_operator {
  enum stretto_op op;
  double factor; /* For STRETTO_SCALED_SUM and STRETTO_WEIGHTED_SUM. */
  /* For STRETTO_USER_OP: sets left[i] to the combination of left[i] and right[i]. */
  void (*function)(void* left, const void* right, size_t count, void* context);
  void* context; /* For that function. For STRETTO_WEIGHTED_SUM_AT, the weight's address. */
} stretto_operator;

static inline stretto_operator stretto_builtin(enum stretto_op op) {
  const stretto_operator result = {op, 1, NULL, NULL}; /* NOLINT(modernize-use-nullptr) */
  return result;
}

typedef struct stretto_status {
  int source;
  int tag;
  size_t count;
} stretto_status;

/* One entry for each rank, in elements. With null offsets the blocks lie end to end. */
typedef struct stretto_blocks {
  const size_t* counts;
  const size_t* offsets;
} stretto_blocks;

/* Each string is spelled as its STRETTO_* variable is, and comes from that variable if it is null.
 */
typedef struct stretto_options {
  const char* transport;
  const char* algorithm;
  const char* order;
  const char* timeout;
  const char* progress_thread;
  const char* tuning;
  const char* trace;
  /* May be null. A positive result keeps the thread from sleeping, and a negative one aborts. */
  int (*while_waiting)(void* context);
  void* context;
  void* reserved[7]; /* Null. Later options go here, so programs need not be compiled again. */
} stretto_options;

/* The message of this thread's last failure. */
STRETTO_EXPORT const char* stretto_last_error(void);

/* Communicators. Options may be null. Callbacks return 0 for success. */

STRETTO_EXPORT int stretto_world(const stretto_options* options, stretto_comm** comm);
/* `mpi_comm` is MPI_Comm_c2f of the communicator. */
STRETTO_EXPORT int stretto_adopt(int mpi_comm, const stretto_options* options, stretto_comm** comm);
STRETTO_EXPORT int stretto_bootstrap(
    int rank, int size, int (*all_gather)(const void* mine, void* all, size_t bytes, void* context),
    void* context, const stretto_options* options, stretto_comm** comm);
STRETTO_EXPORT int stretto_run_threads(int size, int (*body)(stretto_comm* comm, void* context),
                                       void* context, const stretto_options* options);
STRETTO_EXPORT int stretto_make_thread_comms(int size, const stretto_options* options,
                                             stretto_comm** comms);
/* A negative color gives a null communicator. */
STRETTO_EXPORT int stretto_split(stretto_comm* comm, int color, int key, stretto_comm** part);
STRETTO_EXPORT int stretto_split_by_host(stretto_comm* comm, stretto_comm** part);
STRETTO_EXPORT int stretto_duplicate(stretto_comm* comm, stretto_comm** copy);
STRETTO_EXPORT int stretto_shrink(stretto_comm* comm, stretto_comm** survivors);
/* Further handles to the same communicator, freed like it. Operations on the first make persistent
 * requests; on the second, floats travel as `wire`; on the third, each follows the work on a
 * hipStream_t or cudaStream_t. */
STRETTO_EXPORT int stretto_persistent(stretto_comm* comm, stretto_comm** view);
STRETTO_EXPORT int stretto_compressed(stretto_comm* comm, enum stretto_type wire,
                                      stretto_comm** view);
STRETTO_EXPORT int stretto_on_device_stream(stretto_comm* comm, void* stream, stretto_comm** view);
STRETTO_EXPORT int stretto_set_timeout(stretto_comm* comm, double seconds);
STRETTO_EXPORT void stretto_abort(stretto_comm* comm, const char* reason);
STRETTO_EXPORT void stretto_comm_free(stretto_comm* comm);

/* The enqueued form. This is collective, and gives a handle to a new DeviceCommunicator. Operations
 * on it take a null request, and are enqueued on the default stream, or on that of a view from
 * stretto_on_device_stream. Abort and the timeout apply to it alone; splits are those of `comm`. */
STRETTO_EXPORT int stretto_enqueuing(stretto_comm* comm, int device, stretto_comm** enqueuing);
STRETTO_EXPORT int stretto_check(stretto_comm* enqueuing);
STRETTO_EXPORT int stretto_finish(stretto_comm* enqueuing);
STRETTO_EXPORT int stretto_abandon(stretto_comm* enqueuing);
STRETTO_EXPORT int stretto_batch_begin(void);
STRETTO_EXPORT int stretto_batch_end(void);

/* These give -1 or "" for a null communicator. */
STRETTO_EXPORT int stretto_rank(const stretto_comm* comm);
STRETTO_EXPORT int stretto_size(const stretto_comm* comm);
STRETTO_EXPORT int stretto_is_majority(const stretto_comm* comm);
STRETTO_EXPORT const char* stretto_transport_name(const stretto_comm* comm);
STRETTO_EXPORT const char* stretto_last_algorithm(const stretto_comm* comm);

STRETTO_EXPORT int stretto_allocate(stretto_comm* comm, size_t bytes, void** memory);
STRETTO_EXPORT int stretto_free(void* memory);

/* Requests. One stays valid until it is freed, which waits for it. A status may be null. */

STRETTO_EXPORT int stretto_test(stretto_request* request, int* is_finished, stretto_status* status);
STRETTO_EXPORT int stretto_wait(stretto_request* request, stretto_status* status);
/* These pass over null entries. The second sets `index` even if that request has failed, and to
 * `count` once it has reported them all. */
STRETTO_EXPORT int stretto_wait_all(stretto_request** requests, size_t count);
STRETTO_EXPORT int stretto_wait_any(stretto_request** requests, size_t count, size_t* index,
                                    stretto_status* status);
STRETTO_EXPORT int stretto_then(stretto_request* request, void (*continuation)(void* context),
                                void* context);
STRETTO_EXPORT int stretto_start(stretto_request* request);
STRETTO_EXPORT void stretto_request_free(stretto_request* request);

/* Messages. Only a blocking call fills its `status`. */

STRETTO_EXPORT int stretto_send(stretto_comm* comm, const void* data, size_t count,
                                stretto_datatype type, int peer, int tag,
                                stretto_request** request);
STRETTO_EXPORT int stretto_recv(stretto_comm* comm, void* data, size_t count, stretto_datatype type,
                                int peer, int tag, stretto_status* status,
                                stretto_request** request);
STRETTO_EXPORT int stretto_send_recv(stretto_comm* comm, const void* in, size_t in_count,
                                     int destination, int send_tag, void* out, size_t out_count,
                                     int source, int recv_tag, stretto_datatype type,
                                     stretto_status* status, stretto_request** request);
/* Waits for a message unless `is_found` is given. */
STRETTO_EXPORT int stretto_probe(stretto_comm* comm, stretto_datatype type, int peer, int tag,
                                 int* is_found, stretto_status* status);

/* Collectives. `count` is the length of one rank's block. */

STRETTO_EXPORT int stretto_barrier(stretto_comm* comm, stretto_request** request);
STRETTO_EXPORT int stretto_bcast(stretto_comm* comm, void* data, size_t count,
                                 stretto_datatype type, int root, stretto_request** request);
STRETTO_EXPORT int stretto_scatter(stretto_comm* comm, const void* in, void* out, size_t count,
                                   stretto_datatype type, int root, stretto_request** request);
STRETTO_EXPORT int stretto_gather(stretto_comm* comm, const void* in, void* out, size_t count,
                                  stretto_datatype type, int root, stretto_request** request);
STRETTO_EXPORT int stretto_all_gather(stretto_comm* comm, const void* in, void* out, size_t count,
                                      stretto_datatype type, stretto_request** request);
STRETTO_EXPORT int stretto_all_to_all(stretto_comm* comm, const void* in, void* out, size_t count,
                                      stretto_datatype type, stretto_request** request);
STRETTO_EXPORT int stretto_reduce(stretto_comm* comm, const void* in, void* out, size_t count,
                                  stretto_datatype type, stretto_operator op, int root,
                                  stretto_request** request);
STRETTO_EXPORT int stretto_reduce_scatter(stretto_comm* comm, const void* in, void* out,
                                          size_t count, stretto_datatype type, stretto_operator op,
                                          stretto_request** request);
STRETTO_EXPORT int stretto_all_reduce(stretto_comm* comm, const void* in, void* out, size_t count,
                                      stretto_datatype type, stretto_operator op,
                                      stretto_request** request);
STRETTO_EXPORT int stretto_scan(stretto_comm* comm, const void* in, void* out, size_t count,
                                stretto_datatype type, stretto_operator op,
                                stretto_request** request);
STRETTO_EXPORT int stretto_exclusive_scan(stretto_comm* comm, const void* in, void* out,
                                          size_t count, stretto_datatype type, stretto_operator op,
                                          stretto_request** request);

STRETTO_EXPORT int stretto_scatter_v(stretto_comm* comm, const void* in, stretto_blocks in_blocks,
                                     void* out, size_t out_count, stretto_datatype type, int root,
                                     stretto_request** request);
STRETTO_EXPORT int stretto_gather_v(stretto_comm* comm, const void* in, size_t in_count, void* out,
                                    stretto_blocks out_blocks, stretto_datatype type, int root,
                                    stretto_request** request);
STRETTO_EXPORT int stretto_all_gather_v(stretto_comm* comm, const void* in, size_t in_count,
                                        void* out, stretto_blocks out_blocks, stretto_datatype type,
                                        stretto_request** request);
STRETTO_EXPORT int stretto_all_to_all_v(stretto_comm* comm, const void* in,
                                        stretto_blocks in_blocks, void* out,
                                        stretto_blocks out_blocks, stretto_datatype type,
                                        stretto_request** request);
STRETTO_EXPORT int stretto_reduce_scatter_v(stretto_comm* comm, const void* in,
                                            stretto_blocks in_blocks, void* out, size_t out_count,
                                            stretto_datatype type, stretto_operator op,
                                            stretto_request** request);

/* Exact sums. `type` is STRETTO_F64 or STRETTO_F32, for the terms and for the result. */

STRETTO_EXPORT int stretto_exact_sum(stretto_comm* comm, const void* terms, size_t count,
                                     stretto_datatype type, void* result);
STRETTO_EXPORT int stretto_exact_dot(stretto_comm* comm, const void* x, const void* y, size_t count,
                                     stretto_datatype type, void* result);

/* Empty if all zeros. Reductions take arrays of it as STRETTO_EXACT_ACCUMULATOR. */
typedef struct stretto_exact_accumulator {
  int64_t words[STRETTO_EXACT_WORDS];
} stretto_exact_accumulator;

STRETTO_EXPORT int stretto_exact_add(stretto_exact_accumulator* accumulator, const void* terms,
                                     size_t count, stretto_datatype type);
STRETTO_EXPORT int stretto_exact_add_products(stretto_exact_accumulator* accumulator, const void* x,
                                              const void* y, size_t count, stretto_datatype type);
STRETTO_EXPORT int stretto_exact_merge(stretto_exact_accumulator* accumulator,
                                       const stretto_exact_accumulator* other);
STRETTO_EXPORT int stretto_exact_round(const stretto_exact_accumulator* accumulator,
                                       stretto_datatype type, void* result);

/* Local. */

STRETTO_EXPORT int stretto_copy(stretto_comm* comm, const void* in, void* out, size_t count,
                                stretto_datatype type, stretto_request** request);
STRETTO_EXPORT int stretto_combine(stretto_comm* comm, const void* left, const void* right,
                                   void* out, size_t count, stretto_datatype type,
                                   stretto_operator op, stretto_request** request);
STRETTO_EXPORT int stretto_all_reduce_replicas(void* const* replicas, size_t replica_count,
                                               size_t count, stretto_datatype type,
                                               stretto_operator op);

/* Streams. To push, put to this rank. */

STRETTO_EXPORT int stretto_stream_put(stretto_comm* comm, const void* data, size_t count,
                                      stretto_datatype type, int peer, int stream,
                                      stretto_request** request);
STRETTO_EXPORT int stretto_pull(stretto_comm* comm, void* data, size_t count, stretto_datatype type,
                                int stream, stretto_request** request);
/* The result goes to `out` if `out_stream` is -1. */
STRETTO_EXPORT int stretto_reduce_stream(stretto_comm* comm, int in_stream, void* out,
                                         int out_stream, size_t count, stretto_datatype type,
                                         stretto_operator op, int root, stretto_request** request);

#ifdef __cplusplus
}
#endif

#endif
