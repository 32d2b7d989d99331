#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "support/float_mode.hpp"
#include "transports/cclo/team.hpp"

namespace stretto::detail::fpga {

/// Shares one engine among packets, teams and local calls. Whichever thread waits moves them all.
class Driver {
 public:
  static constexpr std::uint32_t frame_tag = 1;

  /// Also turns floating-point traps off, for the sake of XRT, the model and the deadlines.
  class Lock : public std::unique_lock<std::mutex> {
   public:
    using unique_lock::unique_lock;

   private:
    DefaultFloatMode mode_;
  };

  /// Collective.
  Driver(const stretto_host& host, std::shared_ptr<Device> device, const stretto_roster& roster)
      : host_(host),
        engine_(std::move(device), roster),
        messages_(engine_),
        round_memory_(engine_) {}

  [[nodiscard]] const stretto_host& host() const { return host_; }
  /// Every method below needs it.
  [[nodiscard]] Lock lock() { return Lock(mutex_); }

  [[nodiscard]] Engine& engine() { return engine_; }
  [[nodiscard]] TaggedMessages& messages() { return messages_; }
  [[nodiscard]] const RoundMemory& round_memory() const { return round_memory_; }

  /// Keeps the engine busy with the current round, or else with packets. True if anything moved.
  bool pump();
  /// Waits for the engine, and then for the call.
  void run(const EngineCall& call, Timeout timeout);
  std::vector<TaggedMessages::Message> take_frames() { return std::exchange(frames_, {}); }

  /// Returns the id by which votes name the team to this rank.
  std::uint64_t add(std::shared_ptr<Team> team);
  /// The team lives on until the round that it has voted for ends.
  void close(Team& team);
  void withdraw_teams();
  std::uint64_t send(int peer, const Vote& vote);

  /// Reserves the engine for the team's next round. False if another team has reserved it.
  bool keep_engine_for(Team& team);
  void release_engine(const Team& team);
  [[nodiscard]] Team* holder() const { return holder_.get(); }
  [[nodiscard]] bool is_running_round() const {
    return holder_ != nullptr && holder_->is_running();
  }

 private:
  /// Returns whether the engine is idle, and not in the middle of a round.
  bool free_engine();
  void deliver(TaggedMessages::Message message);

  const stretto_host& host_;
  std::mutex mutex_;
  Engine engine_;
  TaggedMessages messages_;
  RoundMemory round_memory_;
  std::vector<TaggedMessages::Message> frames_;
  std::map<std::uint64_t, std::shared_ptr<Team>> teams_;
  std::uint64_t last_team_ = 0;
  std::shared_ptr<Team> holder_;
  bool is_holder_closed_ = false;
  bool has_moved_ = false;
};

}  // namespace stretto::detail::fpga
