#pragma once

#include <experimental/xrt_ip.h>
#include <experimental/xrt_xclbin.h>
#include <xrt/xrt_bo.h>
#include <xrt/xrt_device.h>
#include <xrt/xrt_kernel.h>

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "transports/cclo/device.hpp"

namespace stretto::detail::fpga {

/// An xclbin that has been loaded on a card.
struct Design {
  xrt::device device;
  xrt::xclbin xclbin;
  /// Some designs hold an engine for each rank.
  std::size_t engines = 1;
  std::size_t engine = 0;

  /// "kernel:{instance}", in order. Instances are named differently from one design to the next.
  [[nodiscard]] std::vector<std::string> instances_of(std::string_view kernel) const {
    std::vector<std::string> names;
    for (const xrt::xclbin::ip& ip : xclbin.get_ips()) {
      const std::string name = ip.get_name();  // kernel:instance
      const std::size_t colon = name.find(':');
      if (colon == std::string::npos || std::string_view(name).substr(0, colon) != kernel) continue;
      names.push_back(name.substr(0, colon + 1).append("{").append(name, colon + 1).append("}"));
    }
    std::sort(names.begin(), names.end());
    return names;
  }

  /// The first of those that belong to this engine.
  [[nodiscard]] std::optional<std::string> find(std::string_view kernel) const {
    const std::vector<std::string> names = instances_of(kernel);
    if (names.empty()) return std::nullopt;
    return names[engine * names.size() / engines];
  }
};

/// The card's UDP or TCP stack.
class NetworkStack {
 public:
  explicit NetworkStack(const Design& design);
  /// Collective.
  std::vector<Connection> connect(const stretto_roster& roster);
  /// The memory banks that the TCP stack uses.
  [[nodiscard]] std::vector<int> banks() const;

 private:
  void open_udp(const stretto_roster& roster, const std::vector<Connection>& connections);
  void open_tcp(const stretto_roster& roster, std::vector<Connection>& connections);

  const Design& design_;
  xrt::kernel tcp_stack_;
  std::vector<xrt::bo> tcp_buffers_;
  xrt::run tcp_run_;
};

}  // namespace stretto::detail::fpga
