// Runs the library's own lock-free code under Relacy, a model checker for C++ atomics.
//
// That code is compiled with -fsanitize=thread, but not linked with ThreadSanitizer. The compiler
// turns each access into a call, and hooks.cpp passes those to shared memory on to Relacy. Relacy
// picks who runs next and which of the stores allowed by C++ a load sees, and finds data races.
// Its choices are seeded, so every run tries the same schedules. MODEL_EFFORT=10 in the
// environment tries ten times as many.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

namespace model {

/// Made anew for each schedule. The checker does not see its own members, so threads may use them
/// to signal each other without ordering anything.
class Scenario {
 public:
  virtual ~Scenario() = default;
  virtual void run(int thread) = 0;
  /// Once all threads have ended.
  virtual void conclude() {}
};

enum class Ordering {
  as_written,
  /// A sequentially consistent read-modify-write is also a full barrier, as on x86.
  updates_are_barriers,
  /// Every load sees the latest store.
  sequential,
};

inline constexpr int most_threads = 18;

struct Search {
  int threads;
  int schedules;
  Ordering ordering = Ordering::as_written;
  /// Without this, a futex's wait ends only when it is woken.
  bool naps_end = true;
};

/// The first fault, and the last steps that led to it. Empty if there is none.
std::string find_fault(const Search& search,
                       const std::function<std::unique_ptr<Scenario>()>& make);

template <class S, class... Args>
std::string find_fault_in(const Search& search, Args... args) {
  return find_fault(search, [&] { return std::make_unique<S>(args...); });
}

// For scenarios.

/// Zeroed shared memory, for this schedule.
std::byte* allocate(std::size_t bytes);
/// A number below `limit`.
int choose(int limit);
void require(bool holds, const char* claim);
/// Lets other threads run.
void pause();
void full_barrier();
/// Plants a fault: every store to this atomic becomes relaxed.
void weaken_stores(const void* atomic);
/// This thread calls `stop` before its next plain write to shared memory.
void before_next_write(std::function<void()> stop);

// For the hooks. An order is one of the compiler's __ATOMIC_ numbers.

bool is_shared(const volatile void* address);
void note_access(const void* address, std::size_t bytes, bool is_write);

/// An atomic in shared memory.
struct Word {
  const volatile void* address;
  std::size_t bytes;
};

std::uint64_t load(Word word, int order);
void store(Word word, std::uint64_t value, int order);
/// Adds the operand, or else stores it. Returns the old value.
std::uint64_t update(Word word, std::uint64_t operand, bool adds, int order);
bool compare_exchange_weak(Word word, std::uint64_t& expected, std::uint64_t value, int order,
                           int failure_order);
/// 0 if it was woken, or else an errno.
int futex_wait(Word word, std::uint64_t expected);
int futex_wake(Word word, int most);

}  // namespace model
