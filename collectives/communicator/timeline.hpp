// One rank's record of a communicator's collectives, for STRETTO_TRACE and the exit summary.
//
// Before each call the ranks exchange the times at which they came. So each can tell its wait for
// the last from the call itself, and knows who that was, with no help from the others at exit.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "collectives/call/collective.hpp"

namespace stretto::detail {

/// For rank 0 of a new communicator. Empties the file, unless this process is already tracing to
/// it.
void begin_trace(const std::string& path);

class Timeline {
 public:
  /// With no path there is only the summary. `job_rank` and `id` name the track.
  Timeline(std::string path, int rank, int size, int job_rank, std::uint32_t id);

  /// Returns a place for each rank's time, with this one's filled in.
  std::span<std::int64_t> arrive();
  void all_have_arrived();
  void leave(const Collective& collective, std::size_t bytes, const char* algorithm);

  /// Writes what it holds. A failure is a warning, since the program's work is unharmed.
  void flush() noexcept;
  /// Also prints the summary, on rank 0.
  void close() noexcept;

 private:
  struct Lateness {
    std::uint64_t times = 0;
    std::int64_t nanoseconds = 0;  // behind the last but one
  };

  void add_slice(std::string_view name, std::int64_t begin, std::int64_t end,
                 std::string_view arguments);

  std::string path_;
  int rank_;
  std::string track_;
  std::string events_;
  std::vector<std::int64_t> arrivals_;
  std::int64_t last_arrival_ = 0;
  int last_rank_ = 0;
  std::uint64_t calls_ = 0;
  std::vector<Lateness> lateness_;
};

}  // namespace stretto::detail
