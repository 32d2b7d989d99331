#pragma once

#include <memory>
#include <vector>

#include "stretto/transport.h"
#include "support/intrusive.hpp"
#include "support/transport_table.hpp"
#include "transports/common/inbox.hpp"
#include "transports/common/rendezvous.hpp"
#include "transports/common/shared_memory.hpp"
#include "transports/common/team_memory.hpp"

namespace stretto::detail {

/// One rank's end of the threads or shm transport. A *rank* counts the whole roster, and an
/// *index* the ranks of this island.
class SharedEndpoint {
 public:
  SharedEndpoint(const stretto_host& host, int rank, std::unique_ptr<SharedMemory> memory);

  stretto_result send(int rank, const stretto_envelope* envelope, const void* data,
                      std::size_t bytes, int eager, void* transfer);
  stretto_result receive(void* offer, void* data, void* transfer) {
    return rendezvous_.accept(offer, data, transfer);
  }
  stretto_result progress();
  void cancel(void* transfer) noexcept;
  void leave() noexcept;
  void check_peers() noexcept;
  int island(int rank) noexcept { return memory_->islands()[rank]; }
  void arm() noexcept { control_.arm(index_); }
  void sleep(std::int64_t nanoseconds) noexcept { control_.sleep(index_, nanoseconds); }
  void* allocate(std::size_t bytes) noexcept;
  void release(void* memory, std::size_t bytes) noexcept;
  stretto_result team_open(const stretto_roster* roster, const int* members, void** team);

  [[nodiscard]] const stretto_host& host() const { return host_; }
  [[nodiscard]] int index_of(int rank) const;

 private:
  /// A message that found the peer's inbox full.
  struct Waiting {
    Waiting* next = nullptr;
    stretto_envelope envelope{};
    const void* data = nullptr;
    std::size_t bytes = 0;
    Offer offer{};  // used if its serial is not 0
    void* transfer = nullptr;
  };

  enum class Presence : std::uint8_t { here, left, died };

  /// A loss is reported once the messages that came before it have been.
  struct Loss {
    int index;
    std::uint64_t last_ticket;
  };

  bool try_send(int index, const Waiting& message);
  bool flush_backlog();
  bool read_inbox();
  void notice_departures();
  void notice_loss(int index, Presence presence);
  bool report_losses();

  const stretto_host& host_;
  std::unique_ptr<SharedMemory> memory_;
  std::vector<int> ranks_;  // by index
  int index_;
  Control control_;
  Inbox inbox_;
  Rendezvous rendezvous_;
  TeamMemory team_memory_;

  Pool<Waiting> waiting_;
  std::vector<Queue<Waiting>> backlog_;  // by index
  std::vector<int> backlogged_;

  std::vector<Presence> presence_;  // by index
  std::vector<Loss> losses_;
  std::uint32_t departures_seen_ = 0;
  bool any_died_ = false;
};

stretto_transport shared_table(const char* name, decltype(stretto_transport::open) open);

/// The table of a transport that is a SharedEndpoint over its own kind of SharedMemory.
template <class Memory>
stretto_transport shared_table(const char* name) {
  return shared_table(name, [](const stretto_host* host, const stretto_roster* roster, void** end) {
    return explaining(*host, [&] {
      *end = new SharedEndpoint(*host, roster->rank, std::make_unique<Memory>(*roster));
      return STRETTO_DONE;
    });
  });
}

}  // namespace stretto::detail
