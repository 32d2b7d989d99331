#include "collectives/runtime/start_up.hpp"

#include <algorithm>
#include <set>

#include "collectives/runtime/cpus.hpp"
#include "collectives/runtime/group.hpp"
#include "collectives/runtime/meeting.hpp"
#include "collectives/runtime/modules.hpp"

namespace stretto::detail {
namespace {

constexpr std::size_t most_fabrics_offered = 4;

/// What each rank tells the others about itself.
struct Card {
  std::array<std::array<char, 96>, 3> shared_settings;
  std::array<std::uint64_t, most_fabrics_offered> fabrics;
  std::uint64_t new_fabric;
  std::uint64_t process;
  std::size_t tuning;  // a hash of the rules
  bool is_observed;
  CpuShare cpus;
};

/// The settings that must match lead the list. Only the end of a long plugin path is compared.
Card make_card(const Settings& settings, std::span<const std::shared_ptr<Fabric>> offered) {
  Card card{{},
            {},
            random_id() | 1U,
            process_id(),
            std::hash<std::string>{}(format_tuning(*settings.tuning_rules)),
            settings.is_observed(),
            CpuShare::of_this_thread()};
  const auto variables = settings.variables();
  for (std::size_t i = 0; i < card.shared_settings.size(); ++i) {
    const std::string& value = variables[i].second;
    const std::size_t room = card.shared_settings[i].size() - 1;
    value.copy(card.shared_settings[i].data(), room, value.size() - std::min(value.size(), room));
  }
  for (std::size_t i = 0; i < offered.size(); ++i) card.fabrics[i] = offered[i]->identity().id;
  return card;
}

void check_settings_match(const std::vector<Card>& cards, const Settings& settings) {
  for (std::size_t rank = 1; rank < cards.size(); ++rank) {
    if (cards[rank].tuning != cards[0].tuning) {
      raise(ErrorCode::mismatch, "STRETTO_TUNING gives ranks 0 and {} different rules", rank);
    }
    if (cards[rank].is_observed != cards[0].is_observed) {
      raise(ErrorCode::mismatch,
            "STRETTO_TRACE or STRETTO_LOG is set on only one of ranks 0 and {}", rank);
    }
    for (std::size_t i = 0; i < cards[0].shared_settings.size(); ++i) {
      if (cards[rank].shared_settings[i] == cards[0].shared_settings[i]) continue;
      raise(ErrorCode::mismatch, "{} is '{:.95}' on rank 0 but '{:.95}' on rank {}",
            settings.variables()[i].first, cards[0].shared_settings[i].data(),
            cards[rank].shared_settings[i].data(), rank);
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
std::shared_ptr<Fabric> common_fabric(const std::vector<Card>& cards,
                                      std::span<const std::shared_ptr<Fabric>> offered) {
  for (const std::uint64_t id : cards[0].fabrics) {
    const auto has_it = [id](const Card& card) {
      return std::find(card.fabrics.begin(), card.fabrics.end(), id) != card.fabrics.end();
    };
    if (id == 0 || !std::all_of(cards.begin(), cards.end(), has_it)) continue;
    return *std::find_if(offered.begin(), offered.end(),
                         [id](const auto& fabric) { return fabric->identity().id == id; });
  }
  return nullptr;
}

/// Takes the first of `names` that every rank can open.
void open_remote(Fabric& fabric, Meeting& meeting, const std::vector<std::string>& names) {
  std::string causes;
  for (const std::string& name : names) {
    try {
      meeting.together([&] { fabric.open_remote(find_transport(name), meeting.roster()); });
      return;
    } catch (const Error& error) {
      if (names.size() == 1 || error.code() != ErrorCode::unavailable) throw;
      causes += fmt::format("; {}", error.what());
    }
  }
  raise(ErrorCode::unavailable, "the ranks are on several hosts, and no transport joins them{}",
        causes);
}

void open_links(Fabric& fabric, Meeting& meeting, std::string name, bool is_one_process) {
  constexpr std::string_view two_levels = "shm+";
  std::vector<std::string> between_hosts;
  if (name == "auto" || name == "hip") between_hosts = {"ucx", "mpi"};
  if (name.starts_with(two_levels)) between_hosts = {name.substr(two_levels.size())};
  if (!between_hosts.empty()) name = is_one_process ? "threads" : "shm";
  if (name != "threads" && name != "shm") {
    const Meeting alone({});
    meeting.together([&] { fabric.open_local(find_transport("threads"), alone.roster(), true); });
    open_remote(fabric, meeting, {name});
    return;
  }
  meeting.together([&] { fabric.open_local(find_transport(name), meeting.roster(), false); });
  for (int peer = 1; peer < fabric.size(); ++peer) {
    if (fabric.host_of(peer) == fabric.host_of(0)) continue;
    if (between_hosts.empty()) {
      raise(ErrorCode::unavailable, "transport shm: ranks 0 and {} cannot share memory", peer);
    }
    open_remote(fabric, meeting, between_hosts);
    return;
  }
}

}  // namespace

std::shared_ptr<Group> start_group(const Bootstrap& bootstrap, const Options& options) {
  Meeting meeting(bootstrap);
  std::optional<Settings> settings;
  std::vector<std::shared_ptr<Fabric>> offered;
  std::vector<Card> cards;
  meeting.together([&] {
    settings.emplace(options);
    if (settings->transport == "hip") require_gpu();
    if (!settings->trace.empty() && meeting.rank() == 0) begin_trace(settings->trace);
    offered = fabrics_to_offer(*settings);
    cards = meeting.all_gather(make_card(*settings, offered));
    check_settings_match(cards, *settings);
  });
  const Settings& agreed = settings.value();
  meeting.adopt(agreed);

  std::set<std::uint64_t> processes;
  std::vector<CpuShare> cpus;
  for (const Card& card : cards) {
    processes.insert(card.process);
    cpus.push_back(card.cpus);
  }
  const bool is_rank_per_process = processes.size() == cards.size() && cards.size() > 1;
  std::shared_ptr<Fabric> fabric = is_rank_per_process ? common_fabric(cards, offered) : nullptr;
  if (fabric == nullptr) {
    fabric = Fabric::create({cards[0].new_fabric, agreed.transport, agreed.progress_thread},
                            meeting.rank(), meeting.size(),
                            is_crowded(cpus, cpus[meeting.rank()], agreed.progress_thread ? 2 : 1));
    open_links(*fabric, meeting, agreed.transport, processes.size() == 1);
    meeting.together([&] {
      fabric->start_progress_thread();
      if (is_rank_per_process) list_fabric(fabric);
    });
  }

  std::shared_ptr<Group> group;
  std::vector<Member> members;
  meeting.together([&] {
    group = make_unless_forked<Group>(fabric, agreed);
    members = meeting.all_gather(group->self());
  });
  group->connect(std::move(members), meeting.rank());
  group->make_contact();
  return group;
}

}  // namespace stretto::detail
