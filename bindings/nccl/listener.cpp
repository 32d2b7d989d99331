#include "bindings/nccl/listener.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <thread>
#include <vector>

#include "support/describe_ranks.hpp"
#include "support/exceptions.hpp"
#include "support/timeout.hpp"

namespace stretto::nccl {
namespace {

using detail::raise;

/// In a time that does not show where they differ.
bool is_same_secret(const Secret& left, const Secret& right) {
  return ((left[0] ^ right[0]) | (left[1] ^ right[1])) == 0;
}

/// A connection that has not shown the secret yet. Nothing waits for it, and it is told nothing.
struct Stranger {
  static constexpr std::size_t most_at_once = 64;
  static constexpr std::chrono::seconds longest_stay{10};

  /// Takes what has come of the greeting. False once there is no more to wait for.
  bool read_on() {
    const auto rest = bytes_of(greeting).subspan(received);
    const ssize_t got = recv(socket.get(), rest.data(), rest.size(), 0);
    if (got < 0) return (errno == EAGAIN || errno == EINTR) && Clock::now() < deadline;
    received += got;
    return got > 0 && received < sizeof greeting;
  }

  Socket socket;
  Clock::time_point deadline = Clock::now() + longest_stay;
  Greeting greeting{};
  std::size_t received = 0;
};

class Listener {
 public:
  explicit Listener(const Invitation& invitation)
      : secret_(invitation.secret), socket_(listen_at(invitation.address)) {}

  void run() noexcept {
    try {
      admit_all();
      stop_listening();
      // This ends with the first rank to hang up. If that is because all are done, nobody reads
      // why.
      while (true) pass_entries_round();
    } catch (...) {
      stop_listening();
      const Error error = detail::as_error(std::current_exception());
      for (const auto& [rank, socket] : ranks_) tell(socket, error);
      if (newcomer_) tell(newcomer_, error);
    }
  }

 private:
  void admit_all() {
    while (ranks_.empty() || std::ssize(ranks_) < size_) {
      std::vector<pollfd> sockets{{socket_.get(), POLLIN, 0}};
      for (const auto& [rank, socket] : ranks_) sockets.push_back({socket.get(), POLLRDHUP, 0});
      for (const Stranger& one : strangers_) sockets.push_back({one.socket.get(), POLLIN, 0});
      const auto next_departure = strangers_.empty() ? deadline_ : strangers_.front().deadline;
      await_events(sockets, {std::min(deadline_, next_departure)});
      if (Clock::now() >= deadline_) raise_for_absentees();

      auto entry = sockets.begin();
      for (const auto& [rank, socket] : ranks_) {
        if ((++entry)->revents != 0) expect(Outcome::closed, rank);
      }
      hear_strangers();
      if (sockets[0].revents != 0) accept_one();
    }
  }

  void accept_one() {
    Socket accepted(accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    const bool has_no_room =
        !accepted && (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM);
    if (has_no_room && strangers_.empty()) detail::raise_errno("accepting a rank");
    // Any other failure is that connection's own.
    if (accepted) strangers_.push_back({std::move(accepted)});
    if (has_no_room || strangers_.size() > Stranger::most_at_once) strangers_.pop_front();
  }

  void hear_strangers() {
    for (Stranger& one : std::exchange(strangers_, {})) {
      if (one.read_on()) {
        strangers_.push_back(std::move(one));
      } else if (one.received == sizeof(Greeting) && is_same_secret(one.greeting.secret, secret_)) {
        newcomer_ = std::move(one.socket);
        admit_newcomer(one.greeting.rank, one.greeting.size);
      }
    }
  }

  void admit_newcomer(int rank, int size) {
    if (rank < 0 || rank >= size) detail::reject("rank {} is not among {} ranks", rank, size);
    if (ranks_.empty()) {
      size_ = size;
      deadline_ = Clock::now() + limit_;
    }
    if (size != size_) {
      raise(ErrorCode::mismatch, "rank {} expects {} ranks, but rank {} expects {}", rank, size,
            ranks_.begin()->first, size_);
    }
    if (ranks_.contains(rank)) raise(ErrorCode::mismatch, "two ranks claim to be rank {}", rank);
    ranks_[rank] = std::exchange(newcomer_, {});
    const Reply welcome{};
    expect(send_all(ranks_[rank], bytes_of(welcome), {deadline_}), rank);
  }

  [[noreturn]] void raise_for_absentees() const {
    constexpr std::size_t most_named = 100'000;  // the size is only one rank's word
    std::vector<int> absent;
    for (int rank = 0; rank < size_ && absent.size() < most_named; ++rank) {
      if (!ranks_.contains(rank)) absent.push_back(rank);
    }
    raise(ErrorCode::timeout, "{} did not arrive at start-up within {}",
          detail::describe_ranks(absent), detail::describe_time(limit_));
  }

  void stop_listening() noexcept {
    // Closing is not enough, if the program has forked meanwhile.
    if (socket_) shutdown(socket_.get(), SHUT_RDWR);
    socket_ = {};
    strangers_.clear();
  }

  void pass_entries_round() {
    const Patience patience{Clock::now() + limit_};
    std::vector<std::byte> all(sizeof(Reply));
    std::uint32_t first_length = 0;
    for (const auto& [rank, socket] : ranks_) {
      std::uint32_t length = 0;
      expect(receive_all(socket, bytes_of(length), patience), rank);
      if (rank == 0) first_length = length;
      if (length != first_length || length > longest_entry)
        raise(ErrorCode::mismatch, "rank {} runs another build of Stretto", rank);
      all.resize(all.size() + length);
      expect(receive_all(socket, std::span(all).last(length), patience), rank);
    }
    for (const auto& [rank, socket] : ranks_) expect(send_all(socket, all, patience), rank);
  }

  void expect(Outcome outcome, int rank) const {
    if (outcome == Outcome::closed)
      raise(ErrorCode::peer_lost, "rank {} has died, failed or aborted during start-up", rank);
    if (outcome == Outcome::late) {
      raise(ErrorCode::timeout, "rank {} has been silent for {} during start-up", rank,
            detail::describe_time(limit_));
    }
  }

  /// If the socket has no room, the rank learns only that it was closed.
  static void tell(const Socket& socket, const Error& error) {
    const std::string_view text = std::string_view(error.what()).substr(0, longest_text);
    const Reply reply{static_cast<std::int32_t>(error.code()),
                      static_cast<std::uint32_t>(text.size())};
    if (send_all(socket, bytes_of(reply), {}) == Outcome::done)
      send_all(socket, std::as_bytes(std::span(text)), {});
  }

  Secret secret_;
  Clock::duration limit_ = start_up_limit();
  /// Until the first rank comes, an id keeps for at least ten minutes. The rest then have `limit_`.
  Clock::time_point deadline_ =
      Clock::now() + std::max<Clock::duration>(limit_, std::chrono::minutes(10));
  Socket socket_;
  std::deque<Stranger> strangers_;  // the oldest first
  Socket newcomer_;                 // has shown the secret, but has no place among the ranks yet
  std::map<int, Socket> ranks_;
  int size_ = 0;
};

}  // namespace

void open_listener(const Invitation& invitation) {
  std::thread([listener = std::make_unique<Listener>(invitation)] { listener->run(); }).detach();
}

}  // namespace stretto::nccl
