#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "transports/cclo/team.hpp"

namespace stretto::detail::fpga {

/// Shares one engine among packets, teams and local calls. Whichever thread waits moves them all.
class Driver {
 public:
  static constexpr std::uint32_t frame_tag = Courier::first_letter_tag;

  /// Collective.
  Driver(const stretto_host& host, std::shared_ptr<Device> device, const stretto_roster& roster)
      : host_(host), engine_(std::move(device), roster), courier_(engine_), staging_(engine_) {}

  [[nodiscard]] const stretto_host& host() const { return host_; }
  /// Everything else needs it.
  [[nodiscard]] std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }

  [[nodiscard]] Engine& engine() { return engine_; }
  [[nodiscard]] Courier& courier() { return courier_; }
  [[nodiscard]] const Staging& staging() const { return staging_; }

  /// True if anything moved.
  bool pump();
  /// Waits for the engine, and then for the call.
  void run(const EngineCall& call, Timeout timeout);
  std::vector<Courier::Letter> take_frames() { return std::exchange(frames_, {}); }

  /// Returns its id here.
  std::uint64_t add(std::shared_ptr<Team> team);
  /// It stays for as long as a vote binds it.
  void close(Team& team);
  void withdraw_teams();
  std::uint64_t send(int peer, const Vote& vote);

  /// False if another team has it.
  bool keep_engine_for(Team& team);
  void release_engine(const Team& team);
  [[nodiscard]] Team* holder() const { return holder_.get(); }
  [[nodiscard]] bool is_running_round() const {
    return holder_ != nullptr && holder_->is_running();
  }

 private:
  /// Returns whether the engine is idle, and not in the middle of a round.
  bool free_engine();
  void deliver(Courier::Letter letter);

  const stretto_host& host_;
  std::mutex mutex_;
  Engine engine_;
  Courier courier_;
  Staging staging_;
  std::vector<Courier::Letter> frames_;
  std::map<std::uint64_t, std::shared_ptr<Team>> teams_;
  std::uint64_t last_team_ = 0;
  std::shared_ptr<Team> holder_;
  bool is_holder_closed_ = false;
  bool has_moved_ = false;
};

}  // namespace stretto::detail::fpga
