#pragma once

#include <stretto/stretto.hpp>

#include "bench/workload.hpp"

namespace bench {

/// `work` is a Workload, or anything else with its `which`, `rank`, `layout`, `in` and `out`.
template <class Front, class Work>
void call_on(Front&& front, Work& work) {
  const auto blocks = [&] { return stretto::Blocks{work.layout().counts}; };
  switch (work.which().op) {
    case Op::all_reduce: return front.all_reduce(work.in, work.out, stretto::sum);
    case Op::reduce: return front.reduce(work.in, work.out, stretto::sum, 0);
    case Op::reduce_scatter: return front.reduce_scatter(work.in, work.out, stretto::sum);
    case Op::scan: return front.scan(work.in, work.out, stretto::sum);
    case Op::exclusive_scan: return front.exclusive_scan(work.in, work.out, stretto::sum);
    case Op::bcast: return front.bcast(work.out, 0);
    case Op::scatter: return front.scatter(work.in, work.out, 0);
    case Op::gather: return front.gather(work.in, work.out, 0);
    case Op::all_gather: return front.all_gather(work.in, work.out);
    case Op::all_to_all: return front.all_to_all(work.in, work.out);
    case Op::barrier: return front.barrier();
    case Op::scatter_v: return front.scatter_v(work.in, blocks(), work.out, 0);
    case Op::gather_v: return front.gather_v(work.in, work.out, blocks(), 0);
    case Op::all_gather_v: return front.all_gather_v(work.in, work.out, blocks());
    case Op::all_to_all_v: return front.all_to_all_v(work.in, blocks(), work.out, blocks());
    case Op::reduce_scatter_v:
      return front.reduce_scatter_v(work.in, blocks(), work.out, stretto::sum);
    case Op::send_recv:
      front.send_recv(work.in, work.which().next(work.rank()), work.out,
                      work.which().previous(work.rank()));
      return;
    case Op::ping_pong:
      if (work.rank() == 0) front.send(work.in, 1);
      if (work.rank() < 2) front.recv(work.out, 1 - work.rank());
      if (work.rank() == 1) front.send(work.out, 0);
  }
}

class StrettoContender {
 public:
  explicit StrettoContender(stretto::Communicator& comm) : comm_(comm) {}

  template <class Work>
  void call(Work& work) {
    call_on(comm_, work);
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
