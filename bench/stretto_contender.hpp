#pragma once

#include <stretto/stretto.hpp>

#include "bench/workload.hpp"

namespace bench {

class StrettoContender {
 public:
  explicit StrettoContender(stretto::Communicator& comm) : comm_(comm) {}

  /// A Workload, or anything else with its `which`, `rank`, `layout`, `in` and `out`.
  template <class Work>
  void call(Work& work) {
    const auto blocks = [&] { return stretto::Blocks{work.layout().counts}; };
    switch (work.which().op) {
      case Op::all_reduce: return comm_.all_reduce(work.in, work.out, stretto::sum);
      case Op::reduce: return comm_.reduce(work.in, work.out, stretto::sum, 0);
      case Op::reduce_scatter: return comm_.reduce_scatter(work.in, work.out, stretto::sum);
      case Op::scan: return comm_.scan(work.in, work.out, stretto::sum);
      case Op::exclusive_scan: return comm_.exclusive_scan(work.in, work.out, stretto::sum);
      case Op::bcast: return comm_.bcast(work.out, 0);
      case Op::scatter: return comm_.scatter(work.in, work.out, 0);
      case Op::gather: return comm_.gather(work.in, work.out, 0);
      case Op::all_gather: return comm_.all_gather(work.in, work.out);
      case Op::all_to_all: return comm_.all_to_all(work.in, work.out);
      case Op::barrier: return comm_.barrier();
      case Op::scatter_v: return comm_.scatter_v(work.in, blocks(), work.out, 0);
      case Op::gather_v: return comm_.gather_v(work.in, work.out, blocks(), 0);
      case Op::all_gather_v: return comm_.all_gather_v(work.in, work.out, blocks());
      case Op::all_to_all_v: return comm_.all_to_all_v(work.in, blocks(), work.out, blocks());
      case Op::reduce_scatter_v:
        return comm_.reduce_scatter_v(work.in, blocks(), work.out, stretto::sum);
      case Op::send_recv:
        comm_.send_recv(work.in, work.which().next(work.rank()), work.out,
                        work.which().previous(work.rank()));
        return;
      case Op::ping_pong:
        if (work.rank() == 0) comm_.send(work.in, 1);
        if (work.rank() < 2) comm_.recv(work.out, 1 - work.rank());
        if (work.rank() == 1) comm_.send(work.out, 0);
    }
  }

  void barrier() { comm_.barrier(); }

  double slowest(double seconds) {
    comm_.all_reduce(std::span(&seconds, 1), stretto::max);
    return seconds;
  }

  [[nodiscard]] Allocator shared_allocator() const {
    return [&comm = comm_](std::size_t bytes) -> std::shared_ptr<void> {
      const auto buffer =
          std::make_shared<stretto::Buffer<std::byte>>(comm.allocate<std::byte>(bytes));
      return {buffer, buffer->data()};
    };
  }

 private:
  stretto::Communicator& comm_;
};

}  // namespace bench
