#include "workloads/morton/program/job.hpp"
#include "support/output_file.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "workloads/common/progress.hpp"

namespace morton {
namespace {

/// The ranks of a host take its GPUs in turn.
int choose_gpu(stretto::Communicator& comm) {
  const int gpus = static_cast<int>(stretto::devices().size());
  return comm.split_by_host().rank() % std::max(gpus, 1);
}

template <class T>
Tree build_from(Context& context, Array<T> input, const Settings& settings) {
  if (context.is_on_gpu()) {
    const Context::Timer timer(context, "upload");
    input = context.upload(std::move(input));
  }
  return build(context, std::move(input), settings);
}

Tree build_job(Context& context, const Job& job, std::string& summary) {
  const Settings& settings = job.settings;
  if (job.distribution) {
    return build_from(context, generate(context, *job.distribution, job.count, job.seed), settings);
  }
  if (job.has_codes) {
    return build_from(context, read_codes(context, job.file, settings.bits), settings);
  }
  PointsRead read = read_points(context, job.file, job.reading);
  summary += read.summary;
  return build_from(context, std::move(read.points), settings);
}

std::string describe_tree(const Tree& tree) {
  std::string text = fmt::format(
      "{:<12}{}\n{:<12}{} at level {}, from {}-bit codes\n", tree.settings.box ? "points" : "codes",
      tree.positions.total, "leaves", tree.leaves.total, tree.settings.level, tree.settings.bits);
  if (const auto& box = tree.settings.box) {
    const Moments& root = tree.root();
    text += fmt::format("{:<12}({}) to ({})\n{:<12}{}, with its centre at ({}, {}, {})\n", "box",
                        fmt::join(box->low, ", "), fmt::join(box->high, ", "), "mass", root.mass,
                        root.centre(0), root.centre(1), root.centre(2));
  }
  return text;
}

std::string describe_neighbours(Context& context, const NeighbourCounts& neighbours, Index points) {
  const auto counts = neighbours.counts.host();
  std::array sum{std::reduce(counts.begin(), counts.end())};
  std::array most{counts.empty() ? 0 : std::ranges::max(counts)};
  context.communicate([&](auto& comm) {
    comm.all_reduce(sum, stretto::sum);
    comm.all_reduce(most, stretto::max);
  });
  return fmt::format("{:<12}{:.3f} on average within {}, and at most {}\n", "neighbours",
                     static_cast<double>(sum[0]) / static_cast<double>(points), neighbours.radius,
                     most[0]);
}

std::string describe_times(stretto::Communicator& comm, const Context& context) {
  std::vector<double> work;
  std::vector<double> communication;
  for (const Phase& phase : context.phases) {
    work.push_back(phase.seconds - phase.communication);
    communication.push_back(phase.communication);
  }
  for (std::vector<double>* column : {&work, &communication}) {
    column->push_back(std::reduce(column->begin(), column->end()));
    comm.all_reduce(*column, stretto::average);
  }

  std::string text =
      fmt::format("\nmean seconds on {} rank{} ({}, {})\n{:<12}{:>10}{:>16}\n", comm.size(),
                  comm.size() == 1 ? "" : "s", context.is_on_gpu() ? "gpu" : "cpu",
                  comm.transport(), "phase", "work", "communication");
  for (std::size_t i = 0; i < work.size(); ++i) {
    text += fmt::format("{:<12}{:10.4f}{:16.4f}\n",
                        i < context.phases.size() ? context.phases[i].name : "total", work[i],
                        communication[i]);
  }
  return text;
}

}  // namespace

void run(stretto::Communicator& comm, const Job& job) {
  workloads::Progress progress(comm.rank() == 0);
  Context context(comm, job.is_on_gpu ? std::optional(choose_gpu(comm)) : std::nullopt);
  context.on_progress = [&](std::string_view phase, double done) {
    progress.report("{}{}", phase, done > 0 ? fmt::format(" {:.0f}%", 100 * done) : "");
  };
  check_outputs(context, job.outputs, job.file);

  std::string summary;
  Tree tree = build_job(context, job, summary);
  summary += describe_tree(tree);
  const auto& [json, npy_folder, vtk] = job.outputs;
  const bool has_outputs = !(json.empty() && npy_folder.empty() && vtk.empty());
  if (job.is_on_gpu && (has_outputs || job.radius)) {
    const Context::Timer timer(context, "download");
    download(context, tree);
  }
  std::optional<NeighbourCounts> neighbours;
  if (job.radius) {
    neighbours = {*job.radius, count_neighbours(context, tree, tree.points.host(), *job.radius)};
    summary += describe_neighbours(context, *neighbours, tree.positions.total);
  }
  if (has_outputs) write_outputs(context, job.outputs, job.file, tree, neighbours);
  summary += describe_times(comm, context);
  const bool is_taken =
      stretto::OutputFile::is_standard_output(json) || stretto::OutputFile::is_standard_output(vtk);
  if (comm.rank() == 0) fmt::print(is_taken ? stderr : stdout, "{}", summary);
}

}  // namespace morton
