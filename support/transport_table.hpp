// Builds the C table of a transport from a C++ class, and keeps exceptions from crossing it.
#pragma once

#include <exception>
#include <type_traits>
#include <vector>

#include "stretto/transport.h"
#include "support/raise.hpp"

namespace stretto::detail {

inline void gather_bytes(const stretto_roster& roster, const void* mine, void* all,
                         std::size_t bytes) {
  if (roster.all_gather(roster.context, mine, all, bytes) != STRETTO_DONE) {
    raise(ErrorCode::aborted, "another rank failed");
  }
}

template <class T>
std::vector<T> gather_from(const stretto_roster& roster, const T& mine) {
  static_assert(std::is_trivially_copyable_v<T>);
  std::vector<T> all(static_cast<std::size_t>(roster.size));
  gather_bytes(roster, &mine, all.data(), sizeof(T));
  return all;
}

template <class Body>
stretto_result explaining(const stretto_host& host, Body body) noexcept {
  try {
    return body();
  } catch (const std::exception& error) {
    host.explain(error.what());
    return STRETTO_FAILED;
  }
}

/// `entry<&Class::method>` is that method as a table entry. The class has `host()`.
template <auto Method>
struct Entry;

template <class Class, class Result, class... Args, bool NoExcept,
          Result (Class::*Method)(Args...) noexcept(NoExcept)>
struct Entry<Method> {
  static Result call(void* self, Args... args) noexcept {
    auto& object = *static_cast<Class*>(self);
    if constexpr (std::is_same_v<Result, stretto_result>) {
      try {
        return (object.*Method)(args...);
      } catch (const std::exception& error) {
        object.host().explain(error.what());
        return STRETTO_FAILED;
      }
    } else {
      static_assert(NoExcept, "an entry that cannot report a failure must not throw");
      return (object.*Method)(args...);
    }
  }
};

template <auto Method>
inline constexpr auto entry = Entry<Method>::call;

/// Fills the entries that every transport with offers has.
template <class Endpoint>
constexpr stretto_transport table_for(const char* name) {
  stretto_transport table{};
  table.version = STRETTO_TRANSPORT_VERSION;
  table.size = sizeof table;
  table.name = name;
  table.close = [](void* endpoint) { delete static_cast<Endpoint*>(endpoint); };
  table.send = entry<&Endpoint::send>;
  table.receive = entry<&Endpoint::receive>;
  table.progress = entry<&Endpoint::progress>;
  table.cancel = entry<&Endpoint::cancel>;
  table.leave = entry<&Endpoint::leave>;
  return table;
}

/// The class has one base at most, so that its address is its base's too.
template <class Endpoint>
stretto_result open_endpoint(const stretto_host* host, const stretto_roster* roster,
                             void** endpoint) {
  return explaining(*host, [&] {
    *endpoint = new Endpoint(*host, *roster);
    return STRETTO_DONE;
  });
}

}  // namespace stretto::detail
