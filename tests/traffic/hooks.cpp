// What -fsanitize=thread and the linker's --wrap make the team's code call, and the library's long
// copies. Only one thread runs at a time, so nothing here need be atomic.
#include <cstring>
#include <utility>

#include "support/copy.hpp"
#include "tests/traffic/recorder.hpp"

namespace {

template <class T>
T& noted(T* at, bool is_write) {
  traffic::Recorder::note(at, sizeof(T), is_write);
  return *at;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses)
#define RECORD_ATOMICS(prefix, T)                                                           \
  T prefix##load(T* at, int) { return noted(at, false); }                                   \
  void prefix##store(T* at, T value, int) { noted(at, true) = value; }                      \
  T prefix##exchange(T* at, T value, int) { return std::exchange(noted(at, true), value); } \
  T prefix##fetch_add(T* at, T value, int) { return prefix##exchange(at, *at + value, 0); } \
  T prefix##fetch_sub(T* at, T value, int) { return prefix##exchange(at, *at - value, 0); } \
  bool prefix##compare_exchange_strong(T* at, T* expected, T value, int, int) {             \
    const T wanted = std::exchange(*expected, noted(at, true));                             \
    if (*at != wanted) return false;                                                        \
    *at = value;                                                                            \
    return true;                                                                            \
  }

#define RECORD_PLAIN(bytes)                                                              \
  void __tsan_read##bytes(const void* at) { traffic::Recorder::note(at, bytes, false); } \
  void __tsan_write##bytes(const void* at) { traffic::Recorder::note(at, bytes, true); }

extern "C" {

RECORD_ATOMICS(__tsan_atomic8_, std::uint8_t)
RECORD_ATOMICS(__tsan_atomic32_, std::uint32_t)
RECORD_ATOMICS(__tsan_atomic64_, std::uint64_t)
RECORD_PLAIN(1)
RECORD_PLAIN(2)
RECORD_PLAIN(4)
RECORD_PLAIN(8)
RECORD_PLAIN(16)

void __tsan_read_range(const void* at, std::size_t bytes) {
  traffic::Recorder::note(at, bytes, false);
}
void __tsan_write_range(const void* at, std::size_t bytes) {
  traffic::Recorder::note(at, bytes, true);
}
void __tsan_init() {}
void __tsan_atomic_signal_fence(int /*order*/) {}
void __tsan_vptr_update(void* /*at*/, void* /*table*/) {}

void* __real_memcpy(void* to, const void* from, std::size_t bytes);
void* __wrap_memcpy(void* to, const void* from, std::size_t bytes) {
  __tsan_read_range(from, bytes);
  __tsan_write_range(to, bytes);
  return __real_memcpy(to, from, bytes);
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses)

namespace stretto::detail {

void copy_long(void* to, const void* from, std::size_t bytes, bool /*streaming*/) {
  __wrap_memcpy(to, from, bytes);
}

void relay(void* target, void* cell, const void* source, std::size_t bytes, bool /*streaming*/) {
  __wrap_memcpy(target, cell, bytes);
  __wrap_memcpy(cell, source, bytes);
}

}  // namespace stretto::detail
