#include "workloads/wavefront/cli/formats.hpp"

#include <fmt/ranges.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <ostream>
#include <set>

#include "workloads/wavefront/loader/refuse.hpp"

namespace wavefront {
namespace {

using Json = nlohmann::ordered_json;

constexpr int config_version = 1;
constexpr int report_version = 1;
constexpr int trace_version = 1;

struct Field {
  std::string section;
  std::string key;
  u32* value;
  u32 least;
  u32 most;
};

std::vector<Field> fields_of(Config& config) {
  constexpr u32 long_time = 1'000'000;
  constexpr u32 short_time = 10'000;
  std::vector<Field> fields = {
      {"gpu", "arrays", &config.arrays, 1, 256},
      {"gpu", "units_per_array", &config.units_per_array, 1, 16},
      {"gpu", "memory_mib", &config.memory_mib, 1, 65536},
      {"compute_unit", "simds", &config.simds, 1, 16},
      {"compute_unit", "slots_per_simd", &config.slots_per_simd, 1, 64},
      {"compute_unit", "vector_registers", &config.vector_registers, 4, 4096},
      {"compute_unit", "scalar_registers", &config.scalar_registers, 16, 65536},
      {"compute_unit", "lds_bytes", &config.lds_bytes, 0, 1 << 20},
      {"compute_unit", "instruction_buffer_bytes", &config.instruction_buffer_bytes, 2 * line_bytes,
       4096},
      {"compute_unit", "queue_depth", &config.queue_depth, 1, max_queue_depth},
      {"compute_unit", "lines_in_flight", &config.lines_in_flight, 1, 4096},
      {"dispatch", "launch_cycles", &config.launch_cycles, 0, long_time},
      {"dispatch", "setup_cycles", &config.setup_cycles, 0, long_time},
      {"dispatch", "completion_cycles", &config.completion_cycles, 0, long_time},
      {"dispatch", "groups_per_cycle", &config.groups_per_cycle, 1, 4096}};
  const auto unit = [&](const char* name, UnitTiming& timing) {
    fields.push_back({name, "latency", &timing.latency, 1, short_time});
    fields.push_back({name, "interval", &timing.interval, 1, short_time});
  };
  unit("vector_alu", config.vector_alu);
  unit("vector_alu_f64", config.vector_alu_f64);
  unit("scalar", config.scalar);
  unit("branch", config.branch);
  unit("lds", config.lds);
  unit("vector_memory", config.vector_memory);
  const auto cache = [&](const char* name, CacheShape& shape, u32 most_bytes) {
    fields.push_back({name, "bytes", &shape.bytes, line_bytes, most_bytes});
    fields.push_back({name, "ways", &shape.ways, 1, 256});
    fields.push_back({name, "latency", &shape.latency, 1, short_time});
  };
  cache("instruction_cache", config.instruction_cache, 1 << 20);
  cache("scalar_cache", config.scalar_cache, 1 << 20);
  cache("vector_cache", config.vector_cache, 1 << 20);
  cache("l2", config.l2, 1 << 30);
  fields.insert(fields.end(),
                {{"l2", "slices", &config.l2_slices, 1, 256},
                 {"l2", "interleave_bytes", &config.l2_interleave_bytes, line_bytes, 1 << 20},
                 {"dram", "latency", &config.dram_latency, 0, long_time},
                 {"tlb", "entries", &config.tlb_entries, tlb_ways, 16384},
                 {"tlb", "walk_cycles", &config.page_walk_cycles, 0, long_time}});
  return fields;
}

void set_field(const std::vector<Field>& fields, const std::string& section, const std::string& key,
               const Json& value) {
  std::vector<std::string> known;
  for (const Field& field : fields) {
    if (field.section != section) continue;
    if (known.emplace_back(field.key) != key) continue;
    const double number = value.is_number() ? value.get<double>() : -1;
    if (number < field.least || number > field.most || number != std::floor(number)) {
      refuse("{}.{} must be a whole number from {} to {}", section, key, field.least, field.most);
    }
    *field.value = static_cast<u32>(number);
    return;
  }
  refuse("unknown field {}.{}; that section has: {}", section, key, fmt::join(known, ", "));
}

void check_multiples(const Config& config) {
  const auto check = [](const char* name, u32 value, u32 unit) {
    if (value % unit != 0) refuse("{} must be a multiple of {}", name, unit);
  };
  check("instruction_cache.bytes", config.instruction_cache.bytes,
        line_bytes * config.instruction_cache.ways);
  check("scalar_cache.bytes", config.scalar_cache.bytes, line_bytes * config.scalar_cache.ways);
  check("vector_cache.bytes", config.vector_cache.bytes, line_bytes * config.vector_cache.ways);
  check("l2.bytes", config.l2.bytes, line_bytes * config.l2.ways * config.l2_slices);
  check("l2.interleave_bytes", config.l2_interleave_bytes, line_bytes);
  check("compute_unit.instruction_buffer_bytes", config.instruction_buffer_bytes, line_bytes);
  check("tlb.entries", config.tlb_entries, tlb_ways);
}

/// The parser would keep the last of two equal keys, and copy a deep tree by recursion.
Json parse_strictly(std::span<const std::byte> bytes) {
  std::array<std::set<std::string>, 3> seen;
  const auto check = [&](int depth, Json::parse_event_t event, Json& parsed) {
    if (depth > 2) refuse("values are nested too deeply");
    if (event != Json::parse_event_t::key) return true;
    if (depth == 1) seen[2].clear();
    if (!seen[depth].insert(parsed).second) refuse("{} is given twice", parsed.dump());
    return true;
  };
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return Json::parse(text, check, true, true);
}

Json config_json(Config config) {
  Json json = {{"version", config_version}};
  for (const Field& field : fields_of(config)) json[field.section][field.key] = *field.value;
  return json;
}

template <class Counts, class Names>
Json named(const Counts& tally, const Names& names) {
  Json json;
  for (std::size_t i = 0; i < tally.counts.size(); ++i) json[names[i]] = tally.counts[i];
  return json;
}

double ratio(double part, double whole) { return whole == 0 ? 0 : part / whole; }

Json occupancy_json(const Config& config, const Result& result) {
  const Dispatch& dispatch = result.dispatch;
  const Capacity capacity = capacity_for(dispatch, config);
  const u32 group_waves = waves_in(dispatch.group_size({}));
  const u32 groups = std::min(capacity.groups, capacity.waves / group_waves);
  Json json = {{"vector_registers", dispatch.vector_registers()},
               {"scalar_registers", dispatch.scalar_registers()},
               {"lds_bytes", dispatch.lds_bytes},
               {"private_bytes", dispatch.private_bytes},
               {"work_groups_per_unit", groups},
               {"wavefronts_per_unit", groups * group_waves},
               {"limited_by", capacity.limit},
               {"theoretical", ratio(groups * group_waves, config.slots())}};
  if (result.busy_cycles != 0) {
    json["achieved"] =
        ratio(static_cast<double>(result.counters.states.total()),
              static_cast<double>(result.busy_cycles) * config.compute_units() * config.slots());
  }
  return json;
}

void add_timing(Json& report, const Result& result) {
  const Counters& counters = result.counters;
  report["state_cycles"] = named(counters.states, state_names);
  report["stall_cycles"] = named(counters.stalls, stall_names);
  for (std::size_t i = 0; i < level_names.size(); ++i) {
    report["caches"][level_names[i]] = {{"hits", counters.hits.counts[i]},
                                        {"misses", counters.misses.counts[i]}};
  }
  for (const UnitSummary& unit : result.units) {
    report["compute_units"][unit.unit]["last_cycle"] = unit.last_cycle;
  }
}

std::string span_subject(const Span& span, const Dispatch& dispatch) {
  if (span.kind != Span::Kind::wave) {
    return fmt::format(
        R"("name":"{}","args":{{"pc":"{:#x}"}})",
        span.kind == Span::Kind::state ? state_names[span.detail] : stall_names[span.detail],
        span.subject);
  }
  return fmt::format(
      R"("name":"wavefront","args":{{"work_group":"{}","wavefront":{},"vector_offset":{},"scalar_offset":{},"lds_offset":{}}})",
      fmt::join(dispatch.group_id(span.subject), ","), span.detail, span.vector_offset,
      span.scalar_offset, span.lds_granule * 256);
}

std::string microseconds(Cycle cycles) {
  return fmt::format("{}.{:03}", cycles / 1000, cycles % 1000);
}

}  // namespace

Config parse_config(std::span<const std::byte> text) {
  const Json json = parse_strictly(text);
  if (!json.is_object()) refuse("it must be a JSON object");
  if (json.value("version", Json(config_version)) != config_version) {
    refuse("version is {}, but this release reads version {}", json["version"].dump(),
           config_version);
  }
  Config config;
  const std::vector<Field> fields = fields_of(config);
  const Json defaults = config_json(config);
  for (const auto& [section, values] : json.items()) {
    if (section == "version") continue;
    if (!defaults.contains(section)) {
      std::vector<std::string> known;
      for (const auto& item : defaults.items()) known.push_back(item.key());
      refuse("unknown section {}; there are: {}", section, fmt::join(known, ", "));
    }
    if (!values.is_object()) {
      refuse("{} must be an object, such as {}", section, defaults[section].dump());
    }
    for (const auto& [key, value] : values.items()) set_field(fields, section, key, value);
  }
  check_multiples(config);
  return config;
}

void write_report(std::ostream& out, const std::string& kernel, const Settings& settings,
                  const Result& result, const stretto::Communicator& comm) {
  const u64 instructions = result.counters.instructions.total();
  Json report = {{"format", "stretto-wavefront"},
                 {"version", report_version},
                 {"kernel", kernel},
                 {"mode", settings.is_functional ? "functional" : "timing"},
                 {"grid", result.dispatch.grid},
                 {"block", result.dispatch.block},
                 {"cycles", result.cycles},
                 {"instructions", instructions},
                 {"instructions_by_unit", named(result.counters.instructions, stall_names)},
                 {"work_groups", result.dispatch.groups()},
                 {"wavefronts", result.counters.waves},
                 {"occupancy", occupancy_json(settings.config, result)}};
  for (const UnitSummary& unit : result.units) {
    report["compute_units"].push_back(
        {{"work_groups", unit.groups}, {"instructions", unit.instructions}});
  }
  if (!settings.is_functional) add_timing(report, result);
  report["config"] = config_json(settings.config);
  const HostCost& host = result.host;
  report["host"] = {
      {"ranks", comm.size()},
      {"transport", comm.transport()},
      {"workers", host.workers},
      {"seconds", host.seconds},
      {"instructions_per_second", ratio(static_cast<double>(instructions), host.seconds)},
      {"windows", host.windows},
      {"collectives", host.collectives},
      {"collective_seconds", host.collective_seconds}};
  out << report.dump(2, ' ', false, Json::error_handler_t::replace) << '\n';
}

void write_trace(std::ostream& out, const Config& config, const Result& result) {
  out << fmt::format(
      R"({{"displayTimeUnit":"ns","otherData":{{"version":{},"dropped_spans":{}}},"traceEvents":[)",
      trace_version, result.counters.dropped_spans);
  const u32 per_simd = capacity_for(result.dispatch, config).waves_per_simd;
  std::vector<Span> spans = result.timeline;
  // A wavefront must come before what it contains.
  std::ranges::sort(spans, {}, [](const Span& span) {
    return std::tuple(span.unit, span.slot, span.begin, span.kind);
  });
  const Span* last = nullptr;
  for (const Span& span : spans) {
    // In Perfetto, id 0 is the idle task, and thread ids are unique across processes.
    const u32 process = span.unit + 1;
    const std::string track =
        fmt::format(R"("pid":{},"tid":{})", process, process * 10000 + span.slot);
    out << (last == nullptr ? "\n" : ",\n");
    if (last == nullptr || last->unit != span.unit) {
      out << fmt::format(
                 R"({{"ph":"M","pid":{},"name":"process_name","args":{{"name":"CU {}"}}}},)",
                 process, span.unit)
          << '\n';
    }
    if (last == nullptr || last->unit != span.unit || last->slot != span.slot) {
      out << fmt::format(
                 R"({{"ph":"M",{},"name":"thread_name","args":{{"name":"SIMD {} slot {}"}}}},)",
                 track, span.slot / per_simd, span.slot % per_simd)
          << '\n';
    }
    out << fmt::format(R"({{"ph":"X",{},"ts":{},"dur":{},{}}})", track, microseconds(span.begin),
                       microseconds(span.end - span.begin), span_subject(span, result.dispatch));
    last = &span;
  }
  out << "\n]}\n";
}

}  // namespace wavefront
