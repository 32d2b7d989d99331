#include "transports/cclo/devices/model_board.hpp"

#include <sys/mman.h>

#include <algorithm>

#include "support/bytes.hpp"
#include "transports/cclo/device.hpp"
#include "transports/cclo/devices/model_firmware.hpp"

namespace stretto::detail::fpga {
namespace {

constexpr std::uint32_t being_filled = 3;
constexpr std::size_t queue_words = 64 * kib;

}  // namespace

/// Starts as zeros.
struct Board::Shared {
  struct Slot {
    std::atomic<bool> is_full;
    cclo::DataWord word;
  };

  std::array<std::atomic<std::uint32_t>, at::end / 4> registers;
  std::array<Origin, at::end / 28> origins;
  std::atomic<std::uint64_t> pushed;
  std::atomic<std::uint64_t> pulled;
  std::array<Slot, queue_words> queue;
  alignas(4 * kib) std::array<std::byte, memory_bytes> memory;
};

FileDescriptor Board::create_file() {
  FileDescriptor file(checked(memfd_create("stretto-cclo-model", MFD_CLOEXEC), "memfd_create"));
  checked(ftruncate(file.get(), sizeof(Shared)), "ftruncate");
  return file;
}

Board::Board(const FileDescriptor& file) {
  void* mapping = mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (mapping == MAP_FAILED) raise_errno("mmap");
  shared_ = static_cast<Shared*>(mapping);
}

Board::~Board() { munmap(shared_, sizeof(Shared)); }

std::atomic<std::uint32_t>& Board::word(std::uint32_t offset) const {
  if (offset >= at::end || offset % 4 != 0) defect("there is no register at {:#x}", offset);
  return shared_->registers[offset / 4];
}

std::span<std::byte> Board::memory(std::uint64_t address, std::size_t bytes) const {
  if (address > memory_bytes || bytes > memory_bytes - address) {
    defect("{} bytes at {:#x} are outside the card's memory", bytes, address);
  }
  return std::span(shared_->memory).subspan(address, bytes);
}

void Board::discard(std::uint64_t address, std::size_t bytes) const noexcept {
  // If that fails, the pages are kept until the card is closed.
  static_cast<void>(madvise(&shared_->memory[address], bytes, MADV_REMOVE));
}

std::span<std::byte> Board::contents(std::uint32_t buffer) const {
  const std::uint64_t high = word(at::buffer(buffer, at::address_high));
  return memory(high << 32 | word(at::buffer(buffer, at::address_low)),
                word(at::buffer(buffer, at::length)));
}

const Board::Origin& Board::origin(std::uint32_t buffer) const { return shared_->origins[buffer]; }

void Board::deliver(const Message& message, std::span<const std::byte> data) const {
  if (data.size() > word(at::buffer_bytes)) defect("a segment is longer than a receive buffer");
  for (std::uint32_t buffer = 0; buffer < word(at::buffer_count); ++buffer) {
    std::uint32_t state = armed;
    if (!word(at::buffer(buffer)).compare_exchange_strong(state, being_filled)) continue;
    word(at::buffer(buffer, at::tag)) = message.tag;
    word(at::buffer(buffer, at::length)) = data.size();
    word(at::buffer(buffer, at::source)) = message.source;
    word(at::buffer(buffer, at::sequence)) = message.sequence;
    shared_->origins[buffer] = message.origin;
    std::ranges::copy(data, contents(buffer).begin());
    word(at::buffer(buffer)) = filled;
    return;
  }
  defect("a message found no receive buffer armed, so it would be lost or hold up all others");
}

std::optional<std::uint32_t> Board::find(std::uint32_t source, std::uint32_t sequence) const {
  for (std::uint32_t buffer = 0; buffer < word(at::buffer_count); ++buffer) {
    if (word(at::buffer(buffer)) == filled && word(at::buffer(buffer, at::source)) == source &&
        word(at::buffer(buffer, at::sequence)) == sequence) {
      return buffer;
    }
  }
  return std::nullopt;
}

bool Board::push_to_kernel(std::span<const std::byte> data, std::uint32_t id) const {
  const std::size_t words = divide_up(data.size(), cclo::word_bytes);
  std::uint64_t next = shared_->pushed;
  do {
    if (next + words > shared_->pulled + queue_words) return false;
  } while (!shared_->pushed.compare_exchange_weak(next, next + words));
  for_each_word(data, id, [&](const cclo::DataWord& word) {
    Shared::Slot& slot = shared_->queue[next++ % queue_words];
    slot.word = word;
    slot.is_full = true;
  });
  return true;
}

std::optional<cclo::DataWord> Board::pull_for_kernel() const {
  Shared::Slot& slot = shared_->queue[shared_->pulled % queue_words];
  if (!slot.is_full) return std::nullopt;
  const cclo::DataWord word = slot.word;
  slot.is_full = false;
  ++shared_->pulled;
  return word;
}

}  // namespace stretto::detail::fpga
