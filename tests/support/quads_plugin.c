/* A transport of table version 2, for ranks that are threads of one process. Every four ranks are
 * an island, and its team runs all_reduce alone. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <stretto/transport.h>
#include <string.h>

enum { island_ranks = 4, most_ranks = 8 };

typedef struct Message {
  struct Message* next;
  int sender;
  stretto_envelope envelope;
  size_t bytes;
  char data[];
} Message;

/* What the ranks of an endpoint, or of a team, have in common. */
typedef struct Hub {
  atomic_int holders;
  Message* inboxes[most_ranks];
  const void* inputs[most_ranks];
  atomic_uint steps[most_ranks]; /* Two for each call: input shown, and all inputs read. */
} Hub;

/* One rank's endpoint or team. */
typedef struct Member {
  Hub* hub;
  const stretto_host* host;
  int rank;
  int size;
  unsigned calls_ended;
  void* result;
} Member;

static pthread_mutex_t inboxes_mutex = PTHREAD_MUTEX_INITIALIZER;

static void* zeroed(size_t bytes) {
  void* memory = calloc(1, bytes + 1);
  if (memory == NULL) abort();
  return memory;
}

static stretto_result join(const stretto_host* host, const stretto_roster* roster, void** joined) {
  if (roster->size > most_ranks) {
    host->explain("too many ranks");
    return STRETTO_FAILED;
  }
  void* own = zeroed(sizeof(Hub));
  atomic_init(&((Hub*)own)->holders, roster->size);
  void* all[most_ranks];
  const stretto_result result = roster->all_gather(roster->context, &own, all, sizeof own);
  if (result != STRETTO_DONE || roster->rank != 0) free(own);
  if (result != STRETTO_DONE) return result;
  Member* self = zeroed(sizeof *self);
  *self = (Member){.hub = all[0], .host = host, .rank = roster->rank, .size = roster->size};
  *joined = self;
  return STRETTO_DONE;
}

static void part(void* member) {
  Member* self = member;
  if (atomic_fetch_sub(&self->hub->holders, 1) == 1) {
    for (int rank = 0; rank < self->size; ++rank) {
      for (Message *message = self->hub->inboxes[rank], *next; message != NULL; message = next) {
        next = message->next;
        free(message);
      }
    }
    free(self->hub);
  }
  free(self->result);
  free(self);
}

static stretto_result send_copy(void* endpoint, int peer, const stretto_envelope* envelope,
                                const void* data, size_t bytes, int eager, void* transfer) {
  (void)eager, (void)transfer;
  Member* self = endpoint;
  Message* message = zeroed(sizeof *message + bytes);
  message->sender = self->rank;
  message->envelope = *envelope;
  message->bytes = bytes;
  if (bytes != 0) memcpy(message->data, data, bytes);
  pthread_mutex_lock(&inboxes_mutex);
  Message** end = &self->hub->inboxes[peer];
  while (*end != NULL) end = &(*end)->next;
  *end = message;
  pthread_mutex_unlock(&inboxes_mutex);
  return STRETTO_DONE;
}

static stretto_result progress(void* endpoint) {
  Member* self = endpoint;
  pthread_mutex_lock(&inboxes_mutex);
  Message* message = self->hub->inboxes[self->rank];
  if (message != NULL) self->hub->inboxes[self->rank] = message->next;
  pthread_mutex_unlock(&inboxes_mutex);
  if (message == NULL) return STRETTO_STALLED;
  self->host->arrived(self->host->context, message->sender, &message->envelope, message->data,
                      message->bytes, NULL);
  free(message);
  return STRETTO_ADVANCED;
}

static void cancel(void* endpoint, void* transfer) { (void)endpoint, (void)transfer; }

static int island(void* endpoint, int rank) {
  (void)endpoint;
  return rank - rank % island_ranks;
}

static stretto_result team_open(void* endpoint, const stretto_roster* roster, const int* members,
                                void** team) {
  (void)members;
  return join(((Member*)endpoint)->host, roster, team);
}

static int team_awaits(void* team, int rank) {
  const Member* self = team;
  return atomic_load(&self->hub->steps[rank]) < atomic_load(&self->hub->steps[self->rank]);
}

