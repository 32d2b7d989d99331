// Ranks as forked processes that a test may kill or stop, joined by a bootstrap of its own.
#pragma once

#include <atomic>
#include <chrono>

#include "tests/support/ranks.hpp"

namespace test {

using Clock = std::chrono::steady_clock;

class Job {
 public:
  explicit Job(int size);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job();

  /// Forks a process for each rank, and waits for all. Those that stop themselves are killed last.
  /// The test fails unless exactly `casualties` end by SIGKILL and the rest succeed.
  void run_raw(const std::function<void(int rank)>& body, int casualties = 0);
  void run(const Body& body, int casualties = 0, const stretto::Options& options = {});

  /// It gives up on a rank that has ended, or after `patience`, with the entries of the ranks that
  /// came.
  [[nodiscard]] stretto::Bootstrap bootstrap(
      int rank, Clock::duration patience = std::chrono::seconds(60)) const;

  /// Sends this process the signal after a delay, whatever it is doing then, and notes when.
  void strike_self(int signal, Clock::duration delay) const;
  [[nodiscard]] Clock::duration since_strike() const;
  /// From now on a rank that stops is continued after this long, unless that is zero.
  void end_stops_after(Clock::duration length) const;

 private:
  struct Shared;

  int size_;
  Shared* shared_;
};

/// For a test that starts threads in a program that must remain able to fork.
inline void in_child(const std::function<void()>& body) {
  Job(1).run_raw([&](int /*rank*/) { body(); });
}

/// Of the job's shared files, as this process sees them.
std::size_t shared_bytes();
std::size_t open_descriptors();
/// A figure from /proc/self/status, such as "Threads" or "VmHWM" (in KiB).
std::size_t process_status(const std::string& name);

}  // namespace test
