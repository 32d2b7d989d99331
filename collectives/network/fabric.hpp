// One rank's connection to a set of peers, shared by all its communicators among them.
//
// Every method needs the fabric's lock unless it says otherwise. Transports call in from
// `progress`, and must not be re-entered, so what a message provokes is queued, and done by
// `settle`.
#pragma once

#include <bit>
#include <memory>
#include <memory_resource>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "collectives/network/allowance.hpp"
#include "collectives/network/farewells.hpp"
#include "collectives/network/link.hpp"
#include "collectives/network/message.hpp"
#include "collectives/network/task.hpp"
#include "collectives/setup/process.hpp"
#include "support/float_mode.hpp"
#include "support/intrusive.hpp"
#include "support/system.hpp"

namespace stretto::detail {

class ProgressThread;

struct Loss {
  Clock::time_point when;
  bool has_died;
  std::string cause;  // empty if the peer left in good order
};

/// A communicator, as its fabric knows it.
class Listener {
 public:
  virtual void arrived(const Arrival& arrival) = 0;
  /// Some peer has been lost. Deaths after `before` are too recent to act on.
  virtual void check_for_deaths(Clock::time_point before) = 0;
  virtual void fail(ErrorCode code, const std::string& message) = 0;
  /// This rank's thread has ended with an error.
  virtual void abort_for(std::string_view reason) = 0;
  /// The process is exiting. With `is_leaving` the fabric leaves next, so all calls must end.
  virtual void close_at_exit(Lock& lock, bool is_leaving) = 0;

 protected:
  ~Listener() = default;
};

class Fabric : public std::enable_shared_from_this<Fabric> {
 public:
  /// What all ranks agree on when they create it.
  struct Identity {
    std::uint64_t id;
    std::string transport_setting;
    bool has_progress_thread;
  };

  /// The thread that drops the last such handle stops the progress thread, and leaves.
  static std::shared_ptr<Fabric> create(Identity identity, int rank, int size, bool is_crowded);

  Fabric(Identity identity, int rank, int size, bool is_crowded);
  Fabric(const Fabric&) = delete;
  Fabric& operator=(const Fabric&) = delete;
  ~Fabric();

  // Setting up, and what never changes afterwards: no lock.

  /// The local link joins this rank's host. With a roster of one it holds this rank alone.
  void open_local(const stretto_transport& table, const stretto_roster& roster);
  void open_remote(const stretto_transport& table, const stretto_roster& roster);
  /// If the settings or the remote link ask for one.
  void start_progress_thread();

  [[nodiscard]] const Identity& identity() const { return identity_; }
  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  /// Whether spinning would take a core from a rank that has work.
  [[nodiscard]] bool is_crowded() const { return is_crowded_; }
  [[nodiscard]] const Birthplace& birthplace() const { return birthplace_; }
  /// The same for peers that share memory.
  [[nodiscard]] int host_of(int peer) const { return peers_[peer].host; }
  [[nodiscard]] bool is_local(int peer) const { return peers_[peer].link == local_.get(); }
  [[nodiscard]] const std::shared_ptr<Link>& local() const { return local_; }
  [[nodiscard]] Link* remote() const { return remote_.get(); }
  [[nodiscard]] bool has_neighbours() const { return has_neighbours_; }
  [[nodiscard]] ShortLock& mutex() { return mutex_; }
  [[nodiscard]] Lock lock() { return Lock(mutex_); }
  [[nodiscard]] Lock try_lock() { return {mutex_, std::try_to_lock}; }

  /// Returns the id by which peers address it.
  std::uint32_t attach(Listener& listener);
  /// Unless `has_failed`, a collective's message that comes later is a mismatch, and is warned of.
  void detach(std::uint32_t id, bool has_failed) noexcept;
  void await_farewells(std::uint32_t group, const Farewell& own, int neighbours) {
    farewells_.await(group, own, neighbours);
  }
  /// Warns if it differs from one that awaits it.
  void compare_farewell(std::uint32_t group, const Farewell& theirs);
  [[nodiscard]] TaskList& tasks() { return tasks_; }
  /// For what lives only as long as a call. It takes no lock of its own.
  [[nodiscard]] void* allocate(std::size_t bytes) {
    const DefaultFloatMode mode;  // libstdc++ grows its pools by a factor of 1.5, which may trap
    return memory_.allocate(bytes);
  }
  void deallocate(void* memory, std::size_t bytes) { memory_.deallocate(memory, bytes); }

  void send(int peer, Envelope envelope, Transfer& transfer);
  /// Sends a message if that can end at once. Otherwise it does nothing.
  [[gnu::always_inline]] bool try_send(int peer, Envelope& envelope, const void* data,
                                       std::size_t bytes) {
    const Link& link = *peers_[peer].link;
    const stretto_transport& table = link.table();
    if (table.try_send == nullptr || bytes > table.eager_bytes || !allowance_.charge(peer, bytes))
      return false;
    envelope.is_charged = 1;
    const auto sealed = std::bit_cast<stretto_envelope>(envelope);
    const stretto_result result =
        table.try_send(link.endpoint(), link.address_of(peer), &sealed, data, bytes);
    if (result != STRETTO_DONE) allowance_.refund(peer, bytes);
    return result == STRETTO_DONE;
  }
  /// Best effort, and never waited for.
  void notify(int peer, const Envelope& envelope, std::span<const std::byte> payload = {});
  KeptArrival* keep(const Arrival& arrival);
  void release(KeptArrival* kept);
  /// Moves a message into the receive that it matched.
  void deliver(const Arrival& arrival, Transfer& receive);
  void drop(const Arrival& arrival);
  /// For an eager message whose data the caller has copied itself.
  void note_received(const Arrival& arrival) {
    if (arrival.envelope.is_charged == 0) return;
    if (const std::size_t credit = allowance_.note_received(arrival.peer, arrival.bytes))
      send_credit(arrival.peer, credit);
  }
  /// Not from inside a transport.
  void cancel(Transfer& transfer);
  static void complete(Transfer& transfer) noexcept;

