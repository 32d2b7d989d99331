#include "transports/shared/endpoint.hpp"

#include <sys/mman.h>

#include <sched.h>

#include <algorithm>

#include "support/transport_table.hpp"
#include "transports/shared/team/team.hpp"

namespace stretto::detail {
namespace {

std::vector<int> island_ranks(const std::vector<int>& islands, int rank) {
  std::vector<int> ranks;
  for (int other = 0; other < static_cast<int>(islands.size()); ++other) {
    if (islands[other] == islands[rank]) ranks.push_back(other);
  }
  return ranks;
}

std::vector<int> indices_by_rank(const std::vector<int>& ranks, std::size_t roster_size) {
  std::vector<int> indices(roster_size);
  for (std::size_t index = 0; index < ranks.size(); ++index)
    indices[ranks[index]] = static_cast<int>(index);
  return indices;
}

/// Learns the host's topology from the island's first rank, and shows where this one runs. Returns
/// whether that is one of several NUMA nodes.
bool settle_in(const stretto_roster& roster, const Control& control, int index) {
  const bool is_alone = control.size() == 1;
  if (index == 0 && !is_alone) control.topology() = Topology::of_this_host();
  gather_from(roster, index);
  if (is_alone) return false;
  const Topology& topology = control.topology();
  host_caches.store(topology.caches, std::memory_order_relaxed);
  control.place(index) = topology.place_of_this_thread();
  return topology.has_several_nodes && control.place(index).node != RankPlace::anywhere;
}

}  // namespace

SharedEndpoint::SharedEndpoint(const stretto_host& host, const stretto_roster& roster,
                               std::unique_ptr<SharedMemory> memory)
    : host_(host),
      memory_(std::move(memory)),
      ranks_(island_ranks(memory_->islands(), roster.rank)),
      indices_(indices_by_rank(ranks_, memory_->islands().size())),
      index_(indices_[roster.rank]),
      control_(memory_->control(), static_cast<int>(ranks_.size())),
      claims_pages_(settle_in(roster, control_, index_)),
      inbox_writer_(control_, index_),
      inbox_reader_(control_, index_),
      spill_writer_(*memory_, control_, index_),
      spill_reader_(*memory_, control_, index_),
      parcels_(*memory_, control_.size()),
      rendezvous_(host, *memory_, control_, index_),
      blocks_(*memory_),
      workspaces_(*memory_, claims_pages_),
      backlog_(ranks_.size()),
      presence_(ranks_.size()) {
  losses_.reserve(ranks_.size());
  // Only the start of each cell is used often, since longer messages come in the sender's memory.
  for (std::size_t cell = 0; claims_pages_ && cell < inbox_cells; ++cell)
    claim_pages(&control_.cell(index_, cell), Parcels::least_bytes);
}

[[gnu::always_inline]] inline bool SharedEndpoint::post(int index, const stretto_envelope& envelope,
                                                        const void* payload, std::size_t bytes,
                                                        bool is_offer) {
  if (!spill_writer_.is_open(index) &&
      ((bytes >= Parcels::least_bytes && post_parcel(index, envelope, payload, bytes)) ||
       inbox_writer_.try_send(index, envelope, payload, bytes, is_offer))) {
    return true;
  }
  return spill_writer_.add(
      index, inbox_writer_.sent_below(index),
      {index_, static_cast<std::uint16_t>(bytes), static_cast<std::uint16_t>(is_offer), envelope},
      payload);
}

[[gnu::noinline]] bool SharedEndpoint::post_parcel(int index, const stretto_envelope& envelope,
                                                   const void* data, std::size_t bytes) {
  const SharedRange parcel = parcels_.take();
  if (!parcel) return false;
  copy_data(parcel.data, data, bytes);
  const ParcelSlip slip{parcel.address / ParcelSlip::unit, bytes};
  if (inbox_writer_.try_send(index, envelope, &slip, sizeof slip, true)) return true;
  parcels_.keep(parcel);
  return false;
}

bool SharedEndpoint::post(int index, const Waiting& message) {
  const bool is_offer = message.offer.serial != 0;
  return post(index, message.envelope, is_offer ? &message.offer : message.data,
              is_offer ? sizeof(Offer) : message.bytes, is_offer);
}

[[gnu::always_inline]] inline stretto_result SharedEndpoint::try_send(
    int rank, const stretto_envelope* envelope, const void* data, std::size_t bytes) {
  return backlogged_.empty() && post(indices_[rank], *envelope, data, bytes, false)
             ? STRETTO_DONE
             : STRETTO_STALLED;
}

stretto_result SharedEndpoint::send(int rank, const stretto_envelope* envelope, const void* data,
                                    std::size_t bytes, int eager, void* transfer) {
  const int index = indices_[rank];
  Waiting message{nullptr, *envelope, data, bytes, {}, transfer};
  const bool is_whole = eager != 0 && bytes <= inbox_payload_bytes;
  if (!is_whole) message.offer = rendezvous_.offer(index, data, bytes, transfer);
  if (backlog_[index].empty()) {
    if (post(index, message)) {
      if (is_whole) return STRETTO_DONE;
      rendezvous_.fill_for_last_offer();
      return STRETTO_ADVANCED;
    }
    if (std::ranges::find(backlogged_, index) == backlogged_.end()) backlogged_.push_back(index);
  }
  backlog_[index].push(&(*waiting_.acquire() = message));
  return STRETTO_STALLED;
}

bool SharedEndpoint::flush_backlog() {
  bool advanced = false;
  std::erase_if(backlogged_, [&](int index) {
    Queue<Waiting>& queue = backlog_[index];
    while (!queue.empty() && post(index, *queue.front())) {
      Waiting* sent = queue.pop();
      if (sent->offer.serial == 0) host_.completed(host_.context, sent->transfer);
      waiting_.release(sent);
      advanced = true;
    }
    return queue.empty();
  });
  return advanced;
}

[[gnu::always_inline]] inline void SharedEndpoint::deliver(const Label& label,
                                                           const void* payload) {
  const auto sender = static_cast<unsigned>(label.sender);
  const std::size_t bytes = label.bytes;
  if (sender >= static_cast<unsigned>(control_.size()) || bytes > inbox_payload_bytes) {
    raise(ErrorCode::system, "a peer sent a damaged message header");
  }
  if (label.is_offer != 0) return deliver_from_elsewhere(label, payload);
  host_.arrived(host_.context, ranks_[sender], &label.envelope, payload, bytes, nullptr);
}

[[gnu::noinline]] void SharedEndpoint::deliver_from_elsewhere(const Label& label,
                                                              const void* payload) {
  const int sender = label.sender;
  if (label.bytes == sizeof(ParcelSlip)) {
    ParcelSlip slip{};
    std::memcpy(&slip, payload, sizeof slip);
    const SharedRange parcel = parcels_.open(slip);
    for (std::size_t line = 0; line < Parcels::least_bytes; line += cache_line)
      __builtin_prefetch(parcel.data + line);  // they travel while the message is being matched
    host_.arrived(host_.context, ranks_[sender], &label.envelope, parcel.data, slip.bytes, nullptr);
    return parcels_.keep(parcel);
  }
  Offer offer{};
  std::memcpy(&offer, payload, sizeof offer);
  host_.arrived(host_.context, ranks_[sender], &label.envelope, nullptr, offer.bytes,
                rendezvous_.hold(sender, offer));
}

[[gnu::always_inline]] inline stretto_result SharedEndpoint::progress() {
  // First, so that all that a peer did before it left is seen before its loss is reported.
  if (control_.island().departures.load(std::memory_order_relaxed) != departures_seen_)
    notice_departures();
  std::size_t count = 0;
  for (; count < inbox_cells; ++count) {
    const Cell* cell = inbox_reader_.peek();
    if (cell == nullptr) break;
    deliver(cell->label, cell->payload.data());
    inbox_reader_.pop(cell);
  }
  bool advanced = count != 0;
  if (!rendezvous_.is_idle()) advanced |= rendezvous_.progress();
  if (spill_reader_.has_work() || !backlogged_.empty() || !losses_.empty()) {
    advanced |= do_rarer_work();
  }
  return advanced ? STRETTO_ADVANCED : STRETTO_STALLED;
}

[[gnu::noinline]] bool SharedEndpoint::do_rarer_work() {
  bool advanced = spill_reader_.read(
      inbox_reader_, [this](const Label& label, const void* payload) { deliver(label, payload); });
  advanced |= flush_backlog();
  return report_losses() || advanced;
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

// Whether a peer has been rung and waits for its core, while none needs this one.
bool SharedEndpoint::is_peer_waking_elsewhere(int cpu) const {
  bool is_any_waking = false;
  for (int index = 0; index < control_.size(); ++index) {
    if (index == index_) continue;
    const RankControl& peer = control_.rank(index);
    if (peer.last_cpu.load(std::memory_order_relaxed) == cpu) return false;
    is_any_waking |= peer.is_in_sleep.load(std::memory_order_relaxed) != 0 &&
                     peer.doorbell.load(std::memory_order_relaxed) == 0;
  }
  return is_any_waking;
}

// Beside busy processes a rank that is rung may wait a time slice for its core. If the ringer has
// fallen asleep by then, the two never run together, and every round costs a slice.
void SharedEndpoint::sleep(std::int64_t nanoseconds) noexcept {
  using namespace std::chrono_literals;
  RankControl& own = control_.rank(index_);
  const int cpu = sched_getcpu() + 1;
  own.last_cpu.store(cpu, std::memory_order_relaxed);
  if (nanoseconds > 0 && is_peer_waking_elsewhere(cpu)) {
    const Clock::time_point start = Clock::now();
    for (Clock::time_point seen = start, now = start; now - seen < 100us; now = Clock::now()) {
      if (own.doorbell.load(std::memory_order_relaxed) == 0) return;
      if (now - start < 8ms && is_peer_waking_elsewhere(cpu)) seen = now;
      cpu_relax();
    }
    // One that has still not come may be stopped or dead, and is not waited for like this again.
    for (int index = 0; index < control_.size(); ++index) {
      RankControl& peer = control_.rank(index);
      if (peer.doorbell.load(std::memory_order_relaxed) == 0)
        peer.is_in_sleep.store(0, std::memory_order_relaxed);
    }
  }
  own.is_in_sleep.store(1, std::memory_order_relaxed);
  control_.sleep(index_, nanoseconds);
  own.is_in_sleep.store(0, std::memory_order_relaxed);
}

void SharedEndpoint::leave() noexcept {
  control_.rank(index_).has_left.store(1);
  control_.island().departures.fetch_add(1);
  for (int index = 0; index < control_.size(); ++index) control_.ring(index);
}

[[gnu::noinline]] void SharedEndpoint::notice_departures() {
  const std::uint32_t departures = control_.island().departures.load();
  if (std::exchange(departures_seen_, departures) == departures) return;
  for (int index = 0; index < control_.size(); ++index) {
    if (control_.rank(index).has_left.load() != 0) notice_loss(index, Presence::left);
  }
}

// For each question the kernel walks a list of all ranks, under one lock. If all asked about all,
// the ranks of a large host would do little else. So each takes a few in turn, from its own onward.
void SharedEndpoint::check_peers() noexcept {
  constexpr int most_checked_at_once = 16;
  for (int checks = std::min(control_.size(), most_checked_at_once); checks > 0; --checks) {
    const int index = last_checked_ = (last_checked_ + 1) % control_.size();
    if (presence_[index] == Presence::here && !memory_->is_alive(index)) {
      notice_loss(index,
                  control_.rank(index).has_left.load() != 0 ? Presence::left : Presence::died);
    }
  }
  inbox_reader_.set_aside_unfinished();
  // A rank that is waiting anyway has time to give memory back.
  explaining(host_, [&] {
    spill_writer_.tidy();
    workspaces_.tidy();
    blocks_.tidy();
    return STRETTO_DONE;
  });
}

void SharedEndpoint::notice_loss(int index, Presence presence) {
  if (presence_[index] != Presence::here || index == index_) return;
  presence_[index] = presence;
  losses_.push_back({index, inbox_reader_.tickets_taken()});
}

bool SharedEndpoint::report_losses() {
  return std::erase_if(losses_, [&](const Loss& loss) {
           if (!inbox_reader_.has_read_below(loss.last_ticket) ||
               spill_reader_.holds_any_from(loss.index)) {
             return false;
           }
           const bool has_died = presence_[loss.index] == Presence::died;
           rendezvous_.forget_peer(loss.index);
           spill_writer_.forget(loss.index);
           host_.lost(host_.context, ranks_[loss.index], static_cast<int>(has_died),
                      has_died ? "its process ended" : nullptr);
           return true;
         }) != 0;
}

// Under a limit on files or addresses, a buffer that cannot be shared is an ordinary one.
void* SharedEndpoint::allocate(std::size_t bytes) noexcept {
  void* memory = nullptr;
  explaining(host_, [&] {
    memory = memory_->allocate_spare(bytes).data;
    if (memory == nullptr) memory = map_private_pages(bytes);
    return STRETTO_DONE;
  });
  return memory;
}

void SharedEndpoint::release(void* memory, std::size_t bytes) noexcept {
  if (const Address address = memory_->locate(memory, bytes)) {
    memory_->release(address, bytes);
  } else {
    munmap(memory, bytes);
  }
}

stretto_result SharedEndpoint::team_open(const stretto_roster* roster, const int* members,
                                         void** team) {
  std::vector<int> indices;
  indices.reserve(roster->size);
  for (int rank = 0; rank < roster->size; ++rank) indices.push_back(indices_[members[rank]]);
  *team = new Team(host_, blocks_, workspaces_, control_, *roster, indices);
  return STRETTO_DONE;
}

stretto_transport shared_table(const char* name, decltype(stretto_transport::open) open) {
  stretto_transport table = table_for<SharedEndpoint>(name);
  table.eager_bytes = inbox_payload_bytes;
  table.latency_seconds = 0.3e-6;
  table.bytes_per_second = 8e9;
  table.open = open;
  table.try_send = entry<&SharedEndpoint::try_send>;
  table.check_peers = entry<&SharedEndpoint::check_peers>;
  table.island = entry<&SharedEndpoint::island>;
  table.arm = entry<&SharedEndpoint::arm>;
  table.sleep = entry<&SharedEndpoint::sleep>;
  table.allocate = entry<&SharedEndpoint::allocate>;
  table.release = entry<&SharedEndpoint::release>;
  table.team_open = entry<&SharedEndpoint::team_open>;
  Team::fill_table(table);
  return table;
}

}  // namespace stretto::detail
