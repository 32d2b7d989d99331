#pragma once

#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <string>
#include <system_error>

namespace stretto {

/// A file that appears whole or not at all. A pipe, a device or a descriptor is added to.
class OutputFile {
 public:
  explicit OutputFile(const std::filesystem::path& path) : path_(path) {
    namespace fs = std::filesystem;
    if (fs::is_directory(path)) refuse(EISDIR);
    if (is_standard_output(path)) return;
    if (!is_stream(path)) {
      target_ = fs::weakly_canonical(path);
      draft_ = target_.string().append(".").append(std::to_string(getpid())).append(".tmp");
    }
    file_.open(draft_.empty() ? path : draft_, draft_.empty() ? std::ios::app : std::ios::out);
    if (!file_) refuse(errno);
    if (std::error_code unsupported; fs::exists(target_))
      fs::permissions(draft_, fs::status(target_).permissions(), unsupported);
  }
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile() {
    std::error_code ignored;
    if (!draft_.empty()) std::filesystem::remove(draft_, ignored);
  }

  static bool is_standard_output(const std::filesystem::path& path) {
    return path == "/dev/stdout";
  }

  /// A descriptor may stand for a regular file, which is not ours to replace.
  static bool is_stream(const std::filesystem::path& path) {
    const std::filesystem::path folder = path.parent_path();
    return std::filesystem::is_other(path) || folder == "/dev" || folder == "/dev/fd" ||
           folder == "/proc/self/fd";
  }

  /// Refuses a bad path before long work, and leaves no draft for a killed run to abandon.
  static void check(const std::filesystem::path& path) {
    if (!is_stream(path)) const OutputFile trial(path);
  }

  [[nodiscard]] std::ostream& stream() { return is_standard_output(path_) ? std::cout : file_; }

  /// Puts what was written in the place of any earlier file.
  void commit() {
    if (file_.is_open()) file_.close();
    if (!file_ || (is_standard_output(path_) && !std::cout.flush())) refuse(errno);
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
  std::ofstream file_;
};

}  // namespace stretto
