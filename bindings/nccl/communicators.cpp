// The functions that ask about a communicator, or end it.
#include <cstring>

#include "bindings/nccl/group.hpp"

using namespace stretto::nccl;

namespace {

ncclResult_t answer(const char* function, ncclComm_t comm, int* result,
                    int (Rank::*question)() const) {
  return result_of(function, [&] {
    required(result, "the place for the result") = std::invoke(question, ready_rank_of(comm));
  });
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  return result_of(__func__,
                   [&] { required(version, "the place for the version") = NCCL_VERSION_CODE; });
}

ncclResult_t ncclCommCount(ncclComm_t comm, int* size) {
  return answer(__func__, comm, size, &Rank::size);
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank) {
  return answer(__func__, comm, rank, &Rank::rank);
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* device) {
  return answer(__func__, comm, device, &Rank::device);
}

ncclResult_t ncclCommQueryProperties(ncclComm_t comm, ncclCommProperties_t* properties) {
  return result_of(__func__, [&] {
    const std::shared_ptr<Rank> rank = ready_rank_of(comm);
    check_initialised(required(properties, "the properties"), "the properties");
    properties->rank = rank->rank();
    properties->nRanks = rank->size();
    properties->cudaDev = rank->device();
    properties->nvmlDev = -1;
    // The rest tells which parts of the device API there are.
    std::memset(properties + 1, 0, properties->size - sizeof *properties);
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  const char* function = __func__;
  return result_of(function, [&] {
    const std::shared_ptr<Rank> rank = rank_of(comm);
    required(state, "the place for the state") = result_of(function, [&] {
      if (rank->start_up().is_running()) return ncclInProgress;
      rank->start_up().await();
      rank->check_health();
      return ncclSuccess;
    });
  });
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  return result_in_group(__func__, [&](Group& group) {
    if (comm != nullptr) group.add_finish(ready_rank_of(comm));
  });
}

ncclResult_t ncclCommRevoke(ncclComm_t comm, int flags) {
  return result_of(__func__, [&] {
    if (flags != 0) reject("flags {:#x} are unknown", flags);
    if (comm != nullptr) ready_rank_of(comm)->revoke("ncclCommRevoke");
  });
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  return result_of(__func__, [&] {
    if (comm == nullptr) return;
    const std::shared_ptr<Rank> rank = rank_of(comm);
    rank->abort();
    close_handle(comm);
    Group::of_this_thread().keep_until_end(rank);
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  return result_of(__func__, [&] {
    if (comm == nullptr) return;
    rank_of(comm)->start_up().abort();
    close_handle(comm);
  });
}
