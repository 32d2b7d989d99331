#include "bindings/nccl/interfaces.hpp"

#include <fmt/ranges.h>
#include <ifaddrs.h>
#include <net/if.h>

#include <cstring>
#include <memory>
#include <optional>
#include <set>
#include <sstream>

#include "support/variables.hpp"

namespace stretto::nccl {
namespace {

/// A filter lists the starts of names, with commas. A leading ^ inverts it, and then = asks for
/// whole names.
bool is_admitted_by(std::string filter, std::string_view name) {
  if (filter.empty()) return true;
  const auto take = [&](char sign) {
    const bool has_sign = filter.starts_with(sign);
    if (has_sign) filter.erase(0, 1);
    return has_sign;
  };
  const bool is_inverted = take('^');
  const bool is_exact = take('=');
  std::istringstream entries(filter);
  for (std::string entry; std::getline(entries, entry, ',');) {
    if (!entry.empty() && (is_exact ? name == entry : name.starts_with(entry))) return !is_inverted;
  }
  return is_inverted;
}

int wanted_family() {
  const std::string family = detail::variable("NCCL_SOCKET_FAMILY");
  if (family.empty()) return AF_UNSPEC;
  if (family != "AF_INET" && family != "AF_INET6")
    detail::reject("NCCL_SOCKET_FAMILY: '{}' is neither AF_INET nor AF_INET6", family);
  return family == "AF_INET" ? AF_INET : AF_INET6;
}

std::optional<Address> usable_address(const ifaddrs& interface) {
  const unsigned working = IFF_UP | IFF_RUNNING;
  if (interface.ifa_addr == nullptr || (interface.ifa_flags & working) != working) return {};
  Address address{};
  if (interface.ifa_addr->sa_family == AF_INET) {
    std::memcpy(&address.v4, interface.ifa_addr, sizeof address.v4);
    return address;
  }
  if (interface.ifa_addr->sa_family != AF_INET6) return {};
  std::memcpy(&address.v6, interface.ifa_addr, sizeof address.v6);
  // Such an address holds the interface's number, which means nothing on another host.
  if (IN6_IS_ADDR_LINKLOCAL(&address.v6.sin6_addr)) return {};
  return address;
}

/// Lower is better. NCCL's order, so that a job that runs with it finds the same network.
int preference_for(std::string_view name) {
  if (name.starts_with("ib")) return 0;
  if (name.starts_with("docker")) return 2;
  if (name.starts_with("lo")) return 3;
  return name.starts_with("virbr") ? 4 : 1;
}

}  // namespace

Address own_address() {
  const std::string filter = detail::variable("NCCL_SOCKET_IFNAME");
  const int family = wanted_family();
  ifaddrs* first = nullptr;
  detail::checked(getifaddrs(&first), "getifaddrs");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);

  std::optional<Address> best;
  int best_preference = 0;
  std::set<std::string> names;
  for (const ifaddrs* interface = first; interface != nullptr; interface = interface->ifa_next) {
    const std::optional<Address> address = usable_address(*interface);
    if (!address || (family != AF_UNSPEC && address->any.sa_family != family)) continue;
    names.insert(interface->ifa_name);
    const int preference = preference_for(interface->ifa_name);
    if (is_admitted_by(filter, interface->ifa_name) && (!best || preference < best_preference)) {
      best = address;
      best_preference = preference;
    }
  }
  if (names.empty()) detail::raise(ErrorCode::system, "no network interface has a usable address");
  if (!best) {
    detail::reject("NCCL_SOCKET_IFNAME: '{}' leaves none of the interfaces {}", filter,
                   fmt::join(names, ", "));
  }
  return *best;
}

}  // namespace stretto::nccl
