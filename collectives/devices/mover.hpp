#pragma once

#include "collectives/devices/bounce_buffer.hpp"

namespace stretto::detail {

/// Moves ranges of GPU memory on a GPU stream of its own, many to a kernel. Once it has gone,
/// nothing that it started is running.
class Mover {
 public:
  /// `wire` matters only with a conversion.
  explicit Mover(int device, Conversion conversion = Conversion::none,
                 stretto_type wire = STRETTO_U8);

  /// Moves may run in any order, so none may touch what another writes.
  void add(const Move& move);
  /// For other kernels.
  GpuStream stream() { return stream_holder_.stream(); }
  /// Starts what has been added, and waits for it.
  void finish();
  /// Or, without waiting, this and then `has_finished`.
  void start();
  bool has_finished();

 private:
  void launch();

  BounceBuffer stream_holder_;
  Moves moves_;
  std::shared_ptr<void> end_;  // an event
};

}  // namespace stretto::detail