  /// Polls the links, and gives turns to `first`, which may be null, and to some other tasks. True
  /// if anything moved.
  bool progress(Lock& lock, Task* first = nullptr, unsigned patience = 0);
  /// Looks for new messages, and runs no task.
  bool poll_links() {
    if (has_left_) return false;
    const bool advanced = poll(*local_);
    return (remote_ != nullptr && poll(*remote_)) || advanced;
  }
  /// Lets the remote link move what it holds. What that provokes waits for the next `settle`.
  bool poll_network() { return !has_left_ && poll(*remote_); }
  /// Counts the calls of `progress`, and wraps.
  [[nodiscard]] unsigned polls() const { return polls_; }
  bool settle() { return has_chores_ && do_chores(); }
  /// Looks for dead peers, at most every few milliseconds.
  void check_peers(Clock::time_point now);
  /// Takes in what has come, and looks for dead peers. Unlike `progress`, it runs no task.
  void take_in_notices() {
    poll_links();
    check_peers(Clock::now());
    settle();
  }

  [[nodiscard]] const std::optional<Loss>& loss_of(int peer) const { return peers_[peer].loss; }
  [[nodiscard]] bool has_left() const { return has_left_; }
  [[nodiscard]] bool has_losses() const { return has_losses_; }
  [[nodiscard]] bool has_unsent_notices(int peer) const { return peers_[peer].unsent_notices > 0; }
  [[nodiscard]] const std::optional<std::string>& breakage() const { return breakage_; }

  /// Something is awaited that cannot wake a sleeper, and should not be noticed late.
  void stay_awake() { must_stay_awake_ = true; }
  bool was_asked_to_stay_awake() { return std::exchange(must_stay_awake_, false); }

  // Requests are operations whose caller is not waiting for them.
  void request_started();
  void request_ended() { --requests_; }
  [[nodiscard]] bool has_requests() const { return requests_ != 0; }

  // These take the lock themselves.
  void abort_all(std::string_view reason);
  /// Without `is_leaving` it only saves what can be saved, and waits for no other thread.
  void close_at_exit(bool is_leaving);

 private:
  struct Peer {
    Link* link = nullptr;
    int host = 0;
    int unsent_notices = 0;
    std::optional<Loss> loss;
  };

  /// A notice or a credit on its way out.
  struct Letter {
    Letter* next = nullptr;
    Transfer transfer;
    int peer = 0;
    Envelope envelope;
    std::vector<std::byte> payload;
  };

  template <bool HoldsOnlyThisRank>
  stretto_host make_host();
  void arrived(const Arrival& arrival) noexcept;
  void arrived_for_other(const Arrival& arrival);
  void arrived_for_departed(const Arrival& arrival);
  void lost(int peer, bool has_died, const char* cause) noexcept;

  bool poll(Link& link) {
    const stretto_result result = link.table().progress(link.endpoint());
    if (result == STRETTO_FAILED) break_down(link);
    return result == STRETTO_ADVANCED;
  }
  void start_send(int peer, const Envelope& envelope, Transfer& transfer, bool eager);
  void conclude(stretto_result result, Link& link, Transfer& transfer);
  void send_credit(int peer, std::size_t credit);
  bool do_chores();
  void break_down(const Link& link);
  void break_down(std::string cause);
  void leave();

  Identity identity_;
  int rank_;
  int size_;
  bool is_crowded_;
  bool has_neighbours_ = false;
  Birthplace birthplace_;
  std::shared_ptr<Link> local_;
  std::shared_ptr<Link> remote_;
  std::unique_ptr<ProgressThread> progress_thread_;

  ShortLock mutex_;
  std::vector<Peer> peers_;
  Allowance allowance_;
  bool has_losses_ = false;
  bool has_left_ = false;
  bool has_chores_ = false;
  bool must_stay_awake_ = false;
  bool has_warned_ = false;
  std::optional<std::string> breakage_;
  unsigned polls_ = 0;
  Clock::time_point next_peer_check_;

  std::unordered_map<std::uint32_t, Listener*> listeners_;
  std::pair<std::uint32_t, Listener*> recent_listener_ = {0, nullptr};
  std::set<std::uint32_t> failed_ids_;  // of communicators that are gone
  Farewells farewells_;
  std::uint32_t last_id_ = 0;
  TaskList tasks_;
  std::size_t requests_ = 0;

  std::pmr::unsynchronized_pool_resource memory_;
  List<Transfer> fetches_;
  std::vector<std::pair<Link*, void*>> dropped_offers_;
  Pool<Letter> letters_;
  Queue<Letter> unposted_;
  Queue<Letter> in_flight_;
};

}  // namespace stretto::detail
