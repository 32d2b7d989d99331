#include "collectives/devices/locations.hpp"

#include <algorithm>
#include <thread>

#include "collectives/arithmetic/weights.hpp"
#include "support/codes/kinds.hpp"

namespace stretto::detail {

std::unique_ptr<Locations> Locations::find(const Call& call, bool has_result) {
  Locations found;
  if (call.may_use_gpu) found.find_on_gpu(call);
  if (shadows_exist()) found.shadows_ = Shadows(call, has_result);
  // Its peers in a _v form may have GPU buffers, and would take it for a rank on the host.
  const bool may_stand_by = call.may_use_gpu && kind_of(call.kind).has(Kind::variable) &&
                            (call.input == nullptr || call.input_count == 0) &&
                            (call.output == nullptr || call.output_count == 0);
  if (!found.has_gpu() && !found.shadows_.any() && !may_stand_by) return nullptr;
  return std::make_unique<Locations>(std::move(found));
}

void Locations::find_on_gpu(const Call& call) {
  if (call.stream != nullptr) require_gpu();
  const auto locate = [&](const void* buffer, std::size_t count) {
    return buffer != nullptr && count != 0 ? locate_pointer(buffer) : Location{};
  };
  input_ = locate(call.input, call.input_count);
  const bool is_same = call.output == call.input && call.input_count != 0;
  output_ = is_same ? input_ : locate(call.output, call.output_count);
  if (call.extras != nullptr)
    right_device_ = locate(call.extras->right, call.extras->right_count).device;
  weight_device_ = locate(address_of_weight(call.op.builtin), 1).device;
  const int device =
      output_.device != on_host ? output_.device : std::max(input_.device, right_device_);
  stream_ = {device != on_host ? device : weight_device_, call.stream};
}

void Locations::mark() {
  if (!has_gpu()) return;
  events_.clear();
  const auto mark_one = [&](GpuStream stream) {
    if (auto event = require_gpu().mark(stream)) events_.push_back(std::move(event));
  };
  mark_one(stream_);
  // With no stream given, each buffer follows its own device's default one.
  for (const int device : {input_.device, right_device_, weight_device_}) {
    if (stream_.native == nullptr && device != on_host && device != stream_.device)
      mark_one({device});
  }
}

bool Locations::is_ready() {
  std::erase_if(events_, [](const auto& event) { return require_gpu().has_passed(event.get()); });
  return events_.empty();
}

void Locations::wait(const Timeout& timeout) {
  if (!is_waiting()) return;
  for (const auto start = Clock::now(); !is_ready(); std::this_thread::yield()) {
    if (Clock::now() - start > timeout.limit()) {
      raise(ErrorCode::timeout, "work on a GPU stream did not end within {}",
            describe_time(timeout.limit()));
    }
  }
}

void Locations::wait_or_give_up(const Timeout& timeout) noexcept try {
  wait(timeout);
} catch (const Error&) {
  events_.clear();
}

}  // namespace stretto::detail
