// The fake runtime's streams, events and graphs.
//
// A stream puts its work off for as long as it can, so that a missing wait shows. Work that waits
// for another stream cannot be put off. So a stream about whose capture someone has asked, as the
// enqueued form does, runs on a thread of its own from then on.
#include "tests/support/fake_hip/streams.hpp"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>

using Work = std::function<void()>;

/// Streams that join a capture add to its one list, which is an order that keeps their own.
struct FakeGraph {
  unsigned long long id = 0;
  bool is_open = true;
  std::vector<Work> work = {};
};

struct FakeStream {
  int resets_before = resets;
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<Work> work;
  bool is_stepping = false;
  bool is_ending = false;
  std::thread runner;
  std::shared_ptr<FakeGraph> graph;

  [[nodiscard]] bool is_capturing() const { return graph != nullptr && graph->is_open; }

  /// Runs the next piece of work, or waits for the thread that is running it. False if there is
  /// none.
  bool step() {
    std::unique_lock lock(mutex);
    if (work.empty()) return false;
    if (is_stepping) {
      changed.wait(lock);
      return true;
    }
    is_stepping = true;
    const Work& next = work.front();
    lock.unlock();
    next();
    lock.lock();
    work.pop_front();
    --unfinished_work;
    is_stepping = false;
    changed.notify_all();
    return true;
  }

  void run_unasked() {
    const std::scoped_lock outer(mutex);
    if (runner.joinable()) return;
    runner = std::thread([this] {
      while (true) {
        if (step()) continue;
        std::unique_lock lock(mutex);
        changed.wait(lock, [&] { return is_ending || !work.empty(); });
        if (work.empty()) return;
      }
    });
  }
};

struct FakeEvent {
  FakeStream* stream = nullptr;
  std::shared_ptr<std::atomic<bool>> has_passed;
  std::shared_ptr<FakeGraph> graph;
};

namespace {

FakeStream& stream_of(hipStream_t stream) {
  static FakeStream& default_stream = *new FakeStream;
  if (stream != nullptr && stream->resets_before != resets) std::abort();
  return stream != nullptr ? *stream : default_stream;
}

void nap() { std::this_thread::sleep_for(std::chrono::microseconds(20)); }

void enqueue_wait(hipStream_t stream, std::function<bool()> is_over) {
  stream_of(stream).run_unasked();
  enqueue(stream, [is_over = std::move(is_over)] {
    while (!is_over()) nap();
  });
}

}  // namespace

void enqueue(hipStream_t stream, Work work) {
  FakeStream& own = stream_of(stream);
  const std::scoped_lock lock(own.mutex);
  if (!own.is_capturing()) ++unfinished_work;
  own.is_capturing() ? own.graph->work.push_back(std::move(work))
                     : own.work.push_back(std::move(work));
  own.changed.notify_all();
}

long long clock64() {
  nap();
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned /*flags*/) {
  *stream = new FakeStream;
  return hipSuccess;
}

hipError_t hipStreamDestroy(hipStream_t stream) {
  const std::unique_ptr<FakeStream> owned(stream);
  const hipError_t result = hipStreamSynchronize(stream);
  {
    const std::scoped_lock lock(stream->mutex);
    stream->is_ending = true;
    stream->changed.notify_all();
  }
  if (stream->runner.joinable()) stream->runner.join();
  return result;
}

hipError_t hipStreamQuery(hipStream_t stream) {
  const std::scoped_lock lock(stream_of(stream).mutex);
  if (stream_of(stream).is_capturing()) return hipErrorInvalidValue;
  return stream_of(stream).work.empty() ? hipSuccess : hipErrorNotReady;
}

hipError_t hipStreamSynchronize(hipStream_t stream) {
  if (hipStreamQuery(stream) == hipErrorInvalidValue) return hipErrorInvalidValue;
  while (stream_of(stream).step()) {
  }
  return hipSuccess;
}

hipError_t hipStreamWaitValue32(hipStream_t stream, void* word, std::uint32_t value,
                                unsigned comparison) {
  enqueue_wait(stream, [=] {
    const std::uint32_t now = std::atomic_ref(*static_cast<std::uint32_t*>(word)).load();
    return comparison == hipStreamWaitValueEq ? now == value
                                              : static_cast<std::int32_t>(now - value) >= 0;
  });
  return hipSuccess;
}

hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned /*flags*/) {
  *event = new FakeEvent;
  return hipSuccess;
}

hipError_t hipEventDestroy(hipEvent_t event) {
  delete event;
  return hipSuccess;
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
  FakeStream& own = stream_of(stream);
  *event = {&own, std::make_shared<std::atomic<bool>>(false),
            own.is_capturing() ? own.graph : nullptr};
  enqueue(stream, [flag = event->has_passed] { *flag = true; });
  return hipSuccess;
}

hipError_t hipEventQuery(hipEvent_t event) {
  if (event->stream == nullptr || *event->has_passed) return hipSuccess;
  if (event->graph != nullptr) return hipErrorInvalidValue;
  std::unique_lock lock(event->stream->mutex);
  const bool runs_unasked = event->stream->runner.joinable();
  lock.unlock();
  if (!runs_unasked) event->stream->step();
  return hipErrorNotReady;
}

hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned /*flags*/) {
  if (event->graph != nullptr) {
    stream_of(stream).graph = event->graph;
  } else if (stream_of(stream).is_capturing()) {
    return hipErrorInvalidValue;
  } else if (event->stream != nullptr && !*event->has_passed) {
    event->stream->run_unasked();
    enqueue_wait(stream, [flag = event->has_passed] { return flag->load(); });
  }
  return hipSuccess;
}

hipError_t hipStreamGetCaptureInfo(hipStream_t stream, hipStreamCaptureStatus* status,
                                   unsigned long long* id) {
  FakeStream& own = stream_of(stream);
  own.run_unasked();
  *status = own.is_capturing() ? hipStreamCaptureStatusActive : hipStreamCaptureStatusNone;
  if (own.is_capturing()) *id = own.graph->id;
  return hipSuccess;
}

hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode /*mode*/) {
  static std::atomic<unsigned long long> last_id = 0;
  if (stream == nullptr || stream->is_capturing()) return hipErrorInvalidValue;
  stream->graph = std::make_shared<FakeGraph>(FakeGraph{.id = ++last_id});
  return hipSuccess;
}

hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t* graph) {
  if (!stream_of(stream).is_capturing()) return hipErrorInvalidValue;
  stream->graph->is_open = false;
  *graph = new FakeGraph(std::move(*stream->graph));
  return hipSuccess;
}

hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t* runnable, hipGraph_t graph,
                                        unsigned long long /*flags*/) {
  *runnable = new FakeGraph(*graph);
  return hipSuccess;
}

hipError_t hipGraphLaunch(hipGraphExec_t runnable, hipStream_t stream) {
  stream_of(stream).run_unasked();
  for (const Work& work : runnable->work) enqueue(stream, work);
  return hipSuccess;
}

hipError_t hipGraphDestroy(hipGraph_t graph) {
  delete graph;
  return hipSuccess;
}

hipError_t hipGraphExecDestroy(hipGraphExec_t runnable) { return hipGraphDestroy(runnable); }
