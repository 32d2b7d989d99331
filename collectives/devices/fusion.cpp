#include "collectives/devices/fusion.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "support/bytes.hpp"
#include "support/system.hpp"

namespace stretto::detail {

Fusion::Fusion(int rank, int size)
    : rank_(rank),
      size_(size),

      process_(process_id()),
      imports_(size) {
  static_assert(sizeof(Note) <= STRETTO_NOTE_BYTES);
  meeting_ = {&note_, sizeof note_, this, [](void* context, const void* const* notes) {
                auto& self = *static_cast<Fusion*>(context);
                try {
                  return self.visit(notes);
                } catch (...) {
                  self.error_ = std::current_exception();
                  return STRETTO_FAILED;
                }
              }};
}

bool Fusion::begin(const Collective& collective, const Site& site, double factor) {
  const stretto_signature& signature = collective.signature;
  const int device = collective.output != nullptr ? site.output().device : site.input().device;
  const std::size_t alignment = signature.op == STRETTO_NO_OP ? 1 : collective.element_bytes;
  const auto suits = [&](const void* buffer, const Location& location) {
    return buffer == nullptr ||
           (location.device == device && reinterpret_cast<std::uintptr_t>(buffer) % alignment == 0);
  };
  if (signature.kind > STRETTO_ALL_REDUCE || signature.op == STRETTO_USER_OP ||
      size_ > most_fused_ranks || device == on_host || !suits(collective.input, site.input()) ||
      !suits(collective.output, site.output())) {
    return false;
  }
  if (!own_devices_.contains(device))
    own_devices_[device] = {require_gpu().identity(device), nullptr};
  note_ = {process_,
           own_devices_[device].identity,
           device,
           0,
           exports_.describe(collective.input, site.input()),
           exports_.describe(collective.output, site.output())};
  note_.generation = exports_.generation();
  call_.kind = static_cast<stretto_kind>(signature.kind);
  call_.type = static_cast<stretto_type>(signature.type);
  call_.op = static_cast<stretto_op>(signature.op);
  call_.ranks = size_;
  call_.root = signature.root;
  call_.factor = factor;
  call_.block_bytes = collective.count * collective.element_bytes;
  devices_.clear();
  has_launched_ = false;
  return true;
}

stretto_result Fusion::meet_alone() {
  const void* own = &note_;
  return visit(&own);
}

void Fusion::rethrow_error() {
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

stretto_result Fusion::visit(const void* const* notes) {
  if (devices_.empty()) {
    slice_ = -1;
    for (int rank = 0; rank < size_; ++rank) {
      const std::uint64_t identity = static_cast<const Note*>(notes[rank])->identity;
      if (std::find(devices_.begin(), devices_.end(), identity) != devices_.end()) continue;
      if (rank == rank_) slice_ = static_cast<int>(devices_.size());
      devices_.push_back(identity);
    }
    if (slice_ >= 0 && !map_buffers(notes)) return STRETTO_DECLINED;
    if (devices_.size() > 1) return STRETTO_DONE;
    // Mapping may have taken so long that another rank has given up, and taken its buffers back.
    if (slice_ >= 0) return STRETTO_ADVANCED;
  }
  has_launched_ = true;
  if (slice_ >= 0) launch();
  return STRETTO_DONE;
}

bool Fusion::map_buffers(const void* const* notes) {
  for (int rank = 0; rank < size_; ++rank) {
    const Note& note = *static_cast<const Note*>(notes[rank]);
    call_.inputs[rank] = reach(rank, note, note.input);
    call_.outputs[rank] = reach(rank, note, note.output);
    if ((note.input.address != 0 && call_.inputs[rank] == nullptr) ||
        (note.output.address != 0 && call_.outputs[rank] == nullptr)) {
      return false;
    }
  }
  return true;
}

char* Fusion::reach(int rank, const Note& owner, const SharedBuffer& buffer) {
  if (buffer.address == 0) return nullptr;
  const auto device = static_cast<int>(note_.device);
  if (owner.process != process_) return imports_[rank].reach(device, buffer, owner.generation);
  // Peer access covers only the plain allocations, which are those that can be shared.
  const bool is_near =
      owner.device == device ||
      (buffer.has_handle != 0 && require_gpu().connect(device, static_cast<int>(owner.device)));
  return is_near ? std::bit_cast<char*>(buffer.address) : nullptr;
}

// It waits, because a rank that fails may take its buffers back as soon as the visit is over.
void Fusion::launch() {
  constexpr std::size_t slice_grain = 4 * kib;
  const std::size_t share = round_up(divide_up(call_.block_bytes, devices_.size()), slice_grain);
  call_.first = std::min(share * slice_, call_.block_bytes);
  call_.end = std::min(call_.first + share, call_.block_bytes);
  if (call_.first == call_.end) return;
  Gpu& gpu = require_gpu();
  const auto device = static_cast<int>(note_.device);
  std::shared_ptr<void>& stream = own_devices_[device].stream;
  if (stream == nullptr) stream = gpu.create_stream(device);
  try {
    gpu.launch({device, stream.get()}, call_);
  } catch (const Error&) {
    gpu.synchronize({device, stream.get()});  // a part may have started
    throw;
  }
  gpu.synchronize({device, stream.get()});
}

}  // namespace stretto::detail
