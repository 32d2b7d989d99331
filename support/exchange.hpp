// What the enqueued form's kernel shares with the host, and what that form asks of a GPU runtime.
//
// Each rank has a window of its own, with a lane for each peer. In a round it deposits a piece for
// each peer, meets them, and collects the pieces that they have deposited for it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "stretto/transport.h"
#include "support/host_or_gpu.hpp"

namespace stretto::detail {
struct GpuStream;
}

namespace stretto::detail::enqueued {

enum class Method : std::uint8_t {
  /// The ranks run at once, and their kernels wait for each other.
  kernels,
  /// Processes take turns on a card, where a kernel that waits would use up its whole turn. So a
  /// rank leaves its pieces in its own window, and its stream waits only if something is lacking.
  streams,
  /// The windows are in pinned memory, and the porters send their pieces as messages.
  host,
};

/// Of one kernel, and so the most ranks whose windows are on the devices.
inline constexpr int most_pairs = 16;
inline constexpr int most_ranks = 4096;
/// From this length, a rank may show where its piece is instead of copying it.
inline constexpr std::size_t shortest_loan = std::size_t{384} << 10;
/// With `streams`, how many of a rank's pieces may lie ready for one peer.
inline constexpr std::uint32_t most_ahead = 64;

/// How one rank tells another that it has come to a round.
struct Post {
  /// The signature's hash, above the number of rounds in which the two have met this way.
  std::uint64_t flag;
  stretto_signature signature;
};

/// The start of a lane, which its peer writes. Two slots follow, each a Label and a piece. Rounds
/// use the posts and the slots in turn: a peer cannot be two rounds ahead.
struct alignas(256) Mail {
  Post given[2];
  Post asked[2];
  std::uint32_t returned;  // the last round whose loan the peer has finished reading
};

/// With `streams`, a whole lane. After the lanes comes the window's depot, whose two halves are
/// filled in turn with slots.
struct alignas(256) Slips {
  struct Slip {
    Post post;
    std::uint64_t place;  // of the slot, in the giver's window
  };

  Slip given[most_ahead];
  std::uint32_t taken;  // how many of this rank's pieces the peer has finished with
};

struct alignas(256) Label {
  std::uint64_t weight;
  const char* loan;  // where the piece is, unless it follows
};

/// A graph replays the same arguments, so whatever changes between rounds is here, on the device.
struct Counters {
  std::uint32_t given[most_pairs];
  std::uint32_t taken[most_pairs];
  std::uint32_t failures;
  /// How many pieces each peer must have taken before the next deposit is sure of room.
  std::uint32_t owed[most_pairs];
  // The latest deposit: its half of the depot, and its bounds in that half.
  std::uint32_t half;
  std::uint32_t start;
  std::uint32_t end;
  bool has_rung;  // in this round
  // For the blocks of one kernel.
  std::uint32_t arrived;
  std::uint32_t left;
  std::uint64_t generation;
};

/// Why a kernel gave up.
struct Report {
  std::uint32_t code;  // a stretto_code, written last
  int peer;
  stretto_signature ours;
  stretto_signature theirs;
};

/// A wait that is long enough for a warning. No call has the number 0.
struct alignas(8) Delay {
  std::uint32_t call;
  std::uint16_t kind;
  std::uint16_t peer;
};

/// Host memory that the device sees, so the host can end any wait without calling the runtime.
struct alignas(4096) Panel {
  /// The stream waits until the host makes it 0. With `host`, it is the round's ticket.
  std::uint32_t doorbell;
  /// How many calls outside graphs have ended.
  std::uint32_t finished;
  std::uint32_t is_aborted;
  std::uint32_t departed;  // a bit for each rank
  // In the device's clock cycles.
  long long until_warning;
  long long until_timeout;
  std::uint64_t delay;  // a Delay
  Report report;

