#pragma once

#include <memory>
#include <optional>
#include <string>

#include "collectives/front/access.hpp"
#include "stretto/device_communicator.hpp"
#include "stretto/stretto.h"

struct stretto_comm {
  std::shared_ptr<stretto::Communicator> comm;
  bool is_persistent = false;
  stretto::detail::Additions additions = {};
  std::shared_ptr<stretto::DeviceCommunicator> enqueuing = {};
};

struct stretto_request {
  stretto::Request plain = {};
  std::optional<stretto::PersistentRequest> persistent = {};

  stretto::Request& get() { return persistent ? *persistent : plain; }
};

namespace stretto::detail {

/// Keeps the message of the exception being handled, and returns its code.
int report_exception() noexcept;

template <class Body>
[[gnu::always_inline]] inline int status_of(Body body) noexcept {
  try {
    body();
    return STRETTO_OK;
  } catch (...) {
    return report_exception();
  }
}

template <class T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) reject("{} is null", name);
  return *pointer;
}

inline Communicator& comm_of(stretto_comm* handle) { return *required(handle, "comm").comm; }

inline void store(const Status& status, stretto_status* target) {
  if (target != nullptr) *target = {status.source, status.tag, status.count};
}

}  // namespace stretto::detail
