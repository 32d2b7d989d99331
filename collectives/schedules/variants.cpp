#include "collectives/schedules/variants.hpp"

#include <cmath>
#include <limits>

#include "collectives/schedules/algorithms.hpp"
#include "collectives/schedules/machine.hpp"
#include "collectives/schedules/rail_map.hpp"
#include "support/float_mode.hpp"

namespace stretto::detail {
namespace {

constexpr std::size_t most_chunks = 8;
/// Flows to several peers at once share a link a little less well than one.
constexpr double crowding = 1.1;

/// What the busiest rank and host do between two waits. Bytes are for each element of a pass.
struct Phase {
  bool is_on_host = true;
  double peers = 0;   // a message to one and from one; a message in one direction counts a half
  double sent = 0;    // by a rank within a host, or by a host to others
  double copied = 0;  // or read as operands
};

/// Keeps the cheapest of the variants that it is shown.
class Search {
 public:
  /// A pass takes at most `longest` of the `elements`.
  Search(const Problem& problem, double elements, double longest)
      : link_(problem.link),
        passes_(std::max(1.0, std::ceil(elements / longest))),
        elements_(elements / passes_) {}

  [[nodiscard]] double elements() const { return elements_; }
  [[nodiscard]] const CostedVariant& best() const { return best_; }

  void consider(Variant variant, const std::vector<Phase>& phases) {
    const double seconds = passes_ * time_of(phases, variant.chunks);
    if (seconds < best_.seconds) best_ = {variant, seconds};
  }

  void consider_in_chunks(Variant variant, const std::vector<Phase>& phases) {
    for (; variant.chunks <= most_chunks; variant.chunks *= 2) consider(variant, phases);
  }

 private:
  /// Each chunk is one phase behind the last. The network works while the ranks do.
  [[nodiscard]] double time_of(const std::vector<Phase>& phases, std::size_t chunks) const {
    const double elements = elements_ / static_cast<double>(chunks);
    double seconds = 0;
    for (std::size_t lead = 0; lead + 1 < phases.size() + chunks; ++lead) {
      double latency = 0;
      double ranks = 0;
      double network = 0;
      for (std::size_t index = lead + 1 - std::min(lead + 1, chunks);
           index <= lead && index < phases.size(); ++index) {
        const Phase& phase = phases[index];
        const LinkModel& link = phase.is_on_host ? local_link : link_;
        if (phase.peers > 0) latency = std::max(latency, link.latency - overhead_of(link));
        ranks +=
            2 * overhead_of(link) * phase.peers + elements * phase.copied / copied_bytes_per_second;
        (phase.is_on_host ? ranks : network) += elements * phase.sent / link.bytes_per_second;
      }
      seconds += latency + std::max(ranks, network * crowding) + std::min(ranks, network) / 4;
    }
    return seconds;
  }

