/* The table that a transport implements. docs/writing-a-transport.md is the guide.
 *
 * A transport carries messages between ranks. The library matches tags, checks signatures, keeps
 * deadlines and builds every collective from those messages. A transport may also run whole
 * collectives itself, through a team.
 *
 * Calls on one endpoint never overlap, except where a function says "any thread". Only `open`,
 * `team_open`, `sleep`, `leave`, `cancel`, `team_abort` and a meeting's `visit` may block. */
#ifndef STRETTO_TRANSPORT_H
#define STRETTO_TRANSPORT_H

#include <stddef.h>
#include <stdint.h>

#include "stretto/codes.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The library also loads tables of version 1, which end before `size`. */
#define STRETTO_TRANSPORT_VERSION 2

typedef enum stretto_result {
  STRETTO_DONE = 0,
  STRETTO_ADVANCED = 1, /* Not finished, but something moved. */
  STRETTO_STALLED = 2,  /* Not finished, and waiting for a peer. */
  STRETTO_FAILED = 3,   /* Call `explain` first. */
  STRETTO_DECLINED = 4, /* team_run: every rank leaves this call to a schedule. */
  STRETTO_DIFFERS = 5,  /* team_run: signatures differ, and the report says how. */
  STRETTO_REVOKED = 6   /* team_run: a member has called team_abort. */
} stretto_result;

/* The library's header for a message. Deliver it unchanged. */
typedef struct stretto_envelope {
  uint64_t words[5];
} stretto_envelope;

/* The ranks that are opening an endpoint or a team. Valid during that call only. */
typedef struct stretto_roster {
  int rank;
  int size;
  void* context;
  /* Fills `all` with `bytes` bytes from each rank. Fails on every rank once one rank's open has
   * failed, so a transport just returns on its first error. */
  stretto_result (*all_gather)(void* context, const void* mine, void* all, size_t bytes);
  /* MPI_Comm_c2f of an MPI communicator with the same ranks, or null. */
  const int* mpi_communicator;
  /* The communicator's settings. With `any_order`, built-in operators may combine ranks in any
   * order. A timeout of 0 is none. */
  int any_order;
  double timeout_seconds;
} stretto_roster;

/* The library's side of an endpoint. It outlives the endpoint, and never calls back into it. */
typedef struct stretto_host {
  void* context;
  /* Call the next three from `progress` only.
   *
   * A message has come. Call in the order in which `peer` sent. Either `offer` is null and `data`
   * is readable during the call, or the library later passes `offer` to `receive`. */
  void (*arrived)(void* context, int peer, const stretto_envelope* envelope, const void* data,
                  size_t bytes, void* offer);
  /* A send or receive that did not return STRETTO_DONE has finished with its buffer. */
  void (*completed)(void* context, void* transfer);
  /* Nothing more will come from `peer`. A death fails every communicator that holds it; any other
   * loss fails only calls that need it. `cause` may be null for a peer that called `leave`. */
  void (*lost)(void* context, int peer, int has_died, const char* cause);
  /* Gives the cause of the STRETTO_FAILED that this thread is about to return. */
  void (*explain)(const char* cause);
} stretto_host;

/* What all ranks must agree on in a collective. It has no padding: compare it with memcmp.
 *
 * From version 2, a team may hold only some of a communicator's ranks, and run stages of its
 * collectives. In a stage `count` and `call` are only to be compared, and so is `detail` unless the
 * type is opaque or the sum is scaled. */
typedef struct stretto_signature {
  uint64_t count;
  uint32_t call;   /* Counts a communicator's collectives from 1. */
  uint32_t detail; /* An opaque element's size, or a scaled sum's factor as a float. */
  int32_t root;
  uint8_t kind; /* stretto_kind */
  uint8_t type; /* stretto_type */
  uint8_t op;   /* stretto_op */
  uint8_t wire; /* The stretto_type that travels. */
} stretto_signature;

/* A range of a buffer, in elements. */
typedef struct stretto_block {
  size_t offset;
  size_t count;
} stretto_block;

