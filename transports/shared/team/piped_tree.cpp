#include "transports/shared/team/piped_tree.hpp"

namespace stretto::detail {

PipedTree::PipedTree(const MemberTree& tree, Rounds& rounds, WorkspaceLoan& loan,
                     const TeamSizes& sizes, bool may_regroup)
    : tree_(tree), rounds_(rounds), loan_(loan), sizes_(sizes) {
  duties_.emplace_back(tree, rounds.rank(), true);
  if (may_regroup) duties_.emplace_back(tree, rounds.rank(), false);
}

std::size_t PipedTree::room_for_piece(const Pattern& pattern) const {
  const std::size_t room =
      room_for_pipe(pattern) / least_pieces_in_pipe / widest_line * widest_line;
  return std::min<std::size_t>(room, sizes_.common_cell / 2);
}

bool PipedTree::fits(const Pattern& pattern) const {
  if (pattern.is_variable()) return false;
  if (!pattern.reduces()) return pattern.only_root_gives() && !pattern.is_personal();
  return pattern.combines_all() && pattern.can_reduce_in_steps() &&
         duties_for(pattern).most_stages <= Branch::most_stages &&
         pattern.widest_unit() <= room_for_piece(pattern);
}

void PipedTree::begin(const Pattern& pattern) {
  phase_ = Phase::starting;
  // The first piece passes a dozen stages while most stand idle, so a shorter call has shorter
  // ones.
  const std::size_t unit = pattern.widest_unit();
  const std::size_t wanted = std::max({pattern.input_units() * unit / 32, 4 * kib, unit});
  cell_bytes_ = std::min(round_up(wanted, 2 * widest_line), room_for_piece(pattern));
  pieces_in_pipe_ = room_for_pipe(pattern) / cell_bytes_;
  pieces_ = {pattern.input_units(), cell_bytes_ / unit};

  const int rank = pattern.rank();
  spread_from_ = pattern.reduces() ? std::optional(duties_for(pattern).last) : std::nullopt;
  const int origin = spread_from_ ? spread_from_->member : pattern.root();
  if (rank != origin) spread_from_ = {tree_.next_towards(rank, origin), PipeStage::spreading};
  onward_ = rounds_.children();
  if (rank != tree_.root()) onward_.insert(onward_.begin(), tree_.parent(rank));
  if (spread_from_) std::erase(onward_, spread_from_->member);
}

stretto_result PipedTree::open(const Pattern& pattern, stretto_report& report) {
  if (const stretto_result room = rounds_.make_room(report); room != STRETTO_DONE) return room;
  for (int number = 0; number < Branch::most_stages; ++number)
    progress({pattern.rank(), number}).store(0, std::memory_order_relaxed);
  rounds_.next_slot().data = loan_.staging().address;
  rounds_.post(pattern.signature(), true);
  phase_ = Phase::flowing;
  return STRETTO_ADVANCED;
}

stretto_result PipedTree::advance(const Pattern& pattern, stretto_report& report) {
  if (phase_ == Phase::starting) return open(pattern, report);
  const stretto_result posts = rounds_.await_all(report);
  if (posts != STRETTO_DONE || phase_ == Phase::closing) return posts;
  if (const stretto_result flowed = flow(pattern); flowed != STRETTO_DONE) return flowed;
  rounds_.post(pattern.signature(), true);
  phase_ = Phase::closing;
  return STRETTO_ADVANCED;
}

// Spreading ends last, since every piece of the result has passed all other stages.
stretto_result PipedTree::flow(const Pattern& pattern) {
  const Rounds::Access access(rounds_);
  if (!access) return STRETTO_REVOKED;
  bool has_advanced = false;
  if (pattern.reduces()) {
    for (const Duties::Duty& duty : duties_for(pattern).own) has_advanced |= perform(pattern, duty);
  }
  has_advanced |= spread(pattern);
  if (progress({pattern.rank(), PipeStage::spreading}).load(std::memory_order_relaxed) ==
      pieces_.size())
    return STRETTO_DONE;
  return has_advanced ? STRETTO_ADVANCED : rounds_.stall_on(awaited_);
}

std::byte* PipedTree::cell(PipeStage stage, std::size_t piece) const {
  return loan_.memory().map(rounds_.slot(stage.member).data, staging_bytes) +
         (stage.number * pieces_in_pipe_ + piece % pieces_in_pipe_) * cell_bytes_;
}

bool PipedTree::has_finished(PipeStage stage, std::size_t pieces) {
  if (progress(stage).load(std::memory_order_acquire) >= pieces) return true;
  if (stage.member != rounds_.rank()) awaited_ = stage.member;
  return false;
}

bool PipedTree::has_room(PipeStage reader, std::size_t piece) {
  return piece < pieces_in_pipe_ || has_finished(reader, piece + 1 - pieces_in_pipe_);
}

bool PipedTree::perform(const Pattern& pattern, const Duties::Duty& duty) {
  const PipeStage stage{pattern.rank(), duty.number};
  const std::size_t index = progress(stage).load(std::memory_order_relaxed);
  if (index == pieces_.size()) return false;
  const Slice piece = pieces_[index];
  std::array<StepOperand, 2> operands;
  for (std::size_t side = 0; side < operands.size(); ++side) {
    const std::optional<PipeStage>& source = duty.sources[side];
    if (source && !has_finished(*source, index + 1)) return false;
    operands[side] = source ? StepOperand{cell(*source, index), source->combines()}
                            : StepOperand{pattern.block_for(0, piece.first), false};
  }
  if (!has_room(duty.reader, index)) return false;

  if (stage.combines()) {
    pattern.combine(operands[0], operands[1], cell(stage, index), duty.reader.combines(),
                    piece.count);
  } else {
    pattern.copy(cell(stage, index), operands[0].data, piece.count);
  }
  progress(stage).store(index + 1, std::memory_order_release);
  rounds_.wake(duty.reader.member);
  for (const std::optional<PipeStage>& source : duty.sources) {
    if (source) rounds_.wake(source->member);
  }
  return true;
}

bool PipedTree::spread(const Pattern& pattern) {
  const PipeStage stage{pattern.rank(), PipeStage::spreading};
  const std::size_t index = progress(stage).load(std::memory_order_relaxed);
  if (spread_from_ && !has_finished(*spread_from_, index + 1)) return false;
  const Slice piece = pieces_[index];
  const std::byte* from =
      spread_from_ ? cell(*spread_from_, index) : pattern.block_for(0, piece.first);
  const auto finish = [&] {
    progress(stage).store(index + 1, std::memory_order_release);
    for (const int member : onward_) rounds_.wake(member);
    if (spread_from_) rounds_.wake(spread_from_->member);
  };
  if (!is_wanted_onward(pattern, piece)) {
    take(pattern, piece, from);
    finish();
    return true;
  }
  for (const int member : onward_) {
    if (!has_room({member, PipeStage::spreading}, index)) return false;
  }
  pattern.copy(cell(stage, index), from, piece.count);
  finish();  // first, so that the others need not wait for this member's own copy
  take(pattern, piece, cell(stage, index));
  return true;
}

bool PipedTree::is_wanted_onward(const Pattern& pattern, Slice piece) const {
  const auto is_onward = [&](int taker) {
    return taker != pattern.rank() &&
           std::ranges::count(onward_, tree_.next_towards(pattern.rank(), taker)) != 0;
  };
  if (pattern.only_root_takes()) return is_onward(pattern.root());
  if (!pattern.is_personal()) return !onward_.empty();
  for (std::size_t taker = piece.first / pattern.count(); taker * pattern.count() < piece.end();
       ++taker) {
    if (is_onward(static_cast<int>(taker))) return true;
  }
  return false;
}

void PipedTree::take(const Pattern& pattern, Slice piece, const std::byte* from) const {
  if (!pattern.takes(pattern.rank())) return;
  const Slice block{pattern.is_personal() ? pattern.rank() * pattern.count() : 0, pattern.count()};
  const std::size_t first = std::max(piece.first, block.first);
  const std::size_t end = std::min(piece.end(), block.end());
  if (first >= end) return;
  pattern.copy(offset_by(pattern.output(), pattern.bytes(first - block.first)),
               from + pattern.bytes(first - piece.first), end - first, pattern.outgrows_cache());
}

}  // namespace stretto::detail
