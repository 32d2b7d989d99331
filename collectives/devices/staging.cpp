#include "collectives/devices/staging.hpp"

#include <algorithm>

namespace stretto::detail {
namespace {

// Four windows of this size stay in the last-level cache, and a copy's set-up is small beside it.
constexpr std::size_t usual_piece_bytes = 2 * mib;
constexpr std::size_t shortest_copy_bytes = 32 * kib;

std::size_t piece_bytes_for(const Collective& whole, int size) {
  if (!is_long(whole, size)) return whole.count * whole.element_bytes;
  const std::size_t bytes =
      std::max(usual_piece_bytes / most_blocks(whole, size), shortest_copy_bytes);
  return std::max<std::size_t>(bytes / whole.element_bytes, 1) * whole.element_bytes;
}

}  // namespace

Staging::Staging(const Collective& whole, Devices devices, int rank, int size)
    : piece_(whole),
      block_bytes_(whole.count * whole.element_bytes),
      piece_bytes_(piece_bytes_for(whole, size)),
      has_result_(has_result(whole, rank)) {
  const unsigned kind = whole.signature.kind;
  const bool is_whole = piece_bytes_ >= block_bytes_;
  const bool is_bcast = kind == STRETTO_BCAST;
  input_ = make_side(is_bcast && has_result_ ? nullptr : whole.input,
                     has_input_blocks(kind) ? size : 1, devices.input, is_whole);
  output_ = make_side(is_bcast && !has_result_ ? nullptr : whole.output,
                      has_output_blocks(kind) ? size : 1, devices.output, is_whole);
  fetch(0);
  open(0);
}

Staging::Side Staging::make_side(const void* buffer, std::size_t blocks, int device,
                                 bool is_whole) {
  // An input is only ever read.
  return {static_cast<std::byte*>(const_cast<void*>(buffer)),
          blocks,
          buffer == nullptr || (device == on_host && (blocks == 1 || is_whole)),
          {Window(device), Window(device)}};
}

std::size_t Staging::bytes_of(std::size_t index) const {
  return std::min(piece_bytes_, block_bytes_ - std::min(block_bytes_, index * piece_bytes_));
}

template <class Copy>
void Staging::for_each_block(const Side& side, std::size_t index, Copy copy) const {
  const std::size_t bytes = bytes_of(index);
  const std::size_t adjacent = bytes == block_bytes_ ? side.blocks : 1;
  for (std::size_t block = 0; block < side.blocks; block += adjacent) {
    copy(side.buffer + block * block_bytes_ + index * piece_bytes_,
         side.windows[index % 2].data() + block * bytes, adjacent * bytes);
  }
}

void Staging::fetch(std::size_t index) {
  if (input_.is_direct || bytes_of(index) == 0) return;
  Window& window = input_.windows[index % 2];
  window.reserve(input_.blocks * bytes_of(index));
  for_each_block(input_, index, [&](std::byte* own, std::byte* staged, std::size_t bytes) {
    window.start_copy(staged, own, bytes);
  });
}

void Staging::open(std::size_t index) {
  fetch(index + 1);
  const auto place = [&](Side& side) -> std::byte* {
    if (side.buffer == nullptr) return nullptr;
    if (side.is_direct) return side.buffer + index * piece_bytes_;
    return side.windows[index % 2].reserve(side.blocks * bytes_of(index));
  };
  std::byte* input = place(input_);
  std::byte* output = place(output_);
  if (piece_.signature.kind == STRETTO_BCAST) input = output = has_result_ ? output : input;
  piece_.input = input;
  piece_.output = output;
  piece_.count = bytes_of(index) / piece_.element_bytes;
}

bool Staging::advance() {
  if (has_result_ && !output_.is_direct) {
    for_each_block(output_, index_, [&](std::byte* own, std::byte* staged, std::size_t bytes) {
      output_.windows[index_ % 2].start_copy(own, staged, bytes);
    });
  }
  if (bytes_of(++index_) != 0) {
    open(index_);
    return true;
  }
  for (Window& window : output_.windows) window.wait();
  return false;
}

}  // namespace stretto::detail
