#include "collectives/network/fabric.hpp"

#include <algorithm>

#include "collectives/call/descriptions.hpp"
#include "collectives/network/progress_thread.hpp"
#include "support/copy.hpp"

namespace stretto::detail {
namespace {

using namespace std::chrono_literals;

constexpr auto peer_check_interval = 20ms;
// A rank that ends without leaving may have done its part, so calls get a moment to finish.
constexpr auto death_grace = 15ms;

}  // namespace

Fabric::Fabric(Identity identity, int rank, int size, bool is_crowded)
    : identity_(std::move(identity)),
      rank_(rank),
      size_(size),
      is_crowded_(is_crowded),
      peers_(size),
      allowance_(size),
      memory_({.max_blocks_per_chunk = 64, .largest_required_pool_block = 32 * kib}) {}

std::shared_ptr<Fabric> Fabric::create(Identity identity, int rank, int size, bool is_crowded) {
  std::shared_ptr<Fabric> owner =
      make_in_this_process<Fabric>(std::move(identity), rank, size, is_crowded);
  return {owner.get(), [owner](Fabric* fabric) mutable {
            if (fabric->birthplace().allows_teardown() && fabric->progress_thread_ != nullptr) {
              fabric->progress_thread_->stop(*fabric);
            }
            owner.reset();
          }};
}

Fabric::~Fabric() { leave(); }

template <bool HoldsOnlyThisRank>
stretto_host Fabric::make_host() {
  return {this,
          [](void* context, int peer, const stretto_envelope* envelope, const void* data,
             std::size_t bytes, void* offer) {
            Fabric& self = *static_cast<Fabric*>(context);
            self.arrived({std::bit_cast<Envelope>(*envelope), HoldsOnlyThisRank ? self.rank_ : peer,
                          bytes, data, offer});
          },
          [](void* /*context*/, void* transfer) { complete(*static_cast<Transfer*>(transfer)); },
          [](void* context, int peer, int has_died, const char* cause) {
            if (!HoldsOnlyThisRank) static_cast<Fabric*>(context)->lost(peer, has_died != 0, cause);
          },
          nullptr};
}

void Fabric::open_local(const stretto_transport& table, const stretto_roster& roster) {
  const bool is_alone = roster.size == 1;
  local_ = make_in_this_process<Link>(table, is_alone ? make_host<true>() : make_host<false>(),
                                      roster, is_alone ? rank_ : 0);
  for (int peer = 0; peer < size_; ++peer)
    peers_[peer].host = is_alone ? peer : table.island(local_->endpoint(), peer);
  for (int peer = 0; peer < size_; ++peer) {
    if (host_of(peer) != host_of(rank_)) continue;
    peers_[peer].link = local_.get();
    has_neighbours_ |= peer != rank_;
  }
}

void Fabric::open_remote(const stretto_transport& table, const stretto_roster& roster) {
  remote_ = make_in_this_process<Link>(table, make_host<false>(), roster, 0);
  for (int peer = 0; peer < size_; ++peer) {
    if (!is_local(peer)) peers_[peer].link = remote_.get();
  }
}

void Fabric::start_progress_thread() {
  const bool link_needs_it = remote_ != nullptr && remote_->table().needs_idle_progress != 0;
  if (!identity_.has_progress_thread && !link_needs_it) return;
  const Lock held = lock();
  progress_thread_ = std::make_unique<ProgressThread>(shared_from_this());
}

void Fabric::leave() {
  if (has_left_ || local_ == nullptr) return;
  // A notice that has yet to go out may hold the reason why this rank is leaving.
  const auto give_up = Clock::now() + 20ms;
  for (settle(); !in_flight_.empty() && Clock::now() < give_up; settle()) {
    if (!poll_links()) std::this_thread::yield();
  }
  while (Letter* letter = in_flight_.pop()) cancel(letter->transfer);
  // Of two neighbours that leave together, one sees the other's farewell here.
  int polls = 0;
  while (polls < 1000 && poll_links()) ++polls;
  has_left_ = true;
  if (remote_ != nullptr) remote_->call_optional(&stretto_transport::leave);
  local_->call_optional(&stretto_transport::leave);
}

void Fabric::close_at_exit(bool is_leaving) {
  Lock held = is_leaving ? lock() : try_lock();
  if (!held) return;
  // Listeners release the lock, so other threads may change the list meanwhile.
  std::vector<std::uint32_t> ids;
  ids.reserve(listeners_.size());
  for (const auto& [id, listener] : listeners_) ids.push_back(id);
  for (const std::uint32_t id : ids) {
    if (const auto found = listeners_.find(id); found != listeners_.end())
      found->second->close_at_exit(held, is_leaving);
  }
  if (is_leaving) leave();
}

void Fabric::abort_all(std::string_view reason) {
  const Lock held = lock();
  for (const auto& [id, listener] : listeners_) listener->abort_for(reason);
  settle();
}

std::uint32_t Fabric::attach(Listener& listener) {
  do {
    ++last_id_;
  } while (last_id_ == 0 || !listeners_.emplace(last_id_, &listener).second);
  failed_ids_.erase(last_id_);
  return last_id_;
}

void Fabric::detach(std::uint32_t id, bool has_failed) noexcept try {
  listeners_.erase(id);
  recent_listener_ = {0, nullptr};
  if (has_failed) failed_ids_.insert(id);
  settle();
} catch (const std::bad_alloc&) {
  has_warned_ = true;  // rather no warning than a wrong one
}

void Fabric::request_started() {
  if (requests_++ == 0 && identity_.has_progress_thread && progress_thread_ != nullptr)
    progress_thread_->wake();
}

void Fabric::send(int peer, Envelope envelope, Transfer& transfer) {
  Link& link = *peers_[peer].link;
  bool eager = transfer.bytes <= link.table().eager_bytes;
  // A rank whose sends all end at once never polls, so its credit may be waiting to be read.
  while (eager && !allowance_.charge(peer, transfer.bytes)) eager = !has_left_ && poll(link);
  envelope.is_charged = static_cast<std::uint8_t>(eager);
  start_send(peer, envelope, transfer, eager);
}

void Fabric::start_send(int peer, const Envelope& envelope, Transfer& transfer, bool eager) {
  if (has_left_) return;
  Link& link = *peers_[peer].link;
  const auto sealed = std::bit_cast<stretto_envelope>(envelope);
  transfer.link = &link;
  conclude(link.table().send(link.endpoint(), link.address_of(peer), &sealed, transfer.data,
                             transfer.bytes, static_cast<int>(eager), &transfer),
           link, transfer);
}

void Fabric::conclude(stretto_result result, Link& link, Transfer& transfer) {
  if (result == STRETTO_DONE) complete(transfer);
  if (result == STRETTO_FAILED) break_down(link);
}

void Fabric::complete(Transfer& transfer) noexcept {
  transfer.is_pending = false;
  transfer.link = nullptr;
  if (TransferOwner* owner = transfer.owner) {
    --owner->pending;
    ++owner->activity;
    owner->transfer_ended();
  }
}

void Fabric::notify(int peer, const Envelope& envelope, std::span<const std::byte> payload) {
  if (peers_[peer].loss || has_left_ || breakage_) return;
  Letter* letter = letters_.acquire();
  letter->peer = peer;
  letter->envelope = envelope;
  letter->payload.assign(payload.begin(), payload.end());
  letter->transfer = {nullptr, peer, 0, letter->payload.data(), payload.size()};
  letter->transfer.is_pending = true;
  ++peers_[peer].unsent_notices;
  unposted_.push(letter);
  has_chores_ = true;
}

void Fabric::send_credit(int peer, std::size_t credit) {
  Envelope envelope{.channel = Channel::credit, .signature = {}};
  envelope.signature.count = credit;
  notify(peer, envelope);
}

KeptArrival* Fabric::keep(const Arrival& arrival) {
  const std::size_t bytes = arrival.offer == nullptr ? arrival.bytes : 0;
  auto* kept = new (allocate(sizeof(KeptArrival) + bytes)) KeptArrival{{}, arrival};
  kept->data = kept + 1;
  copy_data(kept + 1, arrival.data, bytes);
  return kept;
}

void Fabric::release(KeptArrival* kept) {
  deallocate(kept, sizeof(KeptArrival) + (kept->offer == nullptr ? kept->bytes : 0));
}

void Fabric::deliver(const Arrival& arrival, Transfer& receive) {
  note_received(arrival);
  receive.bytes = arrival.bytes;
  if (arrival.offer == nullptr) {
    copy_data(receive.data, arrival.data, arrival.bytes);
    return complete(receive);
  }
  receive.link = peers_[arrival.peer].link;
  receive.offer = arrival.offer;
  fetches_.push(&receive);
  has_chores_ = true;
}

void Fabric::drop(const Arrival& arrival) {
  note_received(arrival);
  if (arrival.offer == nullptr || has_left_) return;
  dropped_offers_.emplace_back(peers_[arrival.peer].link, arrival.offer);
  has_chores_ = true;
}

void Fabric::cancel(Transfer& transfer) {
  if (!std::exchange(transfer.is_pending, false)) return;
  if (transfer.owner != nullptr) --transfer.owner->pending;
  Link* link = std::exchange(transfer.link, nullptr);
  if (transfer.offer != nullptr) {
    fetches_.remove(&transfer);
    dropped_offers_.emplace_back(link, std::exchange(transfer.offer, nullptr));
    has_chores_ = true;
  } else if (link != nullptr) {
    link->table().cancel(link->endpoint(), &transfer);
  }
}

[[gnu::always_inline]] inline void Fabric::arrived(const Arrival& arrival) noexcept try {
  const Envelope& envelope = arrival.envelope;
  const auto ranks = static_cast<unsigned>(size_);
  if (static_cast<unsigned>(arrival.peer) >= ranks ||
      static_cast<unsigned>(envelope.source) >= ranks || envelope.channel > Channel::credit) {
    raise(ErrorCode::system, "a peer sent a damaged envelope");
  }
  if (envelope.group == recent_listener_.first && envelope.group != 0) {
    recent_listener_.second->arrived(arrival);
  } else {
    arrived_for_other(arrival);
  }
} catch (const std::exception& error) {
  break_down(error.what());
}

void Fabric::arrived_for_other(const Arrival& arrival) {
  if (arrival.envelope.channel == Channel::credit) {
    allowance_.add_credit(arrival.peer, arrival.envelope.signature.count);
  } else if (const auto found = listeners_.find(arrival.envelope.group);
             found != listeners_.end()) {
    recent_listener_ = *found;
    found->second->arrived(arrival);
  } else {
    arrived_for_departed(arrival);
    drop(arrival);
  }
}

void Fabric::arrived_for_departed(const Arrival& arrival) {
  const Envelope& envelope = arrival.envelope;
  if (envelope.channel == Channel::notice && envelope.tag == static_cast<int>(Notice::query) &&
      arrival.bytes == sizeof(Query) && arrival.data != nullptr) {
    Query query{};
    std::memcpy(&query, arrival.data, sizeof query);
    notify(arrival.peer, {.group = query.group,
                          .source = query.asked,
                          .tag = static_cast<int>(Notice::departure),
                          .channel = Channel::notice,
                          .signature = {}});
  }
  if (envelope.channel == Channel::notice && envelope.tag == static_cast<int>(Notice::farewell) &&
      arrival.bytes == sizeof(Farewell) && arrival.data != nullptr) {
    Farewell theirs{};
    std::memcpy(&theirs, arrival.data, sizeof theirs);
    compare_farewell(envelope.group, theirs);
  }
  if (could_go_unnoticed(arrival) && !failed_ids_.contains(envelope.group) &&
      !std::exchange(has_warned_, true)) {
    warn_of_unreported(fmt::format(
        "mismatch in {}: rank {} sent what a rank that has since finished did not expect",
        describe_call(envelope.signature), envelope.source));
  }
}

void Fabric::compare_farewell(std::uint32_t group, const Farewell& theirs) {
  if (const auto mismatch = farewells_.compare(group, theirs)) warn_of_unreported(*mismatch);
}

void Fabric::lost(int peer, bool has_died, const char* cause) noexcept {
  if (peer < 0 || peer >= size_ || peers_[peer].loss) return;
  peers_[peer].loss = {Clock::now(), has_died, cause != nullptr ? cause : ""};
  has_losses_ = true;
  if (has_died) is_a_rank_missing = true;
}

void Fabric::break_down(const Link& link) { break_down(link.explanation()); }

void Fabric::break_down(std::string cause) {
  if (breakage_) return;
  cause = fmt::format("on rank {} of the job, {}", rank_, cause);
  for (const auto& [id, listener] : listeners_) listener->fail(ErrorCode::system, cause);
  breakage_ = std::move(cause);  // only now, since it stops notices from being sent
}

bool Fabric::progress(Lock& lock, Task* first, unsigned patience) {
  // Ranks that never wait long for each other must still learn that a third has died.
  constexpr unsigned polls_between_clocks = 256;
  if (++polls_ % polls_between_clocks == 0 && size_ > 2) check_peers(Clock::now());
  bool advanced = poll_links();
  advanced |= settle();
  if (first != nullptr) advanced |= first->take_turn(lock, patience);
  advanced |= tasks_.run(lock, TaskList::turns_per_poll, first);
  return settle() || advanced;
}

bool Fabric::do_chores() {
  bool advanced = false;
  do {
    // Notices go first, so that a peer has the reason for a failure before it meets the effects.
    while (Letter* letter = unposted_.pop()) {
      in_flight_.push(letter);
      start_send(letter->peer, letter->envelope, letter->transfer, true);
    }
    while (Transfer* receive = fetches_.pop()) {
      Link& link = *receive->link;
      conclude(link.table().receive(link.endpoint(), std::exchange(receive->offer, nullptr),
                                    receive->data, receive),
               link, *receive);
      advanced = true;
    }
  } while (!unposted_.empty());

  while (!dropped_offers_.empty() && !has_left_) {
    const auto [link, offer] = dropped_offers_.back();
    dropped_offers_.pop_back();
    if (link->table().receive(link->endpoint(), offer, nullptr, nullptr) == STRETTO_FAILED)
      break_down(*link);
  }
  for (Queue<Letter> turn = std::exchange(in_flight_, {}); !turn.empty();) {
    Letter* letter = turn.pop();
    if (letter->transfer.is_pending && !peers_[letter->peer].loss) {
      in_flight_.push(letter);
      continue;
    }
    cancel(letter->transfer);
    --peers_[letter->peer].unsent_notices;
    letters_.release(letter);
  }
  has_chores_ = !in_flight_.empty() || !unposted_.empty();
  return advanced;
}

void Fabric::check_peers(Clock::time_point now) {
  if (now < next_peer_check_ || has_left_) return;
  next_peer_check_ = now + peer_check_interval;
  local_->call_optional(&stretto_transport::check_peers);
  if (remote_ != nullptr) remote_->call_optional(&stretto_transport::check_peers);
  if (!has_losses_) return;
  for (const auto& [id, listener] : listeners_) listener->check_for_deaths(now - death_grace);
}

}  // namespace stretto::detail
