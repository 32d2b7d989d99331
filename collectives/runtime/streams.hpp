#pragma once

#include <deque>
#include <map>

#include "collectives/runtime/operation.hpp"
#include "support/intrusive.hpp"

namespace stretto::detail {

/// One rank's streams. A put is received without being asked for while its stream has room, and
/// otherwise waits like any unexpected message.
class Streams {
 public:
  explicit Streams(Group& group) : group_(group) {}

  void arrived(const Arrival& put);
  /// Fills a transfer from the stream that its tag names, after those that asked earlier.
  void pull(Transfer& transfer);
  bool advance();
  [[nodiscard]] bool has_work() const { return has_work_; }
  void clear();

 private:
  struct Segment {
    Scratch bytes;
    Transfer receive;
    std::size_t pulled = 0;
  };

  struct Stream {
    Queue<Arrival> waiting;
    std::deque<Segment> segments;
    std::size_t held_bytes = 0;
    Queue<Transfer> pulls;
    std::size_t filled = 0;  // of the first pull
  };

  bool admit(Stream& stream);
  bool serve(Stream& stream);

  Group& group_;
  std::map<int, Stream> streams_;
  bool has_work_ = false;
};

}  // namespace stretto::detail
