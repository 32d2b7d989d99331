#pragma once

#include <array>
#include <cstddef>
#include <exception>
#include <optional>
#include <stdexcept>
#include <string>

#include "stretto/stretto.hpp"

namespace workloads {

/// Thrown by every rank with the same text. The communicator stays usable.
class SharedError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Collective: throws the text that `speaker` passes.
[[noreturn]] inline void throw_from(stretto::Communicator& comm, int speaker, std::string text) {
  std::array<std::size_t, 1> length{text.size()};
  comm.bcast(length, speaker);
  text.resize(length[0]);
  comm.bcast(text, speaker);
  throw SharedError(text);
}

/// Collective: runs `work`, which does not communicate. If it throws on any rank, all throw the
/// message of the lowest such rank.
template <class Work>
void together(stretto::Communicator& comm, Work&& work) {
  std::optional<std::string> problem;
  try {
    work();
  } catch (const std::exception& error) {
    problem = error.what();
  }
  std::array first{problem ? comm.rank() : comm.size()};
  comm.all_reduce(first, stretto::min);
  if (first[0] != comm.size()) throw_from(comm, first[0], problem.value_or(""));
}

}  // namespace workloads
