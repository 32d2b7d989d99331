#include "bindings/nccl/group.hpp"

#include <algorithm>
#include <map>
#include <thread>

#include "support/per_thread.hpp"

namespace stretto::nccl {
namespace {

void enqueue(const Operation& operation) {
  check(operation.enqueue(operation.rank->on(operation.stream).get(), operation));
}

}  // namespace

Group& Group::of_this_thread() { return detail::per_thread<Group, Group>(); }

void Group::spoil() {
  if (depth_ > 0 && !failure_) failure_ = std::current_exception();
}

void Group::add(Operation operation) {
  if (depth_ == 0) return enqueue(operation);
  operations_.push_back(std::move(operation));
}

ncclResult_t Group::add(Creation creation) {
  const auto rank = std::make_shared<Rank>(creation.device);
  if (creation.parent != nullptr) creation.parent->adopt(rank);
  ncclComm_t handle = creation.result != nullptr ? * creation.result = new_handle(rank) : nullptr;
  start_ups_.push_back({std::move(creation), rank, handle});
  start();
  return end();
}

void Group::add_finish(std::shared_ptr<Rank> rank) {
  if (depth_ == 0) return rank->finish();
  to_finish_.push_back(std::move(rank));
}

void Group::keep_until_end(std::shared_ptr<Rank> rank) {
  if (depth_ > 0) kept_.push_back(std::move(rank));
}

bool Group::leave_level() {
  if (depth_ == 0) throw Refusal("this thread has started no group");
  return --depth_ == 0;
}

ncclResult_t Group::end() {
  if (!leave_level()) return ncclSuccess;
  try {
    if (failure_) std::rethrow_exception(failure_);
    const ncclResult_t result = start_ups_.empty() ? ncclSuccess : run_start_ups();
    enqueue_operations();
    for (const auto& rank : to_finish_) rank->finish();
    clear();
    return result;
  } catch (...) {
    clear();
    throw;
  }
}

void Group::discard() {
  if (leave_level()) clear();
}

void Group::clear() {
  for (const Pending& failed : start_ups_) {
    if (failed.handle == nullptr) continue;
    *failed.result = nullptr;
    failed.rank->abort();
    close_handle(failed.handle);
  }
  start_ups_.clear();
  operations_.clear();
  to_finish_.clear();
  kept_.clear();
  failure_ = nullptr;
}

/// Ranks of one communicator wait for each other, so each needs a thread.
ncclResult_t Group::run_start_ups() {
  std::map<const Rank*, std::vector<Pending>> lanes;
  for (const Pending& one : start_ups_)
    lanes[one.parent != nullptr ? one.parent : one.rank.get()].push_back(one);

  // Nothing waits for a thread itself until its start-ups have ended: an abort may leave it behind.
  std::vector<std::pair<std::jthread, const std::vector<Pending>*>> threads;
  threads.reserve(lanes.size());
  for (const auto& [key, lane] : lanes) {
    for (const Pending& one : lane) one.rank->start_up().expect();
    const auto run = [own = lane] {
      for (const Pending& one : own) one.rank->start(one.connect);
    };
    try {
      threads.emplace_back(run, &lane);
    } catch (...) {
      for (const Pending& one : lane) one.rank->start([](StartUp&) -> Comm { throw; });
      for (const Pending& one : start_ups_) one.rank->abort();
      throw;
    }
  }
  ncclResult_t result = ncclSuccess;
  for (auto& [thread, lane] : threads) {
    const bool is_blocking = lane->front().is_blocking;
    const auto is_stuck = [](const Pending& one) { return !one.rank->start_up().await_thread(); };
    if (!is_blocking) result = ncclInProgress;
    if (!is_blocking || std::ranges::any_of(*lane, is_stuck)) thread.detach();
  }
  threads.clear();
  for (const Pending& one : start_ups_) {
    if (one.is_blocking) one.rank->start_up().await();
  }
  start_ups_.clear();
  return result;
}

void Group::enqueue_operations() const {
  if (operations_.empty()) return;
  if (operations_.size() == 1) return enqueue(operations_.front());
  batch([&] { std::ranges::for_each(operations_, enqueue); });
}

}  // namespace stretto::nccl

using stretto::nccl::Group;
using stretto::nccl::result_of;

ncclResult_t ncclGroupStart() {
  return result_of(__func__, [] { Group::of_this_thread().start(); });
}

ncclResult_t ncclGroupEnd() {
  return result_of(__func__, [] { return Group::of_this_thread().end(); });
}

ncclResult_t ncclGroupSimulateEnd(void* /*estimate*/) {
  return result_of(__func__, [] {
    Group::of_this_thread().discard();
    throw stretto::nccl::Refusal("estimates of a group's time are not supported");
  });
}
