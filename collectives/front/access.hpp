#pragma once

#include "collectives/runtime/group.hpp"
#include "stretto/communicator.hpp"

namespace stretto::detail {

/// Throws if the communicator has been moved from.
inline Group& group_of(const std::shared_ptr<Group>& group) {
  if (group == nullptr) reject("the communicator has been moved from");
  return *group;
}

/// For the C API, whose types are known only at run time.
struct Access {
  static Status run(Communicator& comm, const Call& call) {
    if (!is_collective(call)) return comm.run_with_status(call);
    comm.run(call);
    return {};
  }
  static std::optional<Status> probe(Communicator& comm, int peer, int tag,
                                     std::size_t element_bytes, bool wait) {
    return comm.find_message(peer, tag, element_bytes, wait);
  }
};

}  // namespace stretto::detail
