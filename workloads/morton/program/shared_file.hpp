#pragma once

#include <filesystem>
#include <list>
#include <optional>
#include <set>
#include <string>

#include "support/output_file.hpp"
#include "workloads/morton/context.hpp"

namespace morton {

/// A file that rank 0 writes for all, a piece at a time. So only that rank needs the file system,
/// and the file may be a pipe.
class SharedFile {
 public:
  SharedFile(Context& context, const std::filesystem::path& path) : context_(context) {
    if (context.rank() == 0) file_.emplace(path);
  }

  /// Rank 0's bytes. The other ranks' are ignored.
  void write(std::string_view bytes) {
    if (file_) file_->stream() << bytes;
  }

  /// Collective: every rank's `count` items, in rank order. `append(i, bytes)` adds item i.
  template <class Append>
  void write_each(std::size_t count, const Append& append) {
    std::string piece;
    for (std::size_t i = 0; i < count;) {
      context_.on_progress("write", 0);
      for (piece.clear(); i < count && piece.size() < piece_bytes; ++i) append(i, piece);
      pass_on(piece);
    }
    if (file_) {
      receive_pieces();
    } else {
      pass_on({});
    }
  }

  /// Throws if anything could not be written.
  void flush() {
    if (file_ && !file_->stream().flush()) commit();  // which names the cause
  }

  void commit() {
    if (file_) file_->commit();
  }

 private:
  static constexpr std::size_t piece_bytes = 1 << 20;

  void pass_on(std::string_view piece) {
    if (file_) return write(piece);
    context_.communicate([&](auto& comm) { comm.send(piece, 0); });
  }

  /// An empty piece is a rank's last.
  void receive_pieces() {
    std::string piece;
    for (int rank = 1; rank < context_.size(); rank += piece.empty() ? 1 : 0) {
      context_.on_progress("write", 0);
      context_.communicate([&](stretto::Communicator& comm) {
        piece.resize(comm.probe<char>(rank, 0).count);
        comm.recv(piece, rank);
      });
      write(piece);
    }
  }

  Context& context_;
  std::optional<stretto::OutputFile> file_;
};

/// Files that replace earlier ones only once all are written. Every call is collective.
class SharedFiles {
 public:
  SharedFiles(Context& context, const std::filesystem::path& input) : context_(context) {
    if (!input.empty()) context.together([&] { claim(input); });
  }
  SharedFiles(const SharedFiles&) = delete;
  SharedFiles& operator=(const SharedFiles&) = delete;
  ~SharedFiles() {
    files_.clear();
    std::error_code kept_if_filled;
    if (!new_folder_.empty()) std::filesystem::remove(new_folder_, kept_if_filled);
  }

  void make_folder(const std::filesystem::path& path) {
    context_.together([&] {
      std::error_code error;
      if (context_.rank() == 0 && std::filesystem::create_directory(path, error))
        new_folder_ = path;
      if (error) throw std::system_error(error, "cannot make the folder " + path.string());
    });
  }

  /// Fails if `open` would, but leaves a pipe unopened.
  void check(const std::filesystem::path& path) {
    context_.together([&] {
      claim(path);
      if (context_.rank() == 0) stretto::OutputFile::check(path);
    });
  }

  SharedFile& open(const std::filesystem::path& path) {
    context_.together([&] {
      claim(path);
      files_.emplace_back(context_, path);
    });
    return files_.back();
  }

  void commit() {
    context_.together([&] {
      for (SharedFile& file : files_) file.flush();
      for (SharedFile& file : files_) file.commit();
    });
  }

 private:
  void claim(const std::filesystem::path& path) {
    namespace fs = std::filesystem;
    if (context_.rank() != 0 || stretto::OutputFile::is_stream(path)) return;
    if (taken_.insert(fs::weakly_canonical(fs::absolute(path))).second) return;
    throw std::runtime_error("cannot write " + path.string() +
                             ": it is the input, or another output");
  }

  Context& context_;
  std::set<std::filesystem::path> taken_;
  std::filesystem::path new_folder_;
  std::list<SharedFile> files_;
};

}  // namespace morton
