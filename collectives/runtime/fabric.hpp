// One rank's connection to a set of peers, shared by all its communicators among them.
//
// One lock guards a fabric and its groups, and every method here needs it unless it says otherwise.
// Transports call in from `progress`, and must not be re-entered, so whatever a message provokes is
// queued and done afterwards.
#pragma once

#include <memory>
#include <memory_resource>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "collectives/runtime/link.hpp"
#include "collectives/runtime/message.hpp"
#include "collectives/runtime/operation.hpp"
#include "collectives/runtime/process.hpp"
#include "support/intrusive.hpp"
#include "support/system.hpp"

namespace stretto::detail {

class ProgressThread;

using Lock = std::unique_lock<std::mutex>;

struct Loss {
  Clock::time_point when;
  bool has_died;
  std::string cause;  // empty if the peer left in good order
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

  /// The local link joins this rank's host, or holds this rank alone.
  void open_local(const stretto_transport& table, const stretto_roster& roster, bool solo);
  void open_remote(const stretto_transport& table, const stretto_roster& roster);
  /// If the settings or the remote link ask for one.
  void start_progress_thread();

  [[nodiscard]] const Identity& identity() const { return identity_; }
  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return static_cast<int>(peers_.size()); }
  /// Whether spinning would take a core from a rank that has work.
  [[nodiscard]] bool is_crowded() const { return is_crowded_; }
  [[nodiscard]] bool is_usable_here() const { return birthplace_.is_here(); }
  /// The same for peers that share memory.
  [[nodiscard]] int host_of(int peer) const { return peers_[peer].host; }
  [[nodiscard]] bool is_local(int peer) const { return host_of(peer) == host_of(rank_); }
  [[nodiscard]] const std::shared_ptr<Link>& local() const { return local_; }
  [[nodiscard]] Link* remote() const { return remote_.get(); }
  [[nodiscard]] CardDriver* card() const { return remote_ != nullptr ? remote_->card() : nullptr; }
  [[nodiscard]] Link& link_to(int peer) const { return is_local(peer) ? *local_ : *remote_; }
  [[nodiscard]] bool has_neighbours() const { return has_neighbours_; }
  [[nodiscard]] Lock lock() { return Lock(mutex_); }
  [[nodiscard]] Lock try_lock() { return {mutex_, std::try_to_lock}; }

  std::uint32_t attach(Group& group);
  void detach(Group& group, std::uint32_t id);
  /// Has `progress` advance the group until it has nothing left to do.
  void activate(Group& group);

  void send(int peer, Envelope envelope, Transfer& transfer);
  /// To a peer on this host, if that needs no waiting. Otherwise it does nothing.
  bool send_at_once(int peer, Envelope envelope, const void* data, std::size_t bytes);
  /// Best effort, and never waited for.
  void notify(int peer, const Envelope& envelope, std::span<const std::byte> payload = {});
  /// Copies a message that nothing has matched yet.
  Arrival* keep(const Arrival& arrival);
  /// Moves a message into the receive that it matched, or drops it if that is null.
  void deliver(const Arrival& arrival, Transfer* receive);
  void release(Arrival* kept);
  void cancel(Transfer& transfer);

  /// True if anything moved.
  bool progress();
  /// Lets the remote link move what it holds. What that provokes waits for the next `progress`.
  bool poll_network() { return !has_left_ && poll(*remote_); }
  bool poll_host() { return poll(*local_); }
  /// Whether nothing is running, or has gone wrong.
  [[nodiscard]] bool is_quiet() const { return running_ == 0 && !has_losses_ && !has_left_; }
  /// Does what was queued, without looking for new messages.
  bool settle();
  /// Looks for dead peers, at most every few milliseconds.
  void check_peers(Clock::time_point now);
  [[nodiscard]] const std::optional<Loss>& loss_of(int peer) const { return peers_[peer].loss; }
  [[nodiscard]] bool has_left() const { return has_left_; }
  [[nodiscard]] bool has_losses() const { return has_losses_; }
  [[nodiscard]] bool has_unsent_notices(int peer) const { return peers_[peer].unsent_notices > 0; }
  [[nodiscard]] const std::optional<std::string>& breakage() const { return breakage_; }

  /// Something is awaited that cannot wake a sleeper, and should not be noticed late.
  void stay_awake() { must_stay_awake_ = true; }
  bool was_asked_to_stay_awake() { return std::exchange(must_stay_awake_, false); }

  void operation_started();
  void operation_ended() { --running_; }
  [[nodiscard]] bool has_running_operations() const { return running_ != 0; }
  void queue_continuation(Operation& operation) { continuations_.push(&operation); }
  /// Runs them with the lock released.
  bool run_continuations(Lock& lock);

  // These take the lock themselves.
  void leave_at_exit();
  /// At a failing exit, which must not wait for it.
  void close_timelines();

  // From the links.
  void arrived(const Arrival& arrival) noexcept;
  void completed(Transfer& transfer) noexcept;
  void lost(int peer, bool has_died, const char* cause) noexcept;

 private:
  struct Peer {
    int host = 0;
    int unsent_notices = 0;
    std::size_t charged = 0;  // eager bytes sent, less the credit returned
    std::size_t owed = 0;     // eager bytes received, not yet credited
    std::optional<Loss> loss;
  };

  struct Letter {
    Letter* next = nullptr;
    Transfer transfer;
    int peer = 0;
    Envelope envelope;
    std::vector<std::byte> payload;
  };

  /// Whether a message may be eager. If so, it is charged.
  bool charge(int peer, std::size_t bytes);
  void start_send(int peer, const Envelope& envelope, Transfer& transfer, bool eager);
  void conclude(stretto_result result, Link& link, Transfer& transfer);
  bool poll(Link& link);
  void answer_for_departed(const Arrival& arrival);
  void break_down(std::string cause);
  void leave();

  Identity identity_;
  int rank_;
  bool is_crowded_;
  bool has_neighbours_ = false;
  Birthplace birthplace_;
  std::shared_ptr<Link> local_;
  std::shared_ptr<Link> remote_;
  std::unique_ptr<ProgressThread> progress_thread_;

  std::mutex mutex_;
  std::vector<Peer> peers_;
  std::size_t window_bytes_;
  bool has_losses_ = false;
  bool has_left_ = false;
  bool must_stay_awake_ = false;
  std::optional<std::string> breakage_;
  unsigned polls_ = 0;
  Clock::time_point next_peer_check_;

  std::unordered_map<std::uint32_t, Group*> groups_;
  std::uint32_t last_group_id_ = 0;
  std::vector<Group*> active_;
  std::size_t running_ = 0;
  Queue<Operation> continuations_;

  Pool<Arrival> arrivals_;
  std::pmr::unsynchronized_pool_resource arrival_data_;
  Queue<Transfer> fetches_;
  std::vector<std::pair<Link*, void*>> dropped_offers_;
  Pool<Letter> letters_;
  Queue<Letter> unposted_;
  Queue<Letter> in_flight_;
};

}  // namespace stretto::detail
