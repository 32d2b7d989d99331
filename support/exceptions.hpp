#pragma once

#include <exception>

#include "stretto/error.hpp"

namespace stretto::detail {

/// Anything that is not already an Error counts as a failure of the system.
inline Error as_error(const std::exception_ptr& exception) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    return error;
  } catch (const std::exception& error) {
    return {ErrorCode::system, error.what()};
  } catch (...) {
    return {ErrorCode::system, "an exception that is not a std::exception"};
  }
}

}  // namespace stretto::detail
