#include "bindings/mpi/requests.hpp"

#include <algorithm>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <unordered_map>
#include <utility>

namespace stretto::preload {
namespace {

using namespace std::chrono_literals;

class Requests {
 public:
  static Requests& all() {
    static auto* const only = new Requests;
    return *only;
  }

  Request& lend() {
    {
      const std::scoped_lock lock(mutex_);
      if (Request* request = spare_) {
        spare_ = request->next;
        return *request;
      }
    }
    auto made = std::make_unique<Request>();
    // Not from MPI_PROC_NULL, which Intel MPI reports as ended even if it was never started.
    check(PMPI_Recv_init(nullptr, 0, MPI_BYTE, 0, 0, process.self, &made->handle), "MPI_Recv_init");
    const std::scoped_lock lock(mutex_);
    return *(by_handle_[made->handle.value()] = std::move(made));
  }

  void take_back(Request& request) {
    const std::scoped_lock lock(mutex_);
    request.next = std::exchange(spare_, &request);
  }

  void find(const MPI_Request* handles, int count, std::vector<std::pair<int, Request*>>& ours) {
    const std::scoped_lock lock(mutex_);
    for (int i = 0; i < count; ++i) {
      const auto handle = MPI_Request::load(MPI_Request::at(const_cast<MPI_Request*>(handles), i));
      const auto found = by_handle_.find(handle.value());
      if (found == by_handle_.end() || found->second->state == Request::State::spare) continue;
      ours.emplace_back(i, found->second.get());
    }
  }

  void start(Request& request) {
    Channel& channel = *request.transfer.channel;
    request.next = nullptr;
    request.task.emplace<std::monostate>();
    request.transfer.failure.reset();
    const std::scoped_lock lock(mutex_);
    ++turns_;
    if (channel.first_request == nullptr && run(request)) {
      request.state.store(Request::State::ended, std::memory_order_release);
      return;
    }
    if (channel.first_request == nullptr) busy_.push_back(&channel);
    (channel.first_request == nullptr ? channel.first_request : channel.last_request->next) =
        &request;
    channel.last_request = &request;
    request.state.store(Request::State::running, std::memory_order_release);
    count(request, 1);
    if (!is_thread_awake_) wake_thread();
  }

  void advance() {
    const std::scoped_lock lock(mutex_);
    ++turns_;
    advance_channels();
  }

  bool is_idle(const Channel& channel) {
    const std::scoped_lock lock(mutex_);
    return channel.first_request == nullptr;
  }

  void finish() {
    {
      const std::scoped_lock lock(mutex_);
      is_finishing_ = true;
    }
    bell_.notify_one();
    if (thread_.joinable()) thread_.join();
    for (auto& [handle, request] : std::exchange(by_handle_, {})) {
      // Stretto may still use the memory of one that the program has abandoned.
      if (request->state == Request::State::running) {
        static_cast<void>(request.release());  // NOLINT(bugprone-unused-return-value)
      } else {
        PMPI_Request_free(&request->handle);
      }
    }
    lent_requests = running_requests = 0;
  }

 private:
  /// Takes as many steps as need no waiting, and returns whether the request has ended.
  static bool run(Request& request) noexcept {
    try {
      if (request.transfer.is_empty()) return true;
      if (request.task.index() == 0) {
        choose_task(request.transfer,
                    [&]<class Task>(Task task) { request.task.emplace<Task>(task); });
      }
      const auto step = [&]<class Task>(Task& task) {
        if constexpr (std::is_empty_v<Task>) {
          return false;
        } else {
          return task.step(&request.awaited);
        }
      };
      do {
        int has_ended = 1;
        if (request.awaited != nullptr) check(stretto_test(request.awaited, &has_ended, nullptr));
        if (has_ended == 0) return false;
        stretto_request_free(std::exchange(request.awaited, nullptr));
      } while (std::visit(step, request.task));
    } catch (...) {
      request.transfer.failure = current_failure();
      stretto_request_free(std::exchange(request.awaited, nullptr));
    }
    return true;
  }

  void count(const Request& request, int change) {
    if (request.transfer.reduction.user != nullptr) with_users_code_ += change;
    running_requests.store(running_requests.load(std::memory_order_relaxed) + change,
                           std::memory_order_release);
  }

