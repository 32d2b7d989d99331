#include "collectives/enqueued/enqueuer.hpp"

#include <algorithm>

#include "collectives/devices/loader.hpp"
#include "collectives/enqueued/leaving.hpp"
#include "support/exceptions.hpp"

namespace stretto::detail {
namespace enqueued {
namespace {

Itinerary::Thresholds thresholds_for(const Windows& windows, int size) {
  constexpr std::size_t never = SIZE_MAX;
  // A second phase saves traffic, but costs a round, which here is a turn for every rank.
  if (windows.method == Method::streams) return {size > 2 ? windows.piece_bytes + 1 : never, never};
  if (windows.can_lend) return {size > 1 ? 2 * mib : never, never};
  if (size <= 2) return {never, never};
  const std::size_t shortest = (windows.method == Method::host ? 256 * kib : 2 * mib) / size;
  return {shortest, shortest};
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

}  // namespace
}  // namespace enqueued

std::shared_ptr<Enqueuer> Enqueuer::create(Communicator comm, Group& group, int device) {
  if (comm.size() > enqueued::most_ranks)
    reject("a DeviceCommunicator has at most {} ranks", enqueued::most_ranks);
  enqueued::free_unmapped_windows();
  try {
    return {new Enqueuer(comm, group, device), [](Enqueuer* enqueuer) { enqueuer->dispose(); }};
  } catch (...) {
    comm.abort(as_error(std::current_exception()).what());
    throw;
  }
}

Enqueuer::Enqueuer(Communicator& comm, Group& group, int device)
    : runtime_(gpu_with(device).enqueuing()),
      windows_(comm, device, group.selector().placement().hosts() == 1),
      comm_(std::make_shared<Communicator>(std::move(comm))),
      itinerary_(comm_->rank(), comm_->size(), windows_.piece_bytes,
                 enqueued::thresholds_for(windows_, comm_->size())),
      after_capture_(runtime_.create_event(device)),
      between_streams_(runtime_.create_event(device)),
      group_(group),
      porter_(group, windows_) {
  round_.rank = comm_->rank();
  round_.size = comm_->size();
  round_.meets = windows_.method == enqueued::Method::kernels;
  round_.is_on_one_device = windows_.is_on_one_device;
  round_.inboxes = windows_.inbox(0);
  round_.lane_stride = windows_.lane_stride;
  round_.slot_stride = windows_.slot_stride;
  round_.counters = static_cast<enqueued::Counters*>(windows_.counters.get());
  round_.panel = &panel_on_device();
}

// What a stream may still come to is leaked, with the porter that will let it pass.
void Enqueuer::dispose() {
  if (!birthplace_.allows_teardown()) return;
  try {
    if (std::uncaught_exceptions() > 0) porter_.abort("an exception is unwinding its stack");
    if (!drain()) return porter_.abort("it was destroyed while its stream was stuck");
    windows_.free_counters();
    windows_.others.clear();
    enqueued::take_leave(group_);
    if (windows_.is_exported) enqueued::free_once_unmapped(windows_.own, comm_, group_);
  } catch (const std::exception& error) {
    porter_.abort(error.what());
  }
  delete this;
}

enqueued::Porter& Enqueuer::porter() {
  if (!birthplace_.is_here()) reject("a forked child cannot use its parent's communicator");
  return porter_;
}

void Enqueuer::abort(std::string_view reason) noexcept {
  if (birthplace_.is_here()) porter_.abort(reason);
}

void Enqueuer::abandon() noexcept {
  if (!birthplace_.is_here()) return;
  if (std::atomic_ref(windows_.panel->finished) != plain_calls_) abort(enqueued::abandonment);
  porter_.abandon();  // a graph's replay shows only when it waits
}

void Enqueuer::finish() {
  const bool has_drained = birthplace_.is_here() && drain();
  porter().check();
  if (has_drained) return;
  raise(ErrorCode::timeout, "finish: this rank's GPU stream has run none of its calls for {}",
        describe_time(porter_.timeout()));
}

bool Enqueuer::drain() {
  using namespace std::chrono_literals;
  const std::atomic_ref finished(windows_.panel->finished);
  Clock::time_point last_progress = Clock::now();
  bool has_failed = porter_.has_failed();
  for (std::uint32_t seen = finished; seen != plain_calls_;) {
    if (std::exchange(has_failed, porter_.has_failed()) != has_failed) last_progress = Clock::now();
    const Clock::duration idle = Clock::now() - last_progress;
    // A wait for a peer ends by itself, so only the program's own work can take longer.
    if (idle > (has_failed ? 0s : porter_.timeout()) + 10s) return false;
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
  porter().check();
  enqueued::Errand errand(call, comm_->rank(), comm_->size());
  const auto require_reach = [&](const char* name, const void* pointer) {
    if (pointer == nullptr || is_device_memory(pointer)) return;
    round_.may_write_to_host = true;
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
  round_.weight = errand.weight;
  round_.weight_at = errand.weight_at;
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
      porter_.fail_for(std::current_exception());  // the peers may be waiting for this round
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
  round_.signature = leg.signature;
  round_.joining = leg.reduces ? leg.signature.op : std::uint8_t{STRETTO_NO_OP};
  round_.operands = leg.operands;
  round_.has_loans = false;
  for (Pair& pair : leg.pairs) {
    pair.outbox = windows_.outboxes[pair.peer];
    round_.has_loans |=
        windows_.can_lend && std::max(pair.give.bytes, pair.take.bytes) >= shortest_loan;
  }
  round_.may_lend = round_.has_loans && !overwrites_gifts(leg, round_.rank);
  round_.deposits = true;
  round_.collects = round_.meets;
  std::span<const Pair> pairs = leg.pairs;
  if (!round_.meets && !pairs.empty()) {
    launch(pairs, &panel_on_device().doorbell, porter_.expect(leg, capture_ != 0));
    runtime_.await_zero(stream_, &panel_on_device().doorbell);
    round_.deposits = false;
    round_.collects = true;
    if (leg.reduces && round_.size > most_pairs) {
      // The kernel finds the operands by their ranks, and only one may combine them.
      const auto own = std::ranges::find(pairs, round_.rank, &Pair::peer);
      pairs = own != pairs.end() ? std::span(own, 1) : pairs.first(1);
    }
  }
  const bool counts = leg.is_last && capture_ == 0;
  launch(pairs, counts ? &panel_on_device().finished : nullptr, plain_calls_ + 1);
}

void Enqueuer::launch(std::span<const enqueued::Pair> pairs, std::uint32_t* signal,
                      std::uint32_t value) {
  do {
    const std::span some = pairs.first(std::min<std::size_t>(pairs.size(), enqueued::most_pairs));
    pairs = pairs.subspan(some.size());
    std::ranges::copy(some, round_.pairs);
    round_.pair_count = static_cast<int>(some.size());
    round_.own_pair = static_cast<int>(std::ranges::find(some, round_.rank, &enqueued::Pair::peer) -
                                       some.begin());
    round_.signal = pairs.empty() ? signal : nullptr;
    round_.signal_value = value;
    // Where the others only lend, the root has the card to itself.
    const bool works_alone = round_.has_loans && round_.signature.root == round_.rank &&
                             kind_of(round_.signature.kind).has(Kind::root_takes);
    runtime_.launch(stream_, round_,
                    works_alone ? windows_.card.multiprocessors : windows_.most_blocks);
  } while (!pairs.empty());
}

}  // namespace stretto::detail
