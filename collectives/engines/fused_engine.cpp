#include "collectives/engines/fused_engine.hpp"

#include <algorithm>

#include "support/system.hpp"

namespace stretto::detail {

FusedEngine::FusedEngine(Planner& planner, TeamEngine* team, int rank, int size)
    : planner_(planner),
      team_(team),
      rank_(rank),
      size_(size),
      blocks_(rank, size),
      reached_(size) {
  static_assert(sizeof(Note) <= STRETTO_NOTE_BYTES);
  note_.owner.process = process_id();
  meeting_ = {&note_, sizeof note_, this, [](void* context, const void* const* notes) {
                stretto_result result = STRETTO_FAILED;
                as_callback([&] { result = static_cast<FusedEngine*>(context)->visit(notes); });
                return result;
              }};
}

bool FusedEngine::has_kernel(const Collective& collective, int size) {
  return (collective.count != 0 || collective.kind().has(Kind::variable)) &&
         operator_of(collective.signature.op).has(OperatorRow::runs_on_gpu) &&
         collective.reduction.op().user == nullptr && !is_compound(collective.signature.type) &&
         size <= most_fused_ranks;
}

stretto_result FusedEngine::advance(Work& work) {
  if (step_ == Step::begin && !begin(work)) return STRETTO_DECLINED;
  if (step_ == Step::compare_blocks) {
    if (const stretto_result asked = question_.advance(work); asked != STRETTO_DONE) return asked;
    blocks_.check_counts();
    prepare();
  }
  const void* own = &note_;
  stretto_result result = team_ != nullptr ? team_->meet(work, meeting_) : visit(&own);
  if (result == STRETTO_DONE) {
    result = STRETTO_ADVANCED;
    if (step_ == Step::drain) {
      result = drain();
    } else if (step_ == Step::prepare && work.collective.kind().has(Kind::variable)) {
      question_.begin(planner_, {.collective = blocks_.question(), .is_piece = true});
      step_ = Step::compare_blocks;
    } else if (step_ == Step::prepare) {
      prepare();
    }
  }
  if (result == STRETTO_DONE) work.algorithm = "fused";
  if (result == STRETTO_DONE || result == STRETTO_DECLINED) end();
  return result;
}

void FusedEngine::end() {
  if (relay_) relay_->give_back();
  cancel();
}

void FusedEngine::cancel() {
  step_ = Step::begin;
  relay_.reset();
  mappings_.clear();
}

bool FusedEngine::begin(const Work& work) {
  const Collective& collective = work.collective;
  const Locations& locations = *work.locations;
  blocks_.begin(collective);
  const bool is_variable = collective.kind().has(Kind::variable);
  const void* input = is_variable && blocks_.longest_given(rank_) == 0 ? nullptr : collective.input;
  const void* output =
      is_variable && blocks_.longest_taken(rank_) == 0 ? nullptr : collective.output;
  const int device = output != nullptr  ? locations.output().device
                     : input != nullptr ? locations.input().device
                                        : on_host;
  const bool moves_bytes = collective.signature.op == STRETTO_NO_OP && !work.is_compressed;
  const std::size_t alignment = moves_bytes ? 1 : collective.element_bytes;
  const auto suits = [&](const void* buffer, const Location& location) {
    return buffer == nullptr || (device != on_host && location.device == device &&
                                 reinterpret_cast<std::uintptr_t>(buffer) % alignment == 0);
  };
  if (!suits(input, locations.input()) || !suits(output, locations.output())) return false;
  if (device != on_host) {
    if (!require_gpu().has_kernels(device)) return false;
    identities_.resize(std::max<std::size_t>(identities_.size(), device + 1));
    if (identities_[device] == 0) identities_[device] = require_gpu().identity(device);
    note_.identity = identities_[device];
  }
  note_.owner.device = device;
  note_.slot_bytes = 0;
  note_.weight = collective.weight;
  note_.may_unmap = !WaitingGpuStreams::exist();
  note_.input = SharedBuffer::describe(input, locations.input());
  note_.output = output == input ? note_.input : SharedBuffer::describe(output, locations.output());
  work_ = &work;
  step_ = Step::introduce;
  return true;
}

stretto_result FusedEngine::visit(const void* const* notes) {
  if (step_ == Step::introduce) {
    find_leaders(notes);
    bool is_ready = !work_->collective.kind().has(Kind::variable);
    for (int rank = 0; rank < size_; ++rank) is_ready &= is_at_hand(note_at(notes, rank));
    step_ = is_ready ? Step::map : Step::prepare;
    if (!is_ready) return STRETTO_DONE;
  }
  if (step_ == Step::map) {
    if (share_ >= 0 && !map_buffers(notes)) {
      mappings_.clear();
      return STRETTO_DECLINED;
    }
    cut_into_pieces(notes);
    step_ = Step::launch;
    if (leaders_.size() > 1) return STRETTO_DONE;
    // Mapping may have taken so long that another rank has given up, and taken its buffers back.
    if (share_ >= 0) return STRETTO_ADVANCED;
  }
  // A rank may take its buffers back, and free them, as soon as the last visit is over.
  if (share_ >= 0) {
    FusedPiece(blocks_, pieces_[index_])
        .run(device(), reached_, {share_, static_cast<int>(leaders_.size())});
  }
  if (index_ + 1 == pieces_.size()) mappings_.clear();
  step_ = Step::drain;
  return STRETTO_DONE;
}

void FusedEngine::find_leaders(const void* const* notes) {
  leaders_.clear();
  share_ = -1;
  for (int rank = 0; rank < size_; ++rank) {
    const Note& note = note_at(notes, rank);
    if (note.owner.device == on_host ||
        std::ranges::count(leaders_, note.identity, &Leader::identity) != 0) {
      continue;
    }
    if (rank == rank_) share_ = static_cast<int>(leaders_.size());
    leaders_.push_back({note.owner.process, note.identity, note.may_unmap});
  }
}

bool FusedEngine::is_at_hand(const Note& note) const {
  if (work_->is_compressed) return false;  // relays hold the wire type
  return (!note.input.is_out_of_reach() && !note.output.is_out_of_reach()) ||
         (leaders_.size() == 1 && leaders_.front().process == note.owner.process);
}

void FusedEngine::prepare() {
  step_ = Step::map;
  if (!is_at_hand(note_) && is_worth_mapping()) {
    note_.input.share_for_one_call(work_->locations->input());
    note_.output.share_for_one_call(work_->locations->output());
  }
  if (!is_at_hand(note_)) show_relay();
}

// Within a process nothing is mapped. Across processes, mapping and unmapping take about 70 us. A
// relay's two copies take less, unless they also cost two turns on a shared GPU.
bool FusedEngine::is_worth_mapping() const {
  if (work_->is_compressed) return false;
  if (leaders_.size() == 1) return leaders_.front().may_unmap;
  return std::ranges::all_of(
      leaders_, [&](const Leader& leader) { return leader.process == note_.owner.process; });
}

// Without one the note stays as it is, and the call is declined.
void FusedEngine::show_relay() {
  const std::size_t slots = blocks_.slots(rank_);
  std::size_t slot_bytes = blocks_.longest(rank_);
  if (work_->collective.kind().has(Kind::variable)) slot_bytes = round_up(slot_bytes, cache_line);
  relay_ = Relay::borrow(device(), slots * slot_bytes);
  if (!relay_) return;
  if (slots * slot_bytes > relay_->bytes()) slot_bytes = relay_->bytes() / slots / kib * kib;
  note_.slot_bytes = slot_bytes;
  for (SharedBuffer* buffer : {&note_.input, &note_.output}) {
    if (buffer->address != 0) *buffer = relay_->describe();
  }
  // Pieces may turn out shorter, which does no harm.
  FusedPiece(blocks_, {0, slot_bytes}).fill(device(), rank_, relay_buffers());
}

ReachedBuffers FusedEngine::relay_buffers() const {
  return {relay_->data(), relay_->data(), note_.slot_bytes};
}

void FusedEngine::cut_into_pieces(const void* const* notes) {
  const bool is_variable = work_->collective.kind().has(Kind::variable);
  std::size_t longest = blocks_.longest(rank_);
  std::size_t piece_bytes = SIZE_MAX;
  for (int rank = 0; rank < size_; ++rank) {
    const std::size_t bytes = is_variable ? blocks_.longest(rank) : longest;
    const std::size_t slot_bytes = note_at(notes, rank).slot_bytes;
    if (slot_bytes != 0 && slot_bytes < bytes) piece_bytes = std::min(piece_bytes, slot_bytes);
    longest = std::max(longest, bytes);
  }
  pieces_ = {longest, piece_bytes};
  index_ = 0;
}

bool FusedEngine::map_buffers(const void* const* notes) {
  for (int rank = 0; rank < size_; ++rank) {
    const Note& note = note_at(notes, rank);
    ReachedBuffers& reached = reached_[rank];
    reached = {mappings_.reach(device(), note.owner, note.input),
               mappings_.reach(device(), note.owner, note.output), note.slot_bytes, note.weight};
    if ((note.input.address != 0 && reached.input == nullptr) ||
        (note.output.address != 0 && reached.output == nullptr) ||
        (work_->is_compressed && note.slot_bytes == 0)) {
      return false;
    }
  }
  return true;
}

stretto_result FusedEngine::drain() {
  if (relay_) FusedPiece(blocks_, pieces_[index_]).drain(device(), rank_, relay_buffers());
  if (++index_ == pieces_.size()) return STRETTO_DONE;
  if (relay_) FusedPiece(blocks_, pieces_[index_]).fill(device(), rank_, relay_buffers());
  step_ = Step::launch;
  return STRETTO_ADVANCED;
}

}  // namespace stretto::detail
