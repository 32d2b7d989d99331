// Collectives, messages and their operators.
#include <optional>

#include "bindings/nccl/group.hpp"
#include "support/bytes.hpp"
#include "support/codes/types.hpp"

using namespace stretto::nccl;

namespace {

/// An operation's arguments as NCCL gives them.
struct Arguments {
  const void* in;
  void* out;
  std::size_t count;
  ncclDataType_t type;
  int peer = 0;
  std::optional<ncclRedOp_t> op = {};
};

using Enqueue = decltype(Operation::enqueue);

/// All else in it is tuning for NCCL's own kernels.
void check_config(const ncclCollConfig_t& config) {
  check_initialised(config, "the config", offsetof(ncclCollConfig_t, tuning));
  if (config.size >= sizeof config && config.launchCompletionEvent != nullptr)
    throw Refusal("launchCompletionEvent is not supported");
}

ncclResult_t submit(const char* function, Enqueue enqueue, const Arguments& given, ncclComm_t comm,
                    void* stream, const ncclCollConfig_t* config = nullptr) {
  return result_in_group(function, [&](Group& group) {
    if (config != nullptr) check_config(*config);
    std::shared_ptr<Rank> rank = ready_rank_of(comm);
    // Stretto would give some negative ranks a meaning.
    if (given.peer < 0 || given.peer >= rank->size())
      reject("rank {} is not in 0..{}", given.peer, rank->size() - 1);
    const stretto_type type = translate(given.type);
    const auto op = given.op ? rank->operators().find(*given.op, given.type) : stretto_operator{};
    group.add(
        {enqueue, std::move(rank), stream, given.in, given.out, given.count, type, given.peer, op});
  });
}

int enqueue_send(stretto_comm* comm, const Operation& call) {
  return stretto_send(comm, call.in, call.count, call.type, call.peer, 0, nullptr);
}

int enqueue_recv(stretto_comm* comm, const Operation& call) {
  return stretto_recv(comm, call.out, call.count, call.type, call.peer, 0, nullptr, nullptr);
}

int enqueue_broadcast(stretto_comm* comm, const Operation& call) {
  if (stretto_rank(comm) != call.peer || call.in == call.out)
    return stretto_bcast(comm, call.out, call.count, call.type, call.peer, nullptr);
  // The root's buffer is only read. In a batch, one kernel does both.
  stretto::batch([&] {
    check(
        stretto_bcast(comm, const_cast<void*>(call.in), call.count, call.type, call.peer, nullptr));
    check(stretto_copy(comm, call.in, call.out, call.count, call.type, nullptr));
  });
  return STRETTO_OK;
}

int enqueue_scatter(stretto_comm* comm, const Operation& call) {
  return stretto_scatter(comm, call.in, call.out, call.count, call.type, call.peer, nullptr);
}

int enqueue_gather(stretto_comm* comm, const Operation& call) {
  return stretto_gather(comm, call.in, call.out, call.count, call.type, call.peer, nullptr);
}

int enqueue_all_gather(stretto_comm* comm, const Operation& call) {
  return stretto_all_gather(comm, call.in, call.out, call.count, call.type, nullptr);
}

int enqueue_all_to_all(stretto_comm* comm, const Operation& call) {
  return stretto_all_to_all(comm, call.in, call.out, call.count, call.type, nullptr);
}

int enqueue_reduce(stretto_comm* comm, const Operation& call) {
  return stretto_reduce(comm, call.in, call.out, call.count, call.type, call.op, call.peer,
                        nullptr);
}

int enqueue_reduce_scatter(stretto_comm* comm, const Operation& call) {
  return stretto_reduce_scatter(comm, call.in, call.out, call.count, call.type, call.op, nullptr);
}

int enqueue_all_reduce(stretto_comm* comm, const Operation& call) {
  return stretto_all_reduce(comm, call.in, call.out, call.count, call.type, call.op, nullptr);
}

}  // namespace

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, const void* weight, ncclDataType_t type,
                                      ncclScalarResidence_t residence, ncclComm_t comm) {
  return result_of(__func__, [&] {
    ncclRedOp_t& result = required(op, "the place for the operator");
    result = rank_of(comm)->operators().add(weight, type, residence);
  });
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm) {
  return result_of(__func__, [&] { rank_of(comm)->operators().remove(op); });
}

ncclResult_t ncclSend(const void* in, std::size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, void* stream) {
  return submit(__func__, enqueue_send, {in, nullptr, count, type, peer}, comm, stream);
}

ncclResult_t ncclRecv(void* out, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      void* stream) {
  return submit(__func__, enqueue_recv, {nullptr, out, count, type, peer}, comm, stream);
}

ncclResult_t ncclBcast(void* data, std::size_t count, ncclDataType_t type, int root,
                       ncclComm_t comm, void* stream) {
  return submit(__func__, enqueue_broadcast, {data, data, count, type, root}, comm, stream);
}

ncclResult_t ncclBroadcast(const void* in, void* out, std::size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, void* stream) {
  return submit(__func__, enqueue_broadcast, {in, out, count, type, root}, comm, stream);
}

