#pragma once

#include "collectives/communicator/group.hpp"
#include "stretto/communicator.hpp"

namespace stretto::detail {

/// Throws if the communicator has been moved from.
inline Group& group_of(const std::shared_ptr<Group>& group) {
  if (group == nullptr) reject("the communicator has been moved from");
  return *group;
}

/// For the C API, whose types are known only at run time.
struct Access {
  static Group* group(const Communicator& comm) { return comm.group_.get(); }
  template <class View>
  static auto run(View view, const Call& call) {
    return view.run(call);
  }
};

}  // namespace stretto::detail
