// NCCL's binary interface, as far as the library serves it; refusals.cpp has the other names.
// RCCL's is the same. A stream is a cudaStream_t or hipStream_t, and a struct that only grows is
// declared as far as we read it. tests/bindings/test_nccl.py compares all this with nccl.h.
#pragma once

#include <array>
#include <climits>
#include <cstddef>

#define NCCL_VERSION_CODE 23203
#define NCCL_API_MAGIC 0xcafebeef
#define NCCL_CONFIG_UNDEF_INT INT_MIN
#define NCCL_SPLIT_NOCOLOR (-1)
#define NCCL_SHRINK_ABORT 1
#define NCCL_ENCRYPTION_MODE_NONE 0

using ncclComm_t = struct ncclComm*;

struct ncclUniqueId {
  std::array<char, 128> internal;
};

enum ncclResult_t : int {
  ncclSuccess,
  ncclUnhandledCudaError,
  ncclSystemError,
  ncclInternalError,
  ncclInvalidArgument,
  ncclInvalidUsage,
  ncclRemoteError,
  ncclInProgress,
  ncclTimeout,
};

enum ncclDataType_t : int {
  ncclInt8,
  ncclUint8,
  ncclInt32,
  ncclUint32,
  ncclInt64,
  ncclUint64,
  ncclFloat16,
  ncclFloat32,
  ncclFloat64,
  ncclBfloat16,
  ncclFloat8e4m3,
  ncclFloat8e5m2,
  ncclNumTypes,
};

enum ncclRedOp_t : int { ncclSum, ncclProd, ncclMax, ncclMin, ncclAvg, ncclNumOps };

enum ncclScalarResidence_t : int { ncclScalarDevice, ncclScalarHostImmediate };

struct ncclConfig_t {
  std::size_t size;
  unsigned magic;
  unsigned version;
  int blocking;
};

struct ncclCollConfig_t {
  std::size_t size;
  unsigned magic;
  unsigned version;
  std::array<std::byte, 48> tuning;
  void* launchCompletionEvent;
};

struct ncclEncryptionConfig_t {
  std::size_t size;
  unsigned magic;
  unsigned version;
  int mode;
};

struct ncclCommProperties_t {
  std::size_t size;
  unsigned magic;
  unsigned version;
  int rank;
  int nRanks;
  int cudaDev;
  int nvmlDev;
};

#pragma GCC visibility push(default)
extern "C" {

ncclResult_t ncclGetVersion(int* version);
const char* ncclGetErrorString(ncclResult_t result);
const char* ncclGetLastError(ncclComm_t comm);

// Making and ending communicators.

ncclResult_t ncclGetUniqueId(ncclUniqueId* id);
ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank);
ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    const ncclConfig_t* config);
ncclResult_t ncclCommInitRankScalable(ncclComm_t* comm, int size, int rank, int id_count,
                                      const ncclUniqueId* ids, const ncclConfig_t* config);
ncclResult_t ncclCommInitAll(ncclComm_t* comms, int size, const int* devices);
ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* part,
                           const ncclConfig_t* config);
ncclResult_t ncclCommShrink(ncclComm_t comm, const int* excluded, int excluded_count,
                            ncclComm_t* shrunk, const ncclConfig_t* config, int flags);
ncclResult_t ncclCommGetUniqueId(ncclComm_t comm, ncclUniqueId* id);
ncclResult_t ncclCommGrow(ncclComm_t comm, int size, const ncclUniqueId* id, int rank,
                          ncclComm_t* grown, const ncclConfig_t* config);
ncclResult_t ncclSetEncryption(const ncclEncryptionConfig_t* config);
ncclResult_t ncclCommFinalize(ncclComm_t comm);
ncclResult_t ncclCommRevoke(ncclComm_t comm, int flags);
ncclResult_t ncclCommAbort(ncclComm_t comm);
ncclResult_t ncclCommDestroy(ncclComm_t comm);

// Questions.

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state);
ncclResult_t ncclCommCount(ncclComm_t comm, int* size);
ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank);
ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* device);
ncclResult_t ncclCommQueryProperties(ncclComm_t comm, ncclCommProperties_t* properties);

