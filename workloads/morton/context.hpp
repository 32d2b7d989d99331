// Where a tree is built: the ranks, this rank's processor, and the time that each phase takes.
#pragma once

#include <array>
#include <chrono>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "stretto/stretto.hpp"
#include "workloads/morton/engine.hpp"
#include "workloads/morton/host_memory.hpp"

namespace morton {

/// Owns elements on the host or a GPU.
template <class T>
class Array {
 public:
  Array() = default;
  Array(std::shared_ptr<void> memory, std::size_t size, bool is_on_gpu)
      : memory_(std::move(memory)), size_(size), is_on_gpu_(is_on_gpu) {}
  Array(Array&& other) noexcept { *this = std::move(other); }
  Array& operator=(Array&& other) noexcept {
    memory_ = std::move(other.memory_);
    size_ = std::exchange(other.size_, 0);
    is_on_gpu_ = other.is_on_gpu_;
    return *this;
  }

  [[nodiscard]] T* data() noexcept { return static_cast<T*>(memory_.get()); }
  [[nodiscard]] const T* data() const noexcept { return static_cast<const T*>(memory_.get()); }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] bool is_on_gpu() const noexcept { return is_on_gpu_; }

  /// Throws if the elements are on a GPU.
  [[nodiscard]] std::span<const T> host() const {
    if (is_on_gpu_) throw std::invalid_argument("the array is on a GPU: download it first");
    return {data(), size_};
  }

 private:
  std::shared_ptr<void> memory_;
  std::size_t size_ = 0;
  bool is_on_gpu_ = false;
};

/// Uninitialised.
template <class T>
Array<T> host_array(std::size_t size) {
  return {cpu::allocate(size * sizeof(T)), size, false};
}

/// Where `rank`'s share of `total` starts. Shares differ by one at most.
inline Index share_start(Index total, int rank, int ranks) {
  return total / ranks * rank + total % ranks * rank / ranks;
}

struct Phase {
  std::string name;
  double seconds = 0;
  /// The part of `seconds` spent in Stretto's calls, which includes waiting for other ranks.
  double communication = 0;
};

class Context {
 public:
  /// Collective. With `gpu`, an index into stretto::devices(), this rank works on that GPU.
  explicit Context(stretto::Communicator& comm, std::optional<int> gpu = {});

  [[nodiscard]] int rank() const { return comm_.rank(); }
  [[nodiscard]] int size() const { return comm_.size(); }
  [[nodiscard]] bool is_on_gpu() const { return is_on_gpu_; }
  [[nodiscard]] Engine& engine() { return *engine_; }

  /// Uninitialised, where this rank works.
  template <class T>
  Array<T> allocate(std::size_t size) {
    return {engine_->allocate(size * sizeof(T)), size, is_on_gpu_};
  }

  /// A copy, where this rank works, of a range on the host or its GPU.
  template <class Range>
  auto copy(const Range& range) {
    auto array = allocate<std::remove_cvref_t<decltype(*std::data(range))>>(std::size(range));
    engine_->copy(array.data(), std::data(range), array.size() * sizeof *array.data());
    return array;
  }

  /// The same of a few elements in ordinary host memory, without waiting.
  template <class Range>
  auto post(const Range& range) {
    auto array = allocate<std::ranges::range_value_t<Range>>(std::size(range));
    engine_->post(array.data(), std::data(range), array.size() * sizeof *array.data());
    return array;
  }

  /// These two move an array if it is in the right memory already.
  template <class T>
  Array<T> upload(Array<T> array) {
    return array.is_on_gpu() == is_on_gpu_ ? std::move(array) : copy(array);
  }
  template <class T>
  Array<T> download(Array<T> array) {
    if (!array.is_on_gpu()) return array;
    auto result = host_array<T>(array.size());
    engine_->copy(result.data(), array.data(), array.size() * sizeof(T));
    return result;
  }

  template <class T>
  T fetch(const T* element) {
    T value;
    engine_->copy(&value, element, sizeof value);
    return value;
  }

  /// Calls `calls` with the context's own communicator, and counts the time as communication.
  template <class Calls>
  void communicate(const Calls& calls) {
    const auto start = Clock::now();
    calls(comm_);
    communication_ += std::chrono::duration<double>(Clock::now() - start).count();
  }

  template <class T>
  std::vector<T> all_gather(const T& mine) {
    std::vector<T> all(size());
    communicate([&](auto& comm) { comm.all_gather(std::span(&mine, 1), all); });
    return all;
  }

  /// Collective: runs `work`, which does not communicate. If it throws on any rank, all throw.
  void together(const std::function<void()>& work);

  /// Counts its lifetime towards a phase, and ends it by waiting for the engine.
  class Timer {
   public:
    Timer(Context& context, std::string_view phase);
    Timer(const Timer&) = delete;
    Timer& operator=(const Timer&) = delete;
    ~Timer() noexcept(false);

   private:
    Context& context_;
    std::size_t phase_;
    double earlier_communication_;
    int earlier_exceptions_ = std::uncaught_exceptions();
    std::chrono::steady_clock::time_point start_ = Clock::now();
  };

  /// This rank's times so far, in the order in which the phases first ran.
  std::vector<Phase> phases;
  /// Told of each phase, and now and then of the fraction that a long one has done.
  std::function<void(std::string_view phase, double done)> on_progress = [](auto, auto) {};

 private:
  using Clock = std::chrono::steady_clock;

  stretto::Communicator comm_;
  std::shared_ptr<Engine> engine_;
  bool is_on_gpu_;
  double communication_ = 0;
};

}  // namespace morton
