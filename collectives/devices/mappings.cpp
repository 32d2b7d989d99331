#include "collectives/devices/mappings.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <map>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "collectives/devices/loader.hpp"
#include "collectives/devices/recalls.hpp"
#include "collectives/setup/process.hpp"

namespace stretto::detail {
namespace {

/// This process's own memory.
class Exports {
 public:
  void add(std::uint64_t allocation, const std::shared_ptr<void>& memory) {
    const std::scoped_lock lock(table_mutex_);
    by_allocation_[allocation].memory = memory;
  }

  std::shared_ptr<void> hold(std::uint64_t allocation) {
    const std::scoped_lock lock(table_mutex_);
    const auto found = by_allocation_.find(allocation);
    return found != by_allocation_.end() ? found->second.memory.lock() : nullptr;
  }

  /// Nothing for other memory.
  std::optional<MemoryHandle> share(const Location& location) {
    const std::scoped_lock lock(table_mutex_);
    const auto found = by_allocation_.find(location.allocation);
    if (found == by_allocation_.end()) return std::nullopt;
    std::optional<MemoryHandle>& handle = found->second.handle;
    if (!handle && can_recall()) handle = require_gpu().share(location);
    return handle;
  }

  void release(std::uint64_t allocation, std::shared_ptr<void> memory) {
    Lock table_lock(table_mutex_);
    const auto entry = by_allocation_.extract(allocation);
    table_lock.unlock();
    if (entry.empty() || !entry.mapped().handle) return;
    std::unique_lock lock(recall_mutex_);
    unrecalled_.emplace_back(allocation, std::move(memory));
    lock.unlock();
    free_unrecalled();
  }

  /// Whether it has freed any.
  bool free_unrecalled() {
    const std::scoped_lock lock(recall_mutex_);
    const std::size_t before = unrecalled_.size();
    while (!unrecalled_.empty() && recaller_->recall(unrecalled_.back().first))
      unrecalled_.pop_back();
    return unrecalled_.size() != before;
  }

 private:
  struct Export {
    std::weak_ptr<void> memory;
    std::optional<MemoryHandle> handle;
  };

  bool can_recall() try {
    if (recaller_ == nullptr) recaller_ = std::make_unique<Recaller>();
    return true;
  } catch (const Error&) {
    return false;
  }

  ShortLock table_mutex_;
  std::unordered_map<std::uint64_t, Export> by_allocation_;
  std::unique_ptr<Recaller> recaller_;  // made before anything is shared
  std::mutex recall_mutex_;
  /// Memory that the program has freed, and that some process may still have mapped.
  std::vector<std::pair<std::uint64_t, std::shared_ptr<void>>> unrecalled_;
};

// Never destroyed, since a buffer may be.
Exports& exports() {
  static auto* const only = new Exports;
  return *only;
}

/// What this process has mapped of another's own memory.
class Imports {
 public:
  explicit Imports(std::uint64_t owner)
      : listener_(owner, [this](std::optional<std::uint64_t> recalled) { unmap(recalled); }) {}

  std::shared_ptr<void> map(int device, const SharedBuffer& buffer) {
    const std::scoped_lock lock(mutex_);
    if (has_ended_) return nullptr;
    const auto [known, is_new] = mappings_.try_emplace({buffer.allocation, device});
    if (is_new || !require_gpu().is_alive(known->second))
      known->second = require_gpu().map(device, buffer.handle);
    return known->second;
  }

  [[nodiscard]] bool has_ended() const { return has_ended_; }

 private:
  void unmap(std::optional<std::uint64_t> allocation) {
    std::vector<std::shared_ptr<void>> recalled;
    std::unique_lock lock(mutex_);
    std::erase_if(mappings_, [&](const auto& entry) {
      if (allocation && allocation != entry.first.first) return false;
      recalled.push_back(entry.second);
      return true;
    });
    has_ended_ = !allocation;
    lock.unlock();
    // A call that has failed at the owner may still be under way here. It unmaps what it holds.
    const auto give_up = Clock::now() + std::chrono::seconds(10);
    for (const std::shared_ptr<void>& mapping : recalled) {
      while (allocation && mapping.use_count() > 1 && Clock::now() < give_up)
        std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
  }

  std::mutex mutex_;
  std::map<std::pair<std::uint64_t, int>, std::shared_ptr<void>> mappings_;  // by device too
  std::atomic<bool> has_ended_ = false;
  RecallListener listener_;
};

class AllImports {
 public:
  static AllImports& of_this_process() {
    static auto* const only = new AllImports;
    return *only;
  }

