#include <arpa/inet.h>

#include <set>

#include "support/bytes.hpp"
#include "support/transport_table.hpp"
#include "support/variables.hpp"
#include "transports/cclo/deadline.hpp"
#include "transports/cclo/devices/xrt_design.hpp"

namespace stretto::detail::fpga {
namespace {

constexpr std::uint32_t first_port = 5500;
constexpr Timeout network_patience(30);
constexpr std::array tcp_buffer_arguments{3, 4};

namespace udp {
constexpr int sockets = 16;
constexpr std::uint32_t link_status = 0x204;  // of the CMAC; the others are the network layer's
constexpr std::uint32_t mac = 0x10;
constexpr std::uint32_t ip = 0x18;
constexpr std::uint32_t gateway = 0x1C;
constexpr std::uint32_t peer_ip = 0x810;
constexpr std::uint32_t peer_port = 0x890;
constexpr std::uint32_t own_port = 0x910;
constexpr std::uint32_t is_valid = 0x990;
constexpr std::uint32_t arp = 0x1010;
constexpr std::uint32_t arp_entries = 256;
constexpr std::uint32_t arp_is_valid = 0x1100;  // a byte for each entry
constexpr std::uint32_t arp_ip = 0x1400;        // a word for each, in network byte order
constexpr int arp_attempts = 5;
}  // namespace udp

namespace tcp {
enum class Action : std::uint32_t { listen = 1, connect = 2 };
constexpr std::uint32_t connection = 0x28;
constexpr std::uint32_t has_succeeded = 0x30;
}  // namespace tcp

std::uint32_t first_address() {
  const std::string text = cclo_address_setting();
  in_addr address{};
  if (inet_pton(AF_INET, text.c_str(), &address) != 1) {
    reject("STRETTO_CCLO_ADDRESS: '{}' is not an IPv4 address, such as 10.10.10.1", text);
  }
  return ntohl(address.s_addr);
}

void await_all_ranks(const stretto_roster& roster) { gather_from(roster, 0); }

/// The first other rank that the card has found no Ethernet address for, or -1.
int first_unresolved(const xrt::ip& layer, const std::vector<Connection>& connections, int rank) {
  std::set<std::uint32_t> resolved{connections[rank].ip};
  for (std::uint32_t entry = 0; entry < udp::arp_entries; ++entry) {
    const std::uint32_t flags = layer.read_register(udp::arp_is_valid + entry / 4 * 4);
    if ((flags >> entry % 4 * 8 & 1) != 0)
      resolved.insert(ntohl(layer.read_register(udp::arp_ip + 4 * entry)));
  }
  const auto missing = std::ranges::find_if(
      connections, [&](const Connection& peer) { return !resolved.contains(peer.ip); });
  return missing == connections.end() ? -1 : static_cast<int>(missing - connections.begin());
}

/// The card drops packets for an address that is not in its ARP table, and nothing sends them
/// again.
void resolve_addresses(xrt::ip& layer, const stretto_roster& roster,
                       const std::vector<Connection>& connections) {
  await_all_ranks(roster);
  for (int attempt = 1;; ++attempt) {
    for (const std::uint32_t level : {0, 1, 0}) layer.write_register(udp::arp, level);
    std::this_thread::sleep_for(std::chrono::seconds(1));  // nothing says when discovery has ended
    const std::vector<int> unresolved =
        gather_from(roster, first_unresolved(layer, connections, roster.rank));
    const auto failed = std::ranges::find_if(unresolved, [](int peer) { return peer != -1; });
    if (failed == unresolved.end()) return;
    if (attempt == udp::arp_attempts) {
      raise(ErrorCode::unavailable,
            "the card of rank {} gets no ARP reply from that of rank {}: check the cables, and "
            "that STRETTO_CCLO_ADDRESS keeps all ranks in one /24 subnet",
            failed - unresolved.begin(), *failed);
    }
  }
}

}  // namespace

NetworkStack::NetworkStack(const Design& design) : design_(design) {
  if (!design.find("tcp_session_handler")) return;
  const std::optional<std::string> stack = design.find("network_krnl");
  if (!stack)
    raise(ErrorCode::unavailable, "the xclbin has a TCP session handler, but no network_krnl");
  tcp_stack_ = xrt::kernel(design.device, design.xclbin.get_uuid(), *stack,
                           xrt::kernel::cu_access_mode::exclusive);
}

std::vector<int> NetworkStack::banks() const {
  if (tcp_stack_.get_handle() == nullptr) return {};
  return {tcp_stack_.group_id(tcp_buffer_arguments[0]),
          tcp_stack_.group_id(tcp_buffer_arguments[1])};
}

std::vector<Connection> NetworkStack::connect(const stretto_roster& roster) {
  const auto rank = static_cast<std::uint32_t>(roster.rank);
  std::vector<Connection> connections =
      gather_from(roster, Connection{first_address() + rank, first_port + rank, rank});
  if (roster.size == 1) return connections;
  if (tcp_stack_.get_handle() != nullptr) {
    open_tcp(roster, connections);
  } else if (design_.find("networklayer")) {
    open_udp(roster, connections);
  } else if (design_.engines == 1) {  // several on a card are joined by a switch
    raise(ErrorCode::unavailable, "the xclbin has neither a UDP nor a TCP stack");
  }
  return connections;
}

void NetworkStack::open_udp(const stretto_roster& roster,
                            const std::vector<Connection>& connections) {
  if (roster.size > udp::sockets) {
    raise(ErrorCode::unavailable, "a UDP design joins at most {} ranks", udp::sockets);
  }
  const std::optional<std::string> cmac_name =
      design_.find("cmac_0") ? design_.find("cmac_0") : design_.find("cmac_1");
  if (!cmac_name) raise(ErrorCode::unavailable, "the xclbin has a network layer, but no CMAC");
  const xrt::ip cmac(design_.device, design_.xclbin.get_uuid(), *cmac_name);
  await(network_patience, "the card's Ethernet link did not come up",
        [&] { return (cmac.read_register(udp::link_status) & 1) != 0; });

  xrt::ip layer(design_.device, design_.xclbin.get_uuid(), design_.find("networklayer").value());
  const Connection& own = connections[roster.rank];
  layer.write_register(udp::mac, (layer.read_register(udp::mac) & ~0xFFU) | (own.ip & 0xFF));
  layer.write_register(udp::ip, own.ip);
  layer.write_register(udp::gateway, (own.ip & ~0xFFU) | 1);
  for (int socket = 0; socket < udp::sockets; ++socket) {
    const bool is_used = socket < roster.size && socket != roster.rank;
    layer.write_register(udp::peer_ip + 8 * socket, is_used ? connections[socket].ip : 0);
    layer.write_register(udp::peer_port + 8 * socket, is_used ? connections[socket].port : 0);
    layer.write_register(udp::own_port + 8 * socket, own.port);
    layer.write_register(udp::is_valid + 8 * socket, is_used ? 1 : 0);
  }
  resolve_addresses(layer, roster, connections);
}

void NetworkStack::open_tcp(const stretto_roster& roster, std::vector<Connection>& connections) {
  for (const int bank : banks()) {
    tcp_buffers_.emplace_back(design_.device, 64 * mib, bank).sync(XCL_BO_SYNC_BO_TO_DEVICE);
  }
  const std::uint32_t own_ip = connections[roster.rank].ip;
  tcp_run_ = tcp_stack_(own_ip, static_cast<std::uint32_t>(roster.rank), own_ip, tcp_buffers_[0],
                        tcp_buffers_[1]);

  xrt::kernel handler(design_.device, design_.xclbin.get_uuid(),
                      design_.find("tcp_session_handler").value(),
                      xrt::kernel::cu_access_mode::exclusive);
  const auto ask = [&](tcp::Action action, const Connection& peer) {
    const std::uint64_t output_slot = 0;
    const xrt::run run =
        handler(peer.ip, std::uint32_t{peer.port}, output_slot, output_slot, action);
    const auto patience = std::chrono::duration_cast<std::chrono::milliseconds>(network_patience);
    if (run.wait(patience) != ERT_CMD_STATE_COMPLETED ||
        (handler.read_register(tcp::has_succeeded) & 0xFF) == 0) {
      raise(ErrorCode::unavailable, "the card's TCP stack could not {} rank {}",
            action == tcp::Action::listen ? "listen on the port of" : "connect to", peer.id);
    }
    return handler.read_register(tcp::connection) & 0xFFFF;
  };
  for (const Connection& peer : connections) ask(tcp::Action::listen, peer);
  await_all_ranks(roster);
  for (int rank = 0; rank < roster.size; ++rank) {
    if (rank != roster.rank) connections[rank].id = ask(tcp::Action::connect, connections[rank]);
  }
}

}  // namespace stretto::detail::fpga
