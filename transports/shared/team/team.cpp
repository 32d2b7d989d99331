#include "transports/shared/team/team.hpp"

#include <utility>

#include "support/transport_table.hpp"

namespace stretto::detail {
namespace {

bool prefers(const Pattern& pattern, std::string_view algorithm) {
  return pattern.preference() != nullptr && pattern.preference() == algorithm;
}

/// In a scan on the team each member reads every lower one's data. Past this many members a
/// schedule, with its logarithmic number of steps, is faster for all but short calls.
constexpr int most_members_of_long_scan = 8;

}  // namespace

Team::Founding Team::found(BlockPool& blocks, const stretto_roster& roster, const Control& control,
                           std::span<const int> indices) {
  std::unique_ptr<const MemberTree> tree;
  if (roster.size > MemberTree::usually_joined) {
    std::vector<RankPlace> places(indices.size());
    std::ranges::transform(indices, places.begin(),
                           [&](int index) { return control.place(index); });
    if (MemberTree::is_needed(places)) tree = std::make_unique<MemberTree>(std::move(places));
  }
  const BlockShape shape{roster.size, tree != nullptr, tree != nullptr && tree->spans_nodes()};
  struct Proposal {
    Address block;
    TeamSizes sizes;
  };
  const Proposal mine{roster.rank == 0 ? blocks.allocate(shape) : 0,
                      TeamSizes::of(caches(), roster.size)};
  const Proposal first = gather_from(roster, mine).front();
  return {std::move(tree), shape, first.block, first.sizes};
}

Team::Team(const stretto_host& host, BlockPool& blocks, WorkspacePool& workspaces, Control control,
           const stretto_roster& roster, const std::vector<int>& indices)
    : Team(host, blocks, workspaces, control, roster, indices,
           found(blocks, roster, control, indices)) {}

Team::Team(const stretto_host& host, BlockPool& blocks, WorkspacePool& workspaces, Control control,
           const stretto_roster& roster, const std::vector<int>& indices, Founding founding)
    : tree_(std::move(founding.tree)),
      block_(std::make_shared<HeldBlock>(blocks, founding.block, founding.shape, roster.rank)),
      rounds_(*block_, control, roster.rank, indices, tree_.get()),
      sources_(rounds_.size()),
      sizes_(founding.sizes),
      loan_(workspaces, block_),
      ring_(rounds_, loan_, sizes_, sources_),
      pair_(rounds_, loan_, sizes_, sources_),
      host_(host),
      workspaces_(workspaces) {
  if (tree_ == nullptr) return;
  const bool may_regroup = roster.any_order != 0;
  tree_calls_ = std::make_unique<TreeCalls>(EagerTree(*tree_, rounds_, sources_, may_regroup),
                                            PipedTree(*tree_, rounds_, loan_, sizes_, may_regroup));
  if (!spans_nodes()) return;
  claim_pages(&rounds_.seat(roster.rank), founding.shape.seat_bytes());
  gather_from(roster, roster.rank);  // so that no other member touches them first
}

Team::~Team() {
  if (!is_staging_safe_) loan_.abandon_staging();
  workspaces_.tidy();
}

// With the kind and a pair's size as constants, little is left but the stores and the loads.
template <unsigned Traits, bool IsPair>
[[gnu::always_inline, gnu::flatten]] inline stretto_result Team::run_in_slots(
    const stretto_collective* call, stretto_report* report) {
  const Pattern pattern(*call, rounds_.rank(), IsPair ? 2 : rounds_.size(), Traits);
  if (pattern.rank() < 0 || pattern.rank() >= pattern.size()) __builtin_unreachable();
  const std::size_t bytes = pattern.bytes(pattern.count());
  if (phase_ == Phase::idle) {
    if (const stretto_result room = rounds_.make_room(*report); room != STRETTO_DONE) return room;
    const int shares = pattern.has_takers() ? pattern.shares() : 0;
    Slot& slot = rounds_.next_slot();
    for (int share = 0; share < shares; ++share)
      copy_short(&slot.payload[share * bytes], pattern.block_for(pattern.taker_of(share)), bytes);
    rounds_.post(slot, pattern.signature(), !pattern.is_one_way());
    if (pattern.is_one_way()) rounds_.prepare_later_slot(shares * bytes);
  }
  if (pattern.takes(pattern.rank())) {
    const Slot* peers_slot = IsPair ? &rounds_.slot(1 - pattern.rank()) : nullptr;
    if (IsPair && !pattern.is_one_way()) Rounds::prefetch_payload(*peers_slot, bytes);
    if (const stretto_result posts = await_posts(rounds_, pattern, *report);
        posts != STRETTO_DONE) {
      phase_ = Phase::eager;
      return posts;
    }
    if (IsPair && pattern.is_one_way()) rounds_.prefetch_later_payload(1 - pattern.rank(), bytes);
    std::array<const void*, 2> pair;
    pattern.take({0, pattern.count()}, IsPair ? std::span<const void*>(pair) : sources_, false,
                 [&](int giver) __attribute__((always_inline)) {
                   if constexpr (IsPair) return peers_slot->payload.data();
                   return rounds_.slot(giver).payload.data() +
                          pattern.share_for(giver, pattern.rank()) * bytes;
                 });
    phase_ = Phase::idle;
  }
  report->algorithm = "eager";
  return STRETTO_DONE;
}

template <class Algorithm>
[[gnu::always_inline]] inline stretto_result Team::advance(Algorithm& algorithm, const char* name,
                                                           const stretto_collective& call,
                                                           stretto_report& report) {
  const Pattern pattern(call, rounds_.rank(), rounds_.size());
  if (phase_ == Phase::idle) {
    phase_ = Phase::eager;
    algorithm.begin(pattern);
  }
  const stretto_result result = algorithm.advance(pattern, report);
  return result == STRETTO_DONE ? finish(name, report) : result;
}

template <auto Algorithm>
stretto_result Team::run_eagerly(const stretto_collective* call, stretto_report* report) {
  return advance(this->*Algorithm, "eager", *call, *report);
}

template <auto Algorithm>
stretto_result Team::run_on_tree(const stretto_collective* call, stretto_report* report) {
  auto& algorithm = (*tree_calls_).*Algorithm;
  return advance(algorithm, algorithm.name, *call, *report);
}

/// Null if the call has no use for the tree.
stretto_team_routine Team::routine_on_tree(const Pattern& pattern) const {
  if (tree_calls_ == nullptr || pattern.count() == 0 || prefers(pattern, "staged")) return nullptr;
  if (tree_calls_->eager.fits(pattern)) return entry<&Team::run_on_tree<&TreeCalls::eager>>;
  if (!falls_back_to_pipes(pattern)) return nullptr;
  // Within a node, working in each other's buffers saves copies. Threads always can. Whether
  // processes can takes a further round to learn, which only a long call repays.
  const bool tries_direct = !spans_nodes() && (loan_.memory().exposes_everything() ||
                                               pattern.input_bytes() > sizes_.short_call);
  if (!tries_direct) return entry<&Team::run_on_tree<&TreeCalls::piped>>;
  return entry<&Team::run_long>;
}

/// Whether the call goes through the tree's pipes, unless it is direct.
bool Team::falls_back_to_pipes(const Pattern& pattern) const {
  // Within a node, staging serves as well while its pieces are long, and better if cores are few.
  if (tree_calls_ == nullptr || (!spans_nodes() && sizes_.cell >= 16 * kib)) return false;
  // The root of a short broadcast does better to run ahead.
  return pattern.preference() == nullptr && tree_calls_->piped.fits(pattern) &&
         (pattern.reduces() || !is_short(pattern));
}

/// Whether the call is too short to be worth an opening round.
bool Team::is_short(const Pattern& pattern) const {
  // Here the two copies overlap. One direct copy is at most a tenth faster, and between distant
  // cores half as fast, since the giver must take its buffer back line by line.
  if (pattern.size() == 2 && pattern.is_one_way() && !pattern.reduces()) return true;
  const std::size_t blocks = pattern.only_root_takes() ? pattern.size() - 1 : pattern.shares();
  const std::size_t bytes = pattern.bytes(pattern.count()) * blocks;
  if (pattern.is_one_way()) return bytes <= sizes_.short_call;
  if (pattern.size() != 2) return bytes <= sizes_.exchange;
  // An eager all-reduce has every member do all of the arithmetic.
  return bytes <= (pattern.is_sliced() ? sizes_.common_cell : sizes_.short_call);
}

stretto_team_routine Team::prepare(const stretto_collective* call) noexcept {
  static constexpr auto in_slots = []<std::size_t... Code>(std::index_sequence<Code...>) {
    const auto routines = []<unsigned Traits>() -> std::array<stretto_team_routine, 2> {
      if constexpr ((Traits & (Kind::collective | Kind::variable)) == Kind::collective)
        return {entry<&Team::run_in_slots<Traits, false>>,
                entry<&Team::run_in_slots<Traits, true>>};
      return {};
    };
    return std::array { routines.template operator()<kinds[Code].traits>()... };
  }(std::make_index_sequence<kinds.size()>());

  const Pattern pattern(*call, rounds_.rank(), rounds_.size());
  const bool is_empty = pattern.count() == 0 && !pattern.is_variable();
  const bool prefers_eager = prefers(pattern, "eager");
  const bool prefers_staged = prefers(pattern, "staged");
  if (pattern.preference() != nullptr && !prefers_eager && !prefers_staged && !is_empty)
    return nullptr;

  if (const stretto_team_routine routine = routine_on_tree(pattern)) return routine;

  stretto_team_routine eager = nullptr;
  if (!pattern.is_variable() &&
      pattern.bytes(pattern.count()) * pattern.shares() <= slot_payload_bytes) {
    eager = in_slots[call->signature.kind][pattern.size() == 2 ? 1 : 0];
  } else if (pair_.fits(pattern)) {
    eager = entry<&Team::run_eagerly<&Team::pair_>>;
  } else if (ring_.fits(pattern)) {
    eager = entry<&Team::run_eagerly<&Team::ring_>>;
  }
  if (pattern.is_variable() || is_empty) return eager;
  if (pattern.is_scan()) {
    const bool suits = pattern.size() <= most_members_of_long_scan || prefers_eager ||
                       pattern.bytes(pattern.count()) <= sizes_.exchange;
    return suits ? eager : nullptr;
  }
  const bool can_stage = pattern.bytes(1) <= sizes_.cell;
  if (eager != nullptr && (prefers_eager || !can_stage || (!prefers_staged && is_short(pattern))))
    return eager;
  return can_stage ? entry<&Team::run_long> : nullptr;
}

/// Whether the ring beats staging at any length, since all data flows one way from one member.
bool Team::falls_back_to_ring(const Pattern& pattern) const {
  const bool has_one_block =
      pattern.size() == 2 || (pattern.only_root_gives() && !pattern.is_personal());
  return pattern.is_one_way() && has_one_block && ring_.fits(pattern) &&
         !prefers(pattern, "staged");
}

// A buffer that a peer has read must be taken back line by line before it is written again. Between
// distant cores that costs a pair more than staging does, for as long as the buffers fit the cache.
bool Team::gains_from_direct(const Pattern& pattern) const {
  return pattern.size() > 2 || loan_.memory().exposes_everything() ||
         pattern.bytes(pattern.count()) >= 2 * streaming_bytes();
}

// Whether a buffer is shared is known to its owner alone, so each member says what it can do. One
// that cannot work directly knows that nobody will, and stages its first piece at once.
stretto_result Team::open(const Pattern& pattern, bool may_be_direct, stretto_report& report) {
  if (const stretto_result room = rounds_.make_room(report); room != STRETTO_DONE) return room;
  if (long_calls_ == nullptr) {
    long_calls_ = std::make_unique<LongCalls>(DirectAlgorithm(pattern.size()),
                                              StagedAlgorithm(pattern.size(), sizes_));
  }
  const SharedMemory& memory = loan_.memory();
  Opening opening{};
  may_be_direct = may_be_direct && DirectAlgorithm::allows(pattern) && gains_from_direct(pattern);
  if (may_be_direct && pattern.gives(pattern.rank())) {
    opening.input = memory.locate(pattern.input(), pattern.input_bytes());
    may_be_direct = opening.input != 0;
  }
  if (may_be_direct && DirectAlgorithm::shares_output(pattern, pattern.rank())) {
    opening.output = memory.locate(pattern.output(), pattern.output_bytes());
    may_be_direct = opening.output != 0;
  }
  opening.is_direct = may_be_direct;
  long_calls_->is_staging =
      !may_be_direct && !falls_back_to_pipes(pattern) && !falls_back_to_ring(pattern);
  if (long_calls_->is_staging) {
    const SharedRange& staging = loan_.staging();
    opening.staging = staging.address;
    long_calls_->staged.begin(pattern, staging.data);
  }
  std::memcpy(rounds_.next_slot().payload.data(), &opening, sizeof opening);
  rounds_.post(pattern.signature(), true);
  phase_ = Phase::opening;
  return STRETTO_ADVANCED;
}

Team::Phase Team::choose_algorithm(const Pattern& pattern) {
  SharedMemory& memory = loan_.memory();
  int direct = 0;
  for (int member = 0; member < pattern.size(); ++member) {
    Opening opening{};
    std::memcpy(&opening, rounds_.slot(member).payload.data(), sizeof opening);
    if (opening.staging != 0) {
      long_calls_->staged.set_row(member, memory.map(opening.staging, staging_bytes),
                                  pattern.rank());
    } else if (opening.is_direct) {
      ++direct;
      long_calls_->direct.set_buffers(
          member,
          pattern.gives(member) ? memory.map(opening.input, pattern.input_bytes()) : nullptr,
          DirectAlgorithm::shares_output(pattern, member)
              ? memory.map(opening.output, pattern.output_bytes())
              : nullptr);
    }
  }
  if (direct == pattern.size()) {
    long_calls_->direct.begin(pattern);
    return Phase::direct;
  }
  if (falls_back_to_pipes(pattern)) {
    tree_calls_->piped.begin(pattern);
    return Phase::piped;
  }
  if (falls_back_to_ring(pattern)) {
    ring_.begin(pattern);
    return Phase::eager;
  }
  return direct == 0 ? Phase::staged : Phase::reopening;
}

stretto_result Team::run_long(const stretto_collective* call, stretto_report* report) {
  const Pattern pattern(*call, rounds_.rank(), rounds_.size());
  if (phase_ == Phase::idle) return open(pattern, !prefers(pattern, "staged"), *report);
  if (phase_ == Phase::piped) return run_on_tree<&TreeCalls::piped>(call, report);
  if (phase_ == Phase::eager) return run_eagerly<&Team::ring_>(call, report);
  if (const stretto_result posts = rounds_.await_all(*report); posts != STRETTO_DONE) return posts;
  auto& [direct, staged, is_staging] = *long_calls_;
  if (phase_ == Phase::closing) return finish(is_staging ? "staged" : "direct", *report);
  if (phase_ == Phase::opening) phase_ = choose_algorithm(pattern);
  if (phase_ == Phase::eager || phase_ == Phase::piped) return STRETTO_ADVANCED;
  if (phase_ == Phase::reopening) return open(pattern, false, *report);

  if (phase_ == Phase::staged && staged.is_collecting_last(pattern)) {
    staged.turn(pattern);
    return finish("staged", *report);
  }

  const Rounds::Access access(rounds_);
  if (!access) return STRETTO_REVOKED;
  if (phase_ == Phase::direct) {
    if (direct.work(pattern)) return STRETTO_ADVANCED;
    phase_ = Phase::closing;
  } else if (!staged.turn(pattern)) {
    phase_ = Phase::closing;
  }
  rounds_.post(pattern.signature(), true);
  return STRETTO_ADVANCED;
}

stretto_result Team::finish(const char* algorithm, stretto_report& report) {
  loan_.end_call();
  phase_ = Phase::idle;
  report.algorithm = algorithm;
  return STRETTO_DONE;
}

stretto_result Team::meet(const stretto_collective* call, const stretto_meeting* meeting,
                          stretto_report* report) {
  if (phase_ == Phase::idle) {
    if (prepare(call) == nullptr) return STRETTO_DECLINED;
    if (const stretto_result room = rounds_.make_room(*report); room != STRETTO_DONE) return room;
    rounds_.show_note(call->signature, meeting->note, meeting->note_bytes);
    phase_ = Phase::meeting;
  }
  if (phase_ == Phase::meeting) {
    const stretto_result met = rounds_.await_notes(sources_, *report);
    if (met == STRETTO_DECLINED) phase_ = Phase::idle;
    if (met != STRETTO_DONE) return met;
    const Rounds::Access access(rounds_, Rounds::Access::visit);
    if (!access) return STRETTO_REVOKED;
    const stretto_result outcome = meeting->visit(meeting->context, sources_.data());
    if (outcome == STRETTO_FAILED || outcome == STRETTO_ADVANCED) return outcome;
    rounds_.next_slot().payload[0] = static_cast<std::byte>(outcome);
    rounds_.post(call->signature, true);
    phase_ = Phase::closing;
  }
  if (const stretto_result posts = rounds_.await_all(*report); posts != STRETTO_DONE) return posts;
  phase_ = Phase::idle;
  for (int member = 0; member < rounds_.size(); ++member) {
    if (rounds_.slot(member).payload[0] != std::byte{STRETTO_DONE}) return STRETTO_DECLINED;
  }
  return STRETTO_DONE;
}

int Team::awaits(int member) noexcept {
  return static_cast<int>(phase_ == Phase::meeting ? !rounds_.has_note(member)
                                                   : rounds_.awaits(member));
}

void Team::abort() noexcept {
  if (rounds_.revoke(loan_.memory())) return;
  is_staging_safe_ = false;
  loan_.memory().stop_reuse();
}

stretto_result Team::compare(int member, stretto_report* report) {
  return rounds_.find_difference(member, *report) ? STRETTO_DIFFERS : STRETTO_DONE;
}

void Team::fill_table(stretto_transport& table) {
  static constexpr std::array<const char*, 3> algorithms{"eager", "staged", nullptr};
  table.algorithms = algorithms.data();
  table.team_close = [](void* team) { delete static_cast<Team*>(team); };
  table.team_prepare = entry<&Team::prepare>;
  table.team_run = [](void* team, const stretto_collective* call, stretto_report* report) {
    const stretto_team_routine routine = static_cast<Team*>(team)->prepare(call);
    return routine != nullptr ? routine(team, call, report) : STRETTO_DECLINED;
  };
  table.team_meet = entry<&Team::meet>;
  table.team_awaits = entry<&Team::awaits>;
  table.team_abort = entry<&Team::abort>;
  table.team_compare = entry<&Team::compare>;
  table.team_leave = entry<&Team::leave>;
}

}  // namespace stretto::detail
