// A communicator's collectives on the engines.
//
// An engine that waits for an absent peer cannot be stopped, so no rank starts a round until every
// member has voted for it. A vote carries the call's signature, and says whether the voter's engine
// is now kept for the round. A yes is binding: if all say yes, each runs its calls, even after its
// own caller has given up. Every member sees the same votes, so they all decide alike.
//
// The driver's lock guards all of this.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "transports/cclo/offload.hpp"
#include "transports/cclo/tagged_messages.hpp"

namespace stretto::detail::fpga {

class Driver;

struct Vote {
  enum class Answer : std::uint32_t { yes, no, never_again };

  std::uint64_t team;  // as the receiver knows it
  std::int32_t voter;
  Answer answer;
  stretto_signature signature;
};

class Team : public std::enable_shared_from_this<Team> {
 public:
  /// `members` are ranks of the driver.
  Team(Driver& driver, std::vector<int> members, int rank, bool any_order);

  [[nodiscard]] Driver& driver() const { return driver_; }
  /// Each member's id for the team.
  void introduce(std::vector<std::uint64_t> ids) { ids_ = std::move(ids); }
  void receive(int peer, const Vote& vote);

  stretto_result run(const stretto_collective& collective, const CardOperands& operands,
                     stretto_report& report);
  [[nodiscard]] bool awaits(int rank) const;
  /// This rank will vote no more, and its buffers are no longer used.
  void withdraw();

  /// Starts a round with no calls, which lasts until `end_loan`.
  void ask_for_loan();
  /// The record for the kernels once all have agreed. Throws if some cannot.
  std::optional<std::uint32_t> poll_loan();
  /// If the others still agree, the round ends at once.
  void forgo_loan() { is_loan_ = false; }
  void end_loan();

  /// For the team that holds an idle engine. Returns whether it has taken the engine.
  bool take_turn();
  [[nodiscard]] bool is_running() const { return phase_ == Phase::running; }
  /// Whether peers may be counting on this rank's engine.
  [[nodiscard]] bool is_bound() const {
    return has_said_yes_ && (phase_ == Phase::voting || phase_ == Phase::running);
  }
  [[nodiscard]] bool is_lending() const { return is_loan_ && is_running(); }

 private:
  enum class Phase : std::uint8_t { idle, voting, running, ended, declined, differs, deserted };

  struct Member {
    std::deque<Vote> votes;
    std::uint64_t ticket = 0;  // of this rank's last vote
  };

  static bool has_withdrawn(const Member& member) {
    return !member.votes.empty() && member.votes.back().answer == Vote::Answer::never_again;
  }

  void open_round(bool is_willing);
  void spare_callers_buffers();
  void announce(Vote::Answer answer);
  void count_votes();
  void close_round(Phase outcome);
  [[nodiscard]] int size() const { return static_cast<int>(members_.size()); }

  Driver& driver_;
  std::vector<int> peers_;
  std::vector<Member> members_;
  std::vector<std::uint64_t> ids_;
  int rank_;
  bool any_order_;

  Phase phase_ = Phase::idle;
  bool has_withdrawn_ = false;
  bool has_said_yes_ = false;
  bool is_first_round_ = true;
  bool is_loan_ = false;
  stretto_signature signature_{};
  int dissenter_ = 0;
  std::optional<Offload> offload_;
  std::vector<EngineCall> calls_;
  std::size_t next_call_ = 0;
  std::uint32_t record_ = 0;
};

}  // namespace stretto::detail::fpga
