// Times a case as a GPU program runs it: enqueued, with a short kernel before each call.
#pragma once

#include "bench/gpu.hpp"
#include "collectives/devices/loader.hpp"
#include "support/gpu_program.hpp"

namespace bench {

class EnqueuedContender {
 public:
  EnqueuedContender(stretto::Communicator& comm, bool uses_graphs)
      : comm_(comm),
        device_(device_of(comm)),
        uses_graphs_(uses_graphs),
        stream_(device_),
        layer_(stretto::detail::GpuProgram::layer_floats, device_),
        gpu_(comm, device_) {
    launch_layer();  // loading it later could wait for another thread's call
    stream_.synchronize();
  }

  template <class T>
  Row measure(const Config& config, const Case& which) {
    Workload<T> host(which, comm_.rank(), allocate_ordinary);
    DeviceWork<T> work(host, device_);
    const auto step = [&] {
      launch_layer();
      call_on(gpu_.on(stream_), work);
    };
    const auto check = [&](std::size_t pattern) {
      host.write_pattern(pattern);
      comm_.copy(host.in, work.in);
      prepare(which, step, 1)();
      comm_.copy(work.out, host.out);
      host.check_all(pattern, true);
    };
    check(1);
    const double first_time = prepare(which, step, 4)();
    const auto steps = static_cast<int>(std::clamp(config.batch_ms / 1e3 / first_time, 8.0, 400.0));
    std::vector<double> means(config.rounds);
    std::ranges::generate(means, prepare(which, step, steps));
    check(2);
    Row row{which, sizeof(T), std::string(gpu_.method())};
    row.median = quantile(means, 0.5);
    return row;
  }

 private:
  static stretto::detail::GpuProgram& program() { return stretto::detail::require_gpu().program(); }
  void launch_layer() { program().launch_layer({device_, stream_.native()}, layer_.data()); }

  /// What runs a batch, and returns the slowest rank's time for a step.
  std::function<double()> prepare(const Case& which, const std::function<void()>& step, int steps) {
    const auto enqueue = [=] {
      for (int done = 0; done < steps; ++done) step();
    };
    std::shared_ptr<void> graph;
    if (uses_graphs_) graph = program().capture({device_, stream_.native()}, enqueue);
    return [=, this] {
      StrettoContender ranks(comm_);
      ranks.barrier();
      const Clock::time_point start = Clock::now();
      graph != nullptr ? program().replay({device_, stream_.native()}, graph.get()) : enqueue();
      stream_.synchronize();
      const double seconds = per_call(which, Clock::now() - start, steps);
      gpu_.check();
      return ranks.slowest(seconds);
    };
  }

  stretto::Communicator& comm_;
  int device_;
  bool uses_graphs_;
  stretto::DeviceStream stream_;
  stretto::DeviceBuffer<float> layer_;
  stretto::DeviceCommunicator gpu_;
};

}  // namespace bench