  /// Null if that process cannot be reached.
  std::shared_ptr<Imports> from(std::uint64_t owner) try {
    const std::scoped_lock lock(mutex_);
    if (const auto known = by_owner_.find(owner); known != by_owner_.end()) return known->second;
    if (is_exiting_) return nullptr;
    std::erase_if(by_owner_, [](const auto& entry) { return entry.second->has_ended(); });
    return by_owner_[owner] = std::make_shared<Imports>(owner);
  } catch (const Error&) {
    return nullptr;
  }

 private:
  // Owners end at about the same time, and no thread may unmap while the runtime is being torn
  // down. That began before this, so its handlers run later.
  AllImports() {
    if (std::atexit([] { of_this_process().close(); }) != 0) throw std::bad_alloc();
  }

  void close() {
    if (!birthplace_.allows_teardown()) return;
    const std::scoped_lock lock(mutex_);
    is_exiting_ = true;
    by_owner_.clear();
  }

  Birthplace birthplace_;
  ShortLock mutex_;
  std::unordered_map<std::uint64_t, std::shared_ptr<Imports>> by_owner_;
  bool is_exiting_ = false;
};

std::shared_ptr<void> map_shared(int device, std::uint64_t owner, const SharedBuffer& buffer) {
  if (buffer.sharing == SharedBuffer::for_one_call) return require_gpu().map(device, buffer.handle);
  const std::shared_ptr<Imports> imports = AllImports::of_this_process().from(owner);
  return imports != nullptr ? imports->map(device, buffer) : nullptr;
}

std::shared_ptr<void> allocate_or_reclaim(int device, std::size_t bytes) try {
  return require_gpu().allocate(device, bytes);
} catch (const Error&) {
  if (!exports().free_unrecalled()) throw;
  return require_gpu().allocate(device, bytes);
}

}  // namespace

std::shared_ptr<void> allocate_own(int device, std::size_t bytes) {
  const std::shared_ptr<void> memory = allocate_or_reclaim(device, bytes);
  const std::uint64_t allocation = require_gpu().locate(memory.get()).allocation;
  std::shared_ptr<void> own(
      memory.get(), [kept = memory, allocation, birthplace = Birthplace()](void*) mutable {
        try {
          if (birthplace.is_here()) exports().release(allocation, std::move(kept));
        } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it is freed later
        }
      });
  exports().add(allocation, own);
  return own;
}

std::shared_ptr<void> hold_own(std::uint64_t allocation) { return exports().hold(allocation); }

SharedBuffer SharedBuffer::describe(const void* buffer, const Location& location) {
  if (buffer == nullptr) return {};
  SharedBuffer shared{reinterpret_cast<std::uintptr_t>(buffer), location.allocation};
  shared.offset = shared.address - location.base;
  if (const std::optional<MemoryHandle> handle = exports().share(location)) {
    shared.sharing = until_recalled;
    shared.handle = *handle;
  }
  return shared;
}

void SharedBuffer::share_for_one_call(const Location& location) {
  if (!is_out_of_reach()) return;
  if (const std::optional<MemoryHandle> made = require_gpu().share(location)) {
    sharing = for_one_call;
    handle = *made;
  }
}

char* Mappings::reach(int device, const BufferOwner& owner, const SharedBuffer& buffer) {
  if (buffer.address == 0) return nullptr;
  if (process_ == 0) process_ = process_id();
  const bool is_shared = buffer.sharing != SharedBuffer::unshared;
  if (owner.process == process_) {
    // Peer access covers only the plain allocations, which are those that can be shared.
    const bool is_near =
        owner.device == device ||
        (is_shared && require_gpu().connect(device, static_cast<int>(owner.device)));
    return is_near ? std::bit_cast<char*>(buffer.address) : nullptr;
  }
  if (!is_shared) return nullptr;
  auto held = std::ranges::find_if(held_, [&](const Held& one) {
    return one.process == owner.process && one.allocation == buffer.allocation;
  });
  if (held == held_.end()) {
    held = held_.insert(
        held, {owner.process, buffer.allocation, map_shared(device, owner.process, buffer)});
  }
  return held->memory != nullptr ? static_cast<char*>(held->memory.get()) + buffer.offset : nullptr;
}

}  // namespace stretto::detail
