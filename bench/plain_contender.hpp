// The baseline for threads: the all-reduce that one would write by hand, in place.
#pragma once

#include <condition_variable>
#include <mutex>
#include <vector>

#include "bench/workload.hpp"

namespace bench {

/// One object, which all threads share.
class PlainContender {
 public:
  explicit PlainContender(int threads) : buffers_(threads) {}

  template <class T>
  void call(Workload<T>& work) {
    if constexpr (std::is_arithmetic_v<T>) {
      buffers_[work.rank()] = work.out.data();
      barrier();
      const std::size_t threads = buffers_.size();
      const std::size_t end = work.out.size() * (work.rank() + 1) / threads;
      for (std::size_t i = work.out.size() * work.rank() / threads; i < end; ++i) {
        T sum = 0;
        for (void* buffer : buffers_) sum += static_cast<T*>(buffer)[i];
        for (void* buffer : buffers_) static_cast<T*>(buffer)[i] = sum;
      }
      barrier();
    } else {
      throw std::runtime_error("the plain all-reduce has no 16-bit floating-point type");
    }
  }

  void barrier() { slowest(0); }

  double slowest(double seconds) {
    std::unique_lock lock(mutex_);
    running_max_ = std::max(running_max_, seconds);
    const unsigned generation = generation_;
    if (++waiting_ == buffers_.size()) {
      waiting_ = 0;
      ++generation_;
      max_ = running_max_;
      running_max_ = 0;
      released_.notify_all();
    }
    released_.wait(lock, [&] { return generation_ != generation; });
    return max_;
  }

 private:
  std::vector<void*> buffers_;
  std::mutex mutex_;
  std::condition_variable released_;
  std::size_t waiting_ = 0;
  unsigned generation_ = 0;
  double running_max_ = 0;
  double max_ = 0;
};

}  // namespace bench
