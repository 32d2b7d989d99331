// The functions that make communicators.
#include <fmt/ranges.h>

#include <algorithm>
#include <cstddef>

#include "bindings/nccl/group.hpp"
#include "bindings/nccl/listener.hpp"
#include "stretto/device.hpp"
#include "support/variables.hpp"

using namespace stretto::nccl;

namespace {

/// All else in a config is tuning for NCCL's own kernels and networks.
bool asks_to_block(const ncclConfig_t* config) {
  if (config == nullptr) return true;
  check_initialised(*config, "the config", offsetof(ncclConfig_t, blocking) + sizeof(int));
  if (config->blocking != 0 && config->blocking != 1 && config->blocking != NCCL_CONFIG_UNDEF_INT)
    reject("the config's blocking is {}, not 0 or 1", config->blocking);
  return config->blocking != 0;
}

/// The place for a new handle, which stays null if the call fails.
ncclComm_t* cleared(ncclComm_t* result) {
  required(result, "the place for the communicator") = nullptr;
  return result;
}

ncclUniqueId open_unique_id() {
  if (!stretto::detail::variable("NCCL_COMM_ID").empty())
    throw Refusal("NCCL_COMM_ID is not supported, since an id made from it holds no secret");
  const Venue venue;
  open_listener(venue.invitation);
  return to_id(venue.invitation);
}

Creation creation_from_id(ncclComm_t* result, const ncclUniqueId& id, int rank, int size,
                          int device) {
  if (rank < 0 || rank >= size) reject("rank {} is not among {} ranks", rank, size);
  return {result, device, [invitation = from_id(id), rank, size](StartUp& start_up) {
            return join(invitation, rank, size, start_up.is_aborted());
          }};
}

ncclResult_t init_rank(const char* function, ncclComm_t* comm, int size, const ncclUniqueId* id,
                       int rank, const ncclConfig_t* config, int id_count = 1) {
  return result_in_group(function, [&](Group& group) {
    cleared(comm);
    Creation creation =
        creation_from_id(comm, required(id, "the id"), rank, size, stretto::current_device());
    for (int spare = 1 + rank; spare < id_count; spare += size) {
      creation.connect = [connect = creation.connect,
                          unused = from_id(id[spare])](StartUp& start_up) {
        Comm made = connect(start_up);
        dismiss(unused, start_up.is_aborted());
        return made;
      };
    }
    creation.is_blocking = asks_to_block(config);
    return group.add(std::move(creation));
  });
}

/// Sorted.
std::vector<int> checked_exclusions(const Rank& parent, const int* excluded, int count) {
  if (count <= 0) reject("{} ranks are to be excluded, but there must be some", count);
  std::vector<int> ranks(&required(excluded, "the list of ranks"), excluded + count);
  std::ranges::sort(ranks);
  for (const int rank : ranks) {
    if (rank < 0 || rank >= parent.size())
      reject("excluded rank {} is not in 0..{}", rank, parent.size() - 1);
    if (rank == parent.rank()) reject("rank {} is excluded, and so must not call", rank);
  }
  if (const auto twice = std::ranges::adjacent_find(ranks); twice != ranks.end())
    reject("rank {} is excluded twice", *twice);
  return ranks;
}

/// The excluded ranks take no part, and may be dead, hung or still using the parent. So the others
/// meet afresh, at the port that the lowest of them has kept for this.
Rank::Connect connect_without(const std::shared_ptr<Rank>& parent,
                              const std::vector<int>& excluded) {
  int lowest = 0;
  while (std::ranges::binary_search(excluded, lowest)) ++lowest;
  Invitation invitation = parent->invitation_of(lowest);
  // A rank that comes early for the next shrink must not get into this one.
  invitation.secret[0] ^= std::hash<std::string>{}(fmt::format("{}", fmt::join(excluded, ",")));
  const auto below = std::ranges::lower_bound(excluded, parent->rank()) - excluded.begin();
  return [parent, invitation, rank = parent->rank() - static_cast<int>(below),
          size = parent->size() - static_cast<int>(excluded.size())](StartUp& start_up) {
    if (rank == 0) open_listener(invitation);
    return join(invitation, rank, size, start_up.is_aborted());
  };
}

/// Only one of the ranks that a communicator already has need know the id.
Invitation spread_invitation(StartUp& start_up, const Rank& parent, const Invitation& own) {
  std::vector<Invitation> all(parent.size());
  start_up.use(parent.host(), [&] {
    check(
        stretto_all_gather(parent.host(), &own, all.data(), 1, STRETTO_BYTES(sizeof own), nullptr));
  });
  const auto known = std::ranges::find(all, Invitation::current_format, &Invitation::format);
  if (known == all.end()) reject("no rank of the communicator gave the unique id");
  return *known;
}

}  // namespace

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  return result_of(__func__, [&] {
    ncclUniqueId& result = required(id, "the place for the id");
    result = open_unique_id();
  });
}

