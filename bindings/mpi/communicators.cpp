#include "bindings/mpi/communicators.hpp"

#include <algorithm>
#include <mutex>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "bindings/mpi/entry.hpp"
#include "bindings/mpi/inquiries.hpp"
#include "bindings/mpi/memory.hpp"
#include "bindings/mpi/pairwise.hpp"
#include "bindings/mpi/process.hpp"
#include "bindings/mpi/serve.hpp"
#include "support/variables.hpp"

namespace stretto::preload {
namespace {

struct Communicators {
  int key = 0;
  std::mutex mutex;
  std::unordered_map<Communicator*, std::shared_ptr<Communicator>> live;
  /// MPICH may delete an attribute from within any call, even one that Stretto is making under its
  /// locks. So the Stretto communicator waits here to be freed.
  std::vector<std::shared_ptr<Communicator>> freed;
};

/// Never destroyed, since a program may finalize MPI from a static object's destructor.
Communicators& communicators() {
  static auto* const all = new Communicators;
  return *all;
}

thread_local const MPI_Comm* being_freed = nullptr;

int on_free(MPI_Comm /*comm*/, int /*key*/, void* value, void* /*state*/) {
  Communicators& all = communicators();
  const std::scoped_lock lock(all.mutex);
  generation.fetch_add(1);
  if (auto node = all.live.extract(static_cast<Communicator*>(value))) {
    node.mapped()->handle = MPI_COMM_WORLD;
    if (node.mapped()->copy_of != nullptr) --*node.mapped()->copy_of;
    all.freed.push_back(std::move(node.mapped()));
  }
  return MPI_SUCCESS;
}

void release_freed() {
  std::vector<std::shared_ptr<Communicator>> freed;  // destroyed without the lock
  const std::scoped_lock lock(communicators().mutex);
  freed.swap(communicators().freed);
}

/// The ranks in `other` of `count` ranks of `comm`, from `first` on.
std::vector<int> translate_ranks(MPI_Comm comm, int first, int count, MPI_Comm other) {
  MPI_Group group{};
  MPI_Group other_group{};
  check(PMPI_Comm_group(comm, &group), "MPI_Comm_group");
  check(PMPI_Comm_group(other, &other_group), "MPI_Comm_group");
  std::vector<int> ranks(count);
  std::vector<int> other_ranks(count);
  std::iota(ranks.begin(), ranks.end(), first);
  check(PMPI_Group_translate_ranks(group, count, ranks.data(), other_group, other_ranks.data()),
        "MPI_Group_translate_ranks");
  check(PMPI_Group_free(&group), "MPI_Group_free");
  check(PMPI_Group_free(&other_group), "MPI_Group_free");
  return other_ranks;
}

/// Involves no other rank.
Communicator& record(MPI_Comm handle) {
  const auto comm = std::make_shared<Communicator>();
  comm->handle = handle;
  int joins_two_groups = 0;
  check(PMPI_Comm_test_inter(handle, &joins_two_groups), "MPI_Comm_test_inter");
  check(PMPI_Comm_rank(handle, &comm->channel.rank), "MPI_Comm_rank");
  check(PMPI_Comm_size(handle, &comm->channel.size), "MPI_Comm_size");
  if (comm->channel.size == 1) comm->fate = Fate::one_rank;
  if (joins_two_groups != 0) comm->fate = Fate::two_groups;
  check(PMPI_Comm_set_attr(handle, communicators().key, comm.get()), "MPI_Comm_set_attr");
  const std::scoped_lock lock(communicators().mutex);
  communicators().live.emplace(comm.get(), comm);
  return *comm;
}

Communicator& recorded(MPI_Comm handle) {
  Communicator* comm = nullptr;
  int is_set = 0;
  check(PMPI_Comm_get_attr(handle, communicators().key, &comm, &is_set), "MPI_Comm_get_attr");
  return is_set != 0 ? *comm : record(handle);
}

void open_channel(Communicator& comm, stretto_comm* opened) {
  comm.channel.comm.reset(opened);
  comm.fate = Fate::served;
  comm.quick_kinds = wants_summary ? 0 : ~process.skipped.kinds[blocking];
}

/// The host MPI's progress cannot wake a sleeper, so the thread stays awake, as it would in there.
int while_waiting(void* /*context*/) {
  advance_host_mpi();
  PairWait::tend();
  return 1;
}

/// `create` takes the options and a place for the result. It fails on all ranks alike.
template <class Create>
void create_channel(Communicator& comm, Create create) {
  stretto_options options{};
  // What UCX has yet to send would stay unsent while the program waits inside MPI.
  if (detail::variable("STRETTO_TRANSPORT", "auto") == "auto") options.transport = "shm+mpi";
  if (detail::variable("STRETTO_TIMEOUT").empty()) options.timeout = "0";
  options.progress_thread = "0";
  options.while_waiting = while_waiting;
  stretto_comm* created = nullptr;
  const int status = create(&options, &created);
  // Unless a setting is at fault, the program can go on.
  if (status == STRETTO_SYSTEM || (status == STRETTO_UNAVAILABLE && options.transport != nullptr)) {
    comm.fate = Fate::no_resources;
    static std::atomic_flag has_warned;
    if (comm.channel.rank == 0 && !has_warned.test_and_set()) {
      warn(std::string("a communicator is left to the host MPI: ") + stretto_last_error());
    }
    return;
  }
  check(status);
  open_channel(comm, created);
}

/// Blocking, because Open MPI confuses a non-blocking one with those of a pending MPI_Comm_idup.
int all_gather_on(const void* mine, void* all, std::size_t bytes, void* comm) {
  const int count = static_cast<int>(bytes);
  return PMPI_Allgather(mine, count, MPI_BYTE, all, count, MPI_BYTE,
                        static_cast<Communicator*>(comm)->handle);
}

/// Null unless the program has just freed a copy of `original`, and nothing is pending on that.
std::shared_ptr<Communicator> take_freed_copy(const Communicator& original) {
  const std::scoped_lock lock(communicators().mutex);
  std::vector<std::shared_ptr<Communicator>>& freed = communicators().freed;
  const auto found = std::ranges::find_if(freed, [&](const std::shared_ptr<Communicator>& comm) {
    return comm.use_count() == 1 && comm->copy_of == original.copies &&
           comm->fate == Fate::served && comm->owed == nullptr;
  });
  if (found == freed.end()) return nullptr;
  std::shared_ptr<Communicator> taken = std::move(*found);
  freed.erase(found);
  return taken;
}

/// Libraries copy a communicator for one task, and free the copy. Opening a channel would take as
/// long again as that, so the next copy gets the last one's, if all ranks still have it.
///
/// A program that holds very many copies mostly keeps messages apart with them. So those get no
/// channel here, and `made` stays null.
int copy_channel(Communicator& original, Communicator& copy, stretto_comm** made) {
  constexpr int most_derived_copies = 32;
  if (original.copies == nullptr) original.copies = std::make_shared<std::atomic<int>>();
  copy.copy_of = original.copies;
  const bool holds_many = ++*original.copies > most_derived_copies;
  const std::shared_ptr<Communicator> freed = take_freed_copy(original);
  release_freed();
  const std::uint64_t id = freed != nullptr ? freed->ledger.id.load() : 0;
  const std::array<std::uint64_t, 3> mine{id, ~id, holds_many ? 1U : 0U};
  std::array<std::uint64_t, 3> greatest{};
  stretto_comm* from = original.channel.comm.get();
  const int status = stretto_all_reduce(from, mine.data(), greatest.data(), mine.size(),
                                        STRETTO_U64, stretto_builtin(STRETTO_MAX), nullptr);
  if (status != STRETTO_OK) return status;
  if (id != 0 && greatest[0] == id && greatest[1] == ~id) {
    // It fails unless the ranks have agreed in all their calls on it.
    if (stretto_barrier(freed->channel.comm.get(), nullptr) == STRETTO_OK) {
      warn_of_strays(*freed);
      copy.ledger.joint_calls = freed->ledger.joint_calls.load();
      *made = freed->channel.comm.release();
      return STRETTO_OK;
    }
    if (copy.channel.rank == 0)
      warn(std::string("on a freed communicator, ") + stretto_last_error());
  }
  return greatest[2] != 0 ? STRETTO_OK : stretto_duplicate(from, made);
}

enum class Kinship { copy, part };

/// Follows a call of all the ranks of `parent`, which returned `result` and stored `made`. If
/// Stretto cannot follow suit, the new communicator is set up at its first collective instead.
int derive(int result, MPI_Comm parent, const MPI_Comm* made, Kinship kinship) try {
  Communicator* origin = result == MPI_SUCCESS ? find(parent) : nullptr;
  if (origin == nullptr || origin->fate != Fate::served) return result;
  const MPI_Comm handle = MPI_Comm::load(made);
  Communicator* child = handle != MPI_COMM_NULL ? &recorded(handle) : nullptr;
  // A callback that copies an attribute may have set it up already.
  const bool joins = child != nullptr && child->fate == Fate::not_set_up;
  catch_up(*origin);
  // Parts that are made together share it, but no rank is in two of them.
  const std::uint64_t id = (origin->ledger.id + ++origin->children_made) * 0x9e3779b97f4a7c15U;
  if (joins) child->ledger.id = id;
  stretto_comm* derived = nullptr;
  int status = STRETTO_OK;
  if (kinship == Kinship::part) {
    release_freed();
    const int color = joins ? translate_ranks(handle, 0, 1, parent)[0] : -1;
    status =
        stretto_split(origin->channel.comm.get(), color, joins ? child->channel.rank : 0, &derived);
  } else if (joins) {
    status = copy_channel(*origin, *child, &derived);
  }
  if (status == STRETTO_OK && derived != nullptr) open_channel(*child, derived);
  return result;
} catch (...) {
  return report(parent, current_failure());
}

/// Otherwise a callback that runs after ours would record the dying communicator again.
int free_with(int (*function)(MPI_Comm*), MPI_Comm* place) {
  if (!process.is_serving || place == nullptr) return function(place);
  const MPI_Comm handle = MPI_Comm::load(place);
  const MPI_Comm* outer = std::exchange(being_freed, &handle);
  generation.fetch_add(1);
  const int result = function(place);
  being_freed = outer;
  return result;
}

}  // namespace

Communicator::~Communicator() {
  try {
    if (channel.comm != nullptr) warn_of_strays(*this);
  } catch (...) {  // NOLINT(bugprone-empty-catch): only a warning is lost
  }
}

int Communicator::rank_in_world(int rank) const {
  return translate_ranks(handle, rank, 1, MPI_COMM_WORLD)[0];
}

void Communicator::set_up() {
  release_freed();
  // Processes of another job may run without this library.
  if (std::ranges::count(translate_ranks(handle, 0, channel.size, MPI_COMM_WORLD), MPI_UNDEFINED) >
      0) {
    fate = Fate::other_job;
    return;
  }
  // It shares the world's connections.
  create_channel(*this, [&](const stretto_options* options, stretto_comm** created) {
    return stretto_bootstrap(channel.rank, channel.size, all_gather_on, this, options, created);
  });
  if (fate != Fate::served) return;
  static std::atomic<std::uint32_t> set_ups = 0;
  std::uint64_t id = std::uint64_t{++set_ups} << 32U | static_cast<unsigned>(process.rank);
  check(stretto_bcast(channel.comm.get(), &id, 1, STRETTO_U64, 0, nullptr));
  ledger.id = id;
}

void Communicator::do_chores(std::int64_t tick) noexcept {
  advance_host_mpi();
  if (tick == last_tick_) return;
  look_for_gpu_runtime();
  last_tick_ = tick;
  release_freed();
}

std::string start_communicators() {
  check(PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_free, &communicators().key, nullptr),
        "MPI_Comm_create_keyval");
  Communicator& world = record(MPI_COMM_WORLD);
  world.ledger.id = 1;
  if (world.fate != Fate::not_set_up || process.skipped == NameSet::all()) return "";
  create_channel(world, [](const stretto_options* options, stretto_comm** created) {
    return stretto_adopt(MPI_Comm_c2f(MPI_COMM_WORLD), options, created);
  });
  gpu_copier = world.channel.comm.get();
  return stretto_transport_name(world.channel.comm.get());
}

