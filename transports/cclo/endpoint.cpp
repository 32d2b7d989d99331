// The transport's table: the packet protocol over tagged messages, and teams on the engine.
#include <cstring>

#include "support/transport_table.hpp"
#include "transports/cclo/card.hpp"
#include "transports/packets/endpoint.hpp"

namespace stretto::detail::fpga {
namespace {

constexpr std::size_t eager_bytes = 63 * kib;  // a frame fills one packet at most
static_assert(sizeof(Frame) <= TaggedMessages::longest_head);

class Endpoint final : public PacketEndpoint {
 public:
  Endpoint(const stretto_host& host, const stretto_roster& roster)
      : PacketEndpoint(
            host, roster,
            {.copied_bytes = eager_bytes, .has_connections = true, .is_fully_connected = true}),
        driver_(host, open_device(roster), roster),
        card_(driver_) {}

  [[nodiscard]] Card& card() { return card_; }

  stretto_result open_team(const stretto_roster* roster, const int* members, void** opened) {
    const auto team = std::make_shared<Team>(driver_, std::vector(members, members + roster->size),
                                             roster->rank, roster->any_order != 0);
    auto lock = driver_.lock();
    const std::uint64_t id = driver_.add(team);
    lock.unlock();
    try {
      std::vector<std::uint64_t> ids = gather_from(*roster, id);
      lock.lock();
      team->introduce(std::move(ids));
    } catch (...) {
      lock.lock();
      driver_.close(*team);
      throw;
    }
    *opened = team.get();
    return STRETTO_DONE;
  }

  // A peer votes yes only before it has seen the withdrawal, and so before it answers the goodbye.
  // Any round that still needs this rank has therefore begun by then.
  void leave() noexcept {
    with_lock([&] { driver_.withdraw_teams(); });
    PacketEndpoint::leave();
    explaining(host(), [&] {
      const auto lock = driver_.lock();
      await(Timeout(10), "a round did not end", [&] {
        driver_.pump();
        return !driver_.is_running_round() && driver_.engine().is_idle();
      });
      return STRETTO_DONE;
    });
  }

 private:
  // A send's handle holds its peer and its ticket. A receive's is its id, with the peer of no rank.
  static constexpr Handle peers = most_ranks + 1;

  template <class Body>
  std::invoke_result_t<Body> with_lock(Body body) {
    const auto lock = driver_.lock();
    return body();
  }

  Handle start_send(int peer, std::uint32_t tag, TaggedMessages::Bytes head, const void* data,
                    std::size_t bytes) {
    const auto lock = driver_.lock();
    const std::uint64_t ticket =
        driver_.messages().send(peer, tag, head, {static_cast<const std::byte*>(data), bytes});
    driver_.pump();
    return ticket * peers + peer;
  }

  Handle start_frame(int peer, const Frame& frame, const void* payload,
                     std::size_t bytes) override {
    return start_send(peer, Driver::frame_tag, std::as_bytes(std::span(&frame, 1)), payload, bytes);
  }

  Handle start_bulk_send(int peer, std::uint32_t tag, const void* data,
                         std::size_t bytes) override {
    return start_send(peer, tag, {}, data, bytes);
  }

  Handle start_bulk_receive(int peer, std::uint32_t tag, void* data, std::size_t bytes) override {
    const auto lock = driver_.lock();
    return driver_.messages().expect(peer, tag, {static_cast<std::byte*>(data), bytes}) * peers +
           most_ranks;
  }

  Outcome test(Handle handle) override {
    const auto lock = driver_.lock();
    TaggedMessages& messages = driver_.messages();
    if (const auto peer = static_cast<int>(handle % peers); peer != most_ranks) {
      if (messages.has_sent(peer, handle / peers)) return Outcome::done;
      return messages.is_severed(peer) ? Outcome::failed : Outcome::pending;
    }
    const TaggedMessages::Receipt receipt = messages.test(handle / peers);
    if (receipt == TaggedMessages::Receipt::received) return Outcome::done;
    return receipt == TaggedMessages::Receipt::cancelled ? Outcome::failed : Outcome::pending;
  }

  void cancel_receive(Handle handle) override {
    with_lock([&] { driver_.messages().cancel(handle / peers); });
  }

  void sever(int peer) override {
    with_lock([&] { driver_.messages().sever(peer); });
  }

  bool poll() override {
    auto lock = driver_.lock();
    const bool advanced = driver_.pump();
    const std::vector<TaggedMessages::Control> controls = driver_.take_frames();
    lock.unlock();
    for (const TaggedMessages::Control& control : controls) {
      Frame frame;
      if (control.bytes.size() < sizeof frame)
        raise(ErrorCode::system, "a peer sent a damaged frame");
      std::memcpy(&frame, control.bytes.data(), sizeof frame);
      on_frame(frame, control.bytes.data() + sizeof frame, control.bytes.size() - sizeof frame);
    }
    return advanced || !controls.empty();
  }

  Driver driver_;
  Card card_;
};

template <class Body>
auto with_team(void* opened, Body body) {
  Team& team = *static_cast<Team*>(opened);
  const auto lock = team.driver().lock();
  return body(team);
}

}  // namespace
}  // namespace stretto::detail::fpga

stretto::detail::CardDriver* stretto_card_driver(void* endpoint) {
  return &static_cast<stretto::detail::fpga::Endpoint*>(endpoint)->card();
}

const stretto_transport* stretto_transport_table() {
  using namespace stretto::detail;
  using namespace stretto::detail::fpga;
  static const stretto_transport table = [] {
    stretto_transport entries = table_for<PacketEndpoint>("cclo");
    entries.eager_bytes = eager_bytes;
    entries.latency_seconds = 30e-6;  // a guess: two syncs and two kernel starts
    entries.bytes_per_second = 2e9;
    entries.needs_idle_progress = 1;
    entries.open = open_endpoint<Endpoint>;
    entries.leave = entry<&Endpoint::leave>;
    entries.team_open = entry<&Endpoint::open_team>;
    entries.team_close = [](void* opened) {
      with_team(opened, [](Team& team) { team.driver().close(team); });
    };
    entries.team_run = [](void* opened, const stretto_collective* collective,
                          stretto_report* report) {
      return explaining(static_cast<Team*>(opened)->driver().host(), [&] {
        return with_team(opened, [&](Team& team) { return team.run(*collective, {}, *report); });
      });
    };
    entries.team_awaits = [](void* opened, int rank) -> int {
      return with_team(opened, [rank](const Team& team) { return team.awaits(rank); });
    };
    entries.team_abort = [](void* opened) {
      with_team(opened, [](Team& team) { team.withdraw(); });
    };
    return entries;
  }();
  return &table;
}
