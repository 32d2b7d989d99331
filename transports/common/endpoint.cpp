#include "transports/common/endpoint.hpp"

#include <algorithm>

#include "support/transport_table.hpp"
#include "transports/common/team.hpp"

namespace stretto::detail {
namespace {

std::vector<int> island_ranks(const std::vector<int>& islands, int rank) {
  std::vector<int> ranks;
  for (int other = 0; other < static_cast<int>(islands.size()); ++other) {
    if (islands[other] == islands[rank]) ranks.push_back(other);
  }
  return ranks;
}

}  // namespace

SharedEndpoint::SharedEndpoint(const stretto_host& host, int rank,
                               std::unique_ptr<SharedMemory> memory)
    : host_(host),
      memory_(std::move(memory)),
      ranks_(island_ranks(memory_->islands(), rank)),
      index_(index_of(rank)),
      control_(memory_->control(), static_cast<int>(ranks_.size())),
      inbox_(control_, index_),
      rendezvous_(host, *memory_, control_, index_),
      team_memory_(*memory_),
      backlog_(ranks_.size()),
      presence_(ranks_.size()) {
  losses_.reserve(ranks_.size());
}

int SharedEndpoint::index_of(int rank) const {
  if (ranks_.size() == memory_->islands().size()) return rank;
  return static_cast<int>(std::lower_bound(ranks_.begin(), ranks_.end(), rank) - ranks_.begin());
}

bool SharedEndpoint::try_send(int index, const Waiting& message) {
  return message.offer.serial != 0
             ? inbox_.try_send(index, message.envelope, &message.offer, sizeof(Offer), true)
             : inbox_.try_send(index, message.envelope, message.data, message.bytes, false);
}

stretto_result SharedEndpoint::send(int rank, const stretto_envelope* envelope, const void* data,
                                    std::size_t bytes, int eager, void* transfer) {
  const int index = index_of(rank);
  Waiting message{nullptr, *envelope, data, bytes, {}, transfer};
  const bool is_whole = eager != 0 && bytes <= inbox_payload_bytes;
  if (!is_whole) message.offer = rendezvous_.offer(index, data, bytes, transfer);
  if (backlog_[index].empty()) {
    if (try_send(index, message)) return is_whole ? STRETTO_DONE : STRETTO_ADVANCED;
    if (std::find(backlogged_.begin(), backlogged_.end(), index) == backlogged_.end()) {
      backlogged_.push_back(index);
    }
  }
  backlog_[index].push(&(*waiting_.acquire() = message));
  return STRETTO_STALLED;
}

bool SharedEndpoint::flush_backlog() {
  bool advanced = false;
  std::erase_if(backlogged_, [&](int index) {
    Queue<Waiting>& queue = backlog_[index];
    while (!queue.empty() && try_send(index, *queue.front())) {
      Waiting* sent = queue.pop();
      if (sent->offer.serial == 0) host_.completed(host_.context, sent->transfer);
      waiting_.release(sent);
      advanced = true;
    }
    return queue.empty();
  });
  return advanced;
}

bool SharedEndpoint::read_inbox() {
  std::size_t count = 0;
  for (; count < inbox_cells; ++count) {
    const Cell* cell = inbox_.peek();
    if (cell == nullptr) break;
    const int sender = cell->sender;
    const std::size_t bytes = cell->bytes;
    if (sender < 0 || sender >= control_.size() || bytes > inbox_payload_bytes) {
      raise(ErrorCode::system, "a peer sent a damaged message header");
    }
    if (cell->is_offer != 0) {
      Offer offer{};
      std::memcpy(&offer, cell->payload.data(), sizeof offer);
      host_.arrived(host_.context, ranks_[sender], &cell->envelope, nullptr, offer.bytes,
                    rendezvous_.hold(sender, offer));
    } else {
      host_.arrived(host_.context, ranks_[sender], &cell->envelope, cell->payload.data(), bytes,
                    nullptr);
    }
    inbox_.pop();
    // A sender may have gone to sleep on a full inbox.
    if (control_.has_sleepers()) control_.ring(sender);
  }
  return count != 0;
}

stretto_result SharedEndpoint::progress() {
  if (control_.island().departures.load(std::memory_order_acquire) != departures_seen_) {
    notice_departures();
  }
  bool advanced = read_inbox();
  if (any_died_ && !advanced) {
    advanced = inbox_.skip_abandoned([&](int index) { return presence_[index] == Presence::died; });
  }
  if (!backlogged_.empty()) advanced |= flush_backlog();
  if (!rendezvous_.is_idle()) advanced |= rendezvous_.progress();
  if (!losses_.empty()) advanced |= report_losses();
  return advanced ? STRETTO_ADVANCED : STRETTO_STALLED;
}

void SharedEndpoint::cancel(void* transfer) noexcept {
  for (const int index : backlogged_) {
    const auto matches = [transfer](const Waiting& item) { return item.transfer == transfer; };
    if (Waiting* message = backlog_[index].take(matches)) waiting_.release(message);
  }
  // It fails only on a damaged offer, whose sender gets no answer.
  explaining(host_, [&] {
    rendezvous_.cancel(transfer);
    return STRETTO_DONE;
  });
}

void SharedEndpoint::leave() noexcept {
  control_.rank(index_).has_left.store(1);
  control_.island().departures.fetch_add(1);
  for (int index = 0; index < control_.size(); ++index) control_.ring(index);
}

void SharedEndpoint::notice_departures() {
  departures_seen_ = control_.island().departures.load();
  for (int index = 0; index < control_.size(); ++index) {
    if (control_.rank(index).has_left.load() != 0) notice_loss(index, Presence::left);
  }
}

void SharedEndpoint::check_peers() noexcept {
  for (int index = 0; index < control_.size(); ++index) {
    if (presence_[index] == Presence::here && !memory_->is_alive(index)) {
      notice_loss(index,
                  control_.rank(index).has_left.load() != 0 ? Presence::left : Presence::died);
    }
  }
}

void SharedEndpoint::notice_loss(int index, Presence presence) {
  if (presence_[index] != Presence::here || index == index_) return;
  presence_[index] = presence;
  any_died_ |= presence == Presence::died;
  losses_.push_back({index, inbox_.tickets_taken()});
}

bool SharedEndpoint::report_losses() {
  return std::erase_if(losses_, [&](const Loss& loss) {
           if (inbox_.tickets_read() < loss.last_ticket) return false;
           const bool has_died = presence_[loss.index] == Presence::died;
           rendezvous_.forget_peer(loss.index, has_died);
           host_.lost(host_.context, ranks_[loss.index], static_cast<int>(has_died),
                      has_died ? "its process ended" : nullptr);
           return true;
         }) != 0;
}

void* SharedEndpoint::allocate(std::size_t bytes) noexcept {
  void* memory = nullptr;
  explaining(host_, [&] {
    memory = memory_->map(memory_->allocate(bytes), bytes);
    return STRETTO_DONE;
  });
  return memory;
}

void SharedEndpoint::release(void* memory, std::size_t bytes) noexcept {
  memory_->release(memory_->locate(memory, bytes), bytes);
}

stretto_result SharedEndpoint::team_open(const stretto_roster* roster, const int* members,
                                         void** team) {
  std::vector<int> indices;
  indices.reserve(roster->size);
  for (int rank = 0; rank < roster->size; ++rank) indices.push_back(index_of(members[rank]));
  *team = new Team(host_, team_memory_, control_, *roster, std::move(indices));
  return STRETTO_DONE;
}

stretto_transport shared_table(const char* name, decltype(stretto_transport::open) open) {
  stretto_transport table = table_for<SharedEndpoint>(name);
  table.eager_bytes = inbox_payload_bytes;
  table.latency_seconds = 0.3e-6;
  table.bytes_per_second = 8e9;
  table.open = open;
  table.check_peers = entry<&SharedEndpoint::check_peers>;
  table.island = entry<&SharedEndpoint::island>;
  table.arm = entry<&SharedEndpoint::arm>;
  table.sleep = entry<&SharedEndpoint::sleep>;
  table.allocate = entry<&SharedEndpoint::allocate>;
  table.release = entry<&SharedEndpoint::release>;
  table.team_open = entry<&SharedEndpoint::team_open>;
  table.team_close = [](void* team) { delete static_cast<Team*>(team); };
  table.team_run = entry<&Team::run>;
  table.team_meet = entry<&Team::meet>;
  table.team_awaits = entry<&Team::awaits>;
  table.team_abort = entry<&Team::abort>;
  return table;
}

}  // namespace stretto::detail
