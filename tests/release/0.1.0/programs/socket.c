/* A whole transport: Unix sockets between the processes of one host.
 *
 *   cc -shared -fPIC socket.c $(pkg-config --cflags stretto) -o libstretto-transport-socket.so
 *   STRETTO_TRANSPORT=./libstretto-transport-socket.so stretto-conformance
 *
 * It is as small as it can be. It copies every message and never offers one, so it has no
 * back-pressure; it connects all pairs at once; and it trusts the host's other processes. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#include <errno.h>
#include <stdlib.h>
#include <stretto/transport.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

typedef struct {
  stretto_envelope envelope;
  uint64_t bytes;
} Header;

static const uint64_t goodbye = UINT64_MAX;

typedef struct Message {
  struct Message* next;
  void* transfer; /* Null once cancelled. */
  size_t moved;   /* Of the header and the data together. */
  Header header;
  char data[];
} Message;

typedef struct {
  int out;
  int in;
  Message* sending;
  Message* receiving;
} Peer;

typedef struct {
  const stretto_host* host;
  int size;
  Peer peers[];
} Endpoint;

static stretto_result fail(const stretto_host* host) {
  host->explain(strerror(errno));
  return STRETTO_FAILED;
}

static size_t length_of(const Message* message) {
  return sizeof(Header) + (message->header.bytes == goodbye ? 0 : message->header.bytes);
}

static void drop_first(Peer* peer) {
  Message* first = peer->sending;
  peer->sending = first->next;
  free(first);
}

static void close_endpoint(void* self) {
  Endpoint* endpoint = self;
  for (Peer* peer = endpoint->peers; peer < endpoint->peers + endpoint->size; ++peer) {
    if (peer->out >= 0) close(peer->out);
    if (peer->in >= 0) close(peer->in);
    while (peer->sending != NULL) drop_first(peer);
    free(peer->receiving);
  }
  free(endpoint);
}

/* Each rank calls every rank and says who it is. Returns 0 on failure. */
static int connect_all(Endpoint* endpoint, const stretto_roster* roster, int listener,
                       struct sockaddr_un* all) {
  struct sockaddr_un mine = {.sun_family = AF_UNIX};
  socklen_t length = sizeof mine;
  /* Binding to no name makes the kernel choose one, always of the same length. */
  if (bind(listener, (struct sockaddr*)&mine, sizeof(sa_family_t)) != 0 ||
      listen(listener, SOMAXCONN) != 0 ||
      getsockname(listener, (struct sockaddr*)&mine, &length) != 0 ||
      roster->all_gather(roster->context, &mine, all, sizeof mine) != STRETTO_DONE) {
    return 0;
  }
  for (int rank = 0; rank < roster->size; ++rank) {
    const int out = endpoint->peers[rank].out = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (out < 0 || connect(out, (struct sockaddr*)&all[rank], length) != 0 ||
        write(out, &roster->rank, sizeof(int)) != sizeof(int)) {
      return 0;
    }
  }
  /* Once this returns all have called, so accept cannot block. */
  if (roster->all_gather(roster->context, &mine, all, sizeof mine) != STRETTO_DONE) return 0;
  for (int i = 0; i < roster->size; ++i) {
    int rank = -1;
    const int in = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (in < 0 || read(in, &rank, sizeof rank) != sizeof rank || rank < 0 || rank >= roster->size)
      return 0;
    endpoint->peers[rank].in = in;
  }
  return 1;
}

static stretto_result open_endpoint(const stretto_host* host, const stretto_roster* roster,
                                    void** result) {
  Endpoint* endpoint = malloc(sizeof(Endpoint) + roster->size * sizeof(Peer));
  if (endpoint == NULL) return fail(host);
  endpoint->host = host;
  endpoint->size = roster->size;
  for (int rank = 0; rank < roster->size; ++rank)
    endpoint->peers[rank] = (Peer){-1, -1, NULL, NULL};

  struct sockaddr_un* all = calloc(roster->size, sizeof *all);
  const int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const int is_open = all != NULL && listener >= 0 && connect_all(endpoint, roster, listener, all);
  const stretto_result outcome = is_open ? STRETTO_DONE : fail(host);
  if (listener >= 0) close(listener);
  free(all);
  if (is_open) {
    *result = endpoint;
  } else {
    close_endpoint(endpoint);
  }
  return outcome;
}

/* Writes what the socket will take of the first message. A closed peer shows up when reading. */
static int write_some(Peer* peer) {
  Message* message = peer->sending;
  const ssize_t written = send(peer->out, (char*)&message->header + message->moved,
                               length_of(message) - message->moved, MSG_DONTWAIT | MSG_NOSIGNAL);
  if (written > 0) message->moved += written;
  return written > 0;
}

