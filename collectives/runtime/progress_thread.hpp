#pragma once

#include <condition_variable>
#include <memory>
#include <thread>

#include "collectives/runtime/fabric.hpp"

namespace stretto::detail {

/// Advances a fabric while its owner computes, and keeps it alive until `stop`.
class ProgressThread {
 public:
  explicit ProgressThread(const std::shared_ptr<Fabric>& fabric)
      : thread_([this, fabric] { run(*fabric); }) {}

  /// With the fabric's lock.
  void wake() { bell_.notify_one(); }
  /// Without it.
  void stop(Fabric& fabric);

 private:
  void run(Fabric& fabric);

  std::condition_variable bell_;
  bool is_stopping_ = false;
  std::thread thread_;
};

}  // namespace stretto::detail