void finish_communicators() {
  decltype(Communicators::live) live;  // destroyed without the lock
  release_freed();
  const std::scoped_lock lock(communicators().mutex);
  generation.fetch_add(1);
  live.swap(communicators().live);
}

void visit_communicator(std::uint64_t id, const std::function<void(Communicator&, bool)>& visit) {
  const std::scoped_lock lock(communicators().mutex);
  for (const auto& [address, comm] : communicators().live) {
    if (comm->ledger.id == id) return visit(*comm, false);
  }
  for (const std::shared_ptr<Communicator>& comm : communicators().freed) {
    if (comm->ledger.id == id) return visit(*comm, true);
  }
}

Communicator* look_up(MPI_Comm handle, Recent& recent) noexcept try {
  if (!process.is_serving || handle == MPI_COMM_NULL) return nullptr;
  if (being_freed != nullptr && handle == *being_freed) return nullptr;
  const std::uint64_t seen = generation.load();
  recent = {handle.value(), seen, &recorded(handle)};
  return recent.comm;
} catch (...) {
  return nullptr;  // the host MPI will say what is wrong with the handle
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define CONSTRUCTOR(name, kinship, parameters, arguments)                            \
  ENTRY(name, (MPI_Comm parent UNWRAP parameters, MPI_Comm * made)) {                \
    return derive(NEXT(name)(parent UNWRAP arguments, made), parent, made, kinship); \
  }
// NOLINTEND(bugprone-macro-parentheses)

// MPI_Comm_idup may not wait, and only the members of the result call MPI_Comm_create_group.
CONSTRUCTOR(MPI_Comm_dup, Kinship::copy, (), ())
CONSTRUCTOR(MPI_Comm_dup_with_info, Kinship::copy, (, MPI_Info info), (, info))
CONSTRUCTOR(MPI_Comm_create, Kinship::part, (, MPI_Group group), (, group))
CONSTRUCTOR(MPI_Comm_split, Kinship::part, (, int color, int key), (, color, key))
CONSTRUCTOR(MPI_Comm_split_type, Kinship::part, (, int type, int key, MPI_Info info),
            (, type, key, info))
CONSTRUCTOR(MPI_Cart_create, Kinship::part,
            (, int dimensions, const int* lengths, const int* wraps, int reorder),
            (, dimensions, lengths, wraps, reorder))
CONSTRUCTOR(MPI_Cart_sub, Kinship::part, (, const int* kept), (, kept))
CONSTRUCTOR(MPI_Graph_create, Kinship::part,
            (, int nodes, const int* ends, const int* edges, int reorder),
            (, nodes, ends, edges, reorder))
CONSTRUCTOR(MPI_Dist_graph_create, Kinship::part,
            (, int nodes, const int* sources, const int* degrees, const int* targets,
             const int* weights, MPI_Info info, int reorder),
            (, nodes, sources, degrees, targets, weights, info, reorder))
CONSTRUCTOR(MPI_Dist_graph_create_adjacent, Kinship::part,
            (, int in_degree, const int* sources, const int* in_weights, int out_degree,
             const int* targets, const int* out_weights, MPI_Info info, int reorder),
            (, in_degree, sources, in_weights, out_degree, targets, out_weights, info, reorder))

ENTRY(MPI_Comm_free, (MPI_Comm * comm)) { return free_with(NEXT(MPI_Comm_free), comm); }

ENTRY(MPI_Comm_disconnect, (MPI_Comm * comm)) { return free_with(NEXT(MPI_Comm_disconnect), comm); }

}  // namespace stretto::preload