/* One collective call. A buffer that this rank does not use is null. The two are disjoint, or the
 * same, or the shorter is this rank's block of the longer; reduce_scatter may also write to the
 * first block of its input. */
typedef struct stretto_collective {
  stretto_signature signature;
  const void* input;
  void* output;
  size_t count; /* Elements in a block. It need not be signature.count. */
  size_t element_bytes;
  /* Combines one source from each rank in the promised order, and stores the result in every
   * target; a target may be a source. In a scan the sources are those of the first ranks, as many
   * as the result covers. The first `streaming` targets bypass the cache. It fails if a user's
   * operator throws. */
  stretto_result (*reduce)(const struct stretto_collective* self, const void* const* sources,
                           size_t source_count, void* const* targets, size_t target_count,
                           size_t count, size_t streaming);
  /* The name of an algorithm that all ranks prefer, or null. Decline one that is not yours. */
  const char* algorithm;

  /* From version 2. */

  /* In a _v form: one for each rank, if this rank's buffer holds a block for each. Otherwise null,
   * and `count` is the length of its only block. */
  const stretto_block* input_blocks;
  const stretto_block* output_blocks;
  /* A partial result has combined some ranks, and has been neither rounded nor divided. Its
   * elements take this many bytes. */
  size_t partial_bytes;
  /* `reduce`, for a subtree of the promised order. With exactly two sources, bit i of
   * `partial_sources` says that source i is a partial result. */
  stretto_result (*reduce_partial)(const struct stretto_collective* self,
                                   const void* const* sources, size_t source_count,
                                   unsigned partial_sources, void* target, int is_target_partial,
                                   size_t count);
  /* Null unless this is a _v form with a buffer in GPU memory. Then only this and `reduce` may
   * touch the buffers. */
  stretto_result (*copy)(const struct stretto_collective* self, void* to, const void* from,
                         size_t bytes);
} stretto_collective;

#define STRETTO_NOTE_BYTES 224

/* A collective on GPU buffers, which the library runs itself once the members have met. */
typedef struct stretto_meeting {
  const void* note; /* For every member to see, aligned to 8 bytes. */
  size_t note_bytes;
  void* context;
  /* Gets each member's note, and may touch their memory. Returns STRETTO_DONE, _DECLINED or
   * _FAILED; or _ADVANCED to be called again, unless the team has been aborted by then. */
  stretto_result (*visit)(void* context, const void* const* notes);
} stretto_meeting;

typedef struct stretto_report {
  const char* algorithm; /* With STRETTO_DONE: a static string. */
  int peer;              /* With STRETTO_DIFFERS: the team rank that sent `theirs`. */
  stretto_signature ours;
  stretto_signature theirs;
} stretto_report;

typedef stretto_result (*stretto_team_routine)(void* team, const stretto_collective* collective,
                                               stretto_report* report);

