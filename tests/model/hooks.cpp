// What -fsanitize=thread and the linker's --wrap make the checked code call. An operation that is
// missing here fails the link, so none goes unchecked.
#include <linux/futex.h>
#include <sys/syscall.h>

#include <cerrno>
#include <cstdarg>

#include "tests/model/checker.hpp"

namespace {

// Atomics outside shared memory are those of the standard library, and there is one real thread.

template <class T>
T load_at(const T* address, int order) {
  return model::is_shared(address) ? model::load({address, sizeof(T)}, order) : *address;
}

template <class T>
void store_at(T* address, T value, int order) {
  if (model::is_shared(address)) return model::store({address, sizeof(T)}, value, order);
  *address = value;
}

template <class T>
T update_at(T* address, T operand, bool adds, int order) {
  if (model::is_shared(address)) return model::update({address, sizeof(T)}, operand, adds, order);
  const T old = *address;
  *address = adds ? old + operand : operand;
  return old;
}

template <class T>
bool compare_exchange_at(T* address, T* expected, T value, int order, int failure_order) {
  model::require(model::is_shared(address), "only shared memory is compared and exchanged");
  std::uint64_t seen = *expected;
  const bool has_stored =
      model::compare_exchange_weak({address, sizeof(T)}, seen, value, order, failure_order);
  *expected = seen;
  return has_stored;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses)
#define ATOMIC_HOOKS(bits, T)                                                                 \
  T __tsan_atomic##bits##_load(const T* at, int order) { return load_at(at, order); }         \
  void __tsan_atomic##bits##_store(T* at, T value, int order) { store_at(at, value, order); } \
  T __tsan_atomic##bits##_exchange(T* at, T value, int order) {                               \
    return update_at(at, value, false, order);                                                \
  }                                                                                           \
  T __tsan_atomic##bits##_fetch_add(T* at, T value, int order) {                              \
    return update_at(at, value, true, order);                                                 \
  }                                                                                           \
  T __tsan_atomic##bits##_fetch_sub(T* at, T value, int order) {                              \
    return update_at<T>(at, -value, true, order);                                             \
  }                                                                                           \
  bool __tsan_atomic##bits##_compare_exchange_weak(T* at, T* expected, T value, int order,    \
                                                   int failure_order) {                       \
    return compare_exchange_at(at, expected, value, order, failure_order);                    \
  }

#define PLAIN_HOOKS(bytes)                                                          \
  void __tsan_read##bytes(const void* at) { model::note_access(at, bytes, false); } \
  void __tsan_write##bytes(const void* at) { model::note_access(at, bytes, true); }

extern "C" {

ATOMIC_HOOKS(8, std::uint8_t)
ATOMIC_HOOKS(32, std::uint32_t)
ATOMIC_HOOKS(64, std::uint64_t)
PLAIN_HOOKS(1)
PLAIN_HOOKS(2)
PLAIN_HOOKS(4)
PLAIN_HOOKS(8)
PLAIN_HOOKS(16)

void __tsan_read_range(const void* at, std::size_t bytes) { model::note_access(at, bytes, false); }
void __tsan_write_range(const void* at, std::size_t bytes) { model::note_access(at, bytes, true); }
void __tsan_init() {}
void __tsan_func_entry(void* /*caller*/) {}
void __tsan_func_exit(void* /*unused*/) {}
void __tsan_vptr_update(void* /*at*/, void* /*table*/) {}

void* __real_memcpy(void* to, const void* from, std::size_t bytes);
void* __wrap_memcpy(void* to, const void* from, std::size_t bytes) {
  model::note_access(from, bytes, false);
  model::note_access(to, bytes, true);
  return __real_memcpy(to, from, bytes);
}

int __wrap_sched_yield() {
  model::pause();
  return 0;
}

long __wrap_syscall(long number, ...) {
  model::require(number == SYS_futex, "the only system call is futex");
  va_list arguments;
  va_start(arguments, number);
  const model::Word word{va_arg(arguments, void*), sizeof(std::uint32_t)};
  const int operation = va_arg(arguments, int);
  const int value = va_arg(arguments, int);
  va_end(arguments);
  if (operation == FUTEX_WAKE) return model::futex_wake(word, value);
  model::require(operation == FUTEX_WAIT, "a futex only waits and wakes");
  const int error = model::futex_wait(word, value);
  errno = error;
  return error == 0 ? 0 : -1;
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses)
