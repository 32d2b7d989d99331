// The state behind a DeviceCommunicator. It puts the rounds of each call into a GPU stream.
#pragma once

#include "collectives/devices/mappings.hpp"
#include "collectives/enqueued/porter.hpp"

namespace stretto::detail {

class Enqueuer {
 public:
  /// Collective. It takes over `comm`, whose group this is.
  static std::shared_ptr<Enqueuer> create(Communicator comm, Group& group, int device);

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
  enqueued::Porter& porter();
  [[nodiscard]] int rank() const { return round_.rank; }
  [[nodiscard]] auto name() const { return windows_.name; }
  [[nodiscard]] enqueued::Method method() const { return windows_.method; }

 private:
  Enqueuer(Communicator& comm, Group& group, int device);

  bool is_device_memory(const void* pointer);
  /// False if the stream does not get that far in time.
  bool drain();
  void dispose();
  /// Makes the stream wait for the last call, and has `plan` travel on it.
  template <class Plan>
  void in_turn(void* stream, Plan plan);
  void travel(enqueued::Leg& leg);
  void launch(std::span<const enqueued::Pair> pairs, std::uint32_t* signal, std::uint32_t value);
  [[nodiscard]] enqueued::Panel& panel_on_device() const {
    return *static_cast<enqueued::Panel*>(windows_.panel_on_device.get());
  }

  Birthplace birthplace_;
  WaitingGpuStreams may_wait_;
  enqueued::Runtime& runtime_;
  enqueued::Windows windows_;
  std::shared_ptr<Communicator> comm_;
  enqueued::Itinerary itinerary_;
  std::shared_ptr<void> after_capture_;  // events
  std::shared_ptr<void> between_streams_;

  std::array<std::uintptr_t, 256> device_pages_{};
  enqueued::Round round_{};
  std::uint32_t calls_ = 0;
  std::atomic<std::uint32_t> plain_calls_ = 0;  // those outside graphs
  GpuStream stream_;
  std::uint64_t capture_ = 0;  // that stream_ is in
  void* last_plain_stream_ = nullptr;
  void* last_captured_stream_ = nullptr;
  std::uint64_t last_capture_ = 0;

  Group& group_;
  enqueued::Porter porter_;
};

}  // namespace stretto::detail
