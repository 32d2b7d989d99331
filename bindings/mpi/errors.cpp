#include "bindings/mpi/errors.hpp"

#include <array>
#include <cstdio>
#include <exception>
#include <map>
#include <mutex>
#include <new>

#include "bindings/mpi/entry.hpp"

namespace stretto::preload {
namespace {

/// The least MPI_MAX_ERROR_STRING of any ABI, less the room that Open MPI keeps.
constexpr std::size_t longest_text = 254;

/// The code that stands for each error class, and what MPI_Error_string says of it.
struct Descriptions {
  std::mutex mutex;
  std::map<int, int> codes;
  std::map<int, std::string> texts;
};

Descriptions& descriptions() {
  static auto* const all = new Descriptions;
  return *all;
}

/// MPICH gives an added code another class than was asked for, or another code's text. There the
/// class itself is the code, which MPICH never returns.
int make_code(int error_class) {
  int code = 0;
  int actual = 0;
  const bool is_of_class = abi.family != Family::mpich &&
                           PMPI_Add_error_code(error_class, &code) == MPI_SUCCESS &&
                           PMPI_Error_class(code, &actual) == MPI_SUCCESS && actual == error_class;
  return is_of_class ? code : error_class;
}

/// MPI has few codes to give, so each is reused.
int code_for(int error_class, const std::string& text) {
  Descriptions& known = descriptions();
  const std::scoped_lock lock(known.mutex);
  int& code = known.codes[error_class];
  if (code == 0) code = make_code(error_class);
  if (code != error_class && PMPI_Add_error_string(code, text.c_str()) != MPI_SUCCESS) {
    code = error_class;
  }
  known.texts[code] = text;
  return code;
}

bool ends_the_job(MPI_Comm comm) {
  MPI_Errhandler handler{};
  if (PMPI_Comm_get_errhandler(comm, &handler) != MPI_SUCCESS) return true;
  const bool is_fatal = handler == MPI_ERRORS_ARE_FATAL;
  return PMPI_Errhandler_free(&handler) != MPI_SUCCESS || is_fatal;
}

}  // namespace

void throw_last_error(int status) {
  // This library aborts a communicator only when ranks disagree in a pairwise call.
  const bool is_misuse =
      status == STRETTO_INVALID_ARGUMENT || status == STRETTO_MISMATCH || status == STRETTO_ABORTED;
  throw Failure{is_misuse ? MPI_ERR_ARG : MPI_ERR_OTHER, stretto_last_error()};
}

void throw_host_error(int code, const char* call) {
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  if (PMPI_Error_string(code, text.data(), &length) != MPI_SUCCESS) length = 0;
  throw Failure{MPI_ERR_OTHER, call + (" failed: " + std::string(text.data(), length))};
}

Failure current_failure() {
  try {
    throw;
  } catch (const Failure& failure) {
    return failure;
  } catch (const std::bad_alloc&) {
    return {MPI_ERR_NO_MEM, "out of memory"};
  } catch (const std::exception& error) {
    return {MPI_ERR_OTHER, error.what()};
  }
}

int report(MPI_Comm comm, const Failure& failure, std::optional<Name> name) noexcept {
  const std::string cause = "stretto: " + failure.message;
  const std::string way_out =
      name ? " (STRETTO_MPI_SKIP=" + name->text() + " or =all leaves it to the host MPI)" : "";
  // What a dying MPI prints is often lost, or cut short.
  if (ends_the_job(comm)) std::fputs((cause + way_out + "\n").c_str(), stderr);
  const int code =
      code_for(failure.error_class, cause.substr(0, longest_text - way_out.size()) + way_out);
  const int result = PMPI_Comm_call_errhandler(comm, code);
  return result == MPI_SUCCESS ? code : result;
}

void warn(const std::string& text) {
  std::fputs(("stretto: warning: " + text + "\n").c_str(), stderr);
}

ENTRY(MPI_Error_string, (int code, char* text, int* length)) {
  const int result = NEXT(MPI_Error_string)(code, text, length);
  const std::scoped_lock lock(descriptions().mutex);
  const auto ours = descriptions().texts.find(code);
  if (result == MPI_SUCCESS && ours != descriptions().texts.end()) {
    *length = static_cast<int>(ours->second.copy(text, longest_text));
    text[*length] = '\0';
  }
  return result;
}

}  // namespace stretto::preload
