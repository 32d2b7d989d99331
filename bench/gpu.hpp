// Times blocking calls on GPU buffers, with idle streams. Inputs are not rewritten between calls:
// processes take turns on a GPU, so a kernel of each rank's would take longer than most calls.
#pragma once

#include <functional>
#include <numeric>
#include <utility>

#include "bench/report.hpp"
#include "bench/stretto_contender.hpp"
#include "bench/timing.hpp"

namespace bench {

inline int device_of(const stretto::Communicator& comm) {
  static const int devices = std::max<int>(static_cast<int>(stretto::devices().size()), 1);
  return comm.rank() % devices;
}

/// A workload's buffers, laid out alike on a device.
template <class T>
class DeviceWork {
 public:
  DeviceWork(Workload<T>& host, int device) : host_(host) {
    const Case& which = host.which();
    first_ =
        stretto::DeviceBuffer<T>(which.in_place ? which.longer_count() : host.in.size(), device);
    second_ = stretto::DeviceBuffer<T>(which.in_place ? 0 : host.out.size(), device);
    const T* start = std::min(host.in.data(), host.out.data());
    in = first_.subspan(which.in_place ? host.in.data() - start : 0, host.in.size());
    out = which.in_place ? first_.subspan(host.out.data() - start, host.out.size())
                         : second_.subspan(0, host.out.size());
  }

  [[nodiscard]] const Case& which() const { return host_.which(); }
  [[nodiscard]] int rank() const { return host_.rank(); }
  [[nodiscard]] const Layout& layout() const { return host_.layout(); }

  stretto::DeviceSpan<T> in;
  stretto::DeviceSpan<T> out;

 private:
  Workload<T>& host_;
  stretto::DeviceBuffer<T> first_;
  stretto::DeviceBuffer<T> second_;
};

/// Each call's time on this rank, in a batch that all ranks begin together.
inline std::vector<double> time_calls(StrettoContender& ranks, const Case& which, std::size_t calls,
                                      const std::function<void()>& call) {
  std::vector<double> times(calls);
  call();
  ranks.barrier();
  Clock::time_point start = Clock::now();
  for (double& time : times) {
    call();
    const Clock::time_point end = Clock::now();
    time = per_call(which, end - std::exchange(start, end), 1);
  }
  return times;
}

template <class T>
Row measure_on_gpu(const Config& config, stretto::Communicator& comm, const Case& which) {
  const int device = device_of(comm);
  StrettoContender ours(comm);
  Workload<T> host(which, comm.rank(), allocate_ordinary);
  DeviceWork<T> work(host, device);
  const bool is_on_host = config.memory == "mixed" && comm.rank() == 0;
  const auto call = [&] { is_on_host ? ours.call(host) : ours.call(work); };
  std::size_t checks = 0;
  const auto check = [&] {
    host.write_pattern(++checks);
    if (!is_on_host) comm.copy(host.in, work.in);
    call();
    if (!is_on_host) comm.copy(work.out, host.out);
    host.check_all(checks, true);
  };
  check();
  Row row{which, sizeof(T), is_collective(which.op) ? std::string(comm.last_algorithm()) : "-"};

  const bool copies = config.against == "copy" && comm.rank() == 0;
  const std::size_t copied = copies ? which.longer_count() * comm.size() : 0;
  stretto::DeviceBuffer<T> from(copied, device);
  stretto::DeviceBuffer<T> to(copied, device);
  for (std::size_t at = 0; at < copied; at += work.in.size()) {
    const std::size_t count = std::min(work.in.size(), copied - at);
    comm.copy(work.in.subspan(0, count), from.subspan(at, count));
  }
  const auto rival = [&] { config.against == "host" ? ours.call(host) : comm.copy(from, to); };

  const auto mean = [&](const std::vector<double>& times) {
    return ours.slowest(std::accumulate(times.begin(), times.end(), 0.0) /
                        static_cast<double>(times.size()));
  };
  const auto calls = static_cast<std::size_t>(
      std::clamp(config.batch_ms / 1e3 / mean(time_calls(ours, which, 3, call)), 2.0, 1e5));
  std::vector<double> means;
  std::vector<double> singles;
  std::vector<double> rival_means;
  for (int round = 0; round < config.rounds; ++round) {
    const std::vector<double> times = time_calls(ours, which, calls, call);
    singles.insert(singles.end(), times.begin(), times.end());
    means.push_back(mean(times));
    if (!config.against.empty()) rival_means.push_back(mean(time_calls(ours, which, calls, rival)));
  }
  check();
  row.median = quantile(means, 0.5);
  row.tail = ours.slowest(quantile(singles, 0.99));
  if (!config.against.empty()) row.rival = quantile(rival_means, 0.5);
  return row;
}

}  // namespace bench
