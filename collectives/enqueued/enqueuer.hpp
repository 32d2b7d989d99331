// The state behind a DeviceCommunicator. It puts the rounds of each call into a GPU stream.
#pragma once

#include "collectives/devices/mappings.hpp"
#include "collectives/enqueued/porter.hpp"

namespace stretto::detail {

class Enqueuer {
 public:
  /// Collective. It takes over `comm`, whose group this is.
  static std::shared_ptr<Enqueuer> create(const std::shared_ptr<Communicator>& comm, Group& group,
                                          int device);

  /// Throws if the call is wrong, or the communicator has failed.
  enqueued::Errand accept(const Call& call);
  /// A collective or a copy.
  void enqueue(const enqueued::Errand& errand);
  /// Their streams all wait for each other.
  void enqueue_messages(std::span<const enqueued::Errand* const> errands);

  void finish();
  void abort(std::string_view reason) noexcept;
  void abandon() noexcept;
  /// Throws in a forked child.
  enqueued::Sentry& sentry();
  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] auto name() const { return windows_.name; }
  [[nodiscard]] enqueued::Method method() const { return windows_.method; }

 private:
  /// What one kernel does of its round, and the word that it then sets, if any.
  struct Step {
    bool deposits;
    bool collects;
    std::uint32_t* signal = nullptr;
    std::uint32_t value = 0;
  };

  Enqueuer(const std::shared_ptr<Communicator>& comm, Group& group, int device);

  bool is_device_memory(const void* pointer);
  /// False if the stream does not get that far in time.
  bool drain();
  /// Waits until the peers have taken what this rank has left for them, or a failure.
  void await_takers();
  void dispose();
  /// Makes the stream wait for the last call, and has `plan` travel on it.
  template <class Plan>
  void in_turn(void* stream, Plan plan);
  void travel(enqueued::Leg& leg);
  /// All that the kernels of a leg have in common.
  [[nodiscard]] enqueued::Round round_for(const enqueued::Leg& leg,
                                          std::size_t deposit_bytes) const;
  void launch(enqueued::Round& round, std::span<const enqueued::Pair> pairs, const Step& step);
  [[nodiscard]] enqueued::Panel& panel_on_device() const {
    return *static_cast<enqueued::Panel*>(windows_.panel_on_device.get());
  }

  int rank_;
  Birthplace birthplace_;
  WaitingGpuStreams may_wait_;
  enqueued::Runtime& runtime_;
  enqueued::Windows windows_;
  std::shared_ptr<Communicator> comm_;
  enqueued::Itinerary itinerary_;
  std::shared_ptr<void> after_capture_;  // events
  std::shared_ptr<void> between_streams_;

  std::array<std::uintptr_t, 256> device_pages_{};
  /// With `streams`: the last call that gave each peer something.
  std::array<stretto_signature, enqueued::most_pairs> last_gifts_{};
  std::uint32_t calls_ = 0;
  std::atomic<std::uint32_t> plain_calls_ = 0;  // those outside graphs
  GpuStream stream_;
  std::uint64_t capture_ = 0;  // that stream_ is in
  void* last_plain_stream_ = nullptr;
  void* last_captured_stream_ = nullptr;
  std::uint64_t last_capture_ = 0;

  Group& group_;
  enqueued::Sentry sentry_;
  enqueued::Porter porter_;
};

}  // namespace stretto::detail
