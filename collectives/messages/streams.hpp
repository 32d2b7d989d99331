#pragma once

#include <deque>
#include <map>

#include "collectives/health/monitor.hpp"
#include "support/bytes.hpp"

namespace stretto::detail {

/// One rank's streams. A put is received without being asked for while its stream has room, and
/// otherwise waits like any unexpected message. Every method needs the fabric's lock.
class Streams final : public Task, private TransferOwner {
 public:
  explicit Streams(Monitor& monitor) : monitor_(monitor), fabric_(monitor.fabric()) {}

  void arrived(const Arrival& put);
  /// Fills a transfer from the stream that its tag names, after those that asked earlier.
  void pull(Transfer& transfer);
  /// Does nothing unless the transfer is a pull.
  void withdraw(Transfer& transfer);
  bool take_turn(Lock& lock, unsigned patience) override;
  /// Drops what the streams hold.
  void close();

 private:
  struct Segment {
    Scratch bytes;
    Transfer receive;
    std::size_t pulled = 0;
  };

  struct Stream {
    List<KeptArrival> waiting;
    std::deque<Segment> segments;
    std::size_t held_bytes = 0;
    List<Transfer> pulls;
    std::size_t filled = 0;  // of the first pull
  };

  void matched(const Arrival& /*arrival*/, Transfer& /*receive*/) override {}
  void transfer_ended() override { fabric_.tasks().wake(*this); }
  bool admit(Stream& stream);
  static bool serve(Stream& stream);

  Monitor& monitor_;
  Fabric& fabric_;
  std::map<int, Stream> streams_;
};

}  // namespace stretto::detail
