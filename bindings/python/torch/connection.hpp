// A group's communicators, from start-up until the group or the interpreter ends.
#pragma once

#include <unistd.h>

#include "bootstrap.hpp"
#include "messages.hpp"
#include "queue.hpp"

// Every CPython has these, so one build of the backend serves them all, and needs no headers.
extern "C" {
int Py_IsInitialized();
int PyGILState_Check();
void* PyEval_SaveThread();
void PyEval_RestoreThread(void* thread);
}

namespace stretto::pytorch {

class Connection {
 public:
  static std::shared_ptr<Connection> open(const c10::intrusive_ptr<c10d::Store>& store, int rank,
                                          int size, Milliseconds timeout, bool may_enqueue) {
    const std::string seconds = std::to_string(timeout.count()) + "e-3";
    stretto_options options{};
    options.timeout = seconds.c_str();
    stretto_options background = options;
    options.progress_thread = "0";
    background.progress_thread = "1";
    auto connection = std::make_shared<Connection>(rank);
    StoreBootstrap bootstrap(*store, rank, size, timeout);
    std::optional<Census> census;
    if (may_enqueue) census.emplace(store, bootstrap.prefix() + "census/", rank, size);
    connection->queue->start(bootstrap.connect(options), std::move(census));
    connection->messages.start(connect_through(connection->queue->comm(), background));

    const std::scoped_lock lock(all().mutex);
    std::erase_if(all().connections, [](const auto& known) { return known.expired(); });
    all().connections.push_back(connection);
    return connection;
  }

  static void abandon_all() {
    std::unique_lock lock(all().mutex);
    const auto connections = std::exchange(all().connections, {});
    lock.unlock();
    for (const auto& known : connections) {
      if (const auto connection = known.lock()) connection->abandon();
    }
  }

  explicit Connection(int rank) : queue(std::make_shared<Queue>(rank)) {}
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() { abandon(); }

  void abort(const char* reason) {
    queue->abort(reason);
    messages.abort(reason);
  }

  void stop(Milliseconds patience) {
    queue->stop(patience);
    messages.stop(patience);
  }

  const std::shared_ptr<Queue> queue;
  Messages messages;

 private:
  /// How long work that nobody waited for may delay the end of a group that was not shut down.
  static constexpr Milliseconds last_patience{2000};

  struct All {
    std::mutex mutex;
    std::vector<std::weak_ptr<Connection>> connections;
  };

  static All& all() {
    static All& instance = *new All;  // outlives the interpreter
    return instance;
  }

  /// Without the GIL, which the group's threads need for callbacks and to drop tensors.
  void abandon() {
    if (getpid() != process_) return;  // a forked child has none of the threads
    const bool has_gil = Py_IsInitialized() != 0 && PyGILState_Check() != 0;
    void* thread = has_gil ? PyEval_SaveThread() : nullptr;
    stop(last_patience);
    if (has_gil) PyEval_RestoreThread(thread);
  }

  pid_t process_ = getpid();
};

}  // namespace stretto::pytorch
