#include <oneapi/tbb/blocked_range.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/parallel_scan.h>

#include <cstring>
#include <functional>

#include "workloads/morton/cpu_sort.hpp"
#include "workloads/morton/engine.hpp"
#include "workloads/morton/host_memory.hpp"

namespace morton {
namespace {

using Range = tbb::blocked_range<std::size_t>;

// These take steps by value, so that no store can be thought to change them.

template <class Step>
void run_range(const Step step, std::size_t begin, std::size_t end) {
  for (std::size_t i = begin; i < end; ++i) step(i);
}

/// Only counts, if `out` is null.
template <class Filter>
std::size_t filter_range(const Filter filter, std::size_t begin, std::size_t end, Index* out) {
  // To spare a branch, bad values are stored too, and overwritten. So the last must be good.
  while (end > begin && filter(end - 1) == steps::none) --end;
  std::size_t kept = 0;
  for (std::size_t i = begin; i < end; ++i) {
    const Index value = filter(i);
    if (out != nullptr) out[kept] = value;
    kept += value != steps::none ? 1 : 0;
  }
  return kept;
}

class CpuEngine final : public Engine {
 public:
  std::shared_ptr<void> allocate(std::size_t bytes) override { return cpu::allocate(bytes); }

  void copy(void* to, const void* from, std::size_t bytes) override {
    if (bytes != 0) std::memcpy(to, from, bytes);
  }

  void for_each(std::size_t count, const steps::Step& step) override {
    tbb::parallel_for(Range(0, count, 16), [&](const Range& range) {
      std::visit([&](const auto& chosen) { run_range(chosen, range.begin(), range.end()); }, step);
    });
  }

  std::size_t select(std::size_t count, const steps::Filter& filter, Index* out) override {
    const auto scan = [&](const Range& range, std::size_t place, bool is_final) {
      const auto run = [&](const auto& chosen) {
        return filter_range(chosen, range.begin(), range.end(), is_final ? out + place : nullptr);
      };
      return place + std::visit(run, filter);
    };
    return tbb::parallel_scan(Range(0, count, 1 << 14), std::size_t{0}, scan, std::plus<>());
  }

  void group(const SortInput& in, const SortOutput& out) override { cpu::group(in, out); }

  void sort(const SortInput& in, const SortOutput& out,
            const std::vector<std::size_t>& runs) override {
    cpu::sort(in, out, runs);
  }
};

}  // namespace

std::shared_ptr<Engine> cpu_engine() { return std::make_shared<CpuEngine>(); }

}  // namespace morton
