#include <tbb/global_control.h>

#include <deque>
#include <optional>
#include <set>

#include "support/output_file.hpp"
#include "workloads/common/program.hpp"
#include "workloads/common/together.hpp"
#include "workloads/wavefront/cli/arguments.hpp"
#include "workloads/wavefront/cli/formats.hpp"
#include "workloads/wavefront/loader/refuse.hpp"

namespace wavefront {
namespace {

namespace fs = std::filesystem;

constexpr u64 max_config_bytes = 1 << 16;

struct Flags {
  std::string code_object;
  std::string kernel;
  std::string grid;
  std::string block;
  std::vector<std::string> arguments;
  std::string config;
  std::string report;
  std::string trace;
  Settings settings = {.shows_progress = true};
};

struct Job {
  Launch launch;
  Settings settings;
  /// For each buffer, or empty.
  std::vector<fs::path> outputs;
};

template <class Work>
auto for_flag(const char* flag, const std::string& value, const Work& work) try {
  return work();
} catch (const std::exception& error) {
  refuse("{} {}: {}", flag, value, error.what());
}

/// What one flag reads and writes. Either may be empty.
struct FileUse {
  fs::path input;
  fs::path output;
};

void check_outputs(const std::vector<FileUse>& uses) {
  std::set<fs::path> seen;
  for (const FileUse& use : uses) {
    const fs::path& path = use.output;
    if (path.empty() || stretto::OutputFile::is_stream(path)) continue;
    stretto::OutputFile::check(path);
    const fs::path whole = fs::weakly_canonical(fs::absolute(path));
    if (!seen.insert(whole).second) refuse("{} is named for two outputs", path.string());
    const auto reads_it = [&](const FileUse& other) {
      return fs::is_regular_file(other.input) && fs::equivalent(path, other.input);
    };
    if (fs::exists(path) && !reads_it(use) && std::ranges::any_of(uses, reads_it)) {
      refuse("{} is also an input, and would be lost", path.string());
    }
  }
}

Job read_job(const Flags& flags) {
  Job job = {{}, flags.settings, {}};
  job.settings.records_timeline = !flags.trace.empty();
  if (!flags.config.empty()) {
    job.settings.config = for_flag("--config", flags.config, [&] {
      return parse_config(read_file(flags.config, max_config_bytes));
    });
  }
  const ParsedExtent grid =
      for_flag("--grid", flags.grid, [&] { return parse_extent(flags.grid); });
  const ParsedExtent block =
      for_flag("--block", flags.block, [&] { return parse_extent(flags.block); });
  job.launch = {read_file(flags.code_object, max_code_object_bytes), flags.kernel, grid.sizes,
                block.sizes, std::max(grid.dimensions, block.dimensions)};
  std::vector<FileUse> uses = {
      {flags.code_object, {}}, {flags.config, {}}, {{}, flags.report}, {{}, flags.trace}};
  u64 room = job.settings.config.memory_bytes();
  for (const std::string& text : flags.arguments) {
    ParsedArgument parsed = for_flag("--arg", text, [&] { return parse_argument(text, room); });
    uses.push_back({parsed.input, parsed.output});
    if (parsed.argument.kind == Argument::Kind::buffer) {
      room -= parsed.argument.content.size();
      job.outputs.push_back(parsed.output);
    }
    job.launch.arguments.push_back(std::move(parsed.argument));
  }
  check_outputs(uses);
  return job;
}

void write_results(const Flags& flags, const Job& job, const Result& result,
                   const stretto::Communicator& comm) {
  std::deque<stretto::OutputFile> files;
  for (std::size_t i = 0; i < job.outputs.size(); ++i) {
    if (job.outputs[i].empty()) continue;
    const auto bytes = result.memory.bytes_of(first_buffer + i);
    files.emplace_back(job.outputs[i])
        .stream()
        .write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
  }
  if (!flags.report.empty()) {
    write_report(files.emplace_back(flags.report).stream(), flags.kernel, job.settings, result,
                 comm);
  }
  if (!flags.trace.empty()) {
    write_trace(files.emplace_back(flags.trace).stream(), job.settings.config, result);
  }
  // If one could not be written, its commit throws before any other has replaced a file.
  for (stretto::OutputFile& file : files) {
    if (!file.stream().flush()) file.commit();
  }
  for (stretto::OutputFile& file : files) file.commit();

  const auto is_standard_output = stretto::OutputFile::is_standard_output;
  const bool is_taken = std::ranges::any_of(job.outputs, is_standard_output) ||
                        is_standard_output(flags.report) || is_standard_output(flags.trace);
  fmt::print(is_taken ? stderr : stdout,
             "{}: {}{} instructions in {} wavefronts; {:.3f} s, of which {:.3f} s in collectives "
             "({} x {})\n",
             flags.kernel,
             job.settings.is_functional ? "" : fmt::format("{} cycles, ", result.cycles),
             result.counters.instructions.total(), result.counters.waves, result.host.seconds,
             result.host.collective_seconds, comm.size(), comm.transport());
}

void run_rank(stretto::Communicator& comm, const Flags& flags) {
  // oneTBB would otherwise stop at the number of cores.
  std::optional<tbb::global_control> parallelism;
  if (const u32 workers = flags.settings.workers; workers != 0) {
    parallelism.emplace(tbb::global_control::max_allowed_parallelism,
                        std::size_t{workers} * comm.size());
  }
  Job job;
  workloads::together(comm, [&] {
    if (comm.rank() == 0) job = read_job(flags);
  });
  const Result result = simulate(comm, std::move(job.launch), job.settings);
  workloads::together(comm, [&] {
    if (comm.rank() == 0) write_results(flags, job, result, comm);
  });
}

}  // namespace
}  // namespace wavefront

int main(int argc, char** argv) {
  wavefront::Flags flags;
  CLI::App app("Runs a GPU kernel on a simulated GCN3 (gfx803), spread over ranks",
               "stretto-wavefront");
  app.add_option("file", flags.code_object,
                 "A code object, or an offload bundle from hipcc --genco")
      ->required();
  app.add_option("--kernel", flags.kernel, "The kernel's name")->type_name("NAME")->required();
  app.add_option("--grid", flags.grid, "The grid, in work-items")->type_name("X[,Y,Z]")->required();
  app.add_option("--block", flags.block, "A work-group, in work-items")
      ->type_name("X[,Y,Z]")
      ->required();
  app.add_option("--arg", flags.arguments,
                 "One for each argument: in:FILE, out:FILE:BYTES, inout:FILE:OUTFILE, local:BYTES, "
                 "value:FILE, or a scalar such as i32:5 or f32:1.5")
      ->type_name("ARGUMENT")
      ->allow_extra_args(false);
  app.add_option("--config", flags.config, "The GPU, as JSON; the R9 Nano by default")
      ->type_name("FILE");
  app.add_option("--json", flags.report, "Write the report here")->type_name("FILE");
  auto* const trace = app.add_option("--trace", flags.trace, "Write a timeline for Perfetto here")
                          ->type_name("FILE");
  app.add_flag("--functional", flags.settings.is_functional, "Skip the timing")->excludes(trace);
  app.add_option("--max-cycles", flags.settings.max_cycles,
                 "Fail if wavefronts still run after this many")
      ->check(CLI::Range(std::int64_t{1}, std::int64_t{1} << 50))
      ->capture_default_str();
  app.add_option("--workers", flags.settings.workers,
                 "oneTBB threads of each rank; its share of the cores by default")
      ->check(CLI::Range(1, 256));
  return workloads::run_program(
      app, argc, argv, [&](stretto::Communicator& comm) { wavefront::run_rank(comm, flags); });
}
