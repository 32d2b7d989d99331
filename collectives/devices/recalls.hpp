// How a process gets its GPU memory back from the processes that have mapped it.
//
// A mapping keeps its memory, and freeing mapped memory is undefined. But the process that has
// mapped it may be anywhere, and may never call the library again. So it first connects to the
// owner's socket, and leaves a thread asleep there, which unmaps what the owner *recalls*.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <thread>
#include <vector>

#include "support/file_descriptor.hpp"

namespace stretto::detail {

/// The owner's end. It needs no thread, since connections wait in the socket's queue.
class Recaller {
 public:
  /// Throws if there is no socket to be had.
  Recaller();

  /// False if some process, perhaps a stopped one, has not answered within a second.
  bool recall(std::uint64_t allocation);

 private:
  FileDescriptor listener_;
  std::vector<FileDescriptor> borrowers_;
};

/// The other end.
class RecallListener {
 public:
  /// Given nothing once the owner has ended, or this object is ending.
  using Unmap = std::function<void(std::optional<std::uint64_t> allocation)>;

  /// Throws if the owner, a process_id, cannot be reached.
  RecallListener(std::uint64_t owner, Unmap unmap);
  RecallListener(const RecallListener&) = delete;
  RecallListener& operator=(const RecallListener&) = delete;
  ~RecallListener();

 private:
  FileDescriptor socket_;
  std::thread thread_;
};

}  // namespace stretto::detail
