#include "stretto/threads.hpp"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

#include "collectives/network/fabric.hpp"
#include "collectives/network/registry.hpp"
#include "support/exceptions.hpp"
#include "support/raise.hpp"

namespace stretto {
namespace {

/// The bootstrap of ranks that are threads.
class Table {
 public:
  explicit Table(int size) : size_(size) {}

  Bootstrap seat(int rank) {
    return {rank, size_, [this, rank](std::span<const std::byte> mine, std::span<std::byte> all) {
              exchange(rank, mine, all);
            }};
  }

  /// Releases those who wait for a rank that will not come.
  void close() {
    const std::scoped_lock lock(mutex_);
    is_closed_ = true;
    turned_.notify_all();
  }

 private:
  void exchange(int rank, std::span<const std::byte> mine, std::span<std::byte> all) {
    std::unique_lock lock(mutex_);
    filling_.resize(all.size());
    std::copy(mine.begin(), mine.end(), &filling_[mine.size() * rank]);
    const unsigned turn = turn_;
    if (++present_ == size_) {
      present_ = 0;
      ++turn_;
      std::swap(filling_, full_);
      turned_.notify_all();
    }
    turned_.wait(lock, [&] { return turn_ != turn || is_closed_; });
    if (turn_ == turn) throw Error(ErrorCode::aborted, "another rank could not start");
    std::copy(full_.begin(), full_.end(), all.begin());
  }

  int size_;
  std::mutex mutex_;
  std::condition_variable turned_;
  std::vector<std::byte> filling_;
  std::vector<std::byte> full_;
  int present_ = 0;
  unsigned turn_ = 0;
  bool is_closed_ = false;
};

/// Keeps the exception that caused the others: the first, unless that only reports a peer's end.
class FirstCause {
 public:
  /// Call it from a handler. Returns the exception's text.
  std::string record() {
    const Error error = detail::as_error(std::current_exception());
    const bool is_echo = error.code() == ErrorCode::aborted || error.code() == ErrorCode::peer_lost;
    const std::scoped_lock lock(mutex_);
    if (!exception_ || (is_echo_ && !is_echo)) {
      exception_ = std::current_exception();
      is_echo_ = is_echo;
    }
    return error.what();
  }

  void rethrow() const {
    if (exception_) std::rethrow_exception(exception_);
  }

 private:
  std::mutex mutex_;
  std::exception_ptr exception_;
  bool is_echo_ = false;
};

/// Spares communicators whose rank is the whole process.
void abort_communicators_of_this_thread(std::string_view reason) {
  const auto of_process = detail::listed_fabrics();
  for (const auto& known : detail::fabrics_of_this_thread()) {
    const std::shared_ptr<detail::Fabric> fabric = known.lock();
    if (fabric != nullptr && std::ranges::find(of_process, fabric) == of_process.end())
      fabric->abort_all(reason);
  }
}

}  // namespace

void run_threads(int size, const std::function<void(Communicator&)>& body, const Options& options) {
  if (size < 1) detail::reject("size {} is not a number of threads", size);
  Table table(size);
  FirstCause cause;
  const auto run_rank = [&](int rank) {
    std::optional<Communicator> comm;
    try {
      body(comm.emplace(table.seat(rank), options));
    } catch (...) {
      abort_communicators_of_this_thread(cause.record());
      table.close();
    }
  };
  {
    std::vector<std::jthread> threads;
    try {
      threads.reserve(size);
      for (int rank = 0; rank < size; ++rank) threads.emplace_back(run_rank, rank);
    } catch (...) {
      cause.record();
      table.close();
    }
  }
  cause.rethrow();
}

std::vector<Communicator> make_thread_communicators(int size, const Options& options) {
  // Creation is collective, so it takes a thread for each rank.
  std::vector<std::optional<Communicator>> made(std::max(size, 0));
  run_threads(size, [&](Communicator& comm) { made[comm.rank()] = std::move(comm); }, options);
  std::vector<Communicator> communicators;
  communicators.reserve(made.size());
  for (auto& comm : made) communicators.push_back(std::move(comm.value()));
  return communicators;
}

}  // namespace stretto