// Memory.

ncclResult_t ncclMemAlloc(void** memory, std::size_t bytes);
ncclResult_t ncclMemFree(void* memory);
ncclResult_t ncclCommRegister(ncclComm_t comm, void* memory, std::size_t bytes, void** handle);
ncclResult_t ncclCommDeregister(ncclComm_t comm, void* handle);

// Operations. `count` is the length of one rank's block.

ncclResult_t ncclGroupStart();
ncclResult_t ncclGroupEnd();
ncclResult_t ncclGroupSimulateEnd(void* estimate);

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, const void* weight, ncclDataType_t type,
                                      ncclScalarResidence_t residence, ncclComm_t comm);
ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm);

ncclResult_t ncclSend(const void* in, std::size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, void* stream);
ncclResult_t ncclRecv(void* out, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      void* stream);
ncclResult_t ncclBcast(void* data, std::size_t count, ncclDataType_t type, int root,
                       ncclComm_t comm, void* stream);
ncclResult_t ncclBroadcast(const void* in, void* out, std::size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, void* stream);
ncclResult_t ncclScatter(const void* in, void* out, std::size_t count, ncclDataType_t type,
                         int root, ncclComm_t comm, void* stream);
ncclResult_t ncclGather(const void* in, void* out, std::size_t count, ncclDataType_t type, int root,
                        ncclComm_t comm, void* stream);
ncclResult_t ncclAllGather(const void* in, void* out, std::size_t count, ncclDataType_t type,
                           ncclComm_t comm, void* stream);
ncclResult_t ncclAlltoAll(const void* in, void* out, std::size_t count, ncclDataType_t type,
                          ncclComm_t comm, void* stream);
ncclResult_t ncclReduce(const void* in, void* out, std::size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, void* stream);
ncclResult_t ncclReduceScatter(const void* in, void* out, std::size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, void* stream);
ncclResult_t ncclAllReduce(const void* in, void* out, std::size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, void* stream);

ncclResult_t ncclBroadcastConfig(const void* in, void* out, std::size_t count, ncclDataType_t type,
                                 int root, ncclComm_t comm, void* stream,
                                 const ncclCollConfig_t* config);
ncclResult_t ncclScatterConfig(const void* in, void* out, std::size_t count, ncclDataType_t type,
                               int root, ncclComm_t comm, void* stream,
                               const ncclCollConfig_t* config);
ncclResult_t ncclGatherConfig(const void* in, void* out, std::size_t count, ncclDataType_t type,
                              int root, ncclComm_t comm, void* stream,
                              const ncclCollConfig_t* config);
ncclResult_t ncclAllGatherConfig(const void* in, void* out, std::size_t count, ncclDataType_t type,
                                 ncclComm_t comm, void* stream, const ncclCollConfig_t* config);
ncclResult_t ncclAlltoAllConfig(const void* in, void* out, std::size_t count, ncclDataType_t type,
                                ncclComm_t comm, void* stream, const ncclCollConfig_t* config);
ncclResult_t ncclReduceConfig(const void* in, void* out, std::size_t count, ncclDataType_t type,
                              ncclRedOp_t op, int root, ncclComm_t comm, void* stream,
                              const ncclCollConfig_t* config);
ncclResult_t ncclReduceScatterConfig(const void* in, void* out, std::size_t count,
                                     ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm,
                                     void* stream, const ncclCollConfig_t* config);
ncclResult_t ncclAllReduceConfig(const void* in, void* out, std::size_t count, ncclDataType_t type,
                                 ncclRedOp_t op, ncclComm_t comm, void* stream,
                                 const ncclCollConfig_t* config);

// RCCL's own.

ncclResult_t ncclAllToAll(const void* in, void* out, std::size_t count, ncclDataType_t type,
                          ncclComm_t comm, void* stream);
ncclResult_t ncclAllToAllv(const void* in, const std::size_t* in_counts,
                           const std::size_t* in_offsets, void* out, const std::size_t* out_counts,
                           const std::size_t* out_offsets, ncclDataType_t type, ncclComm_t comm,
                           void* stream);

}  // extern "C"
#pragma GCC visibility pop
