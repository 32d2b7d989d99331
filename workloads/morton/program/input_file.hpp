#pragma once

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <stdexcept>
#include <string>
#include <system_error>

namespace morton {

/// Any number of threads may read it at once.
class InputFile {
 public:
  explicit InputFile(std::string path) : path_(std::move(path)) {
    struct stat status{};
    if (stat(path_.c_str(), &status) != 0) fail_by_errno();
    if (!S_ISREG(status.st_mode)) fail("it must be a regular file, since each rank reads a part");
    size_ = status.st_size;
    file_.reset(std::fopen(path_.c_str(), "re"));
    if (file_ == nullptr) fail_by_errno();
  }

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::uint64_t size() const { return size_; }

  /// Shorter than `count` only at the end of the file.
  [[nodiscard]] std::string read(std::uint64_t offset, std::size_t count) const {
    std::string bytes(std::min<std::uint64_t>(count, size_ - std::min(offset, size_)), '\0');
    for (std::size_t done = 0; done < bytes.size();) {
      const ssize_t got = pread(fileno(file_.get()), bytes.data() + done, bytes.size() - done,
                                static_cast<off_t>(offset + done));
      if (got < 0) fail_by_errno();
      if (got == 0) fail("it shrank while it was being read");
      done += got;
    }
    return bytes;
  }

  [[noreturn]] void fail(std::string_view problem) const {
    throw std::runtime_error(fmt::format("{}: {}", path_, problem));
  }
  [[noreturn]] void fail_at(std::uint64_t line, std::string_view problem) const {
    throw std::runtime_error(fmt::format("{}:{}: {}", path_, line, problem));
  }

  /// Runs `work`, and adds the file and the line to what it refuses.
  template <class Work>
  auto at_line(std::uint64_t line, const Work& work) const try {
    return work();
  } catch (const std::invalid_argument& problem) {
    fail_at(line, problem.what());
  }

 private:
  struct Close {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  [[noreturn]] void fail_by_errno() const { fail(std::generic_category().message(errno)); }

  std::string path_;
  std::unique_ptr<std::FILE, Close> file_;
  std::uint64_t size_ = 0;
};

}  // namespace morton
