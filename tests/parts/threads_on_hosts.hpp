// Jobs whose ranks are threads, on a transport that is made to see several hosts.
#pragma once

#include <atomic>
#include <mutex>

#include "collectives/setup/modules.hpp"
#include "tests/support/trial.hpp"
#include "transports/threads/threads.hpp"

namespace test {

using stretto::sum;
using stretto::detail::threads_transport;
using Hosts = std::vector<int>;  // of each rank

inline Hosts hosts_now;
inline std::atomic<int> rank_that_cannot_open = -1;
inline thread_local std::atomic<int>* naps_on_host = nullptr;

/// The calls that the teams of one transport have been given.
struct Log {
  std::mutex mutex;
  std::vector<stretto_signature> calls;

  std::vector<stretto_signature> take() {
    const std::scoped_lock lock(mutex);
    return std::exchange(calls, {});
  }
};
inline Log on_hosts;
inline Log on_switch;

template <Log& Calls>
stretto_team_routine prepare_and_log(void* team, const stretto_collective* call) {
  const std::scoped_lock lock(Calls.mutex);
  Calls.calls.push_back(call->signature);
  return threads_transport().team_prepare(team, call);
}

/// A plugin that is the threads transport, until it is changed.
inline stretto_transport& make_plugin(const char* name) {
  const auto get = reinterpret_cast<decltype(&stretto_transport_table)>(
      stretto::detail::module_symbol(name, "stretto_transport_table"));
  stretto_transport& table = const_cast<stretto_transport&>(*get()) = threads_transport();
  table.name = name;
  return table;
}

/// `hosts` joins the ranks of each host, and `wire` and `switch` join the hosts.
inline void make_plugins() {
  stretto_transport& hosts = make_plugin("hosts");
  hosts.island = [](void*, int rank) {
    return static_cast<int>(std::ranges::find(hosts_now, hosts_now[rank]) - hosts_now.begin());
  };
  hosts.team_prepare = prepare_and_log<on_hosts>;
  hosts.team_open = [](void* endpoint, const stretto_roster* roster, const int* members,
                       void** team) {
    return members[roster->rank] == rank_that_cannot_open
               ? STRETTO_FAILED
               : threads_transport().team_open(endpoint, roster, members, team);
  };
  hosts.sleep = [](void* endpoint, std::int64_t nanoseconds) {
    if (naps_on_host != nullptr) ++*naps_on_host;
    threads_transport().sleep(endpoint, nanoseconds);
  };
  stretto_transport& wire = make_plugin("wire");
  wire.team_open = nullptr;
  wire.latency_seconds = 2e-6;
  wire.bytes_per_second = 1e9;
  make_plugin("switch").team_prepare = prepare_and_log<on_switch>;
  stretto_transport& old = make_plugin("old-switch");
  old.version = 1;
  old.team_open = [](void*, const stretto_roster*, const int*, void**) { return STRETTO_FAILED; };
}

inline void on(const Hosts& hosts, const Body& body, stretto::Options options = {}) {
  static std::once_flag once;
  std::call_once(once, make_plugins);
  hosts_now = hosts;
  on_hosts.take();
  on_switch.take();
  if (!options.transport) options.transport = "hosts+wire";
  SCOPED_TRACE("hosts " + testing::PrintToString(hosts));
  stretto::run_threads(static_cast<int>(hosts.size()), body, options);
}

inline Hosts blocks_of(const std::vector<int>& sizes) {
  Hosts hosts;
  for (std::size_t host = 0; host < sizes.size(); ++host)
    hosts.insert(hosts.end(), sizes[host], static_cast<int>(host));
  return hosts;
}

inline Hosts equal_hosts(int hosts, int each) { return blocks_of(std::vector<int>(hosts, each)); }

inline const std::vector<stretto_kind> fixed_kinds{
    STRETTO_BCAST,      STRETTO_SCATTER, STRETTO_GATHER,         STRETTO_ALL_GATHER,
    STRETTO_ALL_TO_ALL, STRETTO_REDUCE,  STRETTO_REDUCE_SCATTER, STRETTO_ALL_REDUCE};

inline Body random_calls(std::uint64_t seed, int calls, std::size_t longest) {
  return [=](Communicator& comm) {
    for (int call = 0; call < calls; ++call) {
      Trial trial = random_trial(1000 * seed + call, comm.size(), longest);
      if (!is_scan(trial.kind)) trial.kind = fixed_kinds[call % fixed_kinds.size()];
      ASSERT_TRUE(passes(comm, trial)) << "hosts " << testing::PrintToString(hosts_now);
    }
  };
}

}  // namespace test
