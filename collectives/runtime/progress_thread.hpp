#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>

namespace stretto::detail {

class Fabric;

/// Advances a fabric while its owner computes.
class ProgressThread {
 public:
  explicit ProgressThread(std::weak_ptr<Fabric> fabric);
  ProgressThread(const ProgressThread&) = delete;
  ProgressThread& operator=(const ProgressThread&) = delete;
  ~ProgressThread();

  void wake();

 private:
  /// Shared with the thread, which may itself hold the last reference to the fabric.
  struct Alarm {
    std::mutex mutex;
    std::condition_variable bell;
    bool is_ringing = false;
  };

  static void run(const std::weak_ptr<Fabric>& fabric, const std::shared_ptr<Alarm>& alarm);

  std::shared_ptr<Alarm> alarm_ = std::make_shared<Alarm>();
  std::thread thread_;
};

}  // namespace stretto::detail
