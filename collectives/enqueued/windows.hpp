// The memory through which a DeviceCommunicator's ranks exchange, and the choice of how they meet.
#pragma once

#include <memory>
#include <vector>

#include "collectives/enqueued/panels.hpp"

namespace stretto::detail::enqueued {

/// The length of every piece but a block's last is a multiple of this.
inline constexpr std::size_t piece_grain = std::size_t{16} << 10;

struct Seat;

struct Windows {
  /// Collective.
  Windows(Communicator& comm, int own_device, bool is_on_one_host);

  /// Waits for the device, and so for all that may still use the rest.
  void free_counters() { counters.reset(); }

  [[nodiscard]] char* inbox(int peer) const {
    return static_cast<char*>(own.get()) + peer * lane_stride;
  }

  int device;
  Runtime::Card card;
  /// The same on all ranks, and on no other communicator.
  std::pair<std::uint64_t, std::uint64_t> name;
  Method method = Method::host;
  /// Whether all ranks share the card, and whether they share its address space too.
  bool is_on_one_device = false;
  bool can_lend = false;
  /// Whether other processes map `own`.
  bool is_exported = false;
  int most_blocks = 0;
  /// The most that a slot holds, or with `streams` that all of a round's slots hold together.
  std::size_t piece_bytes = 0;
  std::size_t half_bytes = 0;  // of the depot
  std::size_t slot_stride = 0;
  std::size_t lane_stride = 0;

  std::optional<Panels> panels;
  std::shared_ptr<Panel> panel;
  std::shared_ptr<void> panel_on_device;
  std::shared_ptr<void> counters;
  std::shared_ptr<void> own;
  std::vector<std::shared_ptr<void>> others;  // only to keep them
  std::vector<char*> outboxes;                // by rank
  std::shared_ptr<void> stream;               // for the library's own work

 private:
  void lay_out_lanes(std::size_t most_bytes, const std::vector<Seat>& seats);
  void lay_out_depot(std::size_t most_bytes, const std::vector<Seat>& seats);
  bool share_on_devices(Communicator& comm, const std::vector<Seat>& seats);
  void use_host(const Communicator& comm, const std::vector<Seat>& seats);
  void clear(void* memory, std::size_t bytes) const;
};

}  // namespace stretto::detail::enqueued
