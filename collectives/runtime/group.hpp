// The state behind a communicator. Its methods are defined by topic:
//   group.cpp      membership, and the life of an operation
//   messages.cpp   point-to-point calls and matching
//   quick.cpp      short blocking messages on one host, with no operation
//   chunks.cpp     messages that go a chunk at a time
//   local.cpp      copy and combine
//   failure.cpp    failing, and the notices that ranks exchange about it
//   watchdog.cpp   deadlines
//   shrink.cpp     agreeing on the survivors
#pragma once

#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "collectives/runtime/call_history.hpp"
#include "collectives/runtime/collective_queue.hpp"
#include "collectives/runtime/fabric.hpp"
#include "collectives/runtime/mailbox.hpp"
#include "collectives/runtime/settings.hpp"
#include "collectives/runtime/streams.hpp"

namespace stretto::detail {

/// How to reach one rank of a communicator.
struct Member {
  std::int32_t peer;    // in the fabric
  std::uint32_t group;  // that rank's id for the communicator
};

class Group : public std::enable_shared_from_this<Group> {
 public:
  /// It can receive at once, since a peer may start as soon as it knows `self()`.
  Group(std::shared_ptr<Fabric> fabric, Settings settings);
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group();

  // For the communicator and its requests. These take the lock when they need it.

  [[nodiscard]] Member self() const { return {fabric_->rank(), id_}; }
  /// Collective over `members`.
  void connect(std::vector<Member> members, int rank);
  /// Collective. A network reports only the deaths of ranks that it has connected.
  void make_contact();
  [[nodiscard]] std::shared_ptr<Group> make_sibling() const;
  std::shared_ptr<Group> shrink();

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return static_cast<int>(members_.size()); }
  /// Its number in the fabric.
  [[nodiscard]] int peer_of(int rank) const { return members_[rank].peer; }
  /// The team, if that is a card's.
  [[nodiscard]] void* card_team() const { return collectives_.router().card_team(); }
  [[nodiscard]] const Placement& placement() const { return *placement_; }
  [[nodiscard]] const Settings& settings() const { return settings_; }
  [[nodiscard]] const KernelTable& kernels() const { return kernels_; }
  [[nodiscard]] Wire wire() const { return wire_; }
  [[nodiscard]] Fabric& fabric() const { return *fabric_; }
  [[nodiscard]] const std::string& transport() const { return transport_; }
  [[nodiscard]] const char* last_algorithm() const {
    return collectives_.router().last_algorithm();
  }
  [[nodiscard]] bool has_failed() const { return has_failed_.load(std::memory_order_relaxed); }
  void check_process() const;

  void run_collective(const Call& call);
  Status run(const Call& call);
  Status run_message(const Call& call);
  std::optional<Status> probe(const Call& call, bool wait);
  /// Checks a call and keeps all that it needs from the caller.
  Operation* create(const Call& call, bool start_now);
  void restart(Operation& operation);
  bool test(Operation& operation);
  Status wait(Operation& operation);
  void then(Operation& operation, std::function<void()> continuation);
  void destroy(Operation& operation) noexcept;
  void set_timeout(std::chrono::duration<double> timeout);
  void abort(std::string_view reason) noexcept;

  // For the fabric and the engines, which hold the lock.

  enum class Tell : std::uint8_t { no_one, everyone };
  /// Only records the failure. `advance` ends what is running.
  void fail(ErrorCode code, std::string message, Tell tell = Tell::everyone);
  void close_at_exit();
  void close_timeline() { collectives_.close_timeline(); }
  void fail_if_member_died(Clock::time_point before);
  /// The team has been revoked, and the notice that says why is on its way.
  void await_reason();

  /// Runs Options::while_waiting with the lock released, and returns whether to stay awake.
  bool tend_caller(Lock& lock);

  bool advance();
  [[nodiscard]] bool has_work() const;
  /// Whether the work that came before it on its stream has ended.
  bool is_ready(Operation& operation) {
    if (operation.site.is_ready()) return true;
    fabric_->stay_awake();
    return false;
  }
  void finish(Operation& operation);
  void resume(Operation& operation, Lock& lock);

  void post_send(Transfer& transfer, Channel channel);
  void post_receive(Transfer& transfer, Channel channel);
  void arrived(const Arrival& arrival);
  void completed(Operation& operation);
  void drop(Arrival* kept);
  /// A message that is left over from a finished call shows that the ranks disagreed about it.
  void check_unclaimed(const stretto_signature& call);
  [[nodiscard]] Streams& streams() { return streams_; }

