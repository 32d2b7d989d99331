// Times calls on GPU buffers from each allocator, since processes reach each kind in another way.
//
//   mpirun -n 4 gpu-allocators-nvidia [BYTES...]
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <iostream>
#include <numeric>
#include <stretto/stretto.hpp>

#include "bench/case.hpp"
#include "support/hip.hpp"

namespace bench {
namespace {

using Floats = stretto::DeviceSpan<float>;
using Allocate = std::shared_ptr<void> (*)(std::size_t bytes);

void check(hipError_t result) {
  if (result != hipSuccess) throw std::runtime_error(hipGetErrorString(result));
}

std::shared_ptr<void> from_stretto(std::size_t bytes) {
  const auto buffer = std::make_shared<stretto::DeviceBuffer<std::byte>>(bytes);
  return {buffer, buffer->data()};
}

template <bool IsPooled>
std::shared_ptr<void> from_runtime(std::size_t bytes) {
  void* memory = nullptr;
  check(IsPooled ? hipMallocAsync(&memory, bytes, nullptr) : hipMalloc(&memory, bytes));
  return {memory, [](void* freed) { static_cast<void>(hipFree(freed)); }};
}

/// Small whole numbers, whose sums are exact.
float operand(int rank, std::size_t index) { return static_cast<float>((index + rank) % 251); }

class Measurement {
 public:
  Measurement(stretto::Communicator& comm, const Case& which, Allocate allocate)
      : comm_(comm), which_(which), rank_(comm.rank()), counts_(which.ranks) {
    for (int peer = 0; peer < which.ranks; ++peer) counts_[peer] = which.block_count(rank_, peer);
    const std::size_t length = which.longer_count();
    memory_ = {allocate(length * sizeof(float)), allocate(length * sizeof(float))};
    in_ = {static_cast<float*>(memory_[0].get()), length};
    out_ = {static_cast<float*>(memory_[1].get()), length};
    std::vector<float> values(length);
    for (std::size_t i = 0; i < length; ++i) values[i] = operand(rank_, i);
    comm.copy(values, in_);
  }

  /// The median over batches of the slowest rank's mean.
  double microseconds() {
    constexpr int calls = 10;
    std::array<double, 7> means{};
    call();
    for (double& mean : means) {
      comm_.barrier();
      const auto start = std::chrono::steady_clock::now();
      for (int i = 0; i < calls; ++i) call();
      const std::chrono::duration<double, std::micro> all =
          std::chrono::steady_clock::now() - start;
      mean = all.count() / calls;
    }
    comm_.all_reduce(means, stretto::max);
    std::vector<float> values(out_.size());
    comm_.copy(out_, values);
    if (values != expected()) throw std::runtime_error("a result is wrong");
    std::ranges::sort(means);
    return means[means.size() / 2];
  }

 private:
  void call() {
    if (which_.op == Op::all_reduce) return comm_.all_reduce(in_, out_, stretto::sum);
    if (which_.op == Op::all_to_all) return comm_.all_to_all(in_, out_);
    if (which_.op == Op::all_to_all_v) return comm_.all_to_all_v(in_, {counts_}, out_, {counts_});
    comm_.send_recv(in_, which_.next(rank_), out_, which_.previous(rank_));
  }

  [[nodiscard]] std::vector<float> expected() const {
    std::vector<float> values(out_.size());
    for (int giver = 0; giver < which_.ranks; ++giver) {
      if (which_.op == Op::send_recv && giver != which_.previous(rank_)) continue;
      const bool has_blocks = which_.has_input_blocks();
      const std::size_t from = has_blocks ? which_.block_offset(giver, rank_) : 0;
      const std::size_t to = has_blocks ? which_.block_offset(rank_, giver) : 0;
      for (std::size_t i = 0; i < counts_[giver]; ++i) values[to + i] += operand(giver, from + i);
    }
    return values;
  }

  stretto::Communicator& comm_;
  Case which_;
  int rank_;
  std::vector<std::size_t> counts_;
  std::array<std::shared_ptr<void>, 2> memory_;
  Floats in_;
  Floats out_;
};

void print_row(stretto::Communicator& comm, const char* op, std::size_t bytes) {
  const Case which = Case::of_size(ops_by_name().at(op), comm.size(), bytes, sizeof(float), false);
  std::string row = fmt::format("{:<13}{:>11}", op, bytes);
  for (const Allocate allocate : {from_stretto, from_runtime<false>, from_runtime<true>})
    row += fmt::format("{:>14.0f}", Measurement(comm, which, allocate).microseconds());
  if (comm.rank() == 0) std::cout << row << '\n' << std::flush;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  std::vector<std::size_t> sizes;
  for (const char* argument : std::span(argv + 1, argc - 1)) sizes.push_back(std::stoull(argument));
  if (sizes.empty()) sizes = {std::size_t{64} << 20};
  auto comm = stretto::Communicator::world({.transport = "hip"});
  if (comm.rank() == 0) {
    std::cout << fmt::format("{:<13}{:>11}{:>14}{:>14}{:>14}\n", "Microseconds", "Bytes",
                             "DeviceBuffer", "Malloc", "MallocAsync");
  }
  for (const std::size_t bytes : sizes) {
    for (const char* op : {"all_reduce", "all_to_all", "all_to_all_v", "send_recv"})
      bench::print_row(comm, op, bytes);
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << std::string("gpu-allocators: ") + error.what() + "\n";
  return 1;
}
