// Not relacy.hpp, whose macros take over `new`, `errno` and the memory orders.
#include <relacy/atomic.hpp>
#include <relacy/atomic_fence.hpp>
#include <relacy/context_base_impl.hpp>
#include <relacy/stdlib/condition_variable.hpp>
#include <relacy/stdlib/event.hpp>
#include <relacy/stdlib/mutex.hpp>
#include <relacy/stdlib/semaphore.hpp>
#include <relacy/var.hpp>
// Relacy comes first, since it turns off the C library's checks of longjmp.
#include <array>
#include <cerrno>
#include <unordered_map>

#include "support/variables.hpp"
#include "tests/model/checker.hpp"

namespace model {
namespace {

constexpr std::size_t line_bytes = 64;
alignas(line_bytes) std::array<std::byte, 4 << 20> arena;

struct Atomic {
  rl::atomic<std::uint64_t> cell;
  bool is_weakened = false;
};

/// What Relacy knows of the arena in one schedule, by offset.
struct Shadow {
  std::size_t allocated = 0;
  std::unordered_map<std::size_t, Atomic> atomics;
  std::unordered_map<std::size_t, rl::var_data*> plain_words;
  std::array<std::function<void()>, most_threads> stops;
};

Search current;
const std::function<std::unique_ptr<Scenario>()>* make_scenario = nullptr;
Shadow* shadow = nullptr;

std::size_t offset_of(const volatile void* address) {
  return reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(arena.data());
}

/// Relacy prints it as a file and a line.
rl::debug_info place_of(const volatile void* address) {
  return {"shared memory", "offset", static_cast<unsigned>(offset_of(address))};
}

rl::memory_order order_for(int order) {
  static_assert(+rl::mo_acquire == __ATOMIC_ACQUIRE && +rl::mo_seq_cst == __ATOMIC_SEQ_CST);
  return current.ordering == Ordering::sequential ? rl::mo_seq_cst
                                                  : static_cast<rl::memory_order>(order);
}

Atomic& atomic_at(const volatile void* address) {
  const auto [entry, is_new] = shadow->atomics.try_emplace(offset_of(address));
  if (is_new) {
    // Its zero is dated back to before the threads began.
    const rl::preemption_disabler alone(rl::ctx());
    rl::timestamp_t& clock = rl::ctx().threadx_->own_acq_rel_order_;
    const rl::timestamp_t now = std::exchange(clock, 0);
    entry->second.cell.store(0, rl::mo_relaxed, place_of(address));
    clock = now;
  }
  return entry->second;
}

/// Relacy gives all threads an equal chance at each step, so by itself it would seldom leave one
/// far behind.
void dawdle() {
  if (choose(24) != 0) return;
  for (int steps = choose(2 << choose(7)); steps > 0; --steps) pause();
}

void end_update(int order) {
  if (current.ordering == Ordering::updates_are_barriers && order == __ATOMIC_SEQ_CST)
    full_barrier();
}

template <int Threads>
struct Suite : rl::test_suite<Suite<Threads>, Threads> {
  void before() {
    shadow = &memory;
    scenario = (*make_scenario)();
  }
  void thread(unsigned index) {
    if (static_cast<int>(index) < current.threads) scenario->run(static_cast<int>(index));
  }
  void after() {
    scenario->conclude();
    scenario.reset();
    for (const auto& [offset, word] : memory.plain_words) rl::ctx().var_dtor(word);
  }

