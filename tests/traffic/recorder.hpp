// Counts the cache lines that the team's own code would move on a host that is not at hand.
//
// That code is compiled with -fsanitize=thread, but not linked with ThreadSanitizer. The compiler
// turns each access into a call, and hooks.cpp passes it on to here. Prefetches are not seen.
//
// Caches never fill. A line *moves* when a core reads one that it does not hold, or writes one that
// another core holds. A read is served by the reader's last-level cache if a core there holds the
// line, and otherwise by the last writer. A write reaches the farthest holder.
#pragma once

#include <array>
#include <bitset>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "transports/shared/topology.hpp"

namespace traffic {

using stretto::detail::RankPlace;

inline constexpr std::size_t most_ranks = 256;

struct Counts {
  std::size_t moves = 0;
  // Those that cross each boundary. One that leaves a socket also leaves a node and a cache.
  std::size_t between_caches = 0;
  std::size_t between_nodes = 0;
  std::size_t between_sockets = 0;
  /// Leaves out the writes that only take a line from its readers, and so carry no data.
  std::size_t bytes_between_sockets = 0;
  /// The most reads in a row of which each needs what was written after the one before.
  std::size_t longest_chain = 0;
  /// To pages that were first touched on another node, and so would lie there.
  std::size_t remote_writes = 0;
};

class Recorder {
 public:
  /// Only accesses to `memory` count. There is one recorder at a time.
  Recorder(std::span<const std::byte> memory, std::vector<RankPlace> places,
           std::size_t line_bytes);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder();

  /// Says whose accesses follow.
  void switch_to(int rank) { rank_ = rank; }
  static void note(const volatile void* address, std::size_t bytes, bool is_write);
  /// What has happened since the last call. The caches keep what they hold.
  Counts take_counts();

 private:
  using Ranks = std::bitset<most_ranks>;

  struct Line {
    Ranks holders;
    int writer = -1;
    std::size_t step = 0;  // that the writer had reached
  };
  struct Page {
    int node;
    std::vector<Line> lines;
  };

  void read(Line& line);
  void write(Line& line);
  void count_move(const Ranks& others, bool carries_data);

  std::span<const std::byte> memory_;
  std::vector<RankPlace> places_;
  std::size_t line_bytes_;
  /// By rank: those in its cache, node and socket.
  std::vector<std::array<Ranks, 3>> neighbours_;
  std::unordered_map<std::size_t, Page> pages_;
  int rank_ = 0;
  std::vector<std::size_t> steps_;  // by rank
  std::size_t first_step_ = 1;
  Counts counts_;
};

}  // namespace traffic
