// The names of NCCL that Stretto does not serve. All are defined, or a program could fail to load,
// or reach the real NCCL with one of our handles. They read no arguments, so none are declared.
#include "bindings/nccl/errors.hpp"

namespace {

constexpr const char* windows = "windows and one-sided calls are";
constexpr const char* device_api = "the device API is";
constexpr const char* suspension = "suspending and counting a communicator's memory are";
constexpr const char* parameters = "NCCL's parameters are";

ncclResult_t refuse(const char* function, const char* subject) {
  return stretto::nccl::result_of(
      function, [&] { throw stretto::nccl::Refusal(fmt::format("{} not supported", subject)); });
}

/// One of no ranks.
struct NoTeam {
  int size, rank, stride;
};

}  // namespace

#define STRETTO_REFUSE(name, subject) \
  extern "C" STRETTO_EXPORT ncclResult_t name() { return refuse(#name, subject); }

/// For those that return no ncclResult_t, and so give a value that cannot be a real one.
#define STRETTO_REFUSE_WITH(value, name)  \
  extern "C" STRETTO_EXPORT auto name() { \
    refuse(#name, device_api);            \
    return value;                         \
  }

STRETTO_REFUSE(ncclCommWindowRegister, windows)
STRETTO_REFUSE(ncclCommWindowDeregister, windows)
STRETTO_REFUSE(ncclWinGetUserPtr, windows)
STRETTO_REFUSE(ncclPutSignal, windows)
STRETTO_REFUSE(ncclSignal, windows)
STRETTO_REFUSE(ncclWaitSignal, windows)

STRETTO_REFUSE(ncclDevCommCreate, device_api)
STRETTO_REFUSE(ncclDevCommDestroy, device_api)
STRETTO_REFUSE(ncclGetLsaDevicePointer, device_api)
STRETTO_REFUSE(ncclGetLsaMultimemDevicePointer, device_api)
STRETTO_REFUSE(ncclGetMultimemDevicePointer, device_api)
STRETTO_REFUSE(ncclGetPeerDevicePointer, device_api)
STRETTO_REFUSE(ncclGetCftDeviceLeInfo, device_api)
STRETTO_REFUSE(ncclGetMultimemDeviceLeInfo, device_api)
STRETTO_REFUSE(ncclGetPeerDeviceLeInfo, device_api)
STRETTO_REFUSE(ncclGinBarrierCreateRequirement, device_api)
STRETTO_REFUSE(ncclGinInboxA2ACreateRequirement, device_api)
STRETTO_REFUSE(ncclGinOutboxCreateRequirement, device_api)
STRETTO_REFUSE(ncclLLA2ACreateRequirement, device_api)
STRETTO_REFUSE(ncclLsaBarrierCreateRequirement, device_api)

STRETTO_REFUSE(ncclCommSuspend, suspension)
STRETTO_REFUSE(ncclCommResume, suspension)
STRETTO_REFUSE(ncclCommMemStats, suspension)

STRETTO_REFUSE(ncclParamBind, parameters)
STRETTO_REFUSE(ncclParamDumpAll, parameters)
STRETTO_REFUSE(ncclParamGet, parameters)
STRETTO_REFUSE(ncclParamGetAllParameterKeys, parameters)
STRETTO_REFUSE(ncclParamGetParameter, parameters)
STRETTO_REFUSE(ncclParamGetStr, parameters)
STRETTO_REFUSE(ncclParamGetI8, parameters)
STRETTO_REFUSE(ncclParamGetI16, parameters)
STRETTO_REFUSE(ncclParamGetI32, parameters)
STRETTO_REFUSE(ncclParamGetI64, parameters)
STRETTO_REFUSE(ncclParamGetU8, parameters)
STRETTO_REFUSE(ncclParamGetU16, parameters)
STRETTO_REFUSE(ncclParamGetU32, parameters)
STRETTO_REFUSE(ncclParamGetU64, parameters)

STRETTO_REFUSE_WITH(NoTeam{}, ncclTeamWorld)
STRETTO_REFUSE_WITH(NoTeam{}, ncclTeamLsa)
STRETTO_REFUSE_WITH(NoTeam{}, ncclTeamRail)
STRETTO_REFUSE_WITH(NoTeam{}, ncclTeamCft)
STRETTO_REFUSE_WITH(NoTeam{}, ncclTeamCftMultimem)
STRETTO_REFUSE_WITH(-1, ncclTeamRankToLsa)
STRETTO_REFUSE_WITH(-1, ncclTeamRankToWorld)
STRETTO_REFUSE_WITH(-1, ncclLLA2ACalcSlots)

// They would read NCCL's settings for its log again, and we read none.
extern "C" STRETTO_EXPORT void ncclResetDebugInit() {}
extern "C" STRETTO_EXPORT void ncclResetDebugInitInternal() {}
