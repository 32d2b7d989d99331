#pragma once

#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <string>
#include <system_error>

namespace stretto {

/// A file that appears whole or not at all. A pipe or a device is written as it is.
class OutputFile {
 public:
  explicit OutputFile(const std::filesystem::path& path) : path_(path) {
    namespace fs = std::filesystem;
    if (fs::is_directory(path)) refuse(EISDIR);
    if (!fs::is_other(path)) {
      target_ = fs::weakly_canonical(path);
      draft_ = target_.string().append(".").append(std::to_string(getpid())).append(".tmp");
    }
    stream_.open(draft_.empty() ? path : draft_, std::ios::binary);
    if (!stream_) refuse(errno);
  }
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile() {
    std::error_code ignored;
    if (!draft_.empty()) std::filesystem::remove(draft_, ignored);
  }

  /// Refuses a bad path before long work, and leaves no draft for a killed run to abandon.
  static void check(const std::filesystem::path& path) {
    if (!std::filesystem::is_other(path)) const OutputFile trial(path);
  }

  [[nodiscard]] std::ostream& stream() { return stream_; }

  /// Puts what was written in the place of any earlier file.
  void commit() {
    stream_.close();
    if (!stream_) refuse(errno);
    if (!draft_.empty()) std::filesystem::rename(draft_, target_);
    draft_.clear();
  }

 private:
  [[noreturn]] void refuse(int error) const {
    throw std::system_error(error, std::generic_category(), "cannot write " + path_.string());
  }

  std::filesystem::path path_;
  std::filesystem::path target_;
  std::filesystem::path draft_;
  std::ofstream stream_;
};

}  // namespace stretto
