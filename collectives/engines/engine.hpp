// An engine runs one collective at a time, and knows nothing of the communicator.
//
// It is called without the fabric's lock, by one thread at a time. One that needs messages takes
// the lock around those alone.
#pragma once

#include <array>
#include <vector>

#include "collectives/call/collective.hpp"
#include "collectives/devices/locations.hpp"
#include "collectives/schedules/schedule.hpp"
#include "stretto/error.hpp"

namespace stretto::detail {

/// One run of a collective, or of a piece of one.
struct Work {
  Collective collective{};
  /// Null if all buffers are ordinary host memory.
  Locations* locations = nullptr;
  Devices devices = {};
  // Of a reduction from a stream, and perhaps to one.
  int input_stream = -1;
  int output_stream = -1;
  /// Its buffers hold f32, which must travel as the signature's wire type.
  bool is_compressed = false;
  /// Every rank has made it the same way from a longer call, so it is neither cut nor asked about.
  bool is_piece = false;
  /// The team has declined this call, and must not be asked twice.
  bool skips_team = false;
  /// How often an engine that needs no messages may poll in vain before it returns.
  unsigned patience = 0;
  /// Set by the engine that finishes it.
  const char* algorithm = "";
};

/// An error that fails the communicator with its text as it is.
struct CallFailure : Error {
  using Error::Error;
};

class Engine {
 public:
  Engine() = default;
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  virtual ~Engine() = default;

  /// Called again with the same work while it returns STRETTO_ADVANCED or _STALLED. It may return
  /// _DECLINED where every rank does, or where peers cannot tell; and _REVOKED if a peer has
  /// failed. It throws if this rank has.
  virtual stretto_result advance(Work& work) = 0;
  /// For work that has stalled. This one is called with the fabric's lock.
  virtual void list_awaited(std::vector<int>& ranks) const = 0;
  /// Gives up its work, if it has any. Afterwards nothing touches that work's buffers.
  virtual void cancel() = 0;
};

/// The engines to which some work is offered, in order. The last never declines.
class Route {
 public:
  [[nodiscard]] bool empty() const { return size_ == 0; }
  void add(Engine& engine) { engines_.at(size_++) = &engine; }

  stretto_result advance(Work& work) {
    stretto_result result = engines_[current_]->advance(work);
    while (result == STRETTO_DECLINED) result = engines_[++current_]->advance(work);
    return result;
  }
  void list_awaited(std::vector<int>& ranks) const {
    if (!empty()) engines_[current_]->list_awaited(ranks);
  }

 private:
  std::array<Engine*, 5> engines_{};
  std::uint8_t size_ = 0;
  std::uint8_t current_ = 0;
};

/// Where engines get the decisions that are not theirs to make.
class Planner {
 public:
  virtual Route route_for(const Work& work) = 0;
  /// Valid until the next call.
  virtual const Schedule& schedule_for(const Shape& shape, const char* preferred) = 0;

 protected:
  ~Planner() = default;
};

/// Work that an engine has made of its own, and passes on.
class Subwork {
 public:
  [[nodiscard]] bool is_running() const { return !route_.empty(); }
  [[nodiscard]] const Work& work() const { return work_; }

  void begin(Planner& planner, const Work& work) {
    work_ = work;
    route_ = planner.route_for(work_);
  }
  stretto_result advance(const Work& whole) {
    work_.patience = whole.patience;
    const stretto_result result = route_.advance(work_);
    if (result == STRETTO_DONE) route_ = {};
    return result;
  }
  void list_awaited(std::vector<int>& ranks) const { route_.list_awaited(ranks); }

 private:
  Work work_;
  Route route_;
};

}  // namespace stretto::detail