ncclResult_t ncclBroadcastConfig(const void* in, void* out, std::size_t count, ncclDataType_t type,
                                 int root, ncclComm_t comm, void* stream,
                                 const ncclCollConfig_t* config) {
  return submit(__func__, enqueue_broadcast, {in, out, count, type, root}, comm, stream, config);
}

ncclResult_t ncclScatter(const void* in, void* out, std::size_t count, ncclDataType_t type,
                         int root, ncclComm_t comm, void* stream) {
  return submit(__func__, enqueue_scatter, {in, out, count, type, root}, comm, stream);
}

ncclResult_t ncclScatterConfig(const void* in, void* out, std::size_t count, ncclDataType_t type,
                               int root, ncclComm_t comm, void* stream,
                               const ncclCollConfig_t* config) {
  return submit(__func__, enqueue_scatter, {in, out, count, type, root}, comm, stream, config);
}

ncclResult_t ncclGather(const void* in, void* out, std::size_t count, ncclDataType_t type, int root,
                        ncclComm_t comm, void* stream) {
  return submit(__func__, enqueue_gather, {in, out, count, type, root}, comm, stream);
}

ncclResult_t ncclGatherConfig(const void* in, void* out, std::size_t count, ncclDataType_t type,
                              int root, ncclComm_t comm, void* stream,
                              const ncclCollConfig_t* config) {
  return submit(__func__, enqueue_gather, {in, out, count, type, root}, comm, stream, config);
}

ncclResult_t ncclAllGather(const void* in, void* out, std::size_t count, ncclDataType_t type,
                           ncclComm_t comm, void* stream) {
  return submit(__func__, enqueue_all_gather, {in, out, count, type}, comm, stream);
}

ncclResult_t ncclAllGatherConfig(const void* in, void* out, std::size_t count, ncclDataType_t type,
                                 ncclComm_t comm, void* stream, const ncclCollConfig_t* config) {
  return submit(__func__, enqueue_all_gather, {in, out, count, type}, comm, stream, config);
}

ncclResult_t ncclAlltoAll(const void* in, void* out, std::size_t count, ncclDataType_t type,
                          ncclComm_t comm, void* stream) {
  return submit(__func__, enqueue_all_to_all, {in, out, count, type}, comm, stream);
}

ncclResult_t ncclAlltoAllConfig(const void* in, void* out, std::size_t count, ncclDataType_t type,
                                ncclComm_t comm, void* stream, const ncclCollConfig_t* config) {
  return submit(__func__, enqueue_all_to_all, {in, out, count, type}, comm, stream, config);
}

ncclResult_t ncclReduce(const void* in, void* out, std::size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, void* stream) {
  return submit(__func__, enqueue_reduce, {in, out, count, type, root, op}, comm, stream);
}

ncclResult_t ncclReduceConfig(const void* in, void* out, std::size_t count, ncclDataType_t type,
                              ncclRedOp_t op, int root, ncclComm_t comm, void* stream,
                              const ncclCollConfig_t* config) {
  return submit(__func__, enqueue_reduce, {in, out, count, type, root, op}, comm, stream, config);
}

ncclResult_t ncclReduceScatter(const void* in, void* out, std::size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, void* stream) {
  return submit(__func__, enqueue_reduce_scatter, {in, out, count, type, 0, op}, comm, stream);
}

ncclResult_t ncclReduceScatterConfig(const void* in, void* out, std::size_t count,
                                     ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm,
                                     void* stream, const ncclCollConfig_t* config) {
  return submit(__func__, enqueue_reduce_scatter, {in, out, count, type, 0, op}, comm, stream,
                config);
}

ncclResult_t ncclAllReduce(const void* in, void* out, std::size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, void* stream) {
  return submit(__func__, enqueue_all_reduce, {in, out, count, type, 0, op}, comm, stream);
}

ncclResult_t ncclAllReduceConfig(const void* in, void* out, std::size_t count, ncclDataType_t type,
                                 ncclRedOp_t op, ncclComm_t comm, void* stream,
                                 const ncclCollConfig_t* config) {
  return submit(__func__, enqueue_all_reduce, {in, out, count, type, 0, op}, comm, stream, config);
}

ncclResult_t ncclAllToAll(const void* in, void* out, std::size_t count, ncclDataType_t type,
                          ncclComm_t comm, void* stream) {
  return ncclAlltoAll(in, out, count, type, comm, stream);
}

ncclResult_t ncclAllToAllv(const void* in, const std::size_t* in_counts,
                           const std::size_t* in_offsets, void* out, const std::size_t* out_counts,
                           const std::size_t* out_offsets, ncclDataType_t type, ncclComm_t comm,
                           void* stream) {
  using stretto::detail::offset_by;
  return result_in_group(__func__, [&](Group& group) {
    for (const std::size_t* list : {in_counts, in_offsets, out_counts, out_offsets})
      required(list, "a list of counts or offsets");
    const int size = ready_rank_of(comm)->size();
    const std::size_t bytes = stretto::detail::type_of(translate(type)).bytes;
    group.start();  // whose end reports what fails within
    for (int peer = 0; peer < size; ++peer) {
      ncclSend(offset_by(in, in_offsets[peer] * bytes), in_counts[peer], type, peer, comm, stream);
      ncclRecv(offset_by(out, out_offsets[peer] * bytes), out_counts[peer], type, peer, comm,
               stream);
    }
    return group.end();
  });
}
