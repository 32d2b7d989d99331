#include "bindings/nccl/joining.hpp"

#include <algorithm>

#include "bindings/nccl/errors.hpp"
#include "support/timeout.hpp"
#include "support/variables.hpp"

namespace stretto::nccl {
namespace {

/// A rank's end of its connection to a listener.
class Guest {
 public:
  Guest(const Invitation& invitation, int rank, int size, const std::atomic<bool>& is_aborted)
      : address_(invitation.address), size_(size), is_aborted_(is_aborted) {
    // A listener with too many strangers drops some, and we are one until our greeting is read.
    constexpr int most_tries = 5;
    const Greeting greeting{invitation.secret, rank, size};
    const Patience patience = new_patience();
    for (int tries = 1;; ++tries) {
      int error = 0;
      socket_ = connect_to(address_, patience, error);
      if (socket_ && is_admitted(greeting, patience)) return;
      const bool is_shut = error == 0 || error == ECONNREFUSED || error == ECONNRESET;
      if (!is_shut) {
        raise(ErrorCode::system, "cannot reach {}: {}; NCCL_SOCKET_IFNAME chooses its interface",
              listener(), std::generic_category().message(error));
      }
      if (invitation.opens_late == 0 && tries == most_tries) {
        raise(
            ErrorCode::peer_lost,
            "{} does not admit rank {}: the id has been used or has expired, or its maker has gone",
            listener(), rank);
      }
      if (Clock::now() >= patience.deadline) expect(Outcome::late);
      await_events({}, {Clock::now() + std::chrono::milliseconds(20), &is_aborted_});
    }
  }

  /// As stretto_bootstrap calls it.
  static int all_gather(const void* mine, void* all, std::size_t bytes, void* context) {
    auto& guest = *static_cast<Guest*>(context);
    try {
      guest.exchange({static_cast<const std::byte*>(mine), bytes},
                     {static_cast<std::byte*>(all), bytes * guest.size_});
    } catch (...) {
      guest.failure = std::current_exception();
    }
    return guest.failure ? 1 : 0;
  }

  std::exception_ptr failure;

 private:
  [[nodiscard]] Patience new_patience() const { return {Clock::now() + limit_, &is_aborted_}; }

  [[nodiscard]] std::string listener() const { return "the listener at " + describe(address_); }

  bool is_admitted(const Greeting& greeting, const Patience& patience) {
    Outcome outcome = send_all(socket_, bytes_of(greeting), patience);
    if (outcome == Outcome::done) outcome = receive_reply(patience);
    if (outcome == Outcome::late) expect(outcome);
    return outcome == Outcome::done;
  }

  void exchange(std::span<const std::byte> mine, std::span<std::byte> all) {
    const Patience patience = new_patience();
    const auto length = static_cast<std::uint32_t>(mine.size());
    // If the listener has hung up, it has first said why.
    if (send_all(socket_, bytes_of(length), patience) == Outcome::done)
      send_all(socket_, mine, patience);
    expect(receive_reply(patience));
    expect(receive_all(socket_, all, patience));
  }

  /// Throws the failure that it may tell of.
  Outcome receive_reply(const Patience& patience) {
    Reply reply{};
    const Outcome outcome = receive_all(socket_, bytes_of(reply), patience);
    if (outcome != Outcome::done || reply.code == STRETTO_OK) return outcome;
    std::string text(std::min(reply.text_bytes, longest_text), '\0');
    expect(receive_all(socket_, std::as_writable_bytes(std::span(text)), patience));
    throw Error(static_cast<ErrorCode>(reply.code), text);
  }

  void expect(Outcome outcome) const {
    if (outcome == Outcome::closed)
      raise(ErrorCode::peer_lost, "the process of {} has gone during start-up", listener());
    if (outcome == Outcome::late) {
      raise(ErrorCode::timeout, "{} has not answered for {}", listener(),
            detail::describe_time(limit_));
    }
  }

  Address address_;
  std::size_t size_;
  const std::atomic<bool>& is_aborted_;
  /// Longer than the listener's, which can say who is late.
  Clock::duration limit_ = start_up_limit() + std::chrono::seconds(30);
  Socket socket_;
};

}  // namespace

Comm join(const Invitation& invitation, int rank, int size, const std::atomic<bool>& is_aborted) {
  Guest guest(invitation, rank, size, is_aborted);
  stretto_options options{};
  // NCCL waits for ever, and frameworks have their own timeouts, which may be longer than ours.
  if (detail::variable("STRETTO_TIMEOUT").empty()) options.timeout = "0";
  stretto_comm* made = nullptr;
  const int code = stretto_bootstrap(rank, size, Guest::all_gather, &guest, &options, &made);
  Comm comm(made);
  if (guest.failure) std::rethrow_exception(guest.failure);
  check(code);
  return comm;
}

void dismiss(const Invitation& invitation, const std::atomic<bool>& is_aborted) try {
  const Guest only(invitation, 0, 1, is_aborted);
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): it closes at its time limit
}

}  // namespace stretto::nccl
