#include "bindings/mpi/summary.hpp"

#include <atomic>
#include <chrono>
#include <cstdio>
#include <sstream>

#include "bindings/mpi/errors.hpp"
#include "support/float_mode.hpp"
#include "support/variables.hpp"

namespace stretto::preload {
namespace {

constexpr std::array<const char*, static_cast<std::size_t>(Fate::count)> fate_texts{
    "served",
    "passed on (STRETTO_MPI_SKIP)",
    "passed on (never served)",
    "passed on (this operator on this type)",
    "passed on (bad arguments)",
    "passed on (one rank)",
    "passed on (an intercommunicator)",
    "passed on (processes of another job)",
    "passed on (the communicator could not be set up)",
    "passed on (the communicator is not set up yet)",
    "passed on (between hosts it needs MPI_THREAD_MULTIPLE)"};

struct Tally {
  std::atomic<std::uint64_t> calls;
  std::atomic<std::uint64_t> nanoseconds;
};

Tally tallies[form_count][kind_count][fate_texts.size()];

/// Such as "3 calls (Barrier 1, Scan 2)".
class CallList {
 public:
  void add(Name name, std::uint64_t calls) {
    if (calls == 0) return;
    parts_ += (total_ == 0 ? " (" : ", ") + name.text() + " " + std::to_string(calls);
    total_ += calls;
  }

  [[nodiscard]] std::string text() const {
    return std::to_string(total_) + (total_ == 1 ? " call" : " calls") + parts_ +
           (total_ == 0 ? "" : ")");
  }

 private:
  std::uint64_t total_ = 0;
  std::string parts_;
};

}  // namespace

void read_summary_setting() {
  const std::string value = detail::variable("STRETTO_LOG", "off");
  if (value != "off" && value != "summary") {
    throw Failure{MPI_ERR_ARG, "STRETTO_LOG: '" + value + "' is not one of off, summary"};
  }
  wants_summary = value == "summary";
}

std::int64_t Stopwatch::now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void Stopwatch::record() const {
  Tally& tally = tallies[name_.form][name_.kind][static_cast<std::size_t>(fate)];
  tally.calls.fetch_add(calls_, std::memory_order_relaxed);
  tally.nanoseconds.fetch_add(now() - start_, std::memory_order_relaxed);
}

void print_summary(int rank) {
  const detail::DefaultFloatMode mode;
  const std::string speaker = "stretto: rank " + std::to_string(rank);
  CallList served;
  CallList passed_on;
  std::ostringstream details;
  details.imbue(std::locale::classic());
  details.precision(3);
  for (const Form form : {blocking, non_blocking, persistent}) {
    for (Kind kind = 0; kind < kind_count; ++kind) {
      const Name name{kind, form};
      std::uint64_t others = 0;
      for (std::size_t fate = 0; fate < fate_texts.size(); ++fate) {
        const Tally& tally = tallies[form][kind][fate];
        if (tally.calls == 0) continue;
        if (Fate(fate) != Fate::served) others += tally.calls;
        details << speaker << "   " << name.text() << ": " << tally.calls << ' ' << fate_texts[fate]
                << " in " << static_cast<double>(tally.nanoseconds) / 1e9 << " s\n";
      }
      served.add(name, tallies[form][kind][static_cast<std::size_t>(Fate::served)].calls);
      passed_on.add(name, others);
    }
  }
  const std::string totals = " served " + served.text() + " and passed on " + passed_on.text();
  std::fputs((speaker + totals + "\n" + details.str()).c_str(), stderr);
}

}  // namespace stretto::preload
