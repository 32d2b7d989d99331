#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>

#include "collectives/network/fabric.hpp"

namespace stretto::detail {

/// Advances a fabric while its owner computes, and keeps it alive until `stop`. Unless the owner
/// has asked for it, it only polls the network, and runs nothing of the owner's.
class ProgressThread {
 public:
  explicit ProgressThread(const std::shared_ptr<Fabric>& fabric)
      : thread_([this, fabric] {
          fabric->identity().has_progress_thread ? run(*fabric) : poll_network(*fabric);
        }) {}

  /// With the fabric's lock.
  void wake() { bell_.notify_one(); }
  /// Without it.
  void stop(Fabric& fabric);

 private:
  void run(Fabric& fabric);
  void poll_network(Fabric& fabric);

  std::condition_variable_any bell_;
  std::mutex idle_mutex_;     // on which `poll_network` waits, in place of the fabric's lock
  bool is_stopping_ = false;  // written with both
  std::thread thread_;
};

}  // namespace stretto::detail
