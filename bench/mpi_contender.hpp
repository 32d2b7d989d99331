#pragma once

#include <mpi.h>

#include <climits>

#include "bench/workload.hpp"

namespace bench {

/// MPI's default error handler ends the job, so no call here can return a failure.
class MpiContender {
 public:
  template <class T>
  static void call(Workload<T>& work) {
    const Case& which = work.which();
    if ((is_variable(which.op) ? which.longer_count() : which.count) > INT_MAX) {
      throw std::runtime_error("MPI takes at most 2^31 - 1 elements");
    }
    if (which.in_place && with_equal_blocks(which.op) == Op::reduce_scatter) {
      throw std::runtime_error("MPI's in-place reduce_scatter differs");
    }
    const int* counts = work.layout().int_counts.data();
    const int* offsets = work.layout().int_offsets.data();
    const int count = static_cast<int>(which.count);
    MPI_Datatype type = type_of<T>();
    MPI_Comm all = MPI_COMM_WORLD;
    T* out = work.out.data();
    const void* in = which.in_place ? MPI_IN_PLACE : work.in.data();
    const void* root_in = work.rank() == 0 ? in : work.in.data();
    void* root_out = root_in == MPI_IN_PLACE ? MPI_IN_PLACE : out;
    switch (which.op) {
      case Op::all_reduce: MPI_Allreduce(in, out, count, type, MPI_SUM, all); break;
      case Op::reduce: MPI_Reduce(root_in, out, count, type, MPI_SUM, 0, all); break;
      case Op::reduce_scatter: MPI_Reduce_scatter_block(in, out, count, type, MPI_SUM, all); break;
      case Op::scan: MPI_Scan(in, out, count, type, MPI_SUM, all); break;
      case Op::exclusive_scan: MPI_Exscan(in, out, count, type, MPI_SUM, all); break;
      case Op::bcast: MPI_Bcast(out, count, type, 0, all); break;
      case Op::scatter:
        MPI_Scatter(work.in.data(), count, type, root_out, count, type, 0, all);
        break;
      case Op::gather: MPI_Gather(root_in, count, type, out, count, type, 0, all); break;
      case Op::all_gather: MPI_Allgather(in, count, type, out, count, type, all); break;
      case Op::all_to_all: MPI_Alltoall(in, count, type, out, count, type, all); break;
      case Op::barrier: barrier(); break;
      case Op::scatter_v:
        MPI_Scatterv(work.in.data(), counts, offsets, type, root_out, counts[work.rank()], type, 0,
                     all);
        break;
      case Op::gather_v:
        MPI_Gatherv(root_in, counts[work.rank()], type, out, counts, offsets, type, 0, all);
        break;
      case Op::all_gather_v:
        MPI_Allgatherv(in, counts[work.rank()], type, out, counts, offsets, type, all);
        break;
      case Op::all_to_all_v:
        MPI_Alltoallv(in, counts, offsets, type, out, counts, offsets, type, all);
        break;
      case Op::reduce_scatter_v: MPI_Reduce_scatter(in, out, counts, type, MPI_SUM, all); break;
      case Op::send_recv:
        MPI_Sendrecv(in, count, type, which.next(work.rank()), 0, out, count, type,
                     which.previous(work.rank()), 0, all, MPI_STATUS_IGNORE);
        break;
      case Op::ping_pong:
        if (work.rank() == 0) MPI_Send(work.in.data(), count, type, 1, 0, all);
        if (work.rank() < 2) MPI_Recv(out, count, type, 1 - work.rank(), 0, all, MPI_STATUS_IGNORE);
        if (work.rank() == 1) MPI_Send(out, count, type, 0, 0, all);
    }
  }

  static void barrier() { MPI_Barrier(MPI_COMM_WORLD); }

  static double slowest(double seconds) {
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
  }

 private:
  template <class T>
  static MPI_Datatype type_of() {
    if (std::is_same_v<T, float>) return MPI_FLOAT;
    if (std::is_same_v<T, double>) return MPI_DOUBLE;
    if (std::is_same_v<T, std::int8_t>) return MPI_INT8_T;
    if (std::is_same_v<T, std::uint8_t>) return MPI_UINT8_T;
    if (std::is_same_v<T, std::int16_t>) return MPI_INT16_T;
    if (std::is_same_v<T, std::uint16_t>) return MPI_UINT16_T;
    if (std::is_same_v<T, std::int32_t>) return MPI_INT32_T;
    if (std::is_same_v<T, std::uint32_t>) return MPI_UINT32_T;
    if (std::is_same_v<T, std::int64_t>) return MPI_INT64_T;
    if (std::is_same_v<T, std::uint64_t>) return MPI_UINT64_T;
    throw std::runtime_error("MPI has no 16-bit floating-point type");
  }
};

}  // namespace bench
