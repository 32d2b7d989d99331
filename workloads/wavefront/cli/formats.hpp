#pragma once

#include <iosfwd>
#include <span>
#include <string>

#include "workloads/wavefront/simulation.hpp"

// The files that docs/wavefront.md describes.
namespace wavefront {

/// Whatever the JSON leaves out keeps its default.
Config parse_config(std::span<const std::byte> text);

void write_report(std::ostream& out, const std::string& kernel, const Settings& settings,
                  const Result& result, const stretto::Communicator& comm);

/// In the Trace Event format, a cycle to the nanosecond.
void write_trace(std::ostream& out, const Config& config, const Result& result);

}  // namespace wavefront
