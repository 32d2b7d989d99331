#include "workloads/wavefront/model/effects.hpp"

// An entry is a word that holds a place and a code, and then its operands. The code is a store's
// length, or `first_row` and the number of a row of the opcode table.
namespace wavefront {
namespace {

constexpr u32 place_bits = 48;
constexpr u32 first_row = 1 << 15;

u64 code_of(const Opcode& row) { return first_row + (&row - opcodes().data()); }

}  // namespace

u64* EffectLog::append(u64 place, u64 code, u64 words) {
  const std::size_t first = used_;
  used_ += 1 + words;
  if (used_ > words_.size()) words_.resize(2 * used_);
  words_[first] = place | code << place_bits;
  return words_.data() + first + 1;
}

std::byte* EffectLog::store(u64 place, u32 bytes) {
  return reinterpret_cast<std::byte*>(append(place, bytes, divide_up(bytes, 8)));
}

void EffectLog::atomic(const Opcode& row, u64 place, const AtomicOperands& operands,
                       Target target) {
  u64* const words = append(place, code_of(row), row.has(two_operands) ? 2 : 1);
  words[0] = operands[0];
  if (row.has(two_operands)) words[1] = operands[1];
  targets_.push_back(target);
}

void EffectLog::load(const Opcode& row, u64 place, Target target) {
  append(place, code_of(row), 0);
  targets_.push_back(target);
}

void EffectLog::clear() {
  if (used_ == 0) return;
  used_ = 0;
  targets_.clear();
  changed_.reset();
}

void apply_effects(std::span<const u64> log, std::span<const EffectLog::Target> targets,
                   Memory& memory) {
  const OpcodeTable& table = opcodes();
  auto target = targets.begin();
  for (const u64* next = log.data(); next != log.data() + log.size();) {
    std::byte* const at = memory.at(*next & low_bits(place_bits));
    const u32 code = *next++ >> place_bits;
    if (code < first_row) {
      std::memcpy(at, next, code);
      next += divide_up(code, 8);
      continue;
    }
    const Opcode& row = table[code - first_row];
    if (!targets.empty()) {
      if (target->registers != nullptr) deliver(row, at, target->registers, target->lane);
      ++target;
    }
    if (row.action == Action::atomic) {
      const u64 first = *next++;
      update_atomically(row, at, {first, row.has(two_operands) ? *next++ : 0});
    }
  }
}

}  // namespace wavefront
