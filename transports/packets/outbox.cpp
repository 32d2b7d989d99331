#include "transports/packets/outbox.hpp"

#include <new>

namespace stretto::detail {
namespace {

using Outcome = Network::Outcome;

constexpr std::chrono::milliseconds stuck_after(10);
// A socket takes this much without its peer. More may be lost if the connection is closed early.
constexpr std::size_t socket_buffer_bytes = 32 * kib;
// For one peer, unless sends behind them complete early. Open MPI walks all its waiting sends on
// every call.
constexpr std::size_t most_started = 32;
// The memory of a longer queue is given back as it drains.
constexpr std::size_t usual_queue_length = 16;

// A send that has failed never completes. The library cancels it when it hears of the loss.
stretto_result result_of(Outcome outcome) {
  return outcome == Outcome::done ? STRETTO_DONE : STRETTO_STALLED;
}

}  // namespace

stretto_result Outbox::post(int peer, Frame frame, const void* payload, std::size_t bytes,
                            void* transfer) {
  Peer& to = peers_[peer];
  if (to.is_closed) return STRETTO_STALLED;
  frame.source = rank_;
  frame.sequence = static_cast<std::uint32_t>(to.posted++);
  to.recent_bytes += sizeof frame + bytes;
  if (to.recent_bytes > socket_buffer_bytes) {
    to.recent_bytes = 0;
    to.delivery_deadline = Clock::now() + delivery_patience_;
  }
  if (to.queued == 0 && is_ready(peer)) {
    const Outcome outcome = network_.try_frame(peer, frame, payload, bytes);
    if (outcome != Outcome::pending) return result_of(outcome);
  }

  Copy* copy = copies_.acquire();
  std::byte* memory = copy->memory.reserve(sizeof frame + bytes);
  copy_bytes(memory + sizeof frame, payload, bytes);
  new (memory) Frame(frame);
  copy->payload_bytes = bytes;
  to.queue.push(copy);
  ++to.queued;
  if (to.unstarted == nullptr) to.unstarted = copy;
  start_frames(peer, to.is_stuck && transfer != nullptr ? to.queued : most_started);
  if (to.queued == 1) {
    const Outcome outcome = to.started != 0 ? network_.test(copy->handle) : Outcome::pending;
    if (outcome != Outcome::pending) {
      drop_oldest(to);
      return result_of(outcome);
    }
    busy_.push_back(peer);
  }
  if (transfer == nullptr || to.is_stuck) return STRETTO_DONE;
  by_transfer_[transfer] = copy;
  copy->transfer = transfer;
  return STRETTO_ADVANCED;
}

bool Outbox::is_ready(int rank) {
  Peer& peer = peers_[rank];
  return peer.is_ready = peer.is_ready || network_.is_ready(rank);
}

void Outbox::start_frames(int rank, std::size_t count) {
  Peer& peer = peers_[rank];
  while (peer.unstarted != nullptr && peer.started < count && is_ready(rank)) {
    Copy& copy = *peer.unstarted;
    const auto* frame = std::launder(reinterpret_cast<const Frame*>(copy.memory.data()));
    copy.handle = network_.start_frame(rank, *frame, copy.payload_bytes);
    peer.unstarted = copy.next;
    ++peer.started;
  }
}

void Outbox::drop_oldest(Peer& peer) {
  Copy* copy = peer.queue.pop();
  --peer.started;
  if (peer.queued-- > usual_queue_length) copy->memory = {};
  copies_.release(copy);
}

bool Outbox::advance() {
  if (busy_.empty()) return false;
  const Clock::time_point now = Clock::now();
  bool advanced = false;
  for (const int peer : busy_) advanced |= advance(peer, now);
  std::erase_if(busy_, [this](int peer) { return queued_for(peer) == 0; });
  return advanced;
}

// Only the oldest frame is tested, so a turn costs the same however long the queue is.
bool Outbox::advance(int rank, Clock::time_point now) {
  Peer& peer = peers_[rank];
  const std::size_t before = peer.queued;
  start_frames(rank, most_started);
  while (peer.started != 0) {
    Copy& oldest = *peer.queue.front();
    const Outcome outcome = network_.test(oldest.handle);
    if (outcome == Outcome::pending) break;
    if (outcome == Outcome::failed) forget(oldest.transfer);
    complete(oldest);
    drop_oldest(peer);
    start_frames(rank, most_started);
  }
  if (peer.queued != before) {
    peer.still_since.reset();
    peer.is_stuck = false;
    return true;
  }
  if (!peer.still_since) peer.still_since = now;
  if (peer.is_stuck || now - *peer.still_since < stuck_after) return false;
  peer.is_stuck = true;
  std::size_t count = 0;
  peer.queue.for_each([&](Copy& copy) {
    ++count;
    if (copy.transfer == nullptr) return;
    start_frames(rank, count);  // this rank may not come back once the send is complete
    complete(copy);
  });
  return true;
}

void Outbox::complete(Copy& copy) {
  if (void* transfer = copy.transfer; forget(transfer)) host_.completed(host_.context, transfer);
}

bool Outbox::forget(void* transfer) {
  const auto entry = by_transfer_.extract(transfer);
  if (entry) entry.mapped()->transfer = nullptr;
  return !entry.empty();
}

}  // namespace stretto::detail
