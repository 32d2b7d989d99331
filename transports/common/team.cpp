#include "transports/common/team.hpp"

#include <utility>

#include "support/transport_table.hpp"

namespace stretto::detail {
namespace {

/// The rounds come first in a team's block, and the eager engine's memory starts on a page.
std::size_t eager_offset(std::size_t members) {
  return round_up(Rounds::block_bytes(members), 4 * kib);
}

std::size_t block_bytes(const TeamSizes& sizes, std::size_t members) {
  return eager_offset(members) + EagerEngine::block_bytes(sizes, members);
}

bool prefers(const Pattern& pattern, std::string_view engine) {
  return pattern.preference() != nullptr && pattern.preference() == engine;
}

}  // namespace

Team::Founding Team::found(TeamMemory& memory, const stretto_roster& roster) {
  Founding mine{0, TeamSizes::for_this_core(roster.size)};
  if (roster.rank == 0)
    mine.block = memory.allocate_block(block_bytes(mine.sizes, roster.size), roster.size);
  return gather_from(roster, mine).front();
}

Team::Team(const stretto_host& host, TeamMemory& memory, Control control,
           const stretto_roster& roster, std::vector<int> indices)
    : Team(host, memory, control, roster.rank, std::move(indices), found(memory, roster)) {}

Team::Team(const stretto_host& host, TeamMemory& memory, Control control, int rank,
           std::vector<int> indices, const Founding& founding)
    : block_(memory.memory().map(founding.block, block_bytes(founding.sizes, indices.size()))),
      rounds_(block_, control, rank, std::move(indices)),
      eager_(rounds_, block_ + eager_offset(rounds_.size()), founding.sizes),
      notes_(rounds_.size()),
      host_(host),
      memory_(memory),
      direct_(rounds_.size()),
      staged_(rounds_.size(), founding.sizes) {}

Team::~Team() {
  if (staging_ != 0 && staging_is_safe_) memory_.return_staging(staging_);
}

void Team::abort() noexcept {
  if (rounds_.revoke(memory_.memory())) return;
  staging_is_safe_ = false;
  memory_.memory().stop_reuse();
}

inline Team::Phase Team::first_phase(const Pattern& pattern) const {
  if (!Pattern::covers(pattern.signature().kind)) return Phase::idle;
  if (pattern.preference() != nullptr && pattern.count() != 0) {
    const bool is_eager = prefers(pattern, "eager");
    if (!is_eager && !prefers(pattern, "staged")) return Phase::idle;
    if (is_eager ? eager_.fits(pattern) : staged_.fits(pattern))
      return is_eager ? Phase::eager : Phase::opening;
  }
  if (eager_.suits(pattern)) return Phase::eager;
  return staged_.fits(pattern) ? Phase::opening : Phase::idle;
}

stretto_result Team::meet(const stretto_collective* call, const stretto_meeting* meeting,
                          stretto_report* report) {
  if (phase_ == Phase::idle) {
    if (first_phase(Pattern(*call, rounds_.rank(), rounds_.size())) == Phase::idle)
      return STRETTO_DECLINED;
    if (rounds_.is_revoked()) return STRETTO_REVOKED;
    if (const stretto_result room = rounds_.make_room(*report); room != STRETTO_DONE) return room;
    rounds_.show_note(call->signature, meeting->note, meeting->note_bytes);
    phase_ = Phase::meeting;
  }
  if (phase_ == Phase::meeting) {
    const stretto_result met = rounds_.await_notes(notes_, *report);
    if (met == STRETTO_DECLINED) phase_ = Phase::idle;
    if (met != STRETTO_DONE) return met;
    const Rounds::Access access(rounds_, Rounds::Access::visit);
    if (!access) return STRETTO_REVOKED;
    const stretto_result outcome = meeting->visit(meeting->context, notes_.data());
    if (outcome == STRETTO_FAILED || outcome == STRETTO_ADVANCED) return outcome;
    *rounds_.next_payload() = static_cast<std::byte>(outcome);
    rounds_.post(call->signature, true);
    phase_ = Phase::closing;
  }
  if (const stretto_result ready = rounds_.await_all(*report); ready != STRETTO_DONE) return ready;
  phase_ = Phase::idle;
  for (int member = 0; member < rounds_.size(); ++member) {
    if (*rounds_.payload(member) != std::byte{STRETTO_DONE}) return STRETTO_DECLINED;
  }
  return STRETTO_DONE;
}

stretto_result Team::run(const stretto_collective* call, stretto_report* report) {
  const Pattern pattern(*call, rounds_.rank(), rounds_.size());
  if (phase_ == Phase::idle) {
    const Phase first = first_phase(pattern);
    if (first == Phase::idle) return STRETTO_DECLINED;
    if (rounds_.is_revoked()) return STRETTO_REVOKED;
    if (first == Phase::opening) {
      const stretto_result room = rounds_.make_room(*report);
      return room == STRETTO_DONE ? open(pattern, !prefers(pattern, "staged")) : room;
    }
    eager_.begin(pattern);
    phase_ = Phase::eager;
  }
  if (phase_ != Phase::eager) return run_large(pattern, *report);
  const stretto_result result = eager_.advance(pattern, *report);
  if (result == STRETTO_DONE) {
    phase_ = Phase::idle;
    report->algorithm = "eager";
  }
  return result;
}

bool Team::falls_back_to_eager(const Pattern& pattern) const {
  return eager_.suits_long(pattern) && !prefers(pattern, "staged");
}

// Whether a buffer is shared is known to its owner alone, so each member says what it can do. One
// that cannot work directly knows that nobody will, and stages its first piece at once.
stretto_result Team::open(const Pattern& pattern, bool may_be_direct) {
  SharedMemory& memory = memory_.memory();
  Opening opening{};
  may_be_direct = may_be_direct && DirectEngine::allows(pattern);
  if (may_be_direct && pattern.gives(pattern.rank())) {
    opening.input = memory.locate(pattern.input(), pattern.input_bytes());
    may_be_direct = opening.input != 0;
  }
  if (may_be_direct && DirectEngine::shares_output(pattern, pattern.rank())) {
    opening.output = memory.locate(pattern.output(), pattern.output_bytes());
    may_be_direct = opening.output != 0;
  }
  opening.is_direct = may_be_direct;
  if (!may_be_direct && !falls_back_to_eager(pattern)) {
    if (staging_ == 0) staging_ = memory_.borrow_staging();
    opening.staging = staging_;
    staged_.begin(pattern, memory.map(staging_, staging_bytes));
  }
  std::memcpy(rounds_.next_payload(), &opening, sizeof opening);
  rounds_.post(pattern.signature(), true);
  phase_ = Phase::opening;
  return STRETTO_ADVANCED;
}

Team::Phase Team::choose_engine(const Pattern& pattern) {
  SharedMemory& memory = memory_.memory();
  int direct = 0;
  for (int member = 0; member < pattern.size(); ++member) {
    Opening opening{};
    std::memcpy(&opening, rounds_.payload(member), sizeof opening);
    if (opening.staging != 0) {
      staged_.set_row(member, memory.map(opening.staging, staging_bytes), pattern.rank());
    } else if (opening.is_direct) {
      ++direct;
      direct_.set_buffers(
          member,
          pattern.gives(member) ? memory.map(opening.input, pattern.input_bytes()) : nullptr,
          DirectEngine::shares_output(pattern, member)
              ? memory.map(opening.output, pattern.output_bytes())
              : nullptr);
    }
  }
  if (direct == pattern.size()) {
    direct_.begin(pattern);
    return Phase::direct;
  }
  if (falls_back_to_eager(pattern)) {
    eager_.begin(pattern);
    return Phase::eager;
  }
  return direct == 0 ? Phase::staged : Phase::reopening;
}

stretto_result Team::run_large(const Pattern& pattern, stretto_report& report) {
  if (const stretto_result ready = rounds_.await_all(report); ready != STRETTO_DONE) {
    return ready;
  }
  if (phase_ == Phase::closing) return finish(staging_ != 0 ? "staged" : "direct", report);
  if (phase_ == Phase::opening) phase_ = choose_engine(pattern);
  if (phase_ == Phase::eager) return STRETTO_ADVANCED;
  if (phase_ == Phase::reopening) return open(pattern, false);

  if (phase_ == Phase::staged && staged_.is_collecting_last(pattern)) {
    staged_.turn(pattern);
    return finish("staged", report);
  }

  const Rounds::Access access(rounds_);
  if (!access) return STRETTO_REVOKED;
  if (phase_ == Phase::direct) {
    if (direct_.work(pattern)) return STRETTO_ADVANCED;
    phase_ = Phase::closing;
  } else if (!staged_.turn(pattern)) {
    phase_ = Phase::closing;
  }
  rounds_.post(pattern.signature(), true);
  return STRETTO_ADVANCED;
}

stretto_result Team::finish(const char* algorithm, stretto_report& report) {
  if (staging_ != 0) memory_.return_staging(std::exchange(staging_, 0));
  phase_ = Phase::idle;
  report.algorithm = algorithm;
  return STRETTO_DONE;
}

}  // namespace stretto::detail