  void advance_channels() {
    // Once its last request has ended, another thread may free a channel.
    std::erase_if(busy_, [&](Channel* channel) {
      for (Request* request = channel->first_request; request != nullptr;) {
        if (!run(*request)) return false;
        Request* next = channel->first_request = request->next;
        count(*request, -1);
        request->state.store(Request::State::ended, std::memory_order_release);
        request = next;
      }
      return true;
    });
  }

  void wake_thread() {
    is_thread_awake_ = true;
    if (thread_.joinable()) return bell_.notify_one();
    // The program's signals are for its own threads.
    sigset_t blocked;
    sigset_t before;
    sigfillset(&blocked);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    try {
      thread_ = std::thread([this] { watch(); });
    } catch (const std::system_error& error) {
      warn(std::string("requests advance only in waits, tests and messages: ") + error.what());
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  /// The thread looks in rarely, since it shares a core with the program, and sleeps for good if
  /// there have been no requests for a while. It calls a user's function only as a last resort.
  void watch() {
    using Clock = std::chrono::steady_clock;
    std::unique_lock lock(mutex_);
    std::uint64_t seen = turns_;
    Clock::time_point last_turn = Clock::now();
    for (bool is_helping = false; !is_finishing_;) {
      bell_.wait_for(lock, is_helping ? 500us : 5ms);
      if (std::exchange(seen, turns_) != turns_) last_turn = Clock::now();
      const Clock::duration neglect = Clock::now() - last_turn;
      is_helping = !busy_.empty() && neglect > (with_users_code_ != 0 ? 1000ms : 1ms);
      if (is_helping) advance_channels();
      if (busy_.empty() && neglect > 200ms) {
        is_thread_awake_ = false;
        bell_.wait(lock, [this] { return is_thread_awake_ || is_finishing_; });
      }
    }
  }

  std::mutex mutex_;
  std::unordered_map<std::uintptr_t, std::unique_ptr<Request>> by_handle_;
  Request* spare_ = nullptr;
  /// The channels that have running requests.
  std::vector<Channel*> busy_;
  int with_users_code_ = 0;
  /// How often the program's threads have advanced them.
  std::uint64_t turns_ = 0;

  std::thread thread_;
  std::condition_variable bell_;
  bool is_thread_awake_ = false;
  bool is_finishing_ = false;
};

}  // namespace

Request& lend_request(Name name, Communicator& comm) {
  Request& request = Requests::all().lend();
  request.state.store(Request::State::inactive, std::memory_order_relaxed);
  request.name = name;
  request.comm = comm.shared_from_this();
  ++lent_requests;
  return request;
}

void release(Request& request) {
  request.state.store(Request::State::spare, std::memory_order_relaxed);
  request.transfer.finish();
  // There may be thousands of spare requests.
  for (detail::Scratch* scratch : {&request.transfer.packed_in, &request.transfer.packed_out}) {
    if (scratch->capacity() > 64 * detail::kib) *scratch = {};
  }
  if (request.name.form == persistent) request.own_channel = {};
  request.comm = nullptr;
  std::optional<MPI_Datatype> holder = std::exchange(request.type_holder, std::nullopt);
  --lent_requests;
  Requests::all().take_back(request);
  if (holder) check(PMPI_Type_free(&*holder), "MPI_Type_free");
}

void start(Request& request) { Requests::all().start(request); }

void find_requests(const MPI_Request* handles, int count,
                   std::vector<std::pair<int, Request*>>& ours) {
  Requests::all().find(handles, count, ours);
}

int complete(Request& request, MPI_Request* handle) {
  const std::optional<Failure> failure = std::exchange(request.transfer.failure, std::nullopt);
  const MPI_Comm comm = request.comm->handle;
  const Name name = request.name;
  if (name.form == persistent) {
    request.state.store(Request::State::inactive, std::memory_order_relaxed);
  } else {
    release(request);
    MPI_REQUEST_NULL.store(handle);
  }
  return failure ? report(comm, *failure, name) : MPI_SUCCESS;
}

void advance_requests() {
  if (has_running_requests()) Requests::all().advance();
}

void await_requests_on(const Channel& channel) {
  advance_until([&] { return !has_running_requests() || Requests::all().is_idle(channel); });
}

void finish_requests() { Requests::all().finish(); }

}  // namespace stretto::preload
