// The state behind a Communicator. It owns the parts, and gives each call to the one that runs it.
#pragma once

#include <memory>
#include <optional>

#include "collectives/communicator/collective_queue.hpp"
#include "collectives/setup/agreement.hpp"

namespace stretto::detail {

class Group final : Listener, Monitor::Observer {
 public:
  /// It can receive at once, since a peer may start as soon as it knows `self()`.
  Group(std::shared_ptr<Fabric> fabric, std::shared_ptr<const Settings> settings,
        const Timeout& timeout);
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group();

  // Every method takes the fabric's lock when it needs it.

  [[nodiscard]] Member self() const { return {fabric_->rank(), id_}; }
  /// A new group on the same fabric, with the same settings.
  [[nodiscard]] std::shared_ptr<Group> make_sibling() const;
  /// From here on it can run collectives, by schedules, as calls of the start-up.
  void join(Membership members);
  /// Ends the start-up, and opens the team if there is to be one. The agreement has the same ranks.
  /// Unless `is_collective`, it is not used, and there must be no team.
  void open(Agreement& agreement, bool is_collective);

  [[nodiscard]] const Membership& members() const { return members_; }
  [[nodiscard]] const Settings& settings() const { return *settings_; }
  [[nodiscard]] Fabric& fabric() const { return *fabric_; }
  [[nodiscard]] Monitor& monitor() { return monitor_; }
  [[nodiscard]] Messenger& messenger() { return messenger_; }
  [[nodiscard]] Lifecycle& lifecycle() { return lifecycle_; }
  [[nodiscard]] const Selector& selector() const { return collectives_->selector; }
  [[nodiscard]] const char* last_algorithm() const { return collectives_->queue.last_algorithm(); }
  [[nodiscard]] Timeout timeout() const;
  void set_timeout(const Timeout& timeout);
  void abort(std::string_view reason) noexcept;
  void check_process() const {
    if (!birthplace_.is_here()) reject("a forked child cannot use its parent's communicator");
  }

  // Blocking calls.
  void run_collective(const Call& call);
  Status run_other(const Call& call);
  std::optional<Status> probe(const Call& call, bool waits);
  /// Null if the call has succeeded already.
  Operation* start(const Call& call);
  /// Checks a call and keeps all that it needs from the caller.
  Operation& create(const Call& call);

  /// Set by the first shrink.
  bool has_shrunk = false;

 private:
  /// What needs to know the members.
  struct Collectives {
    Collectives(Messenger& messenger, Lifecycle& lifecycle, const Settings& settings)
        : selector(messenger, settings),
          queue(messenger, selector, lifecycle),
          plans(selector, messenger.monitor().members(), settings.is_observed()) {}

    Selector selector;
    CollectiveQueue queue;
    Plans plans;
  };

  void arrived(const Arrival& arrival) override { messenger_.arrived(arrival); }
  void check_for_deaths(Clock::time_point before) override { monitor_.fail_if_member_died(before); }
  void fail(ErrorCode code, const std::string& message) override { monitor_.fail(code, message); }
  void abort_for(std::string_view reason) override { monitor_.abort(reason); }
  void close_at_exit(Lock& lock, bool is_leaving) override;
  void communicator_failed() override;
  std::optional<std::string> find_mismatch_with(int rank) override;

  [[nodiscard]] std::unique_ptr<Locations> locate(const Call& call, const Plan& plan) const;
  void run_in_queue(const Call& call, Plan& plan);
  void finish_in_queue(const Call& call, const Plan& plan, stretto_result result);
  void run_borrowing_blocks(CollectiveOperation& operation);
  CollectiveOperation& make_collective(const Call& call, const Plan& plan,
                                       std::unique_ptr<Locations> locations,
                                       std::shared_ptr<const void> function);
  [[nodiscard]] bool is_plain_message(const Call& call) const;
  bool try_send(const Call& call);
  Status run_with_operation(const Call& call);
  /// Warns of a mismatch that no call is left to report.
  void take_leave() noexcept;

  std::shared_ptr<Fabric> fabric_;
  Birthplace birthplace_;
  std::shared_ptr<const Settings> settings_;
  std::uint32_t id_ = 0;
  bool has_taken_leave_ = false;
  Membership members_;
  Monitor monitor_;
  Messenger messenger_;
  Lifecycle lifecycle_;
  std::optional<Collectives> collectives_;
};

}  // namespace stretto::detail
