// The cluster on which SimGrid runs replay.cpp: hosts under two levels of switches. Each core is a
// SimGrid "host" with a port of its own to its neighbours, since SimGrid's loopback would give
// every message within a host the full bandwidth, however many one rank sends at once.
#include "bench/fat_tree.hpp"

#include <simgrid/kernel/routing/NetPoint.hpp>
#include <simgrid/s4u/Engine.hpp>
#include <simgrid/s4u/Host.hpp>
#include <simgrid/s4u/Link.hpp>
#include <simgrid/s4u/NetZone.hpp>

namespace {

namespace s4u = simgrid::s4u;
using simgrid::kernel::routing::NetPoint;

/// Returns the host, and its network adapter.
std::pair<NetPoint*, NetPoint*> add_host(const s4u::NetZone* tree, const fat_tree::Job& job,
                                         int host) {
  const std::string name = "host" + std::to_string(host);
  s4u::NetZone* zone = s4u::create_full_zone(name)->set_parent(tree);
  NetPoint* adapter = zone->create_router(name + ".adapter");
  const auto add_link = [&](const std::string& link, double bytes_per_second, double latency) {
    return s4u::LinkInRoute(
        zone->create_link(link, bytes_per_second)->set_latency(latency)->seal());
  };
  // A route needs a link. These carry what the host's cable does, so they limit nothing further.
  const s4u::LinkInRoute bus_out = add_link(name + ".out", fat_tree::bytes_per_second, 0);
  const s4u::LinkInRoute bus_in = add_link(name + ".in", fat_tree::bytes_per_second, 0);
  struct Core {
    NetPoint* point;
    s4u::LinkInRoute out;
    s4u::LinkInRoute in;
  };
  std::vector<Core> cores;
  for (int core = 0; core < job.ranks_per_host; ++core) {
    const std::string id = fat_tree::core_name(host * job.ranks_per_host + core);
    cores.push_back(
        {zone->create_host(id, 1e9)->seal()->get_netpoint(),
         add_link(id + ".out", fat_tree::local_bytes_per_second, fat_tree::local_latency),
         add_link(id + ".in", fat_tree::local_bytes_per_second, 0)});
  }
  for (const Core& from : cores) {
    zone->add_route(from.point, adapter, nullptr, nullptr, {bus_out}, false);
    zone->add_route(adapter, from.point, nullptr, nullptr, {bus_in}, false);
    for (const Core& to : cores)
      zone->add_route(from.point, to.point, nullptr, nullptr, {from.out, to.in}, false);
  }
  zone->seal();
  return {zone->get_netpoint(), adapter};
}

}  // namespace

extern "C" void load_platform(const s4u::Engine& /*engine*/) {
  const fat_tree::Job job;
  const unsigned per_switch = fat_tree::hosts_per_switch;
  const unsigned switches = std::max((job.hosts + per_switch - 1) / per_switch, 2U);
  const s4u::ClusterCallbacks hosts(
      [&](s4u::NetZone* tree, const std::vector<unsigned long>& /*place*/, unsigned long host) {
        return add_host(tree, job, static_cast<int>(host));
      },
      {}, {});
  s4u::create_fatTree_zone(
      "tree", nullptr, {2, {per_switch, switches}, {1, fat_tree::uplinks}, {1, 1}}, hosts,
      fat_tree::bytes_per_second, fat_tree::link_latency, s4u::Link::SharingPolicy::SPLITDUPLEX)
      ->seal();
}