static stretto_result send_message(void* self, int rank, const stretto_envelope* envelope,
                                   const void* data, size_t bytes, int eager, void* transfer) {
  (void)eager;
  Endpoint* endpoint = self;
  Peer* peer = &endpoint->peers[rank];
  Message* message = malloc(sizeof(Message) + bytes);
  if (message == NULL) return fail(endpoint->host);
  *message = (Message){NULL, transfer, 0, {*envelope, bytes}};
  if (bytes != 0) memcpy(message->data, data, bytes);
  Message** last = &peer->sending;
  while (*last != NULL) last = &(*last)->next;
  *last = message;
  if (peer->sending != message || !write_some(peer) || message->moved < length_of(message))
    return STRETTO_ADVANCED;
  drop_first(peer);
  return STRETTO_DONE;
}

static stretto_result read_some(Endpoint* endpoint, int rank) {
  const stretto_host* host = endpoint->host;
  Peer* peer = &endpoint->peers[rank];
  if (peer->receiving == NULL) peer->receiving = calloc(1, sizeof(Message));
  Message* message = peer->receiving;
  if (message == NULL) return fail(host);
  const size_t wanted = message->moved < sizeof(Header) ? sizeof(Header) : length_of(message);
  const ssize_t got = recv(peer->in, (char*)&message->header + message->moved,
                           wanted - message->moved, MSG_DONTWAIT);
  if (got < 0 && (errno == EAGAIN || errno == EINTR)) return STRETTO_STALLED;
  if (got > 0) message->moved += got;

  if (got <= 0 || (message->moved == sizeof(Header) && message->header.bytes == goodbye)) {
    close(peer->in);
    peer->in = -1;
    host->lost(host->context, rank, got <= 0, got <= 0 ? "its socket closed" : NULL);
  } else if (message->moved >= sizeof(Header) && message->moved == length_of(message)) {
    host->arrived(host->context, rank, &message->header.envelope, message->data,
                  message->header.bytes, NULL);
    free(message);
    peer->receiving = NULL;
  } else if (message->moved == sizeof(Header)) {
    Message* whole = realloc(message, sizeof(Message) + message->header.bytes);
    if (whole == NULL) return fail(host);
    peer->receiving = whole;
  }
  return STRETTO_ADVANCED;
}

static stretto_result progress(void* self) {
  Endpoint* endpoint = self;
  stretto_result result = STRETTO_STALLED;
  for (int rank = 0; rank < endpoint->size; ++rank) {
    Peer* peer = &endpoint->peers[rank];
    while (peer->sending != NULL && write_some(peer)) {
      result = STRETTO_ADVANCED;
      if (peer->sending->moved < length_of(peer->sending)) break;
      if (peer->sending->transfer != NULL)
        endpoint->host->completed(endpoint->host->context, peer->sending->transfer);
      drop_first(peer);
    }
    const stretto_result outcome = peer->in >= 0 ? read_some(endpoint, rank) : STRETTO_STALLED;
    if (outcome == STRETTO_FAILED) return outcome;
    if (outcome == STRETTO_ADVANCED) result = outcome;
  }
  return result;
}

static void cancel(void* self, void* transfer) {
  Endpoint* endpoint = self;
  for (int rank = 0; rank < endpoint->size; ++rank) {
    for (Message* message = endpoint->peers[rank].sending; message != NULL;
         message = message->next) {
      if (message->transfer == transfer) message->transfer = NULL;
    }
  }
}

/* A peer that misses the goodbye takes this rank for dead, which is the safe mistake. */
static void leave(void* self) {
  Endpoint* endpoint = self;
  const Header header = {.bytes = goodbye};
  for (Peer* peer = endpoint->peers; peer < endpoint->peers + endpoint->size; ++peer) {
    if (peer->sending == NULL) send(peer->out, &header, sizeof header, MSG_DONTWAIT | MSG_NOSIGNAL);
  }
}

const stretto_transport* stretto_transport_table(void) {
  static const stretto_transport table = {
      .version = STRETTO_TRANSPORT_VERSION,
      .name = "socket",
      .eager_bytes = 65536,
      .latency_seconds = 5e-6,
      .bytes_per_second = 2e9,
      .open = open_endpoint,
      .close = close_endpoint,
      .send = send_message,
      .progress = progress,
      .cancel = cancel,
      .leave = leave,
  };
  return &table;
}
