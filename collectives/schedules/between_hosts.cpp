#include "collectives/schedules/between_hosts.hpp"

#include <bit>
#include <numeric>
#include <ranges>

namespace stretto::detail {
namespace {

/// Operands up to this long are copied together, to go in one message.
constexpr std::size_t longest_packed_bytes = 32 * kib;
constexpr double arithmetic_bytes_per_second = 8e9;

/// How many groups meet in each round: as many as can be up to `widest`, which only a prime
/// exceeds.
std::vector<int> radices_of(int groups, int widest) {
  std::vector<int> radices;
  for (; groups > 1; groups /= radices.back()) {
    int radix = std::min(groups, widest);
    while (groups % radix != 0) --radix;
    if (radix == 1) {
      for (radix = widest + 1; groups % radix != 0;) ++radix;
    }
    radices.push_back(radix);
  }
  return radices;
}

// When the elements are cut, a wide round sends no more than several narrow ones.
std::vector<int> radices_of_parts(int hosts) { return radices_of(hosts, 8); }
std::vector<int> radices_of_whole(int players) { return radices_of(players, 3); }

/// A number of hosts with a large factor would make a wide round. Then the first pairs of hosts
/// each act as one *player*, which leaves a power of two.
int players_among(int hosts) {
  return std::ranges::max(radices_of_whole(hosts)) <= 3
             ? hosts
             : static_cast<int>(std::bit_floor(static_cast<unsigned>(hosts)));
}

/// The others of the `radix` hosts or players that meet, when each speaks for `group`.
std::vector<int> partners_of(int own, int group, int radix) {
  const int digit = own / group % radix;
  std::vector<int> partners;
  for (int step = 1; step < radix; ++step)
    partners.push_back(own + ((digit + step) % radix - digit) * group);
  return partners;
}

bool are_packed(const Builder& steps, std::span<const Operand> operands, std::size_t count) {
  return operands.size() > 1 && count * steps.shape().partial_bytes <= longest_packed_bytes;
}

/// Lays the operands end to end in scratch, the wider first so that all are aligned. Returns their
/// bytes.
std::pair<Region, std::size_t> lay_out(Builder& steps, std::span<Operand> operands,
                                       std::size_t count) {
  const Region start{steps.scratch(operands.size() * count, true).offset, 1};
  std::size_t bytes = 0;
  for (const bool is_partial : {true, false}) {
    const std::uint32_t width =
        is_partial ? steps.shape().partial_bytes : steps.shape().stored_bytes;
    for (Operand& one : operands) {
      if (one.is_partial() != is_partial) continue;
      one.region = {start.offset + bytes, width, Area::scratch, is_partial};
      bytes += count * width;
    }
  }
  return {start, bytes};
}

}  // namespace

std::vector<Operand> operands_of_hosts(const Builder& steps, int first, int end) {
  std::vector<Operand> ranks;
  for (int host = first; host < end; ++host) {
    for (const int rank : steps.placement().ranks_on(host)) ranks.push_back({rank, rank + 1});
  }
  std::vector<Operand> operands;
  for (const auto run : whole_subtrees(steps, ranks)) operands.push_back(extent_of(run));
  return operands;
}

BetweenHosts::BetweenHosts(Builder& steps, std::span<const int> carriers,
                           std::vector<Operand> operands, std::size_t count)
    : steps_(steps),
      placement_(steps.placement()),
      carriers_(carriers),
      host_(placement_.host_of(steps.rank())),
      count_(count) {
  for (const auto run : whole_subtrees(steps, operands))
    held_.push_back(reduce_run(steps, run, count));
}

void BetweenHosts::give(int host, std::size_t first, std::size_t count) {
  if (!are_packed(steps_, held_, count)) {
    for (const Operand& one : held_) steps_.send(carriers_[host], one.region.at(first), count);
    return;
  }
  std::vector<Operand> packed = held_;
  const auto [start, bytes] = lay_out(steps_, packed, count);
  for (std::size_t index = 0; index < held_.size(); ++index)
    steps_.copy(held_[index].region.at(first), packed[index].region, count);
  steps_.send(carriers_[host], start, bytes);
}

void BetweenHosts::take(int host, int first, int end, std::size_t count) {
  std::vector<Operand> operands = operands_of_hosts(steps_, first, end);
  const auto [start, bytes] = lay_out(steps_, operands, count);
  if (are_packed(steps_, operands, count)) {
    steps_.receive(carriers_[host], start, bytes);
  } else {
    for (const Operand& one : operands) steps_.receive(carriers_[host], one.region, count);
  }
  taken_.insert(taken_.end(), operands.begin(), operands.end());
}

void BetweenHosts::merge(std::size_t first, std::size_t count, std::optional<Region> result) {
  steps_.wait();
  std::vector<Operand> all = std::exchange(taken_, {});
  for (const Operand& one : std::exchange(held_, {}))
    all.push_back({one.begin, one.end, one.region.at(first)});
  for (const auto run : whole_subtrees(steps_, all))
    result ? combine_run(steps_, run, *result, count)
           : held_.push_back(reduce_run(steps_, run, count));
}

// Every carrier must come to the same answer, so it goes by the first group of each round.
bool BetweenHosts::gains_from_cutting(LinkModel link) const {
  const Shape& shape = steps_.shape();
  const int hosts = placement_.hosts();
  const double partial = static_cast<double>(count_) * shape.partial_bytes;
  const double stored = static_cast<double>(count_) * shape.stored_bytes;
  const std::size_t usual = divide_up(placement_.parts(shape.any_order).size(), hosts);
  const auto time_of_values = [&](int group) {
    return static_cast<double>(std::max(usual, operands_of_hosts(steps_, 0, group).size())) *
           partial * (1 / link.bytes_per_second + 1 / arithmetic_bytes_per_second);
  };
  const auto latency_of = [&](int radix) { return link.latency * (1 + (radix - 2) / 3.0); };

  const int players = players_among(hosts);
  double whole =
      players == hosts ? 0 : 2 * link.latency + time_of_values(1) + stored / link.bytes_per_second;
  int group = 1;
  for (const int radix : radices_of_whole(players))
    whole += latency_of(radix) + (radix - 1) * time_of_values(std::exchange(group, group * radix));
  double cut = (time_of_values(1) + stored / link.bytes_per_second) * (hosts - 1) / hosts;
  for (const int radix : radices_of_parts(hosts)) cut += 2 * latency_of(radix);
  return cut < whole;
}

void BetweenHosts::reduce(std::optional<int> root_host, Region to, LinkModel link) {
  if (!gains_from_cutting(link)) return reduce_whole(root_host, to);
  if (root_host.value_or(host_) != host_) to = steps_.scratch(count_, false);
  reduce_scatter(to.at(part_with(host_, 1).offset));
  gather_parts(root_host, to);
}

void BetweenHosts::reduce_whole(std::optional<int> root_host, Region to) {
  const int players = players_among(placement_.hosts());
  const int pairs = placement_.hosts() - players;
  const auto player_of = [&](int host) { return host < 2 * pairs ? host / 2 : host - pairs; };
  const auto first_host_of = [&](int player) { return player + std::min(player, pairs); };
  const auto host_of = [&](int player) {
    return root_host && player_of(*root_host) == player ? *root_host : first_host_of(player);
  };
  const int me = player_of(host_);
  const int mate = host_ ^ 1;
  if (host_ != host_of(me)) {
    give(mate, 0, count_);
    steps_.wait();
    if (!root_host) steps_.receive(carriers_[mate], to, count_);
    return;
  }
  if (me < pairs) {
    take(mate, mate, mate + 1, count_);
    merge(0, count_, std::nullopt);
  }
  int group = 1;
  for (const int radix : radices_of_whole(players)) {
    const auto takes = [&](int player) {
      return !root_host || player / group % radix == player_of(*root_host) / group % radix;
    };
    for (const int partner : partners_of(me, group, radix)) {
      const int first = partner / group * group;
      if (takes(partner)) give(host_of(partner), 0, count_);
      if (takes(me))
        take(host_of(partner), first_host_of(first), first_host_of(first + group), count_);
    }
    if (!takes(me)) return;
    group *= radix;
    merge(0, count_, group == players ? std::optional(to) : std::nullopt);
  }
  if (me < pairs && !root_host) steps_.send(carriers_[mate], to, count_);
}

// The first round chooses by the lowest digit of a host, so that must be the highest of its place.
int BetweenHosts::place_of(const Placement& placement, int host) {
  int place = 0;
  for (const int radix : radices_of_parts(placement.hosts())) {
    place = place * radix + host % radix;
    host /= radix;
  }
  return place;
}

Block BetweenHosts::part_with(int host, int places) const {
  const auto offset_of = [&](int place) { return count_ * place / placement_.hosts(); };
  const int first = place_of(placement_, host) / places * places;
  return {offset_of(first), offset_of(first + places) - offset_of(first)};
}

void BetweenHosts::reduce_scatter(Region to) {
  std::size_t start = 0;  // of the part that is held
  int group = 1;
  for (const int radix : radices_of_parts(placement_.hosts())) {
    const int places = placement_.hosts() / group / radix;
    const Block kept = part_with(host_, places);
    for (const int partner : partners_of(host_, group, radix)) {
      const Block given = part_with(partner, places);
      const int first = partner / group * group;
      give(partner, given.offset - start, given.count);
      take(partner, first, first + group, kept.count);
    }
    merge(kept.offset - start, kept.count, places == 1 ? std::optional(to) : std::nullopt);
    start = kept.offset;
    group *= radix;
  }
}

void BetweenHosts::gather_parts(std::optional<int> root_host, Region result) {
  const std::vector<int> radices = radices_of_parts(placement_.hosts());
  int places = 1;
  for (const int radix : std::views::reverse(radices)) {
    const int group = placement_.hosts() / places / radix;
    const auto takes = [&](int host) { return !root_host || host / group == *root_host / group; };
    const Block own = part_with(host_, places);
    for (const int partner : partners_of(host_, group, radix)) {
      const Block theirs = part_with(partner, places);
      if (takes(host_)) steps_.receive(carriers_[partner], result.at(theirs.offset), theirs.count);
      if (takes(partner)) steps_.send(carriers_[partner], result.at(own.offset), own.count);
    }
    steps_.wait();
    places *= radix;
  }
}

}  // namespace stretto::detail
