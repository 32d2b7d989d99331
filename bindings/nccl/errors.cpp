#include "bindings/nccl/errors.hpp"

#include <cstdio>
#include <mutex>
#include <set>
#include <string>

#include "support/exceptions.hpp"
#include "support/per_thread.hpp"

namespace stretto::nccl {
namespace {

/// For the whole process, as in NCCL: PyTorch asks for the text on another thread than the code.
class ErrorLog {
 public:
  static ErrorLog& instance() {
    static auto* log = new ErrorLog;  // programs call NCCL from their static destructors
    return *log;
  }

  /// Each cause is printed too, since CuPy and vLLM show only the code.
  void add(const char* function, const std::string& cause) {
    const std::scoped_lock lock(mutex_);
    last_ = fmt::format("stretto: {}: {}", function, cause);
    if (printed_.size() < most_printed && printed_.insert(cause).second)
      std::fprintf(stderr, "%s\n", last_.c_str());
  }

  std::string last() {
    const std::scoped_lock lock(mutex_);
    return last_;
  }

 private:
  static constexpr std::size_t most_printed = 100;

  std::mutex mutex_;
  std::string last_;
  std::set<std::string> printed_;
};

ncclResult_t result_for(ErrorCode code) {
  switch (code) {
    case ErrorCode::invalid_argument: return ncclInvalidArgument;
    case ErrorCode::mismatch: return ncclInvalidUsage;
    // Not ncclTimeout, which callers built for older releases do not know.
    case ErrorCode::timeout:
    case ErrorCode::peer_lost:
    case ErrorCode::aborted: return ncclRemoteError;
    default: return ncclSystemError;
  }
}

}  // namespace

ncclResult_t report_exception(const char* function) noexcept try {
  try {
    throw;
  } catch (const Refusal& refusal) {
    ErrorLog::instance().add(function, refusal.what());
    return ncclInvalidUsage;
  } catch (...) {
    const Error error = detail::as_error(std::current_exception());
    ErrorLog::instance().add(function, error.what());
    return result_for(error.code());
  }
} catch (const std::bad_alloc&) {
  return ncclSystemError;
}

}  // namespace stretto::nccl

const char* ncclGetLastError(ncclComm_t /*comm*/) try {
  using stretto::nccl::ErrorLog;
  auto& text = stretto::detail::per_thread<std::string, ErrorLog>();
  text = ErrorLog::instance().last();
  return text.c_str();
} catch (const std::bad_alloc&) {
  return "stretto: out of memory";
}

const char* ncclGetErrorString(ncclResult_t result) {
  switch (result) {
    case ncclSuccess: return "no error";
    case ncclUnhandledCudaError: return "the GPU's runtime failed";
    case ncclSystemError: return "the system or the GPU refused something";
    case ncclInternalError: return "internal error";
    case ncclInvalidArgument: return "invalid argument";
    case ncclInvalidUsage: return "invalid usage: the ranks disagree, or Stretto refuses the call";
    case ncclRemoteError: return "a rank has died, left, aborted or not arrived";
    case ncclInProgress: return "in progress";
    case ncclTimeout: return "timeout";
  }
  return "unknown result";
}
