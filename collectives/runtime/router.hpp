#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "collectives/devices/fusion.hpp"
#include "collectives/devices/staging.hpp"
#include "collectives/runtime/executor.hpp"
#include "collectives/runtime/link.hpp"

namespace stretto::detail {

/// Takes one collective to what will run it: a fused kernel, the group's team, or a schedule, the
/// last two perhaps by way of staging. The first that all ranks can use gets it.
class Router {
 public:
  explicit Router(Group& group) : group_(group), executor_(group) {}
  Router(const Router&) = delete;
  Router& operator=(const Router&) = delete;
  ~Router();

  void adopt_team(Link& link, void* team);
  [[nodiscard]] bool has_team() const { return team_ != nullptr; }

  [[nodiscard]] void* card_team() const { return card_ != nullptr ? team_ : nullptr; }
  /// Whether the operation's card buffers can stay where they are, unless the engine declines.
  [[nodiscard]] bool takes_from_card(const Operation& operation) const;
  /// Offers a card's engine the whole of a call: no part, and not yet compressed.
  stretto_result offer_to_card(Operation& operation);

  /// For the group's own thread too, without the lock.
  stretto_result run_on_team(const Collective& collective) {
    const stretto_result result = team_run_(team_, &collective, &report_);
    if (result == STRETTO_DONE) algorithm_.store(report_.algorithm, std::memory_order_relaxed);
    return result;
  }
  [[nodiscard]] const char* last_algorithm() const {
    return algorithm_.load(std::memory_order_relaxed);
  }

  /// Called again with the same arguments until it is done, or has failed the group.
  stretto_result advance(Operation& operation, const Collective& collective, Devices devices);
  /// An all-gather in place, of an element for each rank, that goes before `collective`.
  template <class T>
  void prepare_question(const Collective& collective, std::span<T> answers) {
    prepare_question(collective, std::as_writable_bytes(answers), sizeof(T));
  }
  stretto_result ask(Operation& operation) { return run(operation, question_); }
  /// The team has declined the next call, and must not be asked twice.
  void skip_team() { skips_team_ = true; }
  /// Whether a schedule has run since this was last asked.
  bool has_run_schedule() { return std::exchange(has_run_schedule_, false); }
  /// Fails the group for a result that is neither success nor a wait.
  void report_failure(stretto_result result, Operation& operation, const Collective& collective);
  void cancel(bool revokes_team);
  void list_awaited(std::vector<int>& ranks) const;

 private:
  enum class Route : std::uint8_t { undecided, fusing, asking, staged, plain };
  enum class Engine : std::uint8_t { none, team, schedule };

  void prepare_question(const Collective& collective, std::span<std::byte> answers,
                        std::size_t bytes_each);
  Route choose(const Operation& operation, const Collective& collective, Devices devices);
  Route choose_unfused(const Collective& collective, Devices devices);
  Route stage(const Collective& collective, Devices devices);
  stretto_result run_on_card(const Operation& operation);
  stretto_result fuse(Operation& operation, const Collective& collective);
  stretto_result run(Operation& operation, const Collective& collective, Devices devices = {});

  void* team_ = nullptr;
  decltype(stretto_transport::team_run) team_run_ = nullptr;
  stretto_report report_{};
  std::atomic<const char*> algorithm_ = "";

  Group& group_;
  Link* team_link_ = nullptr;
  CardDriver* card_ = nullptr;  // if the team is its
  Executor executor_;
  Route route_ = Route::undecided;
  Engine engine_ = Engine::none;
  bool skips_team_ = false;
  bool has_run_schedule_ = false;

  std::unique_ptr<Fusion> fusion_;
  std::optional<Staging> staging_;
  Collective question_{};
  std::vector<std::uint8_t> answers_;  // whether each rank has a device buffer
};

}  // namespace stretto::detail
