#include "collectives/communicator/start_up.hpp"

#include <algorithm>
#include <set>

#include "collectives/communicator/timeline.hpp"
#include "collectives/devices/loader.hpp"
#include "collectives/network/registry.hpp"
#include "collectives/setup/cpus.hpp"
#include "collectives/setup/modules.hpp"
#include "transports/catalog.hpp"

namespace stretto::detail {
namespace {

constexpr std::size_t most_fabrics_offered = 4;

/// What each rank tells the others about itself.
struct Introduction {
  std::array<std::array<char, 96>, 3> shared_settings;
  std::array<std::uint64_t, most_fabrics_offered> fabrics;
  std::uint64_t new_fabric;
  std::uint64_t process;
  std::size_t tuning;  // a hash of the rules
  bool is_observed;
  CpuShare cpus;
};

/// The settings that must match lead the list. Only the end of a long plugin path is compared.
Introduction introduce_self(const Settings& settings,
                            std::span<const std::shared_ptr<Fabric>> offered) {
  Introduction self{{},
                    {},
                    random_id() | 1U,
                    process_id(),
                    std::hash<std::string>{}(format_tuning(settings.tuning_rules)),
                    settings.is_observed(),
                    CpuShare::of_this_thread()};
  const auto variables = settings.variables();
  for (std::size_t i = 0; i < self.shared_settings.size(); ++i) {
    const std::string& value = variables[i].second;
    const std::size_t room = self.shared_settings[i].size() - 1;
    value.copy(self.shared_settings[i].data(), room, value.size() - std::min(value.size(), room));
  }
  for (std::size_t i = 0; i < offered.size(); ++i) self.fabrics[i] = offered[i]->identity().id;
  return self;
}

void check_settings_match(const std::vector<Introduction>& all, const Settings& settings) {
  for (std::size_t rank = 1; rank < all.size(); ++rank) {
    if (all[rank].tuning != all[0].tuning) {
      raise(ErrorCode::mismatch, "STRETTO_TUNING gives ranks 0 and {} different rules", rank);
    }
    if (all[rank].is_observed != all[0].is_observed) {
      raise(ErrorCode::mismatch,
            "STRETTO_TRACE or STRETTO_LOG is set on only one of ranks 0 and {}", rank);
    }
    for (std::size_t i = 0; i < all[0].shared_settings.size(); ++i) {
      if (all[rank].shared_settings[i] == all[0].shared_settings[i]) continue;
      raise(ErrorCode::mismatch, "{} is '{:.95}' on rank 0 but '{:.95}' on rank {}",
            settings.variables()[i].first, all[0].shared_settings[i].data(),
            all[rank].shared_settings[i].data(), rank);
    }
  }
}

std::vector<std::shared_ptr<Fabric>> fabrics_to_offer(const Settings& settings) {
  std::vector<std::shared_ptr<Fabric>> fabrics = listed_fabrics();
  std::erase_if(fabrics, [&](const std::shared_ptr<Fabric>& fabric) {
    const Lock lock = fabric->lock();
    return fabric->identity().transport_setting != settings.transport ||
           fabric->identity().has_progress_thread != settings.progress_thread ||
           fabric->breakage() || fabric->has_left();
  });
  fabrics.resize(std::min(fabrics.size(), most_fabrics_offered));
  return fabrics;
}

/// Rank 0's first offer that every rank has made too, or null.
std::shared_ptr<Fabric> common_fabric(const std::vector<Introduction>& all,
                                      std::span<const std::shared_ptr<Fabric>> offered) {
  for (const std::uint64_t id : all[0].fabrics) {
    const auto has_it = [id](const Introduction& one) {
      return std::ranges::find(one.fabrics, id) != one.fabrics.end();
    };
    if (id == 0 || !std::ranges::all_of(all, has_it)) continue;
    return *std::ranges::find(offered, id,
                              [](const auto& fabric) { return fabric->identity().id; });
  }
  return nullptr;
}

std::size_t count_processes(const std::vector<Introduction>& all) {
  std::set<std::uint64_t> processes;
  for (const Introduction& one : all) processes.insert(one.process);
  return processes.size();
}

std::shared_ptr<Fabric> new_fabric(const std::vector<Introduction>& all, int rank,
                                   const Settings& settings) {
  std::vector<CpuShare> cpus(all.size());
  std::ranges::transform(all, cpus.begin(), &Introduction::cpus);
  return Fabric::create({all[0].new_fabric, settings.transport, settings.progress_thread}, rank,
                        static_cast<int>(all.size()),
                        is_crowded(cpus, cpus[rank], settings.progress_thread ? 2 : 1));
}

/// Takes the first of `names` that every rank can open.
void open_remote(Fabric& fabric, Agreement& agreement, std::span<const std::string> names) {
  std::string causes;
  for (const std::string& name : names) {
    try {
      agreement.together([&] { fabric.open_remote(find_transport(name), agreement.roster()); });
      return;
    } catch (const Error& error) {
      if (names.size() == 1 || error.code() != ErrorCode::unavailable) throw;
      causes += fmt::format("; {}", error.what());
    }
  }
  raise(ErrorCode::unavailable, "the ranks are on several hosts, and no transport joins them{}",
        causes);
}

void open_links(Fabric& fabric, Agreement& agreement, const TransportChoice& choice) {
  bool has_islands = false;
  agreement.together([&] {
    const stretto_transport& table = find_transport(choice.first);
    has_islands = table.island != nullptr;
    if (has_islands) return fabric.open_local(table, agreement.roster());
    if (!choice.between_hosts.empty())
      raise(ErrorCode::unavailable, "transport {} cannot join only a host's ranks", choice.first);
    const Bootstrap alone;
    fabric.open_local(lone_transport(), Agreement(alone).roster());
  });
  if (!has_islands) return open_remote(fabric, agreement, {&choice.first, 1});
  for (int peer = 1; peer < fabric.size(); ++peer) {
    if (fabric.host_of(peer) == fabric.host_of(0)) continue;
    if (!choice.between_hosts.empty()) return open_remote(fabric, agreement, choice.between_hosts);
    raise(ErrorCode::unavailable, "transport {}: ranks 0 and {} cannot share memory", choice.first,
          peer);
  }
}

}  // namespace

StartUp start_up(Agreement& agreement, const Options& options) {
  StartUp made;
  TransportChoice choice;
  bool is_rank_per_process = false;
  bool is_new = false;
  agreement.together([&] {
    made.settings = std::make_shared<const Settings>(options);
    const Settings& settings = *made.settings;
    if (!settings.trace.empty() && agreement.rank() == 0) begin_trace(settings.trace);
    const std::vector<std::shared_ptr<Fabric>> offered = fabrics_to_offer(settings);
    const std::vector<Introduction> all = agreement.all_gather(introduce_self(settings, offered));
    check_settings_match(all, settings);
    const std::size_t processes = count_processes(all);
    choice = choose_transports(settings.transport, processes == 1);
    if (choice.needs_gpu) require_gpu();
    is_rank_per_process = processes == all.size() && processes > 1;
    if (is_rank_per_process) made.fabric = common_fabric(all, offered);
    is_new = made.fabric == nullptr;
    if (is_new) made.fabric = new_fabric(all, agreement.rank(), settings);
  });
  if (!is_new) return made;
  agreement.show(made.settings->order, made.settings->timeout);
  open_links(*made.fabric, agreement, choice);
  agreement.together([&] {
    made.fabric->start_progress_thread();
    if (is_rank_per_process) list_fabric(made.fabric);
  });
  return made;
}

}  // namespace stretto::detail
