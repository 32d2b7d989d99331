// The transports that come with the library, and what STRETTO_TRANSPORT makes of them. The core
// asks here, and so names none itself.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "stretto/transport.h"

namespace stretto::detail {

/// Null for one that has to be loaded.
const stretto_transport* built_in_transport(std::string_view name);
/// It carries the messages of a rank that shares memory with no other to itself.
const stretto_transport& lone_transport();

struct TransportChoice {
  /// It joins the ranks of each host if it has islands, and otherwise all ranks.
  std::string first;
  /// Of these, the first that all ranks can open joins the islands.
  std::vector<std::string> between_hosts = {};
  bool needs_gpu = false;
};

TransportChoice choose_transports(const std::string& setting, bool is_one_process);
/// Those that the setting names itself, and that would have to be loaded.
std::vector<std::string> modules_named_in(const std::string& setting);
/// What to add to the error for a transport that cannot be loaded.
std::string_view advice_for_missing(std::string_view name);

}  // namespace stretto::detail
