#include "collectives/enqueued/itinerary.hpp"

#include <algorithm>

#include "support/bytes.hpp"
#include "support/codes/kinds.hpp"

namespace stretto::detail::enqueued {
namespace {

std::size_t wire_bytes_of(const Call& call) { return is_compressed(call) ? 2 : call.element_bytes; }

}  // namespace

Itinerary::Itinerary(int rank, int size, Limits limits, Thresholds sliced)
    : rank_(rank), size_(size), limits_(limits), sliced_(sliced), gives_(size), takes_(size) {}

// In its first round a collective joins all pairs both ways, if only by empty pieces. So any two
// ranks compare their signatures.
void Itinerary::plan_collective(const Errand& errand, const Travel& travel) {
  const Call& call = errand.call;
  const std::size_t bytes = call.input_count * wire_bytes_of(call);
  leg_.weight = errand.weight;
  leg_.weight_at = errand.weight_at;
  leg_.may_write_to_host = errand.may_write_to_host;
  begin_phase(errand.signature, kind_of(call.kind).has(Kind::reduces));
  if ((call.kind == STRETTO_ALL_REDUCE && bytes >= sliced_.all_reduce) ||
      (call.kind == STRETTO_BCAST && bytes >= sliced_.bcast)) {
    plan_in_slices(errand, travel);
  } else {
    plan_directly(errand);
  }
  if (errand.own_copy != nullptr) {
    gives_[rank_].clear();
    takes_[rank_].clear();
    add(gives_[rank_], call, call.input, {0, call.input_count}, call.input_count);
    add(takes_[rank_], call, errand.own_copy, {0, call.input_count}, call.input_count);
  }
  end_phase(true, travel);
}

void Itinerary::plan_directly(const Errand& errand) {
  const Call& call = errand.call;
  const Kind& kind = kind_of(call.kind);
  const int root = call.peer;
  const std::size_t count = errand.signature.count;
  const auto flows = [&](int giver, int taker) {
    return (!kind.has(Kind::root_gives) || giver == root) &&
           (!kind.has(Kind::root_takes) || taker == root) &&
           (!kind.has(Kind::one_buffer) || taker != root) &&
           (!kind.has(Kind::scans) || giver <= taker) &&
           (!kind.has(Kind::leaves_out_own) || taker != 0);
  };
  const auto add_block = [&](Queue& queue, bool is_flowing, bool is_input, int peer) {
    stretto_block block{};
    if (is_flowing && !kind.has(is_input ? Kind::blocks_in : Kind::blocks_out)) {
      block.count = is_input ? call.input_count : call.output_count;
    } else if (is_flowing) {
      block = kind.has(Kind::variable) ? errand.blocks[is_input ? peer : size_ + peer]
                                       : stretto_block{peer * count, count};
    }
    add(queue, call, is_input ? call.input : call.output, block,
        kind.has(Kind::variable) ? block.count : count);
  };
  const bool gathers = kind.has(Kind::blocks_out) && !kind.has(Kind::blocks_in);
  cut_for(call, kind.has(Kind::blocks_in), kind.has_root() || gathers);
  for (int peer = 0; peer < size_; ++peer) {
    add_block(gives_[peer], flows(rank_, peer), true, peer);
    add_block(takes_[peer], flows(peer, rank_), false, peer);
    takes_[peer].front().is_formality = !flows(peer, rank_);
  }
  if (kind.has(Kind::scans)) operands_ = kind.has(Kind::leaves_out_own) ? rank_ : rank_ + 1;
}

void Itinerary::plan_in_slices(const Errand& errand, const Travel& travel) {
  const Call& call = errand.call;
  const std::size_t count = call.input_count;
  const std::size_t length = round_up(divide_up(count, size_), 256);
  const auto slice = [&](int owner, bool is_flowing) {
    const std::size_t first = std::min(owner * length, count);
    return stretto_block{first, is_flowing ? std::min(length, count - first) : 0};
  };
  const auto has_input = [&](int rank) { return call.kind != STRETTO_BCAST || rank == call.peer; };
  const auto has_output = [&](int rank) { return call.kind != STRETTO_BCAST || rank != call.peer; };
  cut_for(call, true, true);
  for (int peer = 0; peer < size_; ++peer) {
    add(gives_[peer], call, call.input, slice(peer, has_input(rank_) && has_output(peer)), count);
    add(takes_[peer], call, call.output, slice(rank_, has_input(peer) && has_output(rank_)), count);
  }
  end_phase(false, travel);
  begin_phase(errand.signature, false);
  cut_for(call, false, true);
  for (int peer = 0; peer < size_; ++peer) {
    if (peer == rank_) continue;
    add(gives_[peer], call, call.output, slice(rank_, has_output(peer)), count);
    add(takes_[peer], call, call.output, slice(peer, has_output(rank_)), count);
  }
}

void Itinerary::plan_messages(std::span<const Errand* const> errands, const Travel& travel) {
  // Both ends count bytes, so they need not agree on a type.
  stretto_signature signature{};
  signature.kind = code_of(Verb::send_recv);
  signature.type = signature.wire = STRETTO_U8;
  begin_phase(signature, false);
  piece_bytes_ = limits_.one_for_all;
  leg_.spares_gifts = false;
  leg_.may_write_to_host = std::ranges::any_of(errands, &Errand::may_write_to_host);
  for (const Errand* errand : errands) {
    const Call& call = errand->call;
    if (errand->sends()) {
      add(gives_[call.peer], call, call.input, {0, call.input_count},
          call.input_count * call.element_bytes);
    }
    if (errand->receives()) {
      add(takes_[errand->source], call, call.output, {0, call.output_count},
          call.output_count * call.element_bytes);
    }
  }
  end_phase(true, travel);
}

void Itinerary::begin_phase(const stretto_signature& signature, bool reduces) {
  leg_.signature = signature;
  leg_.reduces = reduces;
  operands_ = size_;
  for (Queue& queue : gives_) queue.clear();
  for (Queue& queue : takes_) queue.clear();
}

// A compressed piece is always deposited, even for the rank itself.
void Itinerary::cut_for(const Call& call, bool gives_blocks, bool spares_gifts) {
  leg_.spares_gifts = spares_gifts;
  if (spares_gifts && limits_.nothing != 0 && !is_compressed(call)) {
    piece_bytes_ = limits_.nothing;
  } else if (gives_blocks) {
    piece_bytes_ = is_compressed(call) ? limits_.one_for_all : limits_.one_for_peers;
  } else {
    piece_bytes_ = limits_.one_piece;
  }
}

void Itinerary::add(Queue& queue, const Call& call, const void* buffer, stretto_block block,
                    std::uint64_t count) const {
  const std::size_t bytes = block.count * wire_bytes_of(call);
  const std::size_t widening = call.element_bytes / wire_bytes_of(call);
  const std::uint8_t wire = is_compressed(call) ? call.wire : leg_.signature.type;
  if (bytes == 0) queue.push_back({nullptr, count, 0, wire, true});
  for (std::size_t done = 0; done < bytes; done += piece_bytes_) {
    char* data = static_cast<char*>(const_cast<void*>(buffer)) + block.offset * call.element_bytes +
                 done * widening;
    queue.push_back({data, count, static_cast<std::uint32_t>(std::min(piece_bytes_, bytes - done)),
                     wire, true});
  }
}

void Itinerary::end_phase(bool is_last, const Travel& travel) {
  std::size_t rounds = 0;
  for (int peer = 0; peer < size_; ++peer)
    rounds = std::max({rounds, gives_[peer].size(), takes_[peer].size()});
  for (std::size_t round = 0; round < rounds; ++round) {
    const auto piece_in = [&](const Queue& queue) {
      return round < queue.size() ? queue[round] : Piece{};
    };
    leg_.pairs.clear();
    for (int peer = 0; peer < size_; ++peer) {
      const Pair pair{0, peer, nullptr, piece_in(gives_[peer]), piece_in(takes_[peer])};
      if (pair.give.is_used || pair.take.is_used) leg_.pairs.push_back(pair);
    }
    leg_.operands = leg_.reduces && piece_in(takes_[rank_]).bytes != 0 ? operands_ : 0;
    leg_.is_last = is_last && round + 1 == rounds;
    travel(leg_);
  }
}

}  // namespace stretto::detail::enqueued
