#include "collectives/engines/fused_engine.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "support/bytes.hpp"
#include "support/system.hpp"

namespace stretto::detail {

FusedEngine::FusedEngine(TeamEngine* team, int rank, int size)
    : team_(team), rank_(rank), size_(size), process_(process_id()), imports_(size) {
  static_assert(sizeof(Note) <= STRETTO_NOTE_BYTES);
  meeting_ = {&note_, sizeof note_, this, [](void* context, const void* const* notes) {
                stretto_result result = STRETTO_FAILED;
                as_callback([&] { result = static_cast<FusedEngine*>(context)->visit(notes); });
                return result;
              }};
}

bool FusedEngine::has_kernel(const Collective& collective, int size) {
  constexpr std::array fused{STRETTO_BCAST,          STRETTO_SCATTER,    STRETTO_GATHER,
                             STRETTO_ALL_GATHER,     STRETTO_ALL_TO_ALL, STRETTO_REDUCE,
                             STRETTO_REDUCE_SCATTER, STRETTO_ALL_REDUCE};
  return std::ranges::count(fused, collective.signature.kind) != 0 && collective.count != 0 &&
         operator_of(collective.signature.op).has(OperatorRow::runs_on_gpu) &&
         !is_compound(collective.signature.type) && size <= most_fused_ranks;
}

stretto_result FusedEngine::advance(Work& work) {
  if (!is_meeting_ && !begin(work)) return STRETTO_DECLINED;
  const void* own = &note_;
  stretto_result result = team_ != nullptr ? team_->meet(work, meeting_) : visit(&own);
  if (result == STRETTO_DONE && !has_launched_) result = STRETTO_ADVANCED;  // to the second meeting
  if (result == STRETTO_DONE) work.algorithm = "fused";
  is_meeting_ = result != STRETTO_DONE && result != STRETTO_DECLINED;
  return result;
}

void FusedEngine::cancel() {
  is_meeting_ = false;
  std::ranges::fill(imports_, Imports());  // a mapping keeps its owner's memory
}

bool FusedEngine::begin(const Work& work) {
  const Collective& collective = work.collective;
  const stretto_signature& signature = collective.signature;
  const Locations& locations = *work.locations;
  const int device =
      collective.output != nullptr ? locations.output().device : locations.input().device;
  const std::size_t alignment = signature.op == STRETTO_NO_OP ? 1 : collective.element_bytes;
  const auto suits = [&](const void* buffer, const Location& location) {
    return buffer == nullptr ||
           (location.device == device && reinterpret_cast<std::uintptr_t>(buffer) % alignment == 0);
  };
  if (device == on_host || !suits(collective.input, locations.input()) ||
      !suits(collective.output, locations.output())) {
    return false;
  }
  if (!own_devices_.contains(device))
    own_devices_[device] = {require_gpu().identity(device), nullptr};
  note_ = {process_,
           own_devices_[device].identity,
           device,
           0,
           exports_.describe(collective.input, locations.input()),
           exports_.describe(collective.output, locations.output())};
  note_.generation = exports_.generation();
  call_.kind = static_cast<stretto_kind>(signature.kind);
  call_.type = static_cast<stretto_type>(signature.type);
  call_.op = static_cast<stretto_op>(signature.op);
  call_.ranks = size_;
  call_.root = signature.root;
  call_.factor = collective.reduction.op().builtin.factor;
  call_.block_bytes = collective.count * collective.element_bytes;
  devices_.clear();
  has_launched_ = false;
  return true;
}

stretto_result FusedEngine::visit(const void* const* notes) {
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

bool FusedEngine::map_buffers(const void* const* notes) {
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

char* FusedEngine::reach(int rank, const Note& owner, const SharedBuffer& buffer) {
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
void FusedEngine::launch() {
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