  // With `streams`, by peer. The other ranks' hosts read the first two.
  alignas(64) std::uint32_t given[most_pairs];
  std::uint32_t taken[most_pairs];
  // What the stream waits for, while the doorbell rings.
  std::uint32_t owed[most_pairs];
  bool awaits_piece[most_pairs];
  stretto_signature waiting_call;
};

/// What goes one way between two ranks in a round. It may be empty.
struct Piece {
  char* data;
  std::uint64_t count;  // for the signature
  std::uint32_t bytes;  // in the lane
  std::uint8_t wire;
  bool is_used;
  /// Of a take: the call's kind moves nothing this way, so the rank need not wait for the giver.
  bool is_formality = false;
  /// Of a give: an earlier pair deposits the same data, in the same slot of the depot.
  bool is_repeat = false;
};

STRETTO_ON_HOST_OR_GPU stretto_signature signature_of(stretto_signature round, const Piece& piece) {
  round.count = piece.count;
  round.wire = piece.wire;
  return round;
}

/// For counts that wrap round.
STRETTO_ON_HOST_OR_GPU bool has_reached(std::uint32_t count, std::uint32_t goal) {
  return static_cast<std::int32_t>(count - goal) >= 0;
}

struct Pair {
  std::uint32_t offset;  // of the give's slot, from the start of the round's deposit
  int peer;
  char* outbox;  // the lane that this rank writes for that one
  Piece give;
  Piece take;
};

/// The kernel's argument.
struct Round {
  stretto_signature signature;
  int rank;
  int size;
  /// If not 0, what the first so many ranks give is combined into the own pair's `take`.
  int operands;
  int pair_count;
  int own_pair;  // if there is one
  /// The stretto_op, or none in a round that only moves data.
  std::uint8_t joining;

  Method method;
  bool deposits;
  bool collects;
  bool is_on_one_device;
  bool has_loans;
  bool may_lend;
  /// Whether the host may read a result as soon as it sees the signal.
  bool may_write_to_host;
  /// Whether the launch may overlap the end of the stream's previous kernel.
  bool starts_early;

  char* inboxes;
  std::size_t lane_stride;
  std::size_t slot_stride;    // 0 where the host empties a lane's one slot in every round
  std::size_t half_bytes;     // of the depot
  std::size_t deposit_bytes;  // that this round takes of it
  Counters* counters;
  Panel* panel;
  /// The bits of a double, or for integers of an integer. An element at `weight_at` replaces it.
  std::uint64_t weight;
  const char* weight_at;
  /// Unless null, it is given the value when all else is done.
  std::uint32_t* signal;
  std::uint32_t signal_value;

  Pair pairs[most_pairs];
};

/// Any thread may call anything, and failures throw Error.
class Runtime {
 public:
  struct Card {
    int multiprocessors;
    int cycles_per_millisecond;
    bool can_start_early;
  };

  /// Also loads the kernels, since loading one could wait for a kernel that waits for it.
  virtual Card prepare(int device) = 0;
  /// The address at which kernels see this memory, for as long as the result is kept.
  virtual std::shared_ptr<void> expose(int device, void* memory, std::size_t bytes) = 0;
  /// False for the host's ordinary memory.
  virtual bool can_reach(int device, const void* pointer) = 0;
  /// A number for the capture that the stream is in, or 0.
  virtual std::uint64_t capture_of(GpuStream stream) = 0;

  virtual void launch(GpuStream stream, const Round& round, int most_blocks) = 0;
  /// The stream's later work waits until the exposed word is 0, or has counted up to a value.
  virtual void await_zero(GpuStream stream, std::uint32_t* word) = 0;
  virtual void await_count(GpuStream stream, std::uint32_t* word, std::uint32_t value) = 0;

  virtual std::shared_ptr<void> create_event(int device) = 0;
  virtual void record(GpuStream stream, void* event) = 0;
  virtual void follow(GpuStream stream, void* event) = 0;

 protected:
  ~Runtime() = default;
};

}  // namespace stretto::detail::enqueued