static void team_abort(void* team) { (void)team; }

typedef stretto_result (*Reducer)(const Member* self, const stretto_collective* call);

static stretto_result at_once(const Member* self, const stretto_collective* call) {
  return call->reduce(call, self->hub->inputs, self->size, &self->result, 1, call->count, 0);
}

/* The promised tree of three or four ranks, one node at a time. */
static stretto_result by_subtrees(const Member* self, const stretto_collective* call) {
  const void* const* inputs = self->hub->inputs;
  const size_t bytes = call->count * call->partial_bytes;
  char* partials = zeroed(2 * bytes);
  const int has_two_pairs = self->size == 4;
  const void* halves[] = {partials, has_two_pairs ? partials + bytes : inputs[2]};
  stretto_result result = call->reduce_partial(call, inputs, 2, 0, partials, 1, call->count);
  if (result == STRETTO_DONE && has_two_pairs)
    result = call->reduce_partial(call, inputs + 2, 2, 0, partials + bytes, 1, call->count);
  if (result == STRETTO_DONE) {
    result =
        call->reduce_partial(call, halves, 2, has_two_pairs ? 3 : 1, self->result, 0, call->count);
  }
  free(partials);
  return result;
}

static stretto_result all_reduce(Member* self, const stretto_collective* call, Reducer reduce) {
  atomic_uint* steps = &self->hub->steps[self->rank];
  const unsigned step = atomic_load(steps) - 2 * self->calls_ended;
  for (int rank = 0; rank < self->size; ++rank) {
    if (team_awaits(self, rank)) return STRETTO_STALLED;
  }
  const size_t bytes = call->count * call->element_bytes;
  if (step == 0) {
    self->hub->inputs[self->rank] = call->input;
  } else if (step == 1) {
    free(self->result);
    self->result = zeroed(bytes);
    if (reduce(self, call) != STRETTO_DONE) return STRETTO_FAILED;
  } else {
    if (bytes != 0) memcpy(call->output, self->result, bytes);
    ++self->calls_ended;
    return STRETTO_DONE;
  }
  atomic_fetch_add(steps, 1);
  return STRETTO_ADVANCED;
}

static stretto_result run_at_once(void* team, const stretto_collective* call,
                                  stretto_report* report) {
  report->algorithm = "at_once";
  return all_reduce(team, call, at_once);
}

static stretto_result run_subtrees(void* team, const stretto_collective* call,
                                   stretto_report* report) {
  report->algorithm = "subtrees";
  return all_reduce(team, call, by_subtrees);
}

/* Its report shows that the library has not used team_prepare. */
static stretto_result team_run(void* team, const stretto_collective* call, stretto_report* report) {
  if (call->signature.kind != STRETTO_ALL_REDUCE) return STRETTO_DECLINED;
  report->algorithm = "unprepared";
  return all_reduce(team, call, at_once);
}

static stretto_team_routine team_prepare(void* team, const stretto_collective* call) {
  const int size = ((Member*)team)->size;
  if (call->signature.kind != STRETTO_ALL_REDUCE) return NULL;
  if (call->algorithm == NULL || strcmp(call->algorithm, "at_once") == 0) return run_at_once;
  return strcmp(call->algorithm, "subtrees") == 0 && (size == 3 || size == 4) ? run_subtrees : NULL;
}

const stretto_transport* stretto_transport_table(void) {
  static const char* const algorithms[] = {"at_once", "subtrees", NULL};
  static const stretto_transport table = {
      .version = STRETTO_TRANSPORT_VERSION,
      .name = "quads",
      .eager_bytes = 1 << 16,
      .latency_seconds = 1e-6,
      .bytes_per_second = 1e9,
      .open = join,
      .close = part,
      .send = send_copy,
      .progress = progress,
      .cancel = cancel,
      .island = island,
      .team_open = team_open,
      .team_close = part,
      .team_run = team_run,
      .team_awaits = team_awaits,
      .team_abort = team_abort,
#ifdef TABLE_ENDS_BEFORE
      .size = offsetof(stretto_transport, TABLE_ENDS_BEFORE),
#else
      .size = sizeof table,
#endif
      .algorithms = algorithms,
      .team_prepare = team_prepare,
  };
  return &table;
}
