// An entry is an MPI function that this library defines. What it does not serve goes to the next
// definition in the loader's order: another tool's, or the MPI's own.
#pragma once

#include <atomic>
#include <span>

#include "stretto/codes.h"

namespace stretto::preload {

struct Entry {
  const char* name;
  std::atomic<void*> next_function = nullptr;

  /// Null if there is none.
  void* find_next();

  /// Without one, it ends the program as the loader would have.
  template <class Function>
  Function* next() {
    void* function = next_function.load(std::memory_order_acquire);
    return reinterpret_cast<Function*>(function != nullptr ? function : require_next());
  }

 private:
  [[gnu::cold]] void* require_next();
};

std::span<Entry> entries();

/// This library's own definition, even if another is in front of it. Null if it has none.
void* own_function(const char* name);

bool is_own_code(const void* address);

/// Where the program's MPI was loaded for one module alone, the code that starts it shows which.
void note_starter(const void* address);

}  // namespace stretto::preload

// NOLINTBEGIN(bugprone-macro-parentheses)
#define UNWRAP(...) __VA_ARGS__

/// The linker gathers the entries, which need no constructor: a program may start MPI from one.
#define ENTRY(name, parameters)                                                                  \
  [[gnu::section("stretto_entries"), gnu::used]] constinit stretto::preload::Entry entry_##name{ \
      #name};                                                                                    \
  extern "C" STRETTO_EXPORT int name parameters

#define NEXT(name) entry_##name.next<decltype(name)>()
// NOLINTEND(bugprone-macro-parentheses)
