// What the cluster that SimGrid simulates is made of. Times are in seconds.
#pragma once

#include <cstdlib>
#include <string>

namespace fat_tree {

inline constexpr unsigned hosts_per_switch = 8;
inline constexpr unsigned uplinks = 4;  // of each such switch
inline constexpr double link_latency = 0.5e-6;
inline constexpr double bytes_per_second = 12.5e9;
inline constexpr double local_latency = 0.2e-6;
inline constexpr double local_bytes_per_second = 8e9;

/// simgrid.py passes it in the environment, since SimGrid gives a platform no arguments.
struct Job {
  int hosts = std::stoi(std::getenv("FAT_TREE_HOSTS"));
  int ranks_per_host = std::stoi(std::getenv("FAT_TREE_RANKS_PER_HOST"));
};

inline std::string core_name(int rank) { return "core" + std::to_string(rank); }

}  // namespace fat_tree