  LinkModel link_;
  double passes_;
  double elements_;  // of a pass
  CostedVariant best_{{}, std::numeric_limits<double>::infinity()};
};

enum class Cargo : std::uint8_t { data, operands, whole_operands };

/// The stage of the rails that leads to `tier`.
Phase stage_phase(const Problem& problem, int tier, Cargo cargo, double elements) {
  const RailMap& map = problem.placement.rail_map();
  const Shape& shape = problem.shape;
  const auto load_of = [&](const RailMap::Group& part) -> std::pair<double, double> {
    if (cargo == Cargo::data || part.size() == 1) return {1, shape.stored_bytes};
    if (shape.any_order) return {1, shape.partial_bytes};
    double bytes = 0;
    for (const Operand& value : part.subtrees)
      bytes += value.is_partial() ? shape.partial_bytes : shape.stored_bytes;
    return {part.subtrees.size(), bytes};
  };
  Phase phase{map.tier(tier).is_on_host};
  for (const RailMap::Group& group : map.tier(tier).groups) {
    const auto parts =
        std::span(map.tier(tier - 1).groups).subspan(group.first_part, group.parts());
    double all_values = 0;
    double all_bytes = 0;
    for (const RailMap::Group& part : parts) {
      all_values += load_of(part).first;
      all_bytes += load_of(part).second;
    }
    for (const RailMap::Group& part : parts) {
      const auto [values, bytes] = load_of(part);
      const bool is_whole = cargo == Cargo::whole_operands;
      const double held = 1.0 / part.size();
      const double kept = is_whole ? held : 1.0 / group.size();
      const double given = is_whole ? held * (group.parts() - 1) : held - kept;
      double peers = std::max(values * (group.size() * held - 1), all_values - values);
      if (part.size() * group.parts() != group.size()) peers *= 1.25;  // shares do not line up
      // With few elements, most ranks only send or only receive.
      phase.peers = std::max(phase.peers, peers * std::min(1.0, (1 + elements * kept) / 2));
      phase.sent = std::max(phase.sent, (phase.is_on_host ? 1 : part.crowd) *
                                            thinning_among(1.0 * group.size() / group.crowd) *
                                            std::max(bytes * given, (all_bytes - bytes) * kept));
      if (cargo != Cargo::data) phase.copied = std::max(phase.copied, all_bytes * kept);
    }
  }
  return phase;
}

/// The stages up to the top, by the tier that they start from.
std::vector<Phase> stage_phases(const Problem& problem, Cargo cargo, double elements) {
  std::vector<Phase> phases;
  for (int tier = 1; tier <= problem.placement.rail_map().stages(); ++tier)
    phases.push_back(stage_phase(problem, tier, cargo, elements));
  return phases;
}

void add_gather(std::vector<Phase>& phases, const std::vector<Phase>& stages, int tier) {
  phases.insert(phases.end(), stages.rend() - tier, stages.rend());
}

void try_reductions(const Problem& problem, Search& search) {
  const int top = problem.placement.rail_map().stages();
  const std::vector<Phase> plain = stage_phases(problem, Cargo::data, search.elements());
  for (const int whole_stages : {0, 1}) {
    std::vector<Phase> phases = stage_phases(problem, Cargo::operands, search.elements());
    if (whole_stages == 1)
      phases.back() = stage_phase(problem, top, Cargo::whole_operands, search.elements());
    add_gather(phases, plain, top - whole_stages);
    search.consider_in_chunks({.whole_stages = whole_stages}, phases);
  }
}

void try_bcasts(const Problem& problem, Search& search) {
  const RailMap& map = problem.placement.rail_map();
  const std::vector<Phase> plain = stage_phases(problem, Cargo::data, search.elements());
  for (int tier = map.stages(); tier >= 0; --tier) {
    std::vector<Phase> phases(plain.begin(), plain.begin() + tier);
    for (Phase& phase : phases) phase.peers /= 2;
    const RailMap::Group& holders = map.group_with(problem.shape.root, tier);
    for (int upper = map.stages(); upper > tier; --upper) {
      const RailMap::Tier& groups = map.tier(upper);
      const double takers =
          std::ranges::max_element(groups.groups, {}, &RailMap::Group::parts)->parts() - 1;
      const double senders = groups.is_on_host ? 1 : holders.crowd;
      phases.push_back({groups.is_on_host, (takers + 1) / 2,
                        takers * senders / holders.size() * problem.shape.stored_bytes});
    }
    add_gather(phases, plain, tier);
    search.consider_in_chunks({.whole_stages = map.stages() - tier}, phases);
  }
}

/// Blocks are packed before they are reduced, and unpacked after they are gathered.
void try_blocks(const Problem& problem, Search& search) {
  const Phase packing{.copied = static_cast<double>(problem.shape.stored_bytes)};
  std::vector<Phase> phases;
  if (kind_of(problem.shape.kind).has(Kind::reduces)) {
    phases = stage_phases(problem, Cargo::operands, search.elements());
    phases.front().copied += packing.copied;
  } else {
    add_gather(phases, stage_phases(problem, Cargo::data, search.elements()),
               problem.placement.rail_map().stages());
    phases.push_back(packing);
  }
  search.consider_in_chunks({}, phases);
}

void try_all_to_alls(const Problem& problem, Search& search) {
  const Placement& placement = problem.placement;
  const double hosts = placement.hosts();
  const double crowd = placement.largest_host();
  const double rails_each = crowd / placement.smallest_host();
  const double bytes = problem.shape.stored_bytes;
  const auto on_host = [&](double radix) {
    return Phase{true, radix - 1, bytes * rails_each, bytes};
  };
  const auto between = [&](double radix) {
    return Phase{false, (radix - 1) * rails_each,
                 bytes * crowd * (1 - 1 / radix) * thinning_among(hosts), bytes * rails_each};
  };
  // Radix 2 stands for no hops. Two hops of the root save most of the messages that any can.
  const auto radices_among = [&](double peers) {
    return may_hop(problem) && peers > 8
               ? std::vector{2, static_cast<int>(std::ceil(std::sqrt(peers)))}
               : std::vector{2};
  };
  for (const int near : radices_among(crowd)) {
    for (const int far : radices_among(hosts)) {
      std::vector<Phase> phases;
      phases.reserve(5);
      phases.push_back(on_host(near > 2 ? near : crowd));
      if (near > 2) phases.push_back(on_host(near));
      phases.push_back(between(far > 2 ? far : hosts));
      if (far > 2) phases.push_back(between(far));
      phases.push_back({.copied = bytes});
      search.consider_in_chunks({.radix = far, .radix_on_host = near}, phases);
    }
  }
}

void try_scans(const Problem& problem, Search& search) {
  const Placement& placement = problem.placement;
  const double bytes = problem.shape.partial_bytes;
  for (const int wide : {2, 4, 8}) {
    std::vector<Phase> phases;
    for (int distance = 1, radix = 2; distance < placement.size(); distance *= radix) {
      radix = scan_radix(placement, distance, wide);
      const bool is_on_host = placement.host_of(distance) == placement.host_of(0);
      const int peers = std::min(radix - 1, (placement.size() - 1) / distance);
      phases.push_back({is_on_host, 1.0 * peers,
                        bytes * peers * (is_on_host ? 1 : placement.largest_host()),
                        bytes * peers});
    }
    search.consider({.radix = wide}, phases);
  }
}

}  // namespace

CostedVariant cheapest_variant(const Problem& problem) {
  const DefaultFloatMode mode;  // so that near ties fall the same way on every rank
  const Kind& kind = kind_of(problem.shape.kind);
  const bool has_blocks = kind.has(Kind::blocks_in | Kind::blocks_out);
  Search search(
      problem,
      static_cast<double>(problem.shape.count) * (has_blocks ? problem.placement.size() : 1),
      static_cast<double>(problem.segment_bytes) / problem.shape.partial_bytes);
  if (kind.has(Kind::scans)) {
    try_scans(problem, search);
  } else if (kind.has(Kind::blocks_in) && kind.has(Kind::blocks_out)) {
    try_all_to_alls(problem, search);
  } else if (has_blocks) {
    try_blocks(problem, search);
  } else if (kind.has(Kind::reduces)) {
    try_reductions(problem, search);
  } else {
    try_bcasts(problem, search);
  }
  return search.best();
}

Variant choose_variant(const Builder& steps, std::size_t count) {
  const Problem& problem = steps.problem();
  if (problem.variant) return *problem.variant;
  const Shape& shape = problem.shape;
  const Shape equal{shape.kind,          count,          shape.root, shape.stored_bytes,
                    shape.partial_bytes, shape.any_order};
  return cheapest_variant({problem.placement, equal, problem.link, problem.segment_bytes}).variant;
}

}  // namespace stretto::detail
