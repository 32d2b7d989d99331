// Whether a communicator has failed, and the notices that its ranks exchange about that.
//
// Every method needs the fabric's lock unless it says otherwise.
#pragma once

#include <atomic>
#include <exception>
#include <map>
#include <optional>
#include <string>

#include "collectives/health/call_history.hpp"
#include "collectives/membership/membership.hpp"
#include "collectives/network/fabric.hpp"
#include "support/timeout.hpp"

namespace stretto::detail {

class Monitor {
 public:
  class Observer {
   public:
    /// It may be called from inside a transport, so it only arranges for calls to end.
    virtual void communicator_failed() = 0;
    /// This rank and that one have made different calls. Says how, if that can be found out.
    virtual std::optional<std::string> find_mismatch_with(int rank) = 0;

   protected:
    ~Observer() = default;
  };

  /// What the notices of one other rank have said.
  struct Heard {
    std::optional<Clock::time_point> departed = {};
    std::optional<std::uint32_t> position = {};
    std::optional<std::uint32_t> joined_as = {};
    std::optional<std::vector<std::byte>> proposal = {};
  };

  enum class Tell : std::uint8_t { no_one, everyone };

  Monitor(Fabric& fabric, const Membership& members, const Timeout& timeout, Observer& observer)
      : fabric_(fabric), members_(members), observer_(observer), timeout_(timeout) {}

  // No lock.
  [[nodiscard]] Fabric& fabric() const { return fabric_; }
  [[nodiscard]] const Membership& members() const { return members_; }
  [[nodiscard]] CallHistory& history() { return history_; }
  [[nodiscard]] bool has_failed() const { return has_failed_.load(std::memory_order_relaxed); }

  [[nodiscard]] const Timeout& timeout() const { return timeout_; }
  void set_timeout(const Timeout& timeout) { timeout_ = timeout; }

  /// The first cause is kept.
  void fail(ErrorCode code, const std::string& message, Tell tell = Tell::everyone);
  void abort(std::string_view reason);
  /// For an exception of this rank's that the others must hear of.
  void fail_for(const std::exception_ptr& exception, ErrorCode code = ErrorCode::system);
  /// `context` says what needs the rank.
  void fail_for_loss(int rank, std::string_view context);
  void fail_if_member_died(Clock::time_point before);
  /// The error for a call to throw.
  std::exception_ptr hand_out_failure();
  /// A mismatch that this rank found, and that no call has thrown.
  [[nodiscard]] const char* unreported_mismatch() const;

  /// The collective that has begun and not ended, or null. It must stay valid until the next call.
  void set_running(const stretto_signature* call);
  /// Fails as another rank has, unless this one may still finish a call that the other did.
  void act_on_peer_failure();
  /// The communicator that this one's last call is making, or null. It fails if another rank has
  /// failed in that call, since such a rank cannot reach it to say so.
  void set_offspring(Monitor* offspring);
  /// The team has been revoked, and the notice that says why is on its way.
  void await_reason();
  [[nodiscard]] bool is_awaiting_reason() const { return revoked_at_.has_value(); }

  // Each fails the communicator if this rank's calls show that the two disagree.
  void compare_call(int rank, const stretto_signature& theirs);
  void compare_history(int rank, std::uint64_t stamp) {
    if (stamp != history_.stamp()) compare_older_history(rank, stamp);
  }

  /// For a rank that has made all its calls. Warns if a neighbour has made others.
  void bid_farewell();

  void read_notice(const Arrival& arrival);
  void notify(int rank, Notice notice, const stretto_signature& signature = {},
              std::span<const std::byte> payload = {});
  /// Shows these ranks the call in which this one waits. Those that have left say so.
  void query(const stretto_signature& call, std::span<const int> ranks, bool wants_position);
  [[nodiscard]] std::map<int, Heard>& heard() { return heard_; }
  /// Whether the rank has died or left, and all that it sent has had time to come.
  [[nodiscard]] bool is_gone(int rank, Clock::time_point now) const;

 private:
  struct PeerFailure {
    ErrorCode code;
    std::string message;
    std::uint32_t first_failed_call;
    Clock::time_point when;
  };

  void fail_as_peer_has();
  void fail_offspring_if_due();
  void compare_older_history(int rank, std::uint64_t stamp);

  Fabric& fabric_;
  const Membership& members_;
  Observer& observer_;
  std::atomic<bool> has_failed_ = false;
  bool is_failure_known_elsewhere_ = false;  // to a caller, or to the rank that found it
  bool has_bid_farewell_ = false;
  Timeout timeout_;
  const stretto_signature* running_ = nullptr;
  Monitor* offspring_ = nullptr;
  std::optional<Error> failure_;
  std::optional<PeerFailure> peer_failure_;
  std::optional<Clock::time_point> revoked_at_;
  std::map<int, Heard> heard_;
  std::vector<Farewell> farewells_;  // of neighbours
  CallHistory history_;
};

}  // namespace stretto::detail
