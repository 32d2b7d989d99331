#include "collectives/runtime/fabric.hpp"

#include <algorithm>
#include <bit>

#include "collectives/runtime/group.hpp"
#include "collectives/runtime/progress_thread.hpp"
#include "support/copy.hpp"

namespace stretto::detail {
namespace {

using namespace std::chrono_literals;

// Back-pressure. A rank may have this much sent eagerly to one peer and not yet received. Beyond
// that it makes offers, so its sends wait and the receiver stores nothing.
std::size_t window_for(int size) { return std::clamp(64 * mib / size, 512 * kib, 4 * mib); }
std::size_t charge_for(std::size_t bytes) { return bytes + 2 * sizeof(Arrival); }

constexpr auto peer_check_interval = 20ms;
// A rank that ends without leaving may have done its part, so calls get a moment to finish.
constexpr auto death_grace = 15ms;

}  // namespace

Fabric::Fabric(Identity identity, int rank, int size, bool is_crowded)
    : identity_(std::move(identity)),
      rank_(rank),
      is_crowded_(is_crowded),
      peers_(size),
      window_bytes_(window_for(size)),
      arrival_data_({.max_blocks_per_chunk = 16, .largest_required_pool_block = mib}) {}

std::shared_ptr<Fabric> Fabric::create(Identity identity, int rank, int size, bool is_crowded) {
  std::shared_ptr<Fabric> owner =
      make_unless_forked<Fabric>(std::move(identity), rank, size, is_crowded);
  return {owner.get(), [owner](Fabric* fabric) mutable {
            if (fabric->is_usable_here() && fabric->progress_thread_ != nullptr) {
              fabric->progress_thread_->stop(*fabric);
            }
            owner.reset();
          }};
}

Fabric::~Fabric() { leave(); }

void Fabric::open_local(const stretto_transport& table, const stretto_roster& roster, bool solo) {
  local_ = make_unless_forked<Link>(*this, table, roster, solo);
  for (int peer = 0; peer < size(); ++peer) {
    peers_[peer].host = solo ? peer : table.island(local_->endpoint(), peer);
  }
  for (int peer = 0; peer < size(); ++peer) has_neighbours_ |= peer != rank_ && is_local(peer);
}

void Fabric::open_remote(const stretto_transport& table, const stretto_roster& roster) {
  remote_ = make_unless_forked<Link>(*this, table, roster, false);
}

void Fabric::start_progress_thread() {
  const bool link_needs_it = remote_ != nullptr && remote_->table().needs_idle_progress != 0;
  if (!identity_.has_progress_thread && !link_needs_it) return;
  const Lock held = lock();
  progress_thread_ = std::make_unique<ProgressThread>(shared_from_this());
}

void Fabric::leave() {
  if (has_left_ || local_ == nullptr) return;
  // A notice that is stuck behind a full inbox may hold the reason why this rank is leaving.
  const auto give_up = Clock::now() + 20ms;
  settle();
  while (!in_flight_.empty() && Clock::now() < give_up) {
    if (!progress()) std::this_thread::yield();
  }
  while (Letter* letter = in_flight_.pop()) cancel(letter->transfer);
  has_left_ = true;
  if (remote_ != nullptr) remote_->call_optional(&stretto_transport::leave);
  local_->call_optional(&stretto_transport::leave);
}

void Fabric::leave_at_exit() {
  const Lock held = lock();
  for (const auto& [id, group] : groups_) group->close_at_exit();
  leave();
}

void Fabric::close_timelines() {
  if (const Lock held = try_lock()) {
    for (const auto& [id, group] : groups_) group->close_timeline();
  }
}

std::uint32_t Fabric::attach(Group& group) {
  while (!groups_.emplace(++last_group_id_, &group).second) {
  }
  return last_group_id_;
}

void Fabric::detach(Group& group, std::uint32_t id) {
  groups_.erase(id);
  std::erase(active_, &group);
  settle();
}

void Fabric::activate(Group& group) {
  if (std::find(active_.begin(), active_.end(), &group) == active_.end()) active_.push_back(&group);
}

void Fabric::operation_started() {
  if (running_++ == 0 && identity_.has_progress_thread && progress_thread_ != nullptr)
    progress_thread_->wake();
}

bool Fabric::charge(int peer, std::size_t bytes) {
  std::size_t& charged = peers_[peer].charged;
  const bool eager =
      bytes <= link_to(peer).table().eager_bytes && charged + charge_for(bytes) <= window_bytes_;
  if (eager) charged += charge_for(bytes);
  return eager;
}

// The built-in transports send nothing of an eager message that has to wait, so it can be
// cancelled.
bool Fabric::send_at_once(int peer, Envelope envelope, const void* data, std::size_t bytes) {
  if (!is_local(peer) || !charge(peer, bytes)) return false;
  envelope.is_charged = 1;
  Transfer transfer{.is_pending = true, .data = const_cast<void*>(data), .bytes = bytes};
  start_send(peer, envelope, transfer, true);
  if (!transfer.is_pending) return true;
  cancel(transfer);
  peers_[peer].charged -= charge_for(bytes);
  return false;
}

void Fabric::send(int peer, Envelope envelope, Transfer& transfer) {
  const bool eager = charge(peer, transfer.bytes);
  envelope.is_charged = static_cast<std::uint8_t>(eager);
  start_send(peer, envelope, transfer, eager);
}

void Fabric::start_send(int peer, const Envelope& envelope, Transfer& transfer, bool eager) {
  Link& link = link_to(peer);
  const auto sealed = std::bit_cast<stretto_envelope>(envelope);
  transfer.link = &link;
  conclude(link.table().send(link.endpoint(), link.address_of(peer), &sealed, transfer.data,
                             transfer.bytes, static_cast<int>(eager), &transfer),
           link, transfer);
}

void Fabric::conclude(stretto_result result, Link& link, Transfer& transfer) {
  if (result == STRETTO_DONE) completed(transfer);
  if (result == STRETTO_FAILED) break_down(link.explanation());
}

void Fabric::notify(int peer, const Envelope& envelope, std::span<const std::byte> payload) {
  if (peers_[peer].loss || has_left_ || breakage_) return;
  Letter* letter = letters_.acquire();
  letter->peer = peer;
  letter->envelope = envelope;
  letter->payload.assign(payload.begin(), payload.end());
  letter->transfer = {.is_pending = true, .data = letter->payload.data(), .bytes = payload.size()};
  ++peers_[peer].unsent_notices;
  unposted_.push(letter);
}

Arrival* Fabric::keep(const Arrival& arrival) {
  Arrival* kept = &(*arrivals_.acquire() = arrival);
  kept->data = nullptr;
  if (arrival.offer == nullptr && arrival.bytes != 0) {
    kept->data = std::memcpy(arrival_data_.allocate(arrival.bytes), arrival.data, arrival.bytes);
  }
  return kept;
}

void Fabric::release(Arrival* kept) {
  if (kept->data != nullptr) arrival_data_.deallocate(const_cast<void*>(kept->data), kept->bytes);
  arrivals_.release(kept);
}

void Fabric::deliver(const Arrival& arrival, Transfer* receive) {
  if (arrival.envelope.is_charged != 0) {
    std::size_t& owed = peers_[arrival.peer].owed;
    owed += charge_for(arrival.bytes);
    if (owed >= window_bytes_ / 4) {
      Envelope credit{.channel = Channel::credit};
      credit.signature.count = std::exchange(owed, 0);
      notify(arrival.peer, credit);
    }
  }
  if (receive == nullptr) {
    if (arrival.offer != nullptr && !has_left_) {
      dropped_offers_.emplace_back(&link_to(arrival.peer), arrival.offer);
    }
  } else if (arrival.offer != nullptr) {
    receive->link = &link_to(arrival.peer);
    receive->offer = arrival.offer;
    fetches_.push(receive);
  } else {
    copy_data(receive->data, arrival.data, arrival.bytes);
    completed(*receive);
  }
}

void Fabric::cancel(Transfer& transfer) {
  if (!std::exchange(transfer.is_pending, false)) return;
  Link* link = std::exchange(transfer.link, nullptr);
  if (transfer.offer != nullptr) {
    fetches_.remove(&transfer);
    dropped_offers_.emplace_back(link, std::exchange(transfer.offer, nullptr));
  } else if (link != nullptr) {
    link->table().cancel(link->endpoint(), &transfer);
  }
}

void Fabric::arrived(const Arrival& arrival) noexcept try {
  const Envelope& envelope = arrival.envelope;
  if (arrival.peer < 0 || arrival.peer >= size() || envelope.source < 0 ||
      envelope.source >= size() || envelope.channel > Channel::credit) {
    break_down("a peer sent a damaged envelope");
  } else if (envelope.channel == Channel::credit) {
    std::size_t& charged = peers_[arrival.peer].charged;
    charged -= std::min<std::size_t>(charged, envelope.signature.count);
  } else if (const auto group = groups_.find(envelope.group); group != groups_.end()) {
    group->second->arrived(arrival);
  } else {
    answer_for_departed(arrival);
    deliver(arrival, nullptr);
  }
} catch (const std::exception& error) {
  break_down(error.what());
}

void Fabric::answer_for_departed(const Arrival& arrival) {
  if (arrival.envelope.channel != Channel::notice || arrival.bytes != sizeof(Query) ||
      arrival.envelope.tag != static_cast<int>(Notice::query) || arrival.data == nullptr) {
    return;
  }
  Query query{};
  std::memcpy(&query, arrival.data, sizeof query);
  notify(arrival.peer,
         {query.group, query.asked, static_cast<int>(Notice::departure), Channel::notice});
}

void Fabric::completed(Transfer& transfer) noexcept {
  transfer.is_pending = false;
  transfer.link = nullptr;
  if (transfer.owner != nullptr) transfer.owner->group->completed(*transfer.owner);
}

void Fabric::lost(int peer, bool has_died, const char* cause) noexcept {
  if (peer < 0 || peer >= size() || peers_[peer].loss) return;
  peers_[peer].loss = {Clock::now(), has_died, cause != nullptr ? cause : ""};
  has_losses_ = true;
  if (has_died) is_a_rank_missing = true;
}

void Fabric::break_down(std::string cause) {
  if (breakage_) return;
  cause = fmt::format("on rank {} of the job, {}", rank_, cause);
  for (const auto& [id, group] : groups_) group->fail(ErrorCode::system, cause);
  breakage_ = std::move(cause);  // only now, since it stops notices from being sent
}

bool Fabric::poll(Link& link) {
  const stretto_result result = link.table().progress(link.endpoint());
  if (result == STRETTO_FAILED) break_down(link.explanation());
  return result == STRETTO_ADVANCED;
}

bool Fabric::progress() {
  if (has_left_) return settle();
  // Ranks that never wait long for each other must still learn that a third has died.
  constexpr unsigned polls_between_clocks = 256;
  if (++polls_ % polls_between_clocks == 0 && size() > 2) check_peers(Clock::now());
  bool advanced = poll(*local_);
  if (remote_ != nullptr) advanced |= poll(*remote_);
  return settle() || advanced;
}

bool Fabric::settle() {
  bool advanced = false;
  do {
    // Notices go first, so that a peer has the reason for a failure before it meets the effects.
    while (Letter* letter = unposted_.pop()) {
      in_flight_.push(letter);
      start_send(letter->peer, letter->envelope, letter->transfer, true);
    }
    for (std::size_t i = 0; i < active_.size();) {
      Group& group = *active_[i];
      advanced |= group.advance();
      if (group.has_work()) {
        ++i;
      } else {
        active_.erase(active_.begin() + static_cast<std::ptrdiff_t>(i));
      }
    }
    while (Transfer* receive = fetches_.pop()) {
      Link& link = *receive->link;
      conclude(link.table().receive(link.endpoint(), std::exchange(receive->offer, nullptr),
                                    receive->data, receive),
               link, *receive);
      advanced = true;
    }
  } while (!unposted_.empty());

  for (const auto& [link, offer] : dropped_offers_) {
    if (link->table().receive(link->endpoint(), offer, nullptr, nullptr) == STRETTO_FAILED) {
      break_down(link->explanation());
    }
  }
  dropped_offers_.clear();
  while (Letter* letter = in_flight_.take([&](const Letter& sent) {
    return !sent.transfer.is_pending || peers_[sent.peer].loss;
  })) {
    cancel(letter->transfer);
    --peers_[letter->peer].unsent_notices;
    letters_.release(letter);
  }
  return advanced;
}

void Fabric::check_peers(Clock::time_point now) {
  if (now < next_peer_check_ || has_left_) return;
  next_peer_check_ = now + peer_check_interval;
  local_->call_optional(&stretto_transport::check_peers);
  if (remote_ != nullptr) remote_->call_optional(&stretto_transport::check_peers);
  if (!has_losses_) return;
  for (const auto& [id, group] : groups_) group->fail_if_member_died(now - death_grace);
}

bool Fabric::run_continuations(Lock& lock) {
  const bool has_any = !continuations_.empty();
  while (Operation* operation = continuations_.pop()) operation->group->resume(*operation, lock);
  return has_any;
}

}  // namespace stretto::detail
