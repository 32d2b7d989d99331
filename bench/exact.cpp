#include "bench/exact.hpp"

#include <cmath>
#include <functional>
#include <random>
#include <stretto/stretto.hpp>

#include "bench/plain_sum.hpp"
#include "bench/report.hpp"
#include "bench/timing.hpp"

namespace bench {
namespace {

/// Makes a call so many times.
using Batch = std::function<void(std::size_t calls)>;

template <class Call>
Batch repeating(Call call) {
  return [call](std::size_t calls) {
    for (; calls > 0; --calls) call();
  };
}

void require_right(bool is_right) {
  if (!is_right) throw std::runtime_error("an exact sum is wrong");
}

/// The two take turns.
Row time_both(const Config& config, stretto::Communicator& comm, Row row, const Batch& ours,
              const Batch& rival) {
  const auto time = [&](const Batch& batch, std::size_t calls) {
    batch(1);
    comm.barrier();
    const Clock::time_point start = Clock::now();
    batch(calls);
    return comm.all_reduce(per_call(row.which, Clock::now() - start, calls), stretto::max);
  };
  const auto calls =
      static_cast<std::size_t>(std::clamp(config.batch_ms / 1e3 / time(ours, 3), 1.0, 1e6));
  std::vector<double> means;
  std::vector<double> rival_means;
  for (int round = 0; round < config.rounds; ++round) {
    means.push_back(time(ours, calls));
    if (!config.against.empty()) rival_means.push_back(time(rival, calls));
  }
  row.median = quantile(means, 0.5);
  if (!rival_means.empty()) row.rival = quantile(rival_means, 0.5);
  return row;
}

/// A 1, normally distributed values, and those again, negated if `cancels`. A last odd element
/// stays zero. So the true sum, or dot product, is 1.
template <class T>
void fill_terms(std::span<T> values, bool cancels) {
  constexpr std::size_t period = 65521;
  std::mt19937_64 random(cancels ? 1 : 2);
  std::normal_distribution<T> normal;
  const std::size_t half = (values.size() + 1) / 2;
  for (std::size_t i = 0; i < half; ++i)
    values[i] = i < period ? normal(random) : values[i - period];
  for (std::size_t i = 1; i < half; ++i) values[half + i - 1] = cancels ? -values[i] : values[i];
  values[0] = 1;
}

template <class T>
Row measure_terms(const Config& config, stretto::Communicator& comm, const Case& which) {
  const bool is_dot = config.op == "exact_dot";
  stretto::Buffer<T> x = comm.allocate<T>(which.count);
  stretto::Buffer<T> y = comm.allocate<T>(is_dot ? which.count : 0);
  fill_terms<T>(x, true);
  if (is_dot) fill_terms<T>(y, false);
  const auto exact = [&](const auto& left, const auto& right) {
    return repeating([&] {
      require_right((is_dot ? comm.exact_dot(left, right) : comm.exact_sum(left)) ==
                    static_cast<T>(comm.size()));
    });
  };
  const Row row{which, sizeof(T), "-"};
  if (config.memory == "host") {
    return time_both(config, comm, row, exact(x, y), repeating([&] {
                       const T own = plain_sum(x.data(), is_dot ? y.data() : nullptr, x.size());
                       static_cast<void>(comm.all_reduce(own, stretto::sum));
                     }));
  }

  const int device = comm.rank() % std::max<int>(static_cast<int>(stretto::devices().size()), 1);
  stretto::DeviceBuffer<T> gpu_x(x.size(), device);
  stretto::DeviceBuffer<T> gpu_y(y.size(), device);
  comm.copy(x, gpu_x);
  comm.copy(y, gpu_y);
  // Reading and writing half of the bytes moves as many as the sum reads.
  stretto::DeviceBuffer<T> target((x.size() + y.size()) / 2, device);
  return time_both(config, comm, row, exact(gpu_x, gpu_y),
                   config.against == "host" ? exact(x, y) : repeating([&] {
                     comm.copy(gpu_x.subspan(0, target.size()), target);
                   }));
}

/// Each accumulator stands for one double, so that a size has as many of either.
Row measure_accumulators(const Config& config, stretto::Communicator& comm, const Case& which) {
  std::vector<stretto::ExactAccumulator> own(which.count);
  std::vector<stretto::ExactAccumulator> sums(which.count);
  for (auto& accumulator : own) accumulator.add(std::array{1.0, 0x1p-70});
  const std::vector<double> plain_own(which.count, 1);
  std::vector<double> plain_sums(which.count);
  const Row row =
      time_both(config, comm, {which, sizeof(double), "-"},
                repeating([&] { comm.all_reduce(own, sums, stretto::sum); }),
                repeating([&] { comm.all_reduce(plain_own, plain_sums, stretto::sum); }));
  for (auto& sum : sums) {
    sum.add(-comm.size());
    require_right(sum.round() == comm.size() * 0x1p-70);
  }
  return row;
}

}  // namespace

void sweep_exact(const Config& config, stretto::Communicator& comm) {
  std::optional<Report> report;
  if (comm.rank() == 0) report.emplace(config, comm.size(), std::string(comm.transport()));
  const bool is_single = config.dtype == "f32";
  const auto measure = config.op == "exact_all_reduce" ? measure_accumulators
                       : is_single                     ? measure_terms<float>
                                                       : measure_terms<double>;
  for (const Case& which : config.cases(comm.size(), is_single ? sizeof(float) : sizeof(double))) {
    const Row row = measure(config, comm, which);
    if (report) report->add(row);
  }
  if (report) report->finish();
}

}  // namespace bench
