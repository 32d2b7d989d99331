// Times the tree in alternating rounds, and checks every result against the baseline.
//   morton-bench cpu [CODES]    the baseline, one rank, and all ranks over each of two transports
//   morton-bench gpu [POINTS]   from points on the GPU to the tree and its moments
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <map>
#include <random>
#include <string>

#include "workloads/morton/baseline.hpp"
#include "workloads/morton/generate.hpp"
#include "workloads/morton/morton.hpp"

namespace morton {
namespace {

constexpr int level = 3;

/// Milliseconds in each round, by contender and phase.
class Results {
 public:
  void add(const std::string& name, double seconds) {
    if (!rounds_.contains(name)) names_.push_back(name);
    rounds_[name].push_back(seconds * 1000);
  }

  void print(std::size_t items) {
    fmt::print("{:40}{:>10}{:>10}{:>10}{:>12}\n", "ms", "median", "least", "first", "million/s");
    for (const std::string& name : names_) {
      std::vector<double>& times = rounds_[name];
      const double first = times.front();
      std::ranges::sort(times);
      const double median = times[times.size() / 2];
      fmt::print("{:40}{:10.2f}{:10.2f}{:10.2f}", name, median, times.front(), first);
      if (name.find(':') != std::string::npos) {
        fmt::print("\n");
      } else {
        fmt::print("{:12.1f}\n", static_cast<double>(items) / median / 1000);
      }
    }
  }

 private:
  std::vector<std::string> names_;
  std::map<std::string, std::vector<double>> rounds_;
};

template <class Work>
double seconds_for(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void check_tree(const Tree& tree, const baseline::Tree& expected) {
  const auto matches = [](const auto& part, Index first, const baseline::Numbers& whole,
                          auto field) {
    return first + part.size() <= whole.size() &&
           std::ranges::equal(part.host(), std::span(whole).subspan(first, part.size()), {}, field);
  };
  const Index leaf = tree.leaves.first;
  const Index node = std::min<Index>(leaf, expected.left.size());
  if (tree.leaves.total != expected.leaf_codes.size() ||
      !matches(tree.codes, tree.positions.first, expected.codes, std::identity()) ||
      !matches(tree.index_map, leaf, expected.index_map, std::identity()) ||
      !matches(tree.leaf_codes, leaf, expected.leaf_codes, std::identity()) ||
      !matches(tree.nodes, node, expected.left, &Node::left) ||
      !matches(tree.nodes, node, expected.range_end, &Node::range_end)) {
    throw std::runtime_error("the tree differs from the baseline's");
  }
}

template <class T>
void time_build(Context& context, std::span<const T> share, const baseline::Tree& expected,
                const std::string& name, Results& results) {
  const auto barrier = [&] { context.communicate([](auto& comm) { comm.barrier(); }); };
  auto input = context.copy(share);
  Tree tree;
  context.phases.clear();
  barrier();
  results.add(name, seconds_for([&] {
                tree = build(context, std::move(input), {.level = level});
                barrier();
              }));
  double communication = 0;
  for (const Phase& phase : context.phases) {
    results.add(name + ": " + phase.name, phase.seconds);
    communication += phase.communication;
  }
  results.add(name + ": all communication", communication);
  // The check reads none of these, and they take long to download.
  tree.points = {};
  tree.leaf_moments = {};
  tree.node_moments = {};
  download(context, tree);
  check_tree(tree, expected);
}

void compare_on_cpu(stretto::Communicator& world, std::size_t size, Results& results) {
  baseline::Numbers codes(size);
  std::ranges::generate(codes, [random = std::mt19937_64()]() mutable { return random() >> 1; });
  const baseline::Tree expected = baseline::build(codes, level);
  const Index first = share_start(size, world.rank(), world.size());
  const auto share = std::span<const Code>(codes).subspan(
      first, share_start(size, world.rank() + 1, world.size()) - first);

  auto alone = *world.split(world.rank());
  auto over_mpi = stretto::Communicator::world({.transport = "mpi"});
  Context one(alone);
  Context all(world);
  Context all_over_mpi(over_mpi);
  // Each runs twice, so that none pays for waking a core, or for pages that a hypervisor took back.
  const auto time_warm = [&](Context& context, std::span<const Code> input,
                             const std::string& name) {
    build(context, context.copy(input), {.level = level});
    time_build(context, input, expected, name, results);
  };
  for (int round = 0; round < 15; ++round) {
    if (world.rank() == 0) {
      baseline::build(codes, level);
      baseline::Numbers input = codes;
      baseline::Tree tree;
      results.add("baseline",
                  seconds_for([&] { tree = baseline::build(std::move(input), level); }));
      time_warm(one, codes, "one rank");
    }
    time_warm(all, share, fmt::format("all ranks, {}", world.transport()));
    time_warm(all_over_mpi, share, "all ranks, over mpi");
  }
}

void measure_on_gpu(stretto::Communicator& world, std::size_t size, Results& results) {
  auto alone = *world.split(world.rank());
  Context host(alone);
  Context context(world, 0);
  for (const auto& [name, distribution] :
       {std::pair{"uniform", Distribution::uniform}, std::pair{"plummer", Distribution::plummer}}) {
    baseline::Tree expected;
    {
      const Tree on_cpu = build(host, generate(host, distribution, size, 1), {.level = level});
      expected = baseline::build({on_cpu.codes.data(), on_cpu.codes.data() + size}, level);
    }
    const auto points = generate(context, distribution, size, 1);
    for (int round = 0; round < 5; ++round) {
      time_build(context, points.host(), expected, name, results);
    }
  }
}

}  // namespace
}  // namespace morton

int main(int argc, char** argv) try {
  const std::string device = argc > 1 ? argv[1] : "";
  if (device != "cpu" && device != "gpu")
    throw std::invalid_argument("give cpu or gpu, and a size");
  const std::size_t size = argc > 2 ? std::stoull(argv[2]) : 4'000'000;
  if (size == 0) throw std::invalid_argument("the size must be positive");
  auto world = stretto::Communicator::world();
  morton::Results results;
  (device == "cpu" ? morton::compare_on_cpu : morton::measure_on_gpu)(world, size, results);
  if (world.rank() == 0) results.print(size);
  return 0;
} catch (const std::exception& error) {
  std::cerr << std::string("morton-bench: ") + error.what() + "\n";
  return 1;
}
