// STRETTO_LOG=summary: what became of each collective, and how long it took.
#pragma once

#include <cstdint>

#include "bindings/mpi/names.hpp"

namespace stretto::preload {

/// That a call was served, or why it was passed on.
enum class Fate : std::uint8_t {
  served,
  skipped,
  other_kind,
  other_arithmetic,
  bad_arguments,
  one_rank,
  two_groups,
  other_job,
  no_resources,
  not_set_up,
  needs_threads,
  count
};

inline bool wants_summary = false;

/// Throws for a bad value of the variable.
void read_summary_setting();

/// Adds the time for which it lives to a collective's.
class Stopwatch {
 public:
  explicit Stopwatch(Name name, Fate fate = Fate::served, unsigned calls = 1)
      : fate(fate), name_(name), calls_(calls), start_(wants_summary ? now() : 0) {}
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;
  ~Stopwatch() {
    if (start_ != 0) record();
  }

  Fate fate;

 private:
  static std::int64_t now();
  void record() const;

  Name name_;
  unsigned calls_;
  std::int64_t start_;
};

void print_summary(int rank);

}  // namespace stretto::preload