  Shadow memory;
  std::unique_ptr<Scenario> scenario;
};

/// Relacy replaces `new` to look for leaks, but only where its header is included.
struct Heap : rl::context {
  static void leave_to_malloc() { ++(rl::ctx().*&Heap::disable_alloc_); }
};

template <int Threads>
bool passes(rl::test_params& params, bool is_replay) {
  using Scheduler = rl::random_scheduler<Threads>;
  typename Scheduler::shared_context_t shared;
  rl::istringstream start(params.initial_state);
  rl::ostringstream end;
  rl::context_impl<Suite<Threads>, Scheduler> context(params, shared);
  Heap::leave_to_malloc();
  const bool has_passed = context.simulate(end, start, is_replay) == rl::test_result_success;
  shadow = nullptr;
  params.initial_state = end.str();
  return has_passed;
}

}  // namespace

std::string find_fault(const Search& search,
                       const std::function<std::unique_ptr<Scenario>()>& make) {
  current = search;
  make_scenario = &make;
  std::ostringstream output;
  rl::test_params params;
  params.iteration_count =
      search.schedules * std::stoull(stretto::detail::variable("MODEL_EFFORT", "1"));
  params.execution_depth_limit = 20'000 * search.threads;
  params.output_stream = params.progress_stream = &output;
  // Each step takes time in proportion to the threads that Relacy has room for.
  const auto run = search.threads <= 4 ? passes<4> : passes<most_threads>;
  if (run(params, false)) return {};
  params.collect_history = true;
  output.str({});
  run(params, true);

  const std::string text = output.str();
  const std::string steps = text.substr(0, text.find("\nthread 0:"));
  constexpr std::size_t shown = 6000;
  return text.substr(0, text.find("\n\n")) + "\n..." +
         steps.substr(steps.size() - std::min(steps.size(), shown));
}

std::byte* allocate(std::size_t bytes) {
  std::byte* memory = arena.data() + shadow->allocated;
  shadow->allocated += (bytes + line_bytes - 1) / line_bytes * line_bytes;
  require(shadow->allocated <= arena.size(), "the scenario fits the arena");
  std::fill_n(memory, bytes, std::byte{});
  return memory;
}

int choose(int limit) { return static_cast<int>(rl::rand(limit)); }

void require(bool holds, const char* claim) {
  if (!holds) rl::ctx().fail_test(claim, rl::test_result_user_assert_failed, {});
}

void pause() { rl::ctx().sched(); }
void full_barrier() { rl::atomic_thread_fence(rl::mo_seq_cst, {}); }
void weaken_stores(const void* atomic) { atomic_at(atomic).is_weakened = true; }

void before_next_write(std::function<void()> stop) {
  shadow->stops[rl::thread_index()] = std::move(stop);
}

bool is_shared(const volatile void* address) { return offset_of(address) < arena.size(); }

void note_access(const void* address, std::size_t bytes, bool is_write) {
  if (!is_shared(address) || bytes == 0) return;
  if (auto& stop = shadow->stops[rl::thread_index()]; is_write && stop)
    std::exchange(stop, nullptr)();
  rl::context& context = rl::ctx();
  const std::size_t first = offset_of(address);
  for (std::size_t offset = first / 8 * 8; offset < first + bytes; offset += 8) {
    rl::var_data*& word = shadow->plain_words[offset];
    if (word == nullptr) word = context.var_ctor();
    if (!(is_write ? word->store(*context.threadx_) : word->load(*context.threadx_)))
      context.fail_test(is_write ? "write" : "read", rl::test_result_data_race, place_of(address));
  }
}

std::uint64_t load(Word word, int order) {
  dawdle();
  return atomic_at(word.address).cell.load(order_for(order), place_of(word.address));
}

void store(Word word, std::uint64_t value, int order) {
  dawdle();
  Atomic& target = atomic_at(word.address);
  target.cell.store(value, target.is_weakened ? rl::mo_relaxed : order_for(order),
                    place_of(word.address));
}

std::uint64_t update(Word word, std::uint64_t operand, bool adds, int order) {
  dawdle();
  pause();
  const rl::preemption_disabler alone(rl::ctx());
  auto& cell = atomic_at(word.address).cell;
  const std::uint64_t mask = UINT64_MAX >> (64 - 8 * word.bytes);
  const std::uint64_t old = cell.exchange(((adds ? cell.debug_value() : 0) + operand) & mask,
                                          order_for(order), place_of(word.address));
  end_update(order);
  return old;
}

bool compare_exchange_weak(Word word, std::uint64_t& expected, std::uint64_t value, int order,
                           int failure_order) {
  dawdle();
  const rl::debug_info place = place_of(word.address);
  const bool has_stored = atomic_at(word.address)
                              .cell.compare_exchange_weak(expected, value, order_for(order), place,
                                                          order_for(failure_order), place);
  end_update(order);
  return has_stored;
}

int futex_wait(Word word, std::uint64_t expected) {
  dawdle();
  pause();
  auto& cell = atomic_at(word.address).cell;
  if (cell.debug_value() != expected) return EAGAIN;
  const rl::unpark_reason reason =
      cell.wait(rl::ctx(), current.naps_end, false, place_of(word.address));
  return reason == rl::unpark_reason_normal ? 0 : ETIMEDOUT;
}

int futex_wake(Word word, int most) {
  dawdle();
  pause();
  return atomic_at(word.address).cell.wake(rl::ctx(), most, place_of(word.address));
}

}  // namespace model
