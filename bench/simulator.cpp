// The model. Each end of a message spends an overhead on it, which is part of the latency. The
// message holds its sender's and its receiver's port for its bytes over the bandwidth. Between
// hosts, a host's ranks share one port each way, and the switches never limit it. Copies and
// reductions take their source bytes over the compute rate.
#include "bench/simulator.hpp"

#include <queue>
#include <unordered_map>
#include <utility>

#include "bench/report.hpp"
#include "bench/shape.hpp"
#include "collectives/schedules/machine.hpp"

namespace bench {
namespace {

using namespace stretto::detail;

/// A step without its addresses, small enough to keep thousands of ranks' schedules at once.
struct Event {
  float bytes;
  unsigned peer : 29;
  unsigned action : 3;
};

struct Rank {
  std::vector<Event> events;
  std::vector<Loop> loops;
  std::size_t loop = 0;
  std::size_t event = 0;
  std::size_t repeat = 0;
  double clock = 0;
  double transfers_end = 0;
  double receiving = 0;  // the overheads of the receives since the last wait
  int unmatched_receives = 0;
  bool is_waiting = false;

  explicit Rank(const Schedule& schedule) {
    for (const Loop& original : schedule.loops) {
      const std::size_t first = events.size();
      for (std::size_t i = original.first_step; i < original.end_step; ++i) {
        const Step& step = schedule.steps[i];
        const auto bytes = static_cast<float>(step.length.count * step.region.element_bytes *
                                              std::max(step.source_count, 1U));
        const Action action = step.action == Action::reduce ? Action::copy : step.action;
        if (action == Action::copy && events.size() > first &&
            events.back().action == static_cast<unsigned>(Action::copy)) {
          events.back().bytes += bytes;
        } else {
          events.push_back(
              {bytes, static_cast<unsigned>(step.peer), static_cast<unsigned>(action)});
        }
      }
      loops.push_back({first, events.size(), original.repeats});
    }
    events.shrink_to_fit();
  }

  void advance() {
    if (++event < loops[loop].end_step) return;
    if (++repeat < loops[loop].repeats) {
      event = loops[loop].first_step;
    } else {
      ++loop;
      repeat = 0;
    }
  }
};

class Simulation {
 public:
  Simulation(const Model& model, const Problem& problem, const Algorithm& algorithm)
      : model_(model),
        placement_(problem.placement),
        ports_(model.ranks + placement_.hosts()),
        balances_(model.ranks) {
    ranks_.reserve(model.ranks);
    for (int rank = 0; rank < model.ranks; ++rank) {
      ranks_.emplace_back(build_schedule(algorithm, problem, rank));
      runnable_.emplace(0, rank);
    }
  }

  /// The time at which the last rank finishes.
  double run() {
    double end = 0;
    while (!runnable_.empty()) {
      const int rank = runnable_.top().second;
      runnable_.pop();
      run_until_wait(rank);
      end = std::max(end, ranks_[rank].clock);
    }
    return end;
  }

 private:
  struct Port {
    double outgoing_free = 0;
    double incoming_free = 0;
  };

  /// Between one pair: receives ahead of their sends, or else the landing times of early messages.
  struct Balance {
    int receives = 0;
    std::vector<float> landings;
  };

  void run_until_wait(int id) {
    Rank& rank = ranks_[id];
    while (rank.loop < rank.loops.size()) {
      const Event event = rank.events[rank.event];
      rank.advance();
      switch (static_cast<Action>(event.action)) {
        case Action::send: send(id, static_cast<int>(event.peer), event.bytes); break;
        case Action::receive: receive(id, static_cast<int>(event.peer)); break;
        case Action::wait:
          rank.is_waiting = true;
          release(id);
          return;
        default: rank.clock += event.bytes / (model_.compute_gigabytes_per_second * 1e9);
      }
    }
  }

  void release(int id) {
    Rank& rank = ranks_[id];
    if (!rank.is_waiting || rank.unmatched_receives != 0) return;
    rank.is_waiting = false;
    rank.clock = std::max(rank.clock + std::exchange(rank.receiving, 0), rank.transfers_end);
    runnable_.emplace(rank.clock, id);
  }

  [[nodiscard]] double latency_between(int one, int other) const {
    const bool is_local = placement_.host_of(one) == placement_.host_of(other);
    return (is_local ? model_.local_latency_us : model_.latency_us) / 1e6;
  }

  static double overhead_in(double latency) {
    return std::min(overhead_of({latency}), latency / 2);
  }

  void send(int from, int to, double bytes) {
    const bool is_local = placement_.host_of(from) == placement_.host_of(to);
    const auto port = [&](int rank) -> Port& {
      return ports_[is_local ? rank : model_.ranks + placement_.host_of(rank)];
    };
    const double latency = latency_between(from, to);
    const double duration =
        bytes / (is_local ? model_.local_gigabytes_per_second : model_.gigabytes_per_second) / 1e9;
    Rank& sender = ranks_[from];
    sender.clock += overhead_in(latency);
    const double start = std::max(sender.clock, port(from).outgoing_free);
    port(from).outgoing_free = start + duration;
    port(to).incoming_free = std::max(start, port(to).incoming_free) + duration;
    sender.transfers_end = std::max(sender.transfers_end, start + duration);
    const double landing = port(to).incoming_free + latency - overhead_in(latency);

    const auto entry = balances_[to].try_emplace(from).first;
    if (entry->second.receives == 0) {
      entry->second.landings.push_back(static_cast<float>(landing));
      return;
    }
    if (--entry->second.receives == 0) balances_[to].erase(entry);
    --ranks_[to].unmatched_receives;
    ranks_[to].transfers_end = std::max(ranks_[to].transfers_end, landing);
    release(to);
  }

  void receive(int id, int from) {
    ranks_[id].receiving += overhead_in(latency_between(id, from));
    const auto entry = balances_[id].try_emplace(from).first;
    std::vector<float>& landings = entry->second.landings;
    if (landings.empty()) {
      ++entry->second.receives;
      ++ranks_[id].unmatched_receives;
      return;
    }
    ranks_[id].transfers_end = std::max<double>(ranks_[id].transfers_end, landings.front());
    landings.erase(landings.begin());
    if (landings.empty()) balances_[id].erase(entry);
  }

  using Wakeup = std::pair<double, int>;

  const Model& model_;
  const Placement& placement_;
  std::vector<Rank> ranks_;
  std::vector<Port> ports_;                                 // ranks', then hosts'
  std::vector<std::unordered_map<int, Balance>> balances_;  // by receiver, then sender
  std::priority_queue<Wakeup, std::vector<Wakeup>, std::greater<>> runnable_;
};

}  // namespace

void run_simulation(const Config& config) {
  const Model& model = config.model;
  const Placement placement = adjacent_placement(model.ranks, model.ranks_per_host);
  const LinkModel wire =
      placement.hosts() > 1
          ? LinkModel{model.latency_us / 1e6, model.gigabytes_per_second * 1e9}
          : LinkModel{model.local_latency_us / 1e6, model.local_gigabytes_per_second * 1e9};

  Shape shape = shape_of(config);
  Report report(config, model.ranks, "simulator");
  for (const Case& which : config.cases(model.ranks, shape.stored_bytes)) {
    shape.count = which.count;
    const Problem problem{placement, shape, wire};
    const Algorithm& algorithm = select_algorithm(problem, config.options.algorithm.value_or(""));
    report.add(
        {which, shape.stored_bytes, algorithm.name, Simulation(model, problem, algorithm).run()});
  }
  report.finish();
}

}  // namespace bench
