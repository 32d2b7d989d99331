#include <string>
#include <vector>

#include "workloads/common/program.hpp"
#include "workloads/morton/program/fields.hpp"
#include "workloads/morton/program/job.hpp"

namespace {

using Words = const std::string&;

/// CLI11 rounds twice, through long double, so a corner could differ from the same text in a file.
double number(const char* flag, Words text) {
  const auto value = morton::parse_number(text, '.');
  if (value && morton::is_usable(*value)) return *value;
  throw CLI::ValidationError(flag, morton::excerpt(text) + " is not " + morton::usable_range);
}

void add_input_flags(CLI::App& app, morton::Job& job) {
  auto* source = app.add_option_group("Source")->require_option(1);
  auto* points = source->add_option("FILE", job.file,
                                    "Points as a table, XYZ, PLY, PCD, a LAMMPS dump or .npy");
  source->add_option("--codes", job.file, "One hexadecimal code a line, in any order")
      ->type_name("FILE")
      ->each([&job](Words /*name*/) { job.has_codes = true; });
  const auto choose = [&job](Words name) {
    using enum morton::Distribution;
    job.distribution = name == "plummer" ? plummer : uniform;
  };
  auto* generate = source->add_option_function<std::string>("--generate", choose, "Random points")
                       ->check(CLI::IsMember({"uniform", "plummer"}));
  app.add_option("--count", job.count, "Points to generate")
      ->check(CLI::Range(morton::Index{1}, morton::Index{1} << 40))
      ->capture_default_str()
      ->needs(generate);
  app.add_option("--seed", job.seed, "Of the generator")->capture_default_str()->needs(generate);
  app.add_option("--columns", job.reading.columns,
                 "A name for each of FILE's columns, as in _,x,y,z,mass")
      ->needs(points);
  const auto settle = [&job](Words answer) {
    using enum morton::DoubtfulRows;
    job.reading.doubtful_rows = answer == "keep" ? keep : skip;
  };
  app.add_option_function<std::string>("--doubtful-rows", settle,
                                       "For rows that may be points, or else totals or comments")
      ->check(CLI::IsMember({"keep", "skip"}))
      ->needs(points);
}

void add_tree_flags(CLI::App& app, morton::Job& job) {
  app.add_option("--bits", job.settings.bits, "Width of a code")
      ->check(CLI::IsMember({32, 64}))
      ->capture_default_str();
  app.add_option("--level", job.settings.level, "Rounds of reduction")
      ->check(CLI::Range(0, morton::highest_level))
      ->capture_default_str();
  const auto set_box = [&job](const std::vector<std::string>& corners) {
    morton::Box& box = job.settings.box.emplace();
    for (std::size_t axis = 0; axis < 3; ++axis) {
      box.low[axis] = number("--box", corners[axis]);
      box.high[axis] = number("--box", corners[3 + axis]);
    }
  };
  app.add_option_function<std::vector<std::string>>("--box", set_box,
                                                    "The grid's corners; by default, tight")
      ->expected(6)
      ->allow_extra_args(false)
      ->delimiter(',')
      ->type_name("X0,Y0,Z0,X1,Y1,Z1");
  const auto set_radius = [&job](Words text) {
    job.radius = number("--radius", text);
    if (*job.radius < 0) throw CLI::ValidationError("--radius", "it is negative");
  };
  app.add_option_function<std::string>("--radius", set_radius,
                                       "Count the points within this distance of each point")
      ->type_name("FLOAT");
  app.add_option_function<std::string>(
         "--device", [&job](Words name) { job.is_on_gpu = name == "gpu"; }, "Where to build it")
      ->check(CLI::IsMember({"cpu", "gpu"}))
      ->default_str("cpu");
}

void add_output_flags(CLI::App& app, morton::Outputs& outputs) {
  app.add_option("--json", outputs.json, "Write the leaves and the tree")->type_name("FILE");
  app.add_option("--npy", outputs.npy_folder, "Write every result as .npy")->type_name("FOLDER");
  app.add_option("--vtk", outputs.vtk, "Write the leaf boxes for ParaView")->type_name("FILE");
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App app("Builds a Morton tree over the ranks that mpirun or --threads starts.",
               "stretto-morton");
  morton::Job job;
  add_input_flags(app, job);
  add_tree_flags(app, job);
  add_output_flags(app, job.outputs);
  for (const char* needs_points : {"--box", "--radius", "--vtk"}) {
    app.get_option(needs_points)->excludes(app.get_option("--codes"));
  }
  return workloads::run_program(app, argc, argv,
                                [&](stretto::Communicator& comm) { morton::run(comm, job); });
}
