#include "bindings/mpi/names.hpp"

#include <strings.h>

#include <cctype>
#include <sstream>

#include "bindings/mpi/errors.hpp"
#include "support/variables.hpp"

namespace stretto::preload {
namespace {

// clang-format off
constexpr std::array<const char*, kind_count> kind_names{
    "Barrier", "Bcast", "Scatter", "Gather", "Allgather", "Alltoall", "Reduce",
    "Reduce_scatter_block", "Allreduce", "Scan", "Exscan", "Scatterv", "Gatherv", "Allgatherv",
    "Alltoallv", "Reduce_scatter", "Alltoallw", "Neighbor_allgather", "Neighbor_allgatherv",
    "Neighbor_alltoall", "Neighbor_alltoallv", "Neighbor_alltoallw"};
// clang-format on

/// A blocking call's name stands for its other forms too.
bool add_named(NameSet& names, const std::string& word) {
  const auto is = [&](const std::string& name) {
    return strcasecmp(word.c_str(), name.c_str()) == 0 ||
           strcasecmp(word.c_str(), ("MPI_" + name).c_str()) == 0;
  };
  bool is_known = false;
  for (Kind kind = 0; kind < kind_count; ++kind) {
    for (const Form form : {blocking, non_blocking, persistent}) {
      if (!is(kind_names[kind]) && !is(Name{kind, form}.text())) continue;
      names.kinds[form] |= 1U << kind;
      is_known = true;
    }
  }
  return is_known;
}

}  // namespace

std::string Name::text() const {
  std::string name = kind_names[kind];
  if (form == persistent) return name + "_init";
  if (form == blocking) return name;
  name[0] = static_cast<char>(std::tolower(name[0]));
  return "I" + name;
}

NameSet skipped_names() {
  NameSet names;
  std::istringstream words(detail::variable("STRETTO_MPI_SKIP"));
  for (std::string word; std::getline(words >> std::ws, word, ',');) {
    if (word == "all") {
      names = NameSet::all();
    } else if (!add_named(names, word)) {
      std::string message = "STRETTO_MPI_SKIP: '" + word + "' is not one of all";
      for (Kind kind = 0; kind < all_to_all_w; ++kind)
        message.append(", ").append(kind_names[kind]);
      throw Failure{MPI_ERR_ARG, message + ", or a form such as Ibcast or Bcast_init"};
    }
  }
  return names;
}

}  // namespace stretto::preload
