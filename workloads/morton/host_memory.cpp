#include "workloads/morton/host_memory.hpp"

#include <sys/mman.h>

#include <cerrno>
#include <map>
#include <mutex>
#include <string>
#include <system_error>

namespace morton::cpu {
namespace {

constexpr std::size_t huge_page = std::size_t{2} << 20;

class SparePages {
 public:
  std::byte* take(std::size_t bytes) {
    const std::scoped_lock lock(mutex_);
    const auto best = spare_.lower_bound(bytes);
    if (best == spare_.end()) {
      release();
      return nullptr;
    }
    auto block = spare_.extract(best);
    std::byte* pages = block.mapped();
    block.key() -= bytes;
    block.mapped() += bytes;
    if (block.key() != 0) spare_.insert(std::move(block));
    return pages;
  }

  void give(std::byte* pages, std::size_t bytes) {
    const std::scoped_lock lock(mutex_);
    spare_.emplace(bytes, pages);
    if (users_ == 0) release();
  }

  void add_users(int change) {
    const std::scoped_lock lock(mutex_);
    users_ += change;
    if (users_ == 0) release();
  }

 private:
  void release() {
    for (const auto& [bytes, pages] : spare_) munmap(pages, bytes);
    spare_.clear();
  }

  std::mutex mutex_;
  std::multimap<std::size_t, std::byte*> spare_;
  int users_ = 0;
};

/// Never destroyed, since arrays may outlive main.
SparePages& spare_pages() {
  static auto* const pages = new SparePages;
  return *pages;
}

std::byte* map_pages(std::size_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) {
    const int error = errno;
    throw std::system_error(error, std::generic_category(),
                            "cannot get " + std::to_string(bytes) + " bytes");
  }
  // Only advice: a kernel that refuses it gives small pages.
  static_cast<void>(madvise(pages, bytes, MADV_HUGEPAGE));
  return static_cast<std::byte*>(pages);
}

}  // namespace

std::shared_ptr<void> allocate(std::size_t bytes) {
  if (bytes < huge_page) {
    return {::operator new(bytes), [](void* memory) { ::operator delete(memory); }};
  }
  bytes = (bytes + huge_page - 1) / huge_page * huge_page;
  std::byte* pages = spare_pages().take(bytes);
  return {pages != nullptr ? pages : map_pages(bytes),
          [bytes](std::byte* freed) { spare_pages().give(freed, bytes); }};
}

Recycling::Recycling() { spare_pages().add_users(1); }
Recycling::~Recycling() { spare_pages().add_users(-1); }

}  // namespace morton::cpu
