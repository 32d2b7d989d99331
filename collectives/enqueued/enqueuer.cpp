#include "collectives/enqueued/enqueuer.hpp"

#include <algorithm>

#include "collectives/devices/loader.hpp"
#include "collectives/enqueued/leaving.hpp"
#include "support/bytes.hpp"
#include "support/exceptions.hpp"

namespace stretto::detail {
namespace enqueued {
namespace {

Itinerary::Thresholds thresholds_for(const Windows& windows, int size) {
  constexpr std::size_t never = SIZE_MAX;
  // A second phase saves traffic, but may cost a round, which here is a turn for every rank. A turn
  // takes about as long as copying 256 MiB.
  if (windows.method == Method::streams)
    return {size > 2 ? std::min(windows.piece_bytes + 1, 512 * mib / (size - 1)) : never, never};
  if (windows.can_lend) return {size > 1 ? 2 * mib : never, never};
  if (size <= 2) return {never, never};
  const std::size_t shortest = (windows.method == Method::host ? 256 * kib : 2 * mib) / size;
  return {shortest, shortest};
}

Itinerary::Limits limits_for(const Windows& windows, int size) {
  const std::size_t whole = windows.piece_bytes;
  if (windows.method == Method::streams) {
    const auto share = [&](int pieces) { return whole / pieces / piece_grain * piece_grain; };
    return {whole, share(size - 1), share(size), 0};
  }
  // A block's last piece may be too short for a loan, and must then fit a slot.
  return {whole, whole, whole, windows.can_lend && whole >= shortest_loan ? 256 * mib : 0};
}

/// Both vendors give this one name to each thread's own default stream.
bool is_per_thread(void* stream) { return reinterpret_cast<std::uintptr_t>(stream) == 2; }

/// CUDA gives a stream a hardware queue at its first launch. Threads that ask at the same moment
/// may get the same one, and then one rank's second kernel holds up the other's first for ever.
std::mutex& first_launches() {
  static std::mutex mutex;
  return mutex;
}

/// Whether a round writes over something that it gives to a peer.
bool overwrites_gifts(const Leg& leg, int rank) {
  return std::ranges::any_of(leg.pairs, [&](const Pair& giving) {
    return giving.peer != rank && std::ranges::any_of(leg.pairs, [&](const Pair& taking) {
             const auto from = reinterpret_cast<std::uintptr_t>(giving.give.data);
             const auto to = reinterpret_cast<std::uintptr_t>(taking.take.data);
             return from < to + taking.take.bytes && to < from + giving.give.bytes;
           });
  });
}

/// Gives each piece that is to be deposited its slot in the depot, and returns their length.
std::size_t place_in_depot(Leg& leg, int rank) {
  std::size_t bytes = 0;
  const Pair* last = nullptr;
  for (Pair& pair : leg.pairs) {
    Piece& piece = pair.give;
    if (piece.bytes == 0 || (pair.peer == rank && piece.wire == leg.signature.type)) continue;
    piece.is_repeat = last != nullptr && last->give.data == piece.data &&
                      last->give.bytes == piece.bytes && last->give.wire == piece.wire;
    pair.offset = piece.is_repeat ? last->offset : static_cast<std::uint32_t>(bytes);
    if (!piece.is_repeat) bytes += sizeof(Label) + round_up(piece.bytes, sizeof(Label));
    last = &pair;
  }
  return bytes;
}

}  // namespace
}  // namespace enqueued

std::shared_ptr<Enqueuer> Enqueuer::create(const std::shared_ptr<Communicator>& comm, Group& group,
                                           int device) {
  if (comm->size() > enqueued::most_ranks)
    reject("a DeviceCommunicator has at most {} ranks", enqueued::most_ranks);
  enqueued::free_unmapped_windows();
  try {
    return {new Enqueuer(comm, group, device), [](Enqueuer* enqueuer) { enqueuer->dispose(); }};
  } catch (...) {
    comm->abort(as_error(std::current_exception()).what());
    throw;
  }
}

Enqueuer::Enqueuer(const std::shared_ptr<Communicator>& comm, Group& group, int device)
    : rank_(comm->rank()),
      runtime_(gpu_with(device).enqueuing()),
      windows_(*comm, device, group.selector().placement().hosts() == 1),
      comm_(comm),
      itinerary_(comm_->rank(), comm_->size(), enqueued::limits_for(windows_, comm_->size()),
                 enqueued::thresholds_for(windows_, comm_->size())),
      after_capture_(runtime_.create_event(device)),
      between_streams_(runtime_.create_event(device)),
      group_(group),
      sentry_(group, windows_),
      porter_(group, windows_, sentry_) {}

// What a stream may still come to is leaked, with the porter that will let it pass.
void Enqueuer::dispose() {
  if (!birthplace_.allows_teardown()) return;
  try {
    if (std::uncaught_exceptions() > 0) sentry_.abort("an exception is unwinding its stack");
    if (!drain()) return sentry_.abort("it was destroyed while its stream was stuck");
    if (!sentry_.is_abandoned()) await_takers();
    windows_.free_counters();
    windows_.others.clear();
    enqueued::take_leave(group_);
    if (windows_.is_exported) enqueued::free_once_unmapped(windows_.own, comm_, group_);
  } catch (const std::exception& error) {
    sentry_.abort(error.what());
  }
  delete this;
}

enqueued::Sentry& Enqueuer::sentry() {
  if (!birthplace_.is_here()) reject("a forked child cannot use its parent's communicator");
  return sentry_;
}

void Enqueuer::abort(std::string_view reason) noexcept {
  if (birthplace_.is_here()) sentry_.abort(reason);
}

void Enqueuer::abandon() noexcept {
  if (!birthplace_.is_here()) return;
  if (std::atomic_ref(windows_.panel->finished) != plain_calls_) abort(enqueued::abandonment);
  sentry_.abandon();  // a graph's replay shows only when it waits
}

void Enqueuer::finish() {
  const bool has_drained = birthplace_.is_here() && drain();
  if (has_drained) await_takers();
  sentry().check();
  if (has_drained) return;
  raise(ErrorCode::timeout, "finish: this rank's GPU stream has run none of its calls for {}",
        describe_time(sentry_.timeout()));
}

void Enqueuer::await_takers() {
  if (!windows_.panels) return;
  sentry_.await([&]() -> std::optional<enqueued::Sentry::Holdup> {
    const std::optional<int> peer = windows_.panels->yet_to_take();
    if (!peer) return std::nullopt;
    return {{*peer, last_gifts_[*peer], windows_.panels->taken_by(*peer)}};
  });
}

bool Enqueuer::drain() {
  using namespace std::chrono_literals;
  const std::atomic_ref finished(windows_.panel->finished);
  Clock::time_point last_progress = Clock::now();
  bool has_failed = sentry_.has_failed();
  for (std::uint32_t seen = finished; seen != plain_calls_;) {
    if (std::exchange(has_failed, sentry_.has_failed()) != has_failed) last_progress = Clock::now();
    const Clock::duration idle = Clock::now() - last_progress;
    // A wait for a peer ends by itself, so only the program's own work can take longer.
    if (idle > (has_failed ? 0s : sentry_.timeout()) + 10s) return false;
    // This throws if the device has failed.
    if (idle > 1s) require_gpu().mark({windows_.device, windows_.stream.get()});
    std::this_thread::sleep_for(std::min<Clock::duration>(idle / 16, 10ms));
    if (std::exchange(seen, finished) != seen) last_progress = Clock::now();
  }
  return true;
}

// Threads that ask the runtime wait for each other, for as long as a short call takes. A device's
// addresses come in pages that hold nothing else, so the answers are kept.
bool Enqueuer::is_device_memory(const void* pointer) {
  const std::uintptr_t page = reinterpret_cast<std::uintptr_t>(pointer) / (2 * mib) + 1;
  std::uintptr_t& known = device_pages_[page % device_pages_.size()];
  if (known != page && require_gpu().locate(pointer).device == windows_.device) known = page;
  return known == page;
}

enqueued::Errand Enqueuer::accept(const Call& call) {
  sentry().check();
  enqueued::Errand errand(call, comm_->rank(), comm_->size());
  const auto require_reach = [&](const char* name, const void* pointer) {
    if (pointer == nullptr || is_device_memory(pointer)) return;
    errand.may_write_to_host |= pointer == errand.call.output;
    // Memory that a graph allocates does not exist until the graph runs.
    if (runtime_.can_reach(windows_.device, pointer) ||
        runtime_.capture_of({windows_.device, call.stream}) != 0) {
      return;
    }
    reject("{}: {} is not in memory that device {} can reach, as an enqueued call needs",
           kind_of(call.kind).name, name, windows_.device);
  };
  if (call.input_count != 0) require_reach("in", errand.call.input);
  if (call.output_count != 0 && errand.call.output != errand.call.input)
    require_reach("out", errand.call.output);
  require_reach("the weight", errand.weight_at);
  return errand;
}

void Enqueuer::enqueue(const enqueued::Errand& errand) {
  const Call& call = errand.call;
  if (is(call, Verb::copy)) {
    return in_turn(call.stream, [&](const auto& travel) {
      if (call.input_count != 0 && call.input != call.output)
        require_gpu().copy(stream_, call.output, call.input, call.input_count * call.element_bytes);
      enqueued::Leg only_to_count{.is_last = true};
      if (capture_ == 0) travel(only_to_count);
    });
  }
  in_turn(call.stream, [&](const auto& travel) { itinerary_.plan_collective(errand, travel); });
}

void Enqueuer::enqueue_messages(std::span<const enqueued::Errand* const> errands) {
  const auto has_peer = [](const auto* errand) { return errand->sends() || errand->receives(); };
  if (std::ranges::none_of(errands, has_peer)) return;
  void* const first = errands.front()->call.stream;
  std::vector<void*> others;
  for (const enqueued::Errand* errand : errands) {
    void* stream = errand->call.stream;
    if (stream != first && std::ranges::count(others, stream) == 0) others.push_back(stream);
  }
  const auto order = [&](void* earlier, void* later) {
    const std::scoped_lock lock(enqueued::first_launches());
    runtime_.record({windows_.device, earlier}, between_streams_.get());
    runtime_.follow({windows_.device, later}, between_streams_.get());
  };
  for (void* other : others) order(other, first);
  in_turn(first, [&](const auto& travel) { itinerary_.plan_messages(errands, travel); });
  for (void* other : others) order(first, other);
}

// Outside graphs, the count of finished calls stands in for an event after each, which would cost
// as much as the launch.
template <class Plan>
void Enqueuer::in_turn(void* stream, Plan plan) {
  stream_ = {windows_.device, stream};
  capture_ = runtime_.capture_of(stream_);
  std::unique_lock first_launch(enqueued::first_launches(), std::defer_lock);
  if (capture_ != 0) {
    if (capture_ == last_capture_ && stream != last_captured_stream_)
      runtime_.follow(stream_, after_capture_.get());
  } else if (stream != last_plain_stream_ || enqueued::is_per_thread(stream)) {
    std::atomic_ref(windows_.panel->finished) == plain_calls_
        ? first_launch.lock()
        : runtime_.await_count(stream_, &panel_on_device().finished, plain_calls_);
  }
  plan([&](enqueued::Leg& leg) {
    try {
      travel(leg);
      if (first_launch) first_launch.unlock();
    } catch (...) {
      sentry_.fail_for(std::current_exception());  // the peers may be waiting for this round
      throw;
    }
  });
  ++calls_;
  if (capture_ != 0) {
    runtime_.record(stream_, after_capture_.get());
    last_capture_ = capture_;
    last_captured_stream_ = stream;
  } else {
    ++plain_calls_;
    last_plain_stream_ = stream;
  }
}

void Enqueuer::travel(enqueued::Leg& leg) {
  using namespace enqueued;
  leg.signature.call = calls_ % (first_start_up_call - 1) + 1;
  for (Pair& pair : leg.pairs) pair.outbox = windows_.outboxes[pair.peer];
  const Method method = windows_.method;
  Round round = round_for(leg, method == Method::streams ? place_in_depot(leg, rank_) : 0);
  Panel& panel = panel_on_device();
  std::span<const Pair> pairs = leg.pairs;
  if (method != Method::kernels && !pairs.empty()) {
    const bool is_in_graph = capture_ != 0;
    porter_.expect(is_in_graph ? std::nullopt : std::optional(plain_calls_ + 1));
    if (method == Method::host) {
      launch(round, pairs, {true, false, &panel.doorbell, porter_.book(leg, is_in_graph)});
    } else {
      launch(round, pairs, {true, false});  // which rings only if it must
      for (const Pair& pair : pairs) {
        if (pair.give.is_used) last_gifts_[pair.peer] = leg.signature;
      }
    }
    runtime_.await_zero(stream_, &panel.doorbell);
    if (leg.reduces && round.size > most_pairs) {
      // The kernel finds the operands by their ranks, and only one may combine them.
      const auto own = std::ranges::find(pairs, rank_, &Pair::peer);
      pairs = own != pairs.end() ? std::span(own, 1) : pairs.first(1);
    }
  }
  const bool counts = leg.is_last && capture_ == 0;
  launch(round, pairs,
         {method == Method::kernels, true, counts ? &panel.finished : nullptr, plain_calls_ + 1});
}

enqueued::Round Enqueuer::round_for(const enqueued::Leg& leg, std::size_t deposit_bytes) const {
  using namespace enqueued;
  const bool has_loans = windows_.can_lend && std::ranges::any_of(leg.pairs, [](const Pair& pair) {
                           return std::max(pair.give.bytes, pair.take.bytes) >= shortest_loan;
                         });
  Round round{};
  round.signature = leg.signature;
  round.rank = rank_;
  round.size = comm_->size();
  round.operands = leg.operands;
  round.joining = leg.reduces ? leg.signature.op : std::uint8_t{STRETTO_NO_OP};
  round.method = windows_.method;
  round.is_on_one_device = windows_.is_on_one_device;
  round.has_loans = has_loans;
  round.may_lend = has_loans && (leg.spares_gifts || !overwrites_gifts(leg, rank_));
  round.may_write_to_host = leg.may_write_to_host || windows_.method == Method::host;
  round.starts_early =
      windows_.card.can_start_early && windows_.method == Method::kernels && capture_ == 0;
  round.inboxes = windows_.inbox(0);
  round.lane_stride = windows_.lane_stride;
  round.slot_stride = windows_.slot_stride;
  round.half_bytes = windows_.half_bytes;
  round.deposit_bytes = deposit_bytes;
  round.counters = static_cast<Counters*>(windows_.counters.get());
  round.panel = &panel_on_device();
  round.weight = leg.weight;
  round.weight_at = leg.weight_at;
  return round;
}

void Enqueuer::launch(enqueued::Round& round, std::span<const enqueued::Pair> pairs,
                      const Step& step) {
  // Where the others only lend, the root has the card to itself.
  const bool works_alone = round.has_loans && round.signature.root == rank_ &&
                           kind_of(round.signature.kind).has(Kind::root_takes);
  round.deposits = step.deposits;
  round.collects = step.collects;
  round.signal_value = step.value;
  do {
    const std::span some = pairs.first(std::min<std::size_t>(pairs.size(), enqueued::most_pairs));
    pairs = pairs.subspan(some.size());
    std::ranges::copy(some, round.pairs);
    round.pair_count = static_cast<int>(some.size());
    round.own_pair =
        static_cast<int>(std::ranges::find(some, rank_, &enqueued::Pair::peer) - some.begin());
    round.signal = pairs.empty() ? step.signal : nullptr;
    runtime_.launch(stream_, round,
                    works_alone ? windows_.card.multiprocessors : windows_.most_blocks);
  } while (!pairs.empty());
}

}  // namespace stretto::detail
