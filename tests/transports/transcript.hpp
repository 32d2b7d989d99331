#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <string>
#include <system_error>

namespace test {

/// What forked ranks write to standard error. Make it before they fork.
class Transcript {
 public:
  Transcript() : file_(memfd_create("transcript", 0)) {
    if (fcntl(file_, F_SETFL, O_APPEND) != 0)
      throw std::system_error(errno, std::generic_category(), "making a transcript");
  }
  Transcript(const Transcript&) = delete;
  Transcript& operator=(const Transcript&) = delete;
  ~Transcript() { close(file_); }

  /// Each rank calls it.
  void record() const { dup2(file_, STDERR_FILENO); }

  [[nodiscard]] std::string text() const {
    std::string text(1 << 16, '\0');
    text.resize(std::max<ssize_t>(pread(file_, text.data(), text.size(), 0), 0));
    return text;
  }
  [[nodiscard]] bool holds(std::string_view words) const {
    return text().find(words) != std::string::npos;
  }

 private:
  int file_;
};

}  // namespace test
