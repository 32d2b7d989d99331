// The packet protocol alone, over a network that the test moves by hand.
#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <functional>
#include <random>

#include "transports/packets/endpoint.hpp"

namespace stretto::detail {
namespace {

using Bytes = std::vector<std::byte>;
constexpr std::size_t longest_payload = 100;

/// A buffer of the caller's. It is freed as soon as the protocol may no longer touch it.
struct Transfer {
  Bytes buffer;
  Bytes result;
  bool is_complete = false;
  bool is_cancelled = false;

  void complete() {
    EXPECT_FALSE(is_complete || is_cancelled);
    is_complete = true;
    result = buffer;
    release();
  }
  void release() {
    std::ranges::fill(buffer, std::byte{0xEE});
    buffer = Bytes();
  }
};

/// Holds the library's side of the table. It is a base so that it is made first.
struct Library {
  struct Arrival {
    std::size_t number;
    Bytes data;
    std::size_t bytes;
    void* offer;
  };

  std::deque<Arrival> arrivals;
  std::vector<int> losses;  // 1 for a death
  stretto_host callbacks{
      this,
      [](void* self, int, const stretto_envelope* envelope, const void* data, std::size_t bytes,
         void* offer) {
        const auto* first = static_cast<const std::byte*>(data);
        static_cast<Library*>(self)->arrivals.push_back(
            {envelope->words[0], offer != nullptr ? Bytes() : Bytes(first, first + bytes), bytes,
             offer});
      },
      [](void*, void* transfer) { static_cast<Transfer*>(transfer)->complete(); },
      [](void* self, int, int has_died, const char*) {
        static_cast<Library*>(self)->losses.push_back(has_died);
      },
      [](const char* cause) { ADD_FAILURE() << cause; }};
};

class Rank final : public Library, public PacketEndpoint {
 public:
  explicit Rank(int rank)
      : PacketEndpoint(callbacks, {rank, 2, nullptr, nullptr, nullptr, 0, 0},
                       {longest_payload, true, true}) {}

  void start_send(std::size_t number, Transfer& transfer) {
    const stretto_envelope envelope{{number}};
    const std::size_t bytes = transfer.buffer.size();
    if (send(1 - rank(), &envelope, transfer.buffer.data(), bytes,
             static_cast<int>(bytes != 0 && bytes <= longest_payload), &transfer) == STRETTO_DONE) {
      transfer.complete();
    }
  }

  /// Receives all that has arrived, which must be in order.
  void receive_into(std::vector<Transfer>& receives) {
    for (; !arrivals.empty(); arrivals.pop_front()) {
      const Arrival& arrival = arrivals.front();
      ASSERT_EQ(arrival.number, received_++);
      Transfer& transfer = receives[arrival.number];
      transfer.buffer = arrival.data;
      transfer.buffer.resize(arrival.bytes);
      if (arrival.offer == nullptr ||
          receive(arrival.offer, transfer.buffer.data(), &transfer) == STRETTO_DONE) {
        transfer.complete();
      }
    }
  }

  void give_up(Transfer& transfer) {
    if (transfer.is_complete || transfer.buffer.empty()) return;
    cancel(&transfer);
    transfer.is_cancelled = true;
    transfer.release();
  }

  /// Hands the peer a frame, which overtakes `overtaken` others. False if there is none.
  bool carry(Rank& peer, std::ptrdiff_t overtaken = 0) {
    if (travelling_.empty()) return false;
    const auto chosen =
        std::next(travelling_.begin(), std::min(overtaken, std::ssize(travelling_) - 1));
    const auto [frame, bytes] = chosen->second;
    peer.on_frame(*frame, frame + 1, bytes);
    travelling_.erase(chosen);
    return true;
  }

  using PacketEndpoint::on_error;

  std::size_t tests = 0;
  std::function<void()> while_polling = [] {};

