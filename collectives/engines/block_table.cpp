#include "collectives/engines/block_table.hpp"

#include "collectives/call/descriptions.hpp"
#include "collectives/engines/engine.hpp"

namespace stretto::detail {

void BlockTable::begin(const Collective& call) {
  call_ = &call;
  const stretto_signature& signature = call.signature;
  element_bytes_ =
      signature.wire != signature.type ? type_of(signature.wire).bytes : call.element_bytes;
  if (!call.kind().has(Kind::variable)) return;
  entries_.resize(static_cast<std::size_t>(size_) * size_);
  const auto of = [&](const stretto_block* blocks, int peer) {
    return blocks != nullptr ? blocks[peer] : stretto_block{0, call.count};
  };
  for (int peer = 0; peer < size_; ++peer)
    entries_[rank_ * size_ + peer] = {of(call.input_blocks, peer), of(call.output_blocks, peer)};
}

Collective BlockTable::question() {
  return question_before(*call_, reinterpret_cast<std::byte*>(entries_.data()),
                         size_ * sizeof(Entry), rank_, size_);
}

// Every rank finds the same pair, so all fail with the same words.
void BlockTable::check_counts() const {
  for (int taker = 0; taker < size_; ++taker) {
    for (int giver = 0; giver < size_; ++giver) {
      stretto_signature sent = call_->signature;
      stretto_signature expected = sent;
      sent.count = given(giver, taker).count / element_bytes_;
      expected.count = taken(giver, taker).count / element_bytes_;
      if (sent.count != expected.count)
        throw CallFailure(ErrorCode::mismatch, describe_mismatch(giver, sent, taker, expected));
    }
  }
}

Slice BlockTable::block(int giver, int taker, bool is_taken) const {
  const Kind& kind = call_->kind();
  const int root = call_->signature.root;
  if ((kind.has(Kind::root_gives) && giver != root) ||
      (kind.has(Kind::root_takes) && taker != root)) {
    return {};
  }
  stretto_block found{0, call_->count};
  if (kind.has(Kind::variable)) {
    found =
        is_taken ? entries_[taker * size_ + giver].taken : entries_[giver * size_ + taker].given;
  } else if (kind.has(is_taken ? Kind::blocks_out : Kind::blocks_in)) {
    found.offset = (is_taken ? giver : taker) * call_->count;
  }
  return {found.offset * element_bytes_, found.count * element_bytes_};
}

std::size_t BlockTable::longest_given(int giver) const {
  std::size_t longest = 0;
  for (int taker = 0; taker < size_; ++taker)
    longest = std::max(longest, given(giver, taker).count);
  return longest;
}

std::size_t BlockTable::longest_taken(int taker) const {
  std::size_t longest = 0;
  for (int giver = 0; giver < size_; ++giver)
    longest = std::max(longest, taken(giver, taker).count);
  return longest;
}

int BlockTable::slots(int rank) const {
  const Kind& kind = call_->kind();
  const bool has_blocks = kind.has(Kind::blocks_in | Kind::blocks_out) &&
                          (!kind.has_root() || rank == call_->signature.root);
  return has_blocks ? size_ : 1;
}

}  // namespace stretto::detail
