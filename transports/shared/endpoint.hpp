#pragma once

#include <memory>
#include <vector>

#include "stretto/transport.h"
#include "support/intrusive.hpp"
#include "support/transport_table.hpp"
#include "transports/shared/messages/inbox.hpp"
#include "transports/shared/messages/parcels.hpp"
#include "transports/shared/messages/rendezvous.hpp"
#include "transports/shared/messages/spill.hpp"
#include "transports/shared/shared_memory.hpp"
#include "transports/shared/team/workspace.hpp"

namespace stretto::detail {

/// One rank's end of the threads or shm transport. A *rank* counts the whole roster, and an
/// *index* the ranks of this island.
class SharedEndpoint {
 public:
  /// Collective over the roster.
  SharedEndpoint(const stretto_host& host, const stretto_roster& roster,
                 std::unique_ptr<SharedMemory> memory);

  stretto_result send(int rank, const stretto_envelope* envelope, const void* data,
                      std::size_t bytes, int eager, void* transfer);
  stretto_result try_send(int rank, const stretto_envelope* envelope, const void* data,
                          std::size_t bytes);
  stretto_result receive(void* offer, void* data, void* transfer) {
    return rendezvous_.accept(offer, data, transfer);
  }
  stretto_result progress();
  void cancel(void* transfer) noexcept;
  void leave() noexcept;
  void check_peers() noexcept;
  int island(int rank) noexcept { return memory_->islands()[rank]; }
  void arm() noexcept { control_.arm(index_); }
  void sleep(std::int64_t nanoseconds) noexcept;
  void* allocate(std::size_t bytes) noexcept;
  void release(void* memory, std::size_t bytes) noexcept;
  stretto_result team_open(const stretto_roster* roster, const int* members, void** team);

  [[nodiscard]] const stretto_host& host() const { return host_; }

 private:
  /// A message that found the peer's inbox full, and no memory for a spill.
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

  bool post(int index, const stretto_envelope& envelope, const void* payload, std::size_t bytes,
            bool is_offer);
  bool post(int index, const Waiting& message);
  bool post_parcel(int index, const stretto_envelope& envelope, const void* data,
                   std::size_t bytes);
  bool flush_backlog();
  void deliver(const Label& label, const void* payload);
  void deliver_from_elsewhere(const Label& label, const void* payload);
  bool do_rarer_work();
  [[nodiscard]] bool is_peer_waking_elsewhere(int cpu) const;
  void notice_departures();
  void notice_loss(int index, Presence presence);
  bool report_losses();

  const stretto_host& host_;
  std::unique_ptr<SharedMemory> memory_;
  std::vector<int> ranks_;    // by index
  std::vector<int> indices_;  // by rank
  int index_;
  Control control_;
  bool claims_pages_;  // set if this rank stays on one of several NUMA nodes
  InboxWriter inbox_writer_;
  InboxReader inbox_reader_;
  SpillWriter spill_writer_;
  SpillReader spill_reader_;
  Parcels parcels_;
  Rendezvous rendezvous_;
  BlockPool blocks_;
  WorkspacePool workspaces_;  // which may hold blocks

  Pool<Waiting> waiting_;
  std::vector<Queue<Waiting>> backlog_;  // by index
  std::vector<int> backlogged_;

  std::vector<Presence> presence_;  // by index
  std::vector<Loss> losses_;
  std::uint32_t departures_seen_ = 0;
  int last_checked_ = index_;
};

stretto_transport shared_table(const char* name, decltype(stretto_transport::open) open);

/// The table of a transport that is a SharedEndpoint over its own kind of SharedMemory.
template <class Memory>
stretto_transport shared_table(const char* name) {
  return shared_table(name, [](const stretto_host* host, const stretto_roster* roster, void** end) {
    return explaining(*host, [&] {
      *end = new SharedEndpoint(*host, *roster, std::make_unique<Memory>(*roster));
      return STRETTO_DONE;
    });
  });
}

}  // namespace stretto::detail
