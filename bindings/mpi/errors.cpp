#include "bindings/mpi/errors.hpp"

#include <cstdio>
#include <exception>
#include <map>
#include <mutex>
#include <new>

namespace stretto::preload {
namespace {

Failure current_failure() {
  try {
    throw;
  } catch (const Failure& failure) {
    return failure;
  } catch (const std::bad_alloc&) {
    return {MPI_ERR_NO_MEM};
  } catch (const std::exception& error) {
    return {MPI_ERR_OTHER, error.what()};
  }
}

/// A code of this class whose MPI_Error_string is `text`. MPI has few to give, so each is reused.
int code_for(int error_class, const std::string& text) {
  static std::mutex mutex;
  static std::map<int, int> codes;
  const std::scoped_lock lock(mutex);
  int& code = codes[error_class];
#ifndef OPEN_MPI
  // MPICH describes a code only if its class was added too.
  if (code == 0 && PMPI_Add_error_class(&error_class) != MPI_SUCCESS) return MPI_ERR_OTHER;
#endif
  const bool is_described =
      (code != 0 || PMPI_Add_error_code(error_class, &code) == MPI_SUCCESS) &&
      PMPI_Add_error_string(code, text.substr(0, MPI_MAX_ERROR_STRING - 2).c_str()) == MPI_SUCCESS;
  return is_described ? code : error_class;
}

bool ends_the_job(MPI_Comm comm) {
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  if (PMPI_Comm_get_errhandler(comm, &handler) != MPI_SUCCESS) return true;
  const bool is_fatal = handler == MPI_ERRORS_ARE_FATAL;
  return PMPI_Errhandler_free(&handler) != MPI_SUCCESS || is_fatal;
}

}  // namespace

void refuse(int error_class) { throw Failure{error_class}; }

void refuse_own_block(std::size_t sent, std::size_t received) {
  throw Failure{MPI_ERR_TRUNCATE, "this rank sends itself " + std::to_string(sent) +
                                      " bytes, but expects " + std::to_string(received)};
}

void throw_last_error(int status) {
  const bool is_misuse = status == STRETTO_INVALID_ARGUMENT || status == STRETTO_MISMATCH;
  throw Failure{is_misuse ? MPI_ERR_ARG : MPI_ERR_OTHER, stretto_last_error()};
}

int handle_exception(MPI_Comm comm) noexcept {
  const Failure failure = current_failure();
  int code = failure.error_class;
  if (!failure.message.empty()) {
    const std::string text = "stretto: " + failure.message;
    code = code_for(failure.error_class, text);
    // What a dying MPI prints is often lost, or cut short.
    if (ends_the_job(comm)) std::fputs((text + "\n").c_str(), stderr);
  }
  const int result = PMPI_Comm_call_errhandler(comm, code);
  return result == MPI_SUCCESS ? code : result;
}

}  // namespace stretto::preload
