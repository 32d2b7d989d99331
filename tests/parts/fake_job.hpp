// Ranks with a fabric, a monitor and a messenger each, but no Group. One thread runs them all, and
// a message moves only when the test polls its receiver.
#pragma once

#include <cstring>
#include <deque>

#include "collectives/messages/messenger.hpp"
#include "support/transport_table.hpp"

namespace stretto::detail {

/// A transport whose roster's context is the list of all its endpoints.
class FakeEndpoint {
 public:
  static constexpr std::size_t eager_bytes = 64 * kib;

  FakeEndpoint(const stretto_host& host, const stretto_roster& roster)
      : host_(host), rank_(roster.rank), all_(static_cast<FakeEndpoint**>(roster.context)) {
    all_[rank_] = this;
  }

  static const stretto_transport& table() {
    static const stretto_transport made = [] {
      stretto_transport table = table_for<FakeEndpoint>("fake");
      table.eager_bytes = eager_bytes;
      table.open = open_endpoint<FakeEndpoint>;
      table.island = [](void* /*endpoint*/, int /*rank*/) { return 0; };
      return table;
    }();
    return made;
  }

  [[nodiscard]] const stretto_host& host() const { return host_; }

  stretto_result send(int peer, const stretto_envelope* envelope, const void* data,
                      std::size_t bytes, int eager, void* transfer) {
    const auto* first = static_cast<const char*>(data);
    all_[peer]->inbox_.push_back(
        {rank_, *envelope, {first, first + bytes}, eager != 0 ? nullptr : transfer});
    return eager != 0 ? STRETTO_DONE : STRETTO_STALLED;
  }

  stretto_result receive(void* offer, void* data, void* transfer) {
    const Packet& packet = *static_cast<Packet*>(offer);
    if (transfer == nullptr) return STRETTO_DONE;
    copy_bytes(data, packet.data.data(), packet.data.size());
    all_[packet.sender]->fetched_.push_back(packet.send);
    return STRETTO_DONE;
  }

  stretto_result progress() {
    if (!breakage.empty()) throw std::runtime_error(breakage);
    const bool has_news = read_ < inbox_.size() || !fetched_.empty();
    for (; read_ < inbox_.size(); ++read_) {
      Packet& packet = inbox_[read_];
      const bool is_offer = packet.send != nullptr;
      host_.arrived(host_.context, packet.sender, &packet.envelope,
                    is_offer ? nullptr : packet.data.data(), packet.data.size(),
                    is_offer ? &packet : nullptr);
    }
    for (void* send : std::exchange(fetched_, {})) host_.completed(host_.context, send);
    return has_news ? STRETTO_ADVANCED : STRETTO_STALLED;
  }

  void cancel(void* /*transfer*/) noexcept {}
  void leave() noexcept {}

  std::string breakage;

 private:
  struct Packet {
    int sender;
    stretto_envelope envelope;
    std::vector<char> data;
    void* send;  // of an offer
  };

  const stretto_host& host_;
  int rank_;
  FakeEndpoint** all_;
  std::deque<Packet> inbox_;  // never shortened, since offers point into it
  std::size_t read_ = 0;
  std::vector<void*> fetched_;
};

class FakeRank final : Listener, Monitor::Observer, TransferOwner {
 public:
  /// A transfer with its buffer.
  struct Message : Transfer {
    std::string text;
  };

  explicit FakeRank(const stretto_roster& roster) : fabric({}, roster.rank, roster.size, false) {
    fabric.open_local(FakeEndpoint::table(), roster);
    // Every fabric gives its first listener the same id.
    std::vector<Member> all(roster.size, {0, fabric.attach(*this)});
    for (int rank = 0; rank < roster.size; ++rank) all[rank].peer = rank;
    members = {all, roster.rank, true};
  }

  Message& send(int peer, int tag, std::string text) {
    return send(peer, tag, std::move(text), {.header = messenger.plain_header()});
  }
  Message& send(int peer, int tag, std::string text, const Envelope& envelope) {
    Message& message = make(peer, tag, std::move(text));
    messenger.post_send(message, envelope);
    return message;
  }
  Message& receive(int peer, int tag, Channel channel = Channel::user) {
    Message& message = make(peer, tag, {});
    messenger.post_receive(message, channel);
    return message;
  }

  /// Records a broadcast.
  stretto_signature call_with_root(int root) {
    stretto_signature signature{};
    signature.call = monitor.history().next();
    signature.kind = STRETTO_BCAST;
    signature.root = root;
    monitor.history().record(signature);
    return signature;
  }

  Fabric fabric;
  Membership members;
  Monitor monitor{fabric, members, {}, *this};
  Messenger messenger{monitor};
  int failures_observed = 0;

 private:
  Message& make(int peer, int tag, std::string text) {
    Message& message = messages_.emplace_back();
    message.text = std::move(text);
    static_cast<Transfer&>(message) = {this, peer, tag, message.text.data(), message.text.size()};
    return message;
  }

  void arrived(const Arrival& arrival) override { messenger.arrived(arrival); }
  void check_for_deaths(Clock::time_point before) override { monitor.fail_if_member_died(before); }
  void fail(ErrorCode code, const std::string& message) override { monitor.fail(code, message); }
  void abort_for(std::string_view reason) override { monitor.abort(reason); }
  void close_at_exit(Lock& /*lock*/, bool /*is_leaving*/) override {}

  void communicator_failed() override { ++failures_observed; }
  std::optional<std::string> find_mismatch_with(int /*rank*/) override { return std::nullopt; }

  void matched(const Arrival& arrival, Transfer& receive) override {
    std::string& text = static_cast<Message&>(receive).text;
    text.resize(arrival.bytes);
    receive.data = text.data();
    fabric.deliver(arrival, receive);
  }
  void transfer_ended() override {}

  std::deque<Message> messages_;
};

class FakeJob {
 public:
  static constexpr int size = 3;

  FakeJob() {
    for (int rank = 0; rank < size; ++rank)
      ranks_.emplace_back(stretto_roster{rank, size, endpoints_.data(), nullptr, nullptr, 0, 0});
  }
  /// Closing returns credit, which must arrive while its receiver still exists.
  ~FakeJob() {
    settle();
    for (FakeRank& rank : ranks_) rank.messenger.close();
    settle();
  }

  FakeRank& operator[](int rank) { return ranks_[rank]; }
  FakeEndpoint& endpoint(int rank) { return *endpoints_[rank]; }

  /// True if anything came.
  bool poll(int rank) {
    const bool has_news = ranks_[rank].fabric.poll_links();
    return ranks_[rank].fabric.settle() || has_news;
  }

  /// Polls until nothing is on its way.
  void settle() {
    for (int rank = 0, quiet = 0; quiet < 2 * size; rank = (rank + 1) % size)
      quiet = poll(rank) ? 0 : quiet + 1;
  }

 private:
  std::array<FakeEndpoint*, size> endpoints_{};
  std::deque<FakeRank> ranks_;
};

}  // namespace stretto::detail