 private:
  Handle start_frame(int /*peer*/, const Frame& frame, std::size_t payload_bytes) override {
    travelling_[++last_handle_] = {&frame, payload_bytes};
    return last_handle_;
  }
  Outcome test(Handle handle) override {
    ++tests;
    return travelling_.contains(handle) ? Outcome::pending : Outcome::done;
  }
  bool poll() override {
    while_polling();
    return false;
  }

  std::map<Handle, std::pair<const Frame*, std::size_t>> travelling_;
  Handle last_handle_ = 0;
  std::size_t received_ = 0;
};

Bytes contents(std::size_t number, std::size_t bytes) {
  Bytes data(bytes);
  for (std::size_t i = 0; i < bytes; ++i) data[i] = static_cast<std::byte>((number + i) % 199);
  return data;
}

/// Sends messages of random lengths, and returns how often the network was asked about a request.
std::size_t exchange(std::size_t messages, unsigned seed, bool cancels) {
  std::mt19937 random(seed);
  std::uniform_int_distribution overtaken(0, 2);
  Rank sender(0);
  Rank receiver(1);
  std::vector<Transfer> sends(messages);
  std::vector<Transfer> receives(messages);
  std::vector<std::size_t> lengths(messages);
  for (std::size_t number = 0; number < messages; ++number) {
    lengths[number] = random() % 9 * longest_payload / 2 + random() % 2;
    sends[number].buffer = contents(number, lengths[number]);
    sender.start_send(number, sends[number]);
  }
  for (bool has_moved = true; has_moved;) {
    has_moved = sender.carry(receiver, overtaken(random));
    has_moved |= receiver.carry(sender, overtaken(random));
    has_moved |= sender.progress() == STRETTO_ADVANCED;
    has_moved |= receiver.progress() == STRETTO_ADVANCED;
    receiver.receive_into(receives);
    if (cancels && random() % 8 == 0) sender.give_up(sends[random() % messages]);
    if (cancels && random() % 8 == 0) receiver.give_up(receives[random() % messages]);
  }
  for (std::size_t number = 0; number < messages; ++number) {
    const Transfer& send = sends[number];
    const Transfer& receive = receives[number];
    EXPECT_TRUE(send.is_complete || send.is_cancelled) << "seed " << seed;
    EXPECT_TRUE(receive.is_complete || receive.is_cancelled || send.is_cancelled)
        << "seed " << seed;
    EXPECT_TRUE(!receive.is_complete || receive.result == contents(number, lengths[number]))
        << "seed " << seed;
  }
  return sender.tests + receiver.tests;
}

TEST(Protocol, ReorderedFramesAndCancelledMessagesHarmNoOtherMessage) {
  for (unsigned seed = 0; seed < 200 && !HasFailure(); ++seed) exchange(30, seed, seed % 4 != 0);
}

TEST(Protocol, TenTimesTheMessagesTakeAboutTenTimesTheWork) {
  EXPECT_LT(exchange(3000, 1, false), 15 * exchange(300, 1, false));
}

TEST(Protocol, APeerThatClosesAfterAcknowledgingAGoodbyeHasNotDied) {
  Rank first(0);
  Rank second(1);
  first.while_polling = [&] {
    first.carry(second);
    second.progress();
    second.carry(first);
  };
  first.leave();
  first.on_error(1, "the connection has ended");
  while (first.losses.empty()) first.progress();
  EXPECT_EQ(first.losses, std::vector{0});
  EXPECT_EQ(second.losses, std::vector{0});
}

TEST(Protocol, AnEagerSendCompletesThoughTheNetworkTakesNothing) {
  Rank sender(0);
  Transfer first{contents(0, longest_payload), {}};
  sender.start_send(0, first);
  while (!first.is_complete) sender.progress();
  Transfer second{contents(1, 1), {}};
  sender.start_send(1, second);
  EXPECT_TRUE(second.is_complete);
}

}  // namespace
}  // namespace stretto::detail
