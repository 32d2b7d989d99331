#include "transports/common/team.hpp"

#include <utility>

#include "support/transport_table.hpp"

namespace stretto::detail {
namespace {

std::byte* share_block(TeamMemory& memory, const stretto_roster& roster) {
  const std::size_t bytes = Rounds::block_bytes(roster.size);
  const Address mine = roster.rank == 0 ? memory.allocate_block(bytes, roster.size) : 0;
  return memory.memory().map(gather_from(roster, mine).front(), bytes);
}

}  // namespace

Team::Team(const stretto_host& host, TeamMemory& memory, Control control,
           const stretto_roster& roster, std::vector<int> indices)
    : rounds_(share_block(memory, roster), control, roster.rank, std::move(indices)),
      eager_bytes_(slot_payload_bytes(roster.size)),
      sources_(roster.size),
      host_(host),
      memory_(memory),
      direct_(roster.size),
      staged_(roster.size) {}

Team::~Team() {
  if (staging_ != 0 && staging_is_safe_) memory_.return_staging(staging_);
}

void Team::abort() noexcept {
  if (rounds_.revoke(memory_.memory())) return;
  staging_is_safe_ = false;
  memory_.memory().stop_reuse();
}

inline stretto_result Team::admit(const Pattern& pattern, stretto_report& report) {
  if (!Pattern::covers(pattern.signature().kind) ||
      (pattern.input_bytes() > eager_bytes_ && !staged_.fits(pattern))) {
    return STRETTO_DECLINED;
  }
  return rounds_.is_revoked() ? STRETTO_REVOKED : rounds_.make_room(report);
}

stretto_result Team::meet(const stretto_collective* call, const stretto_meeting* meeting,
                          stretto_report* report) {
  if (phase_ == Phase::idle) {
    const stretto_result room = admit(Pattern(*call, rounds_.rank(), rounds_.size()), *report);
    if (room != STRETTO_DONE) return room;
    rounds_.show_card(call->signature, meeting->card, meeting->card_bytes);
    phase_ = Phase::meeting;
  }
  if (phase_ == Phase::meeting) {
    const stretto_result met = rounds_.await_cards(sources_, *report);
    if (met == STRETTO_DECLINED) phase_ = Phase::idle;
    if (met != STRETTO_DONE) return met;
    const Rounds::Access access(rounds_, Rounds::Access::visit);
    if (!access) return STRETTO_REVOKED;
    const stretto_result outcome = meeting->visit(meeting->context, sources_.data());
    if (outcome == STRETTO_FAILED || outcome == STRETTO_ADVANCED) return outcome;
    *rounds_.next_payload() = static_cast<std::byte>(outcome);
    rounds_.post(call->signature, true);
    phase_ = Phase::closing;
  }
  if (const stretto_result ready = rounds_.await(Rounds::everyone, *report); ready != STRETTO_DONE)
    return ready;
  phase_ = Phase::idle;
  for (int member = 0; member < rounds_.size(); ++member) {
    if (*rounds_.payload(member) != std::byte{STRETTO_DONE}) return STRETTO_DECLINED;
  }
  return STRETTO_DONE;
}

stretto_result Team::run(const stretto_collective* call, stretto_report* report) {
  const Pattern pattern(*call, rounds_.rank(), rounds_.size());
  if (phase_ == Phase::idle) {
    if (const stretto_result room = admit(pattern, *report); room != STRETTO_DONE) return room;
    if (pattern.input_bytes() > eager_bytes_) return open(pattern, true);
    post_eager(pattern);
  }
  return phase_ == Phase::eager ? finish_eager(pattern, *report) : run_large(pattern, *report);
}

void Team::post_eager(const Pattern& pattern) {
  const int rank = pattern.rank();
  std::byte* payload = rounds_.next_payload();
  if (pattern.count() != 0 && pattern.gives(rank)) {
    if (pattern.is_personal()) {
      const std::size_t after = pattern.input_offset(rank + 1);
      std::memcpy(payload, pattern.input(), pattern.input_offset(rank));
      std::memcpy(payload + after, offset_by(pattern.input(), after),
                  pattern.input_bytes() - after);
    } else if (!pattern.only_root_takes() || rank != pattern.root()) {
      std::memcpy(payload, pattern.input(), pattern.input_bytes());
    }
  }
  rounds_.post(pattern.signature(), !pattern.only_root_gives() && !pattern.only_root_takes());
  phase_ = Phase::eager;
}

stretto_result Team::finish_eager(const Pattern& pattern, stretto_report& report) {
  const int rank = pattern.rank();
  if (pattern.takes(rank)) {
    int awaited = Rounds::everyone;
    if (pattern.only_root_gives())
      awaited = rank == pattern.root() ? Rounds::no_one : pattern.root();
    // Fetched beside the flag, a few lines cost no second trip between the caches. More would be
    // taken from a writer that is still at work.
    if (const std::size_t end = pattern.input_bytes();
        pattern.size() == 2 && end <= 4 * cache_line) {
      for (std::size_t line = Rounds::payload_in_first_line; line < end; line += cache_line) {
        __builtin_prefetch(rounds_.payload(1 - rank) + line);
      }
    }
    if (const stretto_result ready = rounds_.await(awaited, report); ready != STRETTO_DONE) {
      return ready;
    }
    if (pattern.count() != 0) {
      pattern.take({0, pattern.count()}, sources_, false, [&](int giver) {
        return offset_by(giver == rank ? pattern.input() : rounds_.payload(giver),
                         pattern.input_offset(rank));
      });
    }
  }
  phase_ = Phase::idle;
  report.algorithm = "eager";
  return STRETTO_DONE;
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
  if (!may_be_direct) {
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
  int staging = 0;
  for (int member = 0; member < pattern.size(); ++member) {
    Opening opening{};
    std::memcpy(&opening, rounds_.payload(member), sizeof opening);
    if (opening.staging != 0) {
      ++staging;
      staged_.set_row(member, memory.map(opening.staging, staging_bytes), pattern.rank());
    } else {
      direct_.set_buffers(
          member,
          pattern.gives(member) ? memory.map(opening.input, pattern.input_bytes()) : nullptr,
          DirectEngine::shares_output(pattern, member)
              ? memory.map(opening.output, pattern.output_bytes())
              : nullptr);
    }
  }
  if (staging == pattern.size()) return Phase::staged;
  if (staging != 0) return Phase::reopening;
  direct_.begin(pattern);
  return Phase::direct;
}

stretto_result Team::run_large(const Pattern& pattern, stretto_report& report) {
  if (const stretto_result ready = rounds_.await(Rounds::everyone, report); ready != STRETTO_DONE) {
    return ready;
  }
  if (phase_ == Phase::closing) return finish(staging_ != 0 ? "staged" : "direct", report);
  if (phase_ == Phase::opening) phase_ = choose_engine(pattern);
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