ncclResult_t ncclCommGetUniqueId(ncclComm_t comm, ncclUniqueId* id) {
  return result_of(__func__, [&] {
    ready_rank_of(comm);
    return ncclGetUniqueId(id);
  });
}

ncclResult_t ncclSetEncryption(const ncclEncryptionConfig_t* config) {
  return result_of(__func__, [&] {
    check_initialised(required(config, "the config"), "the config");
    if (config->mode != NCCL_ENCRYPTION_MODE_NONE) throw Refusal("encryption is not supported");
  });
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
  return init_rank(__func__, comm, size, &id, rank, nullptr);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    const ncclConfig_t* config) {
  return init_rank(__func__, comm, size, &id, rank, config);
}

// The first id's listener serves all ranks, which then close the others.
ncclResult_t ncclCommInitRankScalable(ncclComm_t* comm, int size, int rank, int id_count,
                                      const ncclUniqueId* ids, const ncclConfig_t* config) {
  return init_rank(__func__, comm, size, id_count > 0 ? ids : nullptr, rank, config, id_count);
}

ncclResult_t ncclCommInitAll(ncclComm_t* comms, int size, const int* devices) {
  return result_of(__func__, [&] {
    if (size < 1) reject("there must be at least one device, not {}", size);
    std::fill_n(cleared(comms), size, nullptr);
    const ncclUniqueId id = open_unique_id();
    Group& group = Group::of_this_thread();
    group.start();
    try {
      for (int rank = 0; rank < size; ++rank) {
        const int device = devices != nullptr ? devices[rank] : rank;
        group.add(creation_from_id(comms + rank, id, rank, size, device));
      }
    } catch (...) {
      group.spoil();
    }
    return group.end();
  });
}

// Split, shrink and grow always block. NCCL lets a non-blocking call succeed at once.

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* part,
                           const ncclConfig_t* config) {
  return result_in_group(__func__, [&](Group& group) {
    cleared(part);
    asks_to_block(config);
    if (color < 0 && color != NCCL_SPLIT_NOCOLOR) reject("color {} is negative", color);
    const std::shared_ptr<Rank> parent = ready_rank_of(comm);
    const auto connect = [parent, color, key](StartUp& start_up) {
      stretto_comm* made = nullptr;
      start_up.use(parent->host(),
                   [&] { check(stretto_split(parent->host(), color, key, &made)); });
      return Comm(made);
    };
    return group.add({color >= 0 ? part : nullptr, parent->device(), connect, parent.get()});
  });
}

ncclResult_t ncclCommShrink(ncclComm_t comm, const int* excluded, int excluded_count,
                            ncclComm_t* shrunk, const ncclConfig_t* config, int flags) {
  return result_in_group(__func__, [&](Group& group) {
    cleared(shrunk);
    asks_to_block(config);
    if ((flags & ~NCCL_SHRINK_ABORT) != 0) reject("flags {:#x} are unknown", flags);
    const std::shared_ptr<Rank> parent = ready_rank_of(comm);
    const auto ranks = checked_exclusions(*parent, excluded, excluded_count);
    if (flags == NCCL_SHRINK_ABORT) parent->revoke("ncclCommShrink");
    return group.add({shrunk, parent->device(), connect_without(parent, ranks), parent.get()});
  });
}

ncclResult_t ncclCommGrow(ncclComm_t comm, int size, const ncclUniqueId* id, int rank,
                          ncclComm_t* grown, const ncclConfig_t* config) {
  if (comm == nullptr) return init_rank(__func__, grown, size, id, rank, config);
  return result_in_group(__func__, [&](Group& group) {
    cleared(grown);
    asks_to_block(config);
    const std::shared_ptr<Rank> parent = ready_rank_of(comm);
    if (rank != -1) reject("rank is {}, but one that has a communicator must give -1", rank);
    if (size <= parent->size()) reject("{} ranks cannot grow to {}", parent->size(), size);
    const Invitation own = id != nullptr ? from_id(*id) : Invitation{};
    const auto connect = [parent, own, size](StartUp& start_up) {
      const Invitation invitation = spread_invitation(start_up, *parent, own);
      return join(invitation, parent->rank(), size, start_up.is_aborted());
    };
    return group.add({grown, parent->device(), connect, parent.get()});
  });
}
