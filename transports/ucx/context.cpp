#include "transports/ucx/context.hpp"

#include <ucs/sys/string.h>
#include <uct/api/uct.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <span>
#include <sstream>

#include "support/bytes.hpp"

namespace stretto::detail {
namespace {

/// What `print(file)` writes. UCX 1.13 has no other way to say what it has found or chosen.
template <class Print>
std::string printed_by(Print print) {
  char* buffer = nullptr;
  std::size_t bytes = 0;
  std::FILE* file = open_memstream(&buffer, &bytes);
  if (file == nullptr) throw std::bad_alloc();
  print(file);
  const bool is_whole = std::fclose(file) == 0;
  const std::unique_ptr<char, decltype(&std::free)> owner(buffer, std::free);
  if (!is_whole) throw std::bad_alloc();
  return {buffer, bytes};
}

/// UCX does not say where a value came from. One from a ucx.conf shows by not being the default.
bool is_users_choice(const std::string& name, bool is_default) {
  return std::getenv(("UCX_" + name).c_str()) != nullptr || !is_default;
}

/// The settings of UCX's TCP transport, as the environment and ucx.conf leave them.
class TcpSettings {
 public:
  TcpSettings() {
    uct_component_h* components = nullptr;
    unsigned count = 0;
    check_ucx(uct_query_components(&components, &count), "uct_query_components");
    const Owned<uct_component_h, uct_release_component_list> list(components);
    for (uct_component_h component : std::span(components, count)) {
      uct_component_attr_t attributes{};
      attributes.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME;
      check_ucx(uct_component_query(component, &attributes), "uct_component_query");
      if (std::string_view(attributes.name) == "tcp") read(component);
    }
  }

  [[nodiscard]] bool exist() const { return config_ != nullptr; }

  [[nodiscard]] std::optional<std::string> users_value(const std::string& name,
                                                       std::string_view ucx_default) const {
    std::array<char, 64> value{};
    check_ucx(uct_config_get(config_.get(), name.c_str(), value.data(), value.size()),
              "uct_config_get");
    if (!is_users_choice("TCP_" + name, value.data() == ucx_default)) return std::nullopt;
    return value.data();
  }

  /// Old versions of UCX take a transport's setting only without its prefix, and new ones with it.
  void set(ucp_config_t* config, const std::string& name, const std::string& value) const {
    std::string key = "TCP_" + name;
    if (uct_config_modify(config_.get(), key.c_str(), value.c_str()) != UCS_OK) key = name;
    check_ucx(ucp_config_modify(config, key.c_str(), value.c_str()), "ucp_config_modify");
  }

 private:
  void read(uct_component_h component) {
    uct_md_config_t* domain_config = nullptr;
    check_ucx(uct_md_config_read(component, nullptr, nullptr, &domain_config),
              "uct_md_config_read");
    const Owned<void, uct_config_release> owned_config(domain_config);
    uct_md_h domain = nullptr;
    check_ucx(uct_md_open(component, "tcp", domain_config, &domain), "uct_md_open");
    const Owned<uct_md, uct_md_close> owned_domain(domain);
    uct_iface_config_t* config = nullptr;
    check_ucx(uct_md_iface_config_read(domain, "tcp", nullptr, nullptr, &config),
              "uct_md_iface_config_read");
    config_.reset(config);
  }

  Owned<void, uct_config_release> config_;
};

std::size_t parse_bytes(const std::string& text) {
  std::size_t bytes = 0;
  check_ucx(ucs_str_to_memunits(text.c_str(), &bytes), "ucs_str_to_memunits");
  return bytes;
}

void configure_tcp(ucp_config_t* config, std::size_t longest_frame) {
  const TcpSettings tcp;
  if (!tcp.exist()) return;
  // A blocking connect to a host that has vanished would hold this rank for minutes.
  if (!tcp.users_value("CONN_NB", "n")) tcp.set(config, "CONN_NB", "y");

  // TCP takes a system call for each segment, so one should hold a frame and UCX's own headers.
  // UCX refuses to send longer segments than it receives.
  const std::size_t segment = round_up(longest_frame, kib);
  const std::optional<std::string> sent = tcp.users_value("TX_SEG_SIZE", "8K");
  const std::optional<std::string> received = tcp.users_value("RX_SEG_SIZE", "64K");
  if (!sent) {
    tcp.set(config, "TX_SEG_SIZE",
            std::to_string(received ? std::min(segment, parse_bytes(*received)) : segment));
  }
  if (!received) {
    tcp.set(config, "RX_SEG_SIZE",
            std::to_string(sent ? std::max(segment, parse_bytes(*sent)) : segment));
  }
}

// On an RDMA fabric, a dead peer is noticed only by these probes.
void configure_keepalive(ucp_config_t* config) {
  const std::string values = printed_by(
      [&](std::FILE* file) { ucp_config_print(config, file, "", UCS_CONFIG_PRINT_CONFIG); });
  const bool is_default = values.find("KEEPALIVE_INTERVAL=20000000.00us") != std::string::npos;
  if (!is_users_choice("KEEPALIVE_INTERVAL", is_default))
    check_ucx(ucp_config_modify(config, "KEEPALIVE_INTERVAL", "1s"), "ucp_config_modify");
}

}  // namespace

UcxContext::UcxContext(int ranks, std::size_t longest_frame) {
  ucp_config_t* config = nullptr;
  check_ucx(ucp_config_read(nullptr, nullptr, &config), "ucp_config_read");
  const Owned<ucp_config_t, ucp_config_release> owned_config(config);
  configure_tcp(config, longest_frame);
  configure_keepalive(config);

  const auto start = [&] {
    ucp_params_t params{};
    params.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_TAG_SENDER_MASK |
                        UCP_PARAM_FIELD_ESTIMATED_NUM_EPS;
    params.features = UCP_FEATURE_AM | UCP_FEATURE_TAG;
    if (has_wake_ups) params.features |= UCP_FEATURE_WAKEUP;
    params.tag_sender_mask = ucx_tag(-1, 0);
    params.estimated_num_eps = ranks;  // for one peer, UCX prefers transports that do not scale
    ucp_context_h context = nullptr;
    check_ucx(ucp_init(&params, config, &context), "ucp_init");
    handle.reset(context);
  };
  start();
  // The transport for AWS's EFA has no wake-ups. Asked for them, UCX would use a slower one.
  const std::string found =
      printed_by([&](std::FILE* file) { ucp_context_print_info(handle.get(), file); });
  if (found.find(" srd/") == std::string::npos) return;
  has_wake_ups = false;
  handle.reset();
  start();
}

std::set<std::string> lanes_of(ucp_ep_h endpoint) {
  std::istringstream lines(printed_by([&](std::FILE* file) { ucp_ep_print_info(endpoint, file); }));
  std::set<std::string> lanes;
  // Such as "#  lane[0]:  1:tcp/eth0.0 md[1]  -> md[1]/tcp/sysdev[255] am".
  for (std::string line; std::getline(lines, line);) {
    std::array<char, 128> name{};
    if (std::sscanf(line.c_str(), "# lane[%*d]: %*d:%127s", name.data()) != 1) continue;
    const std::string_view with_path = name.data();
    lanes.emplace(with_path.substr(0, with_path.rfind('.')));
  }
  return lanes;
}

}  // namespace stretto::detail
