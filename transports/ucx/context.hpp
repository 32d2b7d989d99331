// Starts UCX with settings that suit Stretto, wherever the user has not chosen others.
#pragma once

#include <ucp/api/ucp.h>

#include <memory>
#include <set>
#include <string>

#include "support/raise.hpp"

namespace stretto::detail {

template <class T, void (*Release)(T*)>
using Owned = std::unique_ptr<T, std::integral_constant<decltype(Release), Release>>;

inline void check_ucx(ucs_status_t status, const char* call) {
  if (status != UCS_OK) raise(ErrorCode::system, "{} failed: {}", call, ucs_status_string(status));
}

/// The upper half of a tag is its sender's rank.
inline ucp_tag_t ucx_tag(int source, std::uint32_t tag) {
  return static_cast<ucp_tag_t>(source) << 32U | tag;
}

struct UcxContext {
  /// `longest_frame` includes the payload.
  UcxContext(int ranks, std::size_t longest_frame);

  Owned<ucp_context, ucp_cleanup> handle;
  /// Whether a worker has a descriptor to sleep on.
  bool has_wake_ups = true;
};

/// The transports and devices that UCX has chosen for a connection, such as "tcp/eth0".
std::set<std::string> lanes_of(ucp_ep_h endpoint);

}  // namespace stretto::detail
