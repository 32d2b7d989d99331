#include "bench/tune.hpp"

#include <fmt/format.h>

#include <filesystem>
#include <set>

#include "bench/shape.hpp"
#include "bench/stretto_contender.hpp"
#include "bench/timing.hpp"
#include "collectives/call/descriptions.hpp"
#include "collectives/setup/settings.hpp"
#include "collectives/setup/tuning.hpp"
#include "support/output_file.hpp"

namespace bench {
namespace {

using stretto::detail::format_tuning;
using stretto::detail::TuningLine;
using stretto::detail::TuningRule;

/// Timings wander, so the library's own choice stays unless it loses by more than this.
constexpr double least_gain = 1.1;

struct Candidate {
  std::string name;
  stretto::Communicator comm;
  std::size_t calls = 0;  // in a batch; none if it does not serve this case
  std::vector<double> ratios = {};
};

/// The first is the library's own choice.
std::vector<Candidate> make_candidates(const Config& config, const Join& join) {
  std::vector<Candidate> candidates;
  for (const std::string_view name : stretto::detail::algorithm_settings()) {
    if (name == "schedule") continue;
    stretto::Options options = config.options;
    options.algorithm = name;
    candidates.push_back({std::string(name), join(options)});
  }
  return candidates;
}

/// Every rank gets the same times, and so the same answer.
std::pair<std::string, double> fastest(const Config& config, std::vector<Candidate>& candidates,
                                       const Case& which) {
  stretto::Communicator& usual = candidates.front().comm;
  Workload<float> workload(
      which, usual.rank(),
      config.allocate ? StrettoContender(usual).shared_allocator() : Allocator(allocate_ordinary));
  std::string usual_algorithm;
  for (Candidate& candidate : candidates) {
    StrettoContender contender(candidate.comm);
    verify(contender, workload);
    const std::string algorithm(candidate.comm.last_algorithm());
    const bool is_usual = &candidate.comm == &usual;
    if (is_usual) usual_algorithm = algorithm;
    const bool competes = is_usual || (algorithm == candidate.name && algorithm != usual_algorithm);
    candidate.calls = competes ? calls_for(contender, workload, config.batch_ms / 1e3) : 0;
    candidate.ratios.clear();
  }
  for (int round = 0; round < config.rounds; ++round) {
    double usual_seconds = 0;
    for (Candidate& candidate : candidates) {
      if (candidate.calls == 0) continue;
      StrettoContender contender(candidate.comm);
      const double seconds = time_batch(contender, workload, candidate.calls);
      if (&candidate.comm == &usual) usual_seconds = seconds;
      candidate.ratios.push_back(usual_seconds / seconds);
    }
  }
  std::pair<std::string, double> best{"auto", 1};
  for (const Candidate& candidate : candidates) {
    const double gain = candidate.calls == 0 ? 0 : quantile(candidate.ratios, 0.5);
    if (gain > std::max(best.second, least_gain)) best = {candidate.name, gain};
  }
  return best;
}

int count_hosts(stretto::Communicator& comm) {
  std::array hosts{comm.split_by_host().rank() == 0 ? 1 : 0};
  comm.all_reduce(hosts, stretto::sum);
  return hosts[0];
}

/// What a rule is about, apart from the size.
auto subject(const TuningRule& rule) {
  return std::tie(rule.transport, rule.ranks, rule.hosts, rule.kind);
}

/// Puts one operation's rules, which hold from `first_bytes`, in place of what the sorted `rules`
/// say of those sizes.
void splice(std::vector<TuningRule>& rules, const std::vector<TuningRule>& measured,
            std::size_t first_bytes) {
  TuningRule below = measured.front();
  below.longest_bytes = first_bytes - 1;
  const auto reaches_range = [&](const TuningRule& old) {
    return subject(old) == subject(below) && old.longest_bytes >= below.longest_bytes;
  };
  const auto clipped = std::ranges::find_if(rules, reaches_range);
  below.algorithm = clipped != rules.end() ? clipped->algorithm : "auto";
  std::erase_if(rules, [&](const TuningRule& old) {
    return reaches_range(old) && old.longest_bytes <= measured.back().longest_bytes;
  });
  if (below.longest_bytes != 0 && below.algorithm != measured.front().algorithm)
    rules.push_back(below);
  rules.insert(rules.end(), measured.begin(), measured.end());
}

/// The file's `lines`, changed no more than it takes to hold `rules`. Every comment stays, and
/// one above a rule stays above the rules of that subject.
std::string edited(const std::vector<TuningLine>& lines, const std::vector<TuningRule>& rules) {
  const auto has_comment = [](const TuningLine& line) {
    return line.text.find('#') != line.text.npos;
  };
  if (std::ranges::none_of(lines, has_comment)) return format_tuning(rules);
  const std::string opening = format_tuning({});
  const std::set<TuningRule> wanted(rules.begin(), rules.end());
  std::set<TuningRule> missing = wanted;
  for (const TuningLine& line : lines) {
    if (line.rule) missing.erase(*line.rule);
  }
  std::string text;
  const auto add_while = [&](const auto& is_due) {
    for (; !missing.empty() && is_due(*missing.begin()); missing.erase(missing.begin()))
      text += format_tuning({*missing.begin()}).substr(opening.size());
  };
  std::string comments;
  for (const auto& [line, old] : lines) {
    if (!old) {
      comments += line + '\n';
      if (!line.starts_with('#') || opening.ends_with(comments))
        text += std::exchange(comments, "");
      continue;
    }
    const TuningRule& next = *old;
    add_while([&](const TuningRule& rule) { return subject(rule) < subject(next); });
    text += std::exchange(comments, "");
    add_while([&](const TuningRule& rule) { return rule < next; });
    const std::size_t kept_from = wanted.contains(next) ? 0 : line.find('#');
    if (kept_from != std::string::npos) text += line.substr(kept_from) + '\n';
  }
  text += comments;
  add_while([](const TuningRule& /*rule*/) { return true; });
  return text;
}

}  // namespace

void tune(const Config& config, stretto::Communicator& comm, const Join& join) {
  if (comm.size() < 2)
    throw std::runtime_error("--tune needs two ranks or more: use mpirun or --threads");
  std::vector<TuningLine> lines;
  std::vector<TuningRule> rules;
  if (comm.rank() == 0) {
    stretto::OutputFile::check(config.tune);
    if (std::filesystem::is_regular_file(config.tune)) {
      lines = stretto::detail::read_tuning_lines(config.tune);
      rules = stretto::detail::read_tuning(config.tune);
    }
  }
  std::vector<Candidate> candidates = make_candidates(config, join);
  TuningRule rule{std::string(comm.transport()), comm.size(), count_hosts(comm), 0, 0, {}};
  for (const auto& [name, op] : ops_by_name()) {
    if (!is_tunable(op) || (!config.runs_every_op && name != config.op)) continue;
    rule.kind = kind_of(op);
    Config sweep = config;
    sweep.op = name;
    const auto bytes_of = [](const Case& which) { return which.longer_count() * sizeof(float); };
    const std::vector<Case> cases = sweep.cases(comm.size(), sizeof(float));
    std::vector<TuningRule> measured;
    for (const Case& which : cases) {
      const auto [algorithm, gain] = fastest(config, candidates, which);
      if (comm.rank() == 0)
        fmt::print("{:<15} {:>11}  {:<18} {:.2f}x\n", name, bytes_of(which), algorithm, gain);
      if (measured.empty() || measured.back().algorithm != algorithm) measured.push_back(rule);
      measured.back().longest_bytes = std::max<std::size_t>(bytes_of(which), 1);
      measured.back().algorithm = algorithm;
    }
    splice(rules, measured, std::max<std::size_t>(bytes_of(cases.front()), 1));
  }
  if (comm.rank() != 0) return;
  stretto::OutputFile file(config.tune);
  file.stream() << edited(lines, rules);
  file.commit();
  fmt::print("# To use it: STRETTO_TUNING={}\n", config.tune);
}

}  // namespace bench
