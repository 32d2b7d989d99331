#pragma once

#include <string>

namespace stretto::detail {

/// For its lifetime, keeps this thread's UCX errors about connections out of the program's output.
///
/// UCX logs an error for every refused connection. But one to a rank that has finished is normal,
/// and the library reports the others itself, with the rank. Nothing is kept out once
/// UCX_LOG_LEVEL asks for more than warnings.
class QuietLog {
 public:
  QuietLog();
  QuietLog(const QuietLog&) = delete;
  QuietLog& operator=(const QuietLog&) = delete;
  ~QuietLog();

  /// The last line that was kept out on this thread, if any. It is returned once.
  static std::string take_last_line();
};

}  // namespace stretto::detail
