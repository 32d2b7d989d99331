#include "collectives/devices/exact_terms.hpp"

#include <algorithm>
#include <deque>
#include <mutex>
#include <vector>

#include "collectives/devices/bounce_buffer.hpp"
#include "collectives/devices/locations.hpp"
#include "support/codes/kinds.hpp"
#include "support/codes/types.hpp"
#include "support/raise.hpp"

namespace stretto::detail {
namespace {

/// The memory that one kernel needs. Releasing it would stall the device, so it is used again, or
/// after a failure left to the kernel that may still be running.
struct DigitsOnGpu {
  int device;
  std::shared_ptr<void> total;
  std::shared_ptr<void> result;
};

class DigitsPool {
 public:
  static DigitsPool& get() {
    static auto* only = new DigitsPool;
    return *only;
  }

  DigitsOnGpu& borrow(int device) {
    std::unique_lock lock(mutex_);
    while (true) {
      const auto idle = std::ranges::find(idle_, device, &DigitsOnGpu::device);
      if (idle == idle_.end()) break;
      DigitsOnGpu* found = *idle;
      idle_.erase(idle);
      if (require_gpu().is_alive(found->total)) return *found;
    }
    lock.unlock();
    DigitsOnGpu made{device, require_gpu().allocate(device, sizeof(GpuDigits)),
                     require_gpu().allocate_pinned(device, sizeof(GpuDigits))};
    if (made.result == nullptr) raise(ErrorCode::system, "the GPU failed to pin memory");
    BounceBuffer(device).copy(made.total.get(), new (made.result.get()) GpuDigits{},
                              sizeof(GpuDigits));
    lock.lock();
    return all_.emplace_back(std::move(made));
  }

  void give_back(DigitsOnGpu& digits) {
    const std::scoped_lock lock(mutex_);
    idle_.push_back(&digits);
  }

 private:
  std::mutex mutex_;
  std::deque<DigitsOnGpu> all_;
  std::vector<DigitsOnGpu*> idle_;
};

void add_on_gpu(ExactSum& sum, const Terms& terms, Locations& locations, const Timeout& timeout) {
  DigitsOnGpu& memory = DigitsPool::get().borrow(locations.input().device);
  auto* result = static_cast<GpuDigits*>(memory.result.get());
  for (std::size_t first = 0; first < terms.x_count; first += ExactCall::most_terms) {
    const std::size_t offset = first * type_of(terms.type).bytes;
    require_gpu().add_exactly(locations.stream(),
                              {.type = terms.type,
                               .x = offset_by(terms.x, offset),
                               .y = terms.are_products ? offset_by(terms.y, offset) : nullptr,
                               .count = std::min(terms.x_count - first, ExactCall::most_terms),
                               .total = static_cast<GpuDigits*>(memory.total.get()),
                               .result = result});
    locations.mark();
    locations.wait(timeout);
    sum.note(static_cast<unsigned>(result->flags));
    for (int i = 0; i < GpuDigits::count; ++i)
      sum.add(static_cast<std::int64_t>(result->digits[i]), i * GpuDigits::bits_each);
  }
  DigitsPool::get().give_back(memory);
}

void add_through_host(ExactSum& sum, const Terms& terms, const Locations& locations) {
  const std::size_t element_bytes = type_of(terms.type).bytes;
  const std::size_t all_bytes = terms.x_count * element_bytes;
  BounceBuffer x(locations.input().device);
  BounceBuffer y(locations.right_device());
  for (std::size_t offset = 0; offset < all_bytes; offset += 2 * mib) {
    const std::size_t bytes = std::min(all_bytes - offset, 2 * mib);
    add_from_host(sum, terms.type, x.read(offset_by(terms.x, offset), bytes),
                  terms.are_products ? y.read(offset_by(terms.y, offset), bytes) : nullptr,
                  bytes / element_bytes);
  }
}

}  // namespace

void add_from_anywhere(ExactSum& sum, const Terms& terms, const std::function<Timeout()>& timeout) {
  const Extras extras{.right = terms.y, .right_count = terms.y_count};
  const Call call{.kind = code_of(Verb::combine),
                  .may_use_gpu = terms.may_use_gpu || terms.stream != nullptr,
                  .element_bytes = type_of(terms.type).bytes,
                  .input = terms.x,
                  .input_count = terms.x_count,
                  .extras = &extras,
                  .stream = terms.stream};
  const auto locations = Locations::may_be_needed(call) ? Locations::find(call, false) : nullptr;
  if (locations == nullptr) return add_from_host(sum, terms.type, terms.x, terms.y, terms.x_count);

  const int device = locations->input().device;
  const auto addresses =
      reinterpret_cast<std::uintptr_t>(terms.x) | reinterpret_cast<std::uintptr_t>(terms.y);
  if (device != on_host && (!terms.are_products || locations->right_device() == device) &&
      addresses % call.element_bytes == 0 && require_gpu().has_kernels(device)) {
    return add_on_gpu(sum, terms, *locations, timeout());
  }
  locations->mark();
  locations->wait(timeout());
  locations->shadows().fetch();
  add_through_host(sum, terms, *locations);
}

}  // namespace stretto::detail