 private:
  /// What this rank has heard from another.
  struct News {
    std::optional<Clock::time_point> departed = {};
    std::optional<std::uint32_t> position = {};
    std::optional<std::uint32_t> joined_as = {};
    std::optional<std::vector<std::byte>> proposal = {};
  };

  /// Another rank's failure, held back while this rank ends calls that the other had finished.
  struct Report {
    ErrorCode code;
    std::string message;
    std::uint32_t first_failed_call;
    Clock::time_point when;
  };

  /// A receive that is polling with the lock held.
  struct QuickReceive {
    const Call* call = nullptr;  // null once a message has matched
    std::optional<Status> status;
  };

  class Pin;

  void choose_preferences();
  void apply_preference(Collective& collective) const;
  void open_team(Link& link);
  void finish_collective(const Call& call, const Collective& collective, stretto_result result);
  Status run_at(const Call& call, const Site& site);
  Operation& acquire(const Call& call);
  Operation& prepare(const Call& call, bool outlives_caller);
  template <class Body>
  void fail_on_error(Body body);
  void start(Operation& operation);
  void start_local(Operation& operation);
  bool run_on_card(const Operation& operation);
  void write_back_to_card(Operation& operation);
  void run_continuation(Operation& operation, Lock& lock);
  void await(Operation& operation, Lock& lock);
  Status conclude(Operation& operation);
  void release(Operation& operation);

  bool send_quickly(const Call& call);
  std::optional<Status> receive_quickly(const Call& call);
  /// Whether it took the message.
  bool offer_to_quick_receive(const Arrival& arrival);

  void start_messages(Operation& operation);
  [[nodiscard]] bool is_from_stranger(const Arrival& arrival) const;
  void accept(const Arrival& arrival, Transfer& receive);
  [[nodiscard]] bool fits(const Arrival& arrival, const Transfer& receive);

  void step_by_step(Operation& operation);
  bool step(Operation& operation);
  void send_in_chunks(Operation& operation);
  void expect_chunks(Operation& operation, const stretto_signature& header);
  void receive_through_window(Operation& operation, std::size_t bytes);
  void send_chunk(Operation& operation);
  void receive_chunk(Operation& operation);
  void take_chunk(Operation& operation);
  [[nodiscard]] Mailbox& mailbox(Channel channel) {
    return mailboxes_[static_cast<std::size_t>(channel)];
  }

  void notify(int rank, Notice notice, const stretto_signature& signature = {},
              std::span<const std::byte> payload = {});
  void read_notice(const Arrival& arrival);
  void compare_with_own(int peer, const stretto_signature& theirs);
  void fail_for_loss(int rank, std::string_view context);
  void act_on_report();
  void fail_as_reported();
  void end_operations();

  void supervise(Operation& waited, Clock::time_point now, bool has_deadline);
  [[nodiscard]] std::vector<int> awaited_by(const Operation& operation) const;
  [[nodiscard]] bool is_gone(int rank, Clock::time_point now) const;
  void check_awaited(const Operation& operation, std::span<const int> awaited,
                     Clock::time_point now);
  void query(const stretto_signature& call, std::span<const int> ranks, bool wants_position);
  [[nodiscard]] std::string describe_wait(const Operation& operation,
                                          std::span<const int> awaited) const;

  template <class Field>
  void await_news(Lock& lock, std::span<const int> ranks, Field field);

  std::shared_ptr<Fabric> fabric_;
  const KernelTable& kernels_ = best_kernels();
  int rank_ = 0;
  std::vector<Member> members_;
  std::atomic<bool> has_failed_ = false;
  CollectiveQueue collectives_{*this};
  CallHistory history_;
  Preferences preferences_;

  Settings settings_;
  std::uint32_t id_ = 0;
  std::optional<Placement> placement_;
  Wire wire_;
  std::string transport_;

  Pool<Operation> operations_;
  std::array<Mailbox, 3> mailboxes_;  // by channel
  QuickReceive quick_receive_;
  Queue<Operation> stepped_;
  int last_chunk_tag_ = 0;
  Streams streams_{*this};

  std::optional<Error> failure_;
  std::optional<Report> report_;
  bool has_ended_operations_ = false;
  std::optional<Clock::time_point> revoked_at_;
  std::map<int, News> news_;
  bool has_shrunk_ = false;
};

}  // namespace stretto::detail
