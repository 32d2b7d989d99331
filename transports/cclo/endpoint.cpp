// The transport's table: the packet protocol over TaggedMessages, and teams on the engine.
#include <array>
#include <cstring>

#include "support/transport_table.hpp"
#include "transports/cclo/card.hpp"
#include "transports/packets/endpoint.hpp"

namespace stretto::detail::fpga {
namespace {

constexpr std::size_t eager_bytes = 63 * kib;  // a frame fills one packet at most

class Endpoint final : public PacketEndpoint {
 public:
  Endpoint(const stretto_host& host, const stretto_roster& roster)
      : PacketEndpoint(
            host, roster,
            {.longest_payload = eager_bytes, .has_connections = true, .reaches_all_peers = true}),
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

  // Peers may need this rank's engine for a round that it has voted for. A peer votes yes only
  // before it sees this rank withdraw, and so before it answers the goodbye. Every such round has
  // therefore begun once the goodbyes are answered, and is waited for.
  void leave() noexcept {
    {
      const auto lock = driver_.lock();
      driver_.withdraw_teams();
    }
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
  // A handle holds a peer and its ticket.
  Handle start_frame(int peer, const Frame& frame, std::size_t payload_bytes) override {
    const auto lock = driver_.lock();
    const std::uint64_t ticket = driver_.messages().send(
        peer, Driver::frame_tag, {},
        {reinterpret_cast<const std::byte*>(&frame), sizeof frame + payload_bytes});
    driver_.pump();
    return ticket * most_ranks + peer;
  }

  Outcome test(Handle handle) override {
    const auto lock = driver_.lock();
    return driver_.messages().has_sent(static_cast<int>(handle % most_ranks), handle / most_ranks)
               ? Outcome::done
               : Outcome::pending;
  }

  bool poll() override {
    auto lock = driver_.lock();
    const bool advanced = driver_.pump();
    const std::vector<TaggedMessages::Message> messages = driver_.take_frames();
    lock.unlock();
    for (const TaggedMessages::Message& message : messages) {
      Frame frame;
      if (message.bytes.size() < sizeof frame) refuse_frame();
      std::memcpy(&frame, message.bytes.data(), sizeof frame);
      on_frame(frame, message.bytes.data() + sizeof frame, message.bytes.size() - sizeof frame);
    }
    return advanced || !messages.empty();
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

const stretto_transport* stretto_transport_table() {
  using namespace stretto::detail;
  using namespace stretto::detail::fpga;
  static const stretto_transport table = [] {
    stretto_transport entries = packet_table<Endpoint>("cclo");
    entries.eager_bytes = eager_bytes;
    entries.latency_seconds = 30e-6;  // a guess: two syncs and two kernel starts
    entries.bytes_per_second = 2e9;
    entries.needs_idle_progress = 1;
    static constexpr std::array<const char*, 2> algorithms{engine_algorithm, nullptr};
    entries.algorithms = algorithms.data();
    entries.extension = [](void* endpoint, const char* name) -> void* {
      CardDriver* card = &static_cast<Endpoint*>(endpoint)->card();
      return std::strcmp(name, card_extension) == 0 ? card : nullptr;
    };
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