typedef struct stretto_transport {
  uint32_t version; /* STRETTO_TRANSPORT_VERSION */
  const char* name;
  size_t eager_bytes; /* The longest message worth sending before its receive is posted. */
  double latency_seconds;
  double bytes_per_second;
  /* Set if a send that has completed may still need `progress` to reach its peer. The library then
   * also calls that from a thread of its own, every few milliseconds. */
  int needs_idle_progress;

  /* Collective over the roster. */
  stretto_result (*open)(const stretto_host* host, const stretto_roster* roster, void** endpoint);
  /* Frees the endpoint. Needs no peer. */
  void (*close)(void* endpoint);
  /* Starts a message to another rank; the envelope is valid during the call only. Unless `eager`,
   * prefer to deliver an offer, so that the receiver need not store the data. */
  stretto_result (*send)(void* endpoint, int peer, const stretto_envelope* envelope,
                         const void* data, size_t bytes, int eager, void* transfer);
  /* Moves messages and calls the host. Returns STRETTO_ADVANCED, _STALLED or _FAILED. */
  stretto_result (*progress)(void* endpoint);
  /* On return the transport no longer touches the transfer's buffer, and never completes it. */
  void (*cancel)(void* endpoint, void* transfer);

  /* Every function below may be null. */

  /* Fetches all of an offered message. If `transfer` is null, forgets the offer instead, and the
   * send should not complete. */
  stretto_result (*receive)(void* endpoint, void* offer, void* data, void* transfer);
  /* The last use of the endpoint but for `release` and `close`: flush, and tell the peers. */
  void (*leave)(void* endpoint);
  /* Looks for dead peers. Called every few milliseconds of a long wait. */
  void (*check_peers)(void* endpoint);
  /* The lowest rank that `rank` can reach. Null: every rank reaches every other. A transport with
   * islands joins the ranks of a host, and must also carry a rank's messages to itself. */
  int (*island)(void* endpoint, int rank);

  /* `arm`, one more `progress`, then `sleep`, which any thread may call: it returns early if
   * something has happened since `arm`. */
  void (*arm)(void* endpoint);
  void (*sleep)(void* endpoint, int64_t nanoseconds);

  /* With `island`: zeroed, page-aligned memory that peers use without a copy, or null on failure.
   * Any thread. */
  void* (*allocate)(void* endpoint, size_t bytes);
  void (*release)(void* endpoint, void* memory, size_t bytes);

  /* A team runs one communicator's collectives, one at a time. Any thread may call these, while
   * the endpoint or other teams are in use. `members` gives each team rank's endpoint rank. */
  stretto_result (*team_open)(void* endpoint, const stretto_roster* roster, const int* members,
                              void** team);
  void (*team_close)(void* team);
  /* Called again with an equal collective while it returns STRETTO_ADVANCED or _STALLED. */
  stretto_result (*team_run)(void* team, const stretto_collective* collective,
                             stretto_report* report);
  /* Whether the stalled collective waits for this team rank. */
  int (*team_awaits)(void* team, int rank);
  /* May overlap team_run. On return no peer touches this rank's own memory. */
  void (*team_abort)(void* team);
  /* Called in place of team_run, and repeated like it. If all members call it, each is visited, and
   * it is done when all visits are. It is declined if a visit is, or if some member calls team_run
   * instead; that member must notice nothing. Null: GPU buffers go through the host. */
  stretto_result (*team_meet)(void* team, const stretto_collective* collective,
                              const stretto_meeting* meeting, stretto_report* report);

  /* From version 2. Later entries will be added at the end, and taken as null in a shorter table.
   */

  /* sizeof(stretto_transport). With 0 the table is read as one of version 1. */
  size_t size;
  /* The names that STRETTO_ALGORITHM may give for the team's algorithms, ending with a null. */
  const char* const* algorithms;
  /* `send`, for an eager message, if it can end at once. Otherwise it sends nothing, and returns
   * STRETTO_STALLED. */
  stretto_result (*try_send)(void* endpoint, int peer, const stretto_envelope* envelope,
                             const void* data, size_t bytes);
  /* Returns what to call in place of team_run for every collective that differs from this one only
   * in its number, buffers and blocks; or null, on all ranks alike, to leave those to a schedule.
   * It may overlap team_run. Without this entry a team is not offered the _v forms. */
  stretto_team_routine (*team_prepare)(void* team, const stretto_collective* collective);
  /* The library knows that this team rank has made other calls than this one. Returns
   * STRETTO_DIFFERS with the first that differs, or STRETTO_DONE. It may overlap team_run. */
  stretto_result (*team_compare)(void* team, int rank, stretto_report* report);
  /* This rank has finished all its calls. Returns STRETTO_DIFFERS if it can now tell that some rank
   * made other calls; a call that one of the two never made is reported as number 0. */
  stretto_result (*team_leave)(void* team, stretto_report* report);
  /* An interface beyond this table, or null if the name is unknown. */
  void* (*extension)(void* endpoint, const char* name);
} stretto_transport;

/* The one symbol that a transport module exports. */
STRETTO_EXPORT const stretto_transport* stretto_transport_table(void);

#ifdef __cplusplus
}
#endif

#endif
