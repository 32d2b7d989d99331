#pragma once

#include <pthread.h>

#include <new>

namespace stretto::detail {

/// This thread's T for the purpose that `Tag` names. Unlike a thread_local it is still there in
/// the destructors of static and thread_local objects, from which programs do call the library.
template <class T, class Tag>
T& per_thread() {
  thread_local T* object = nullptr;
  if (object != nullptr) return *object;
  static const pthread_key_t key = [] {
    pthread_key_t made{};
    const auto destroy = [](void* own) {
      delete static_cast<T*>(own);
      object = nullptr;
    };
    if (pthread_key_create(&made, destroy) != 0) throw std::bad_alloc();
    return made;
  }();
  object = new T;
  if (pthread_setspecific(key, object) != 0) throw std::bad_alloc();
  return *object;
}

}  // namespace stretto::detail
