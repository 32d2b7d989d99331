// The enqueued form: calls on GPU buffers that take their place in a GPU stream, and return at
// once.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string_view>

#include "stretto/communicator.hpp"

namespace stretto {
namespace detail {

class Enqueuer;

class STRETTO_EXPORT Enqueued : public Operations<Enqueued> {
 public:
  Enqueued(const std::shared_ptr<Enqueuer>& enqueuer, const Additions& additions)
      : enqueuer_(&enqueuer), additions_(additions) {}

  template <class Wire>
    requires std::is_same_v<Wire, f16> || std::is_same_v<Wire, bf16>
  [[nodiscard]] Enqueued compressed() const {
    return {*enqueuer_, {type_code<Wire>(), additions_.stream}};
  }

 private:
  friend class Operations<Enqueued>;
  friend struct Access;

  void run(const Call& call);
  void run_with_status(const Call& call) { run(call); }

  const std::shared_ptr<Enqueuer>* enqueuer_;
  Additions additions_;
};

}  // namespace detail

/// The ranks of a Communicator, each with a GPU. Its calls have their own order, and it fails on
/// its own. One thread at a time makes them; any thread may `check` or `abort`.
class STRETTO_EXPORT DeviceCommunicator {
 public:
  /// Collective, and not while a stream of this thread is being captured.
  DeviceCommunicator(Communicator& comm, int device);

  DeviceCommunicator(DeviceCommunicator&&) noexcept = default;
  DeviceCommunicator& operator=(DeviceCommunicator&&) noexcept = default;
  /// Waits as `finish` does. No graph that holds its calls may be running, or run later.
  ~DeviceCommunicator() = default;

  [[nodiscard]] int rank() const noexcept { return rank_; }
  [[nodiscard]] int size() const noexcept { return size_; }

  /// Every collective, `send`, `recv`, `send_recv` and `copy`, on a hipStream_t or cudaStream_t.
  /// Each returns at once, and later work on the stream sees its result. It can be captured in a
  /// graph. Messages have no tags, both ends give the same length, and a send may wait for its
  /// receive.
  [[nodiscard]] detail::Enqueued on(void* stream) { return {enqueuer_, {.stream = stream}}; }
  [[nodiscard]] detail::Enqueued on(const DeviceStream& stream) { return on(stream.native()); }

  /// Throws if the communicator has failed. Results are valid if this passes after the stream has
  /// run their calls. It does not wait.
  void check();
  /// Waits for the calls enqueued so far, other than in graphs, and for their takers. Then checks.
  void finish();

  /// Replaces Options::timeout for this rank's later waits, also those in graphs.
  void set_timeout(std::chrono::duration<double> timeout);
  /// Fails this communicator on all ranks, which releases their kernels and streams.
  void abort(std::string_view reason = {}) noexcept;
  /// For a rank that will make no more calls: aborts only if it has some that have not ended,
  /// replays included. Otherwise its peers' last calls still succeed. Any thread may call it.
  void abandon() noexcept;

  /// How ranks wait for each other: "kernels", "streams" or "host".
  [[nodiscard]] std::string_view method() const;

 private:
  friend struct detail::Access;

  std::shared_ptr<detail::Enqueuer> enqueuer_;
  int rank_;
  int size_;
};

/// Enqueues together the calls that `body` makes on this thread, on any DeviceCommunicators. Their
/// messages go at once, so a ring of them cannot deadlock. Batches nest, and the outermost one
/// enqueues. If `body` throws, its calls are dropped.
STRETTO_EXPORT void batch(const std::function<void()>& body);

}  // namespace stretto
