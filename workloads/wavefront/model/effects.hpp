#pragma once

#include <bitset>
#include <span>
#include <vector>

#include "workloads/wavefront/isa/opcode.hpp"
#include "workloads/wavefront/model/memory.hpp"

namespace wavefront {

/// What one lane of a load puts in its registers.
inline void deliver(const Opcode& row, const std::byte* from, Lanes* registers, u32 lane) {
  if (row.bytes >= 4) {
    for (u32 i = 0; i < row.bytes / 4U; ++i) registers[i][lane] = read_as<u32>(from + 4 * i);
    return;
  }
  const u32 value = row.bytes == 1 ? read_as<u8>(from) : read_as<u16>(from);
  registers[0][lane] = row.has(extends_sign) ? sign_extend(value, 8 * row.bytes) : value;
}

/// What one lane of a store takes from its registers.
inline void deposit(const Opcode& row, const Lanes* registers, u32 lane, std::byte* to) {
  if (row.bytes == 1) std::memcpy(to, &registers[0][lane], 1);
  if (row.bytes == 2) std::memcpy(to, &registers[0][lane], 2);
  for (u32 i = 0; i < row.bytes / 4U; ++i) std::memcpy(to + 4 * i, &registers[i][lane], 4);
}

/// A load of many lanes, each from `at(lane)`. Most move a dword, and that loop is kept tight.
template <class Address>
void deliver_lanes(const Opcode& row, u64 lanes, Lanes* registers, const Address& at) {
  if (row.bytes != 4) {
    return for_each_lane(lanes, [&](u32 lane) { deliver(row, at(lane), registers, lane); });
  }
  for_each_lane(lanes, [=](u32 lane) { registers[0][lane] = read_as<u32>(at(lane)); });
}

template <class Address>
void deposit_lanes(const Opcode& row, u64 lanes, const Lanes* registers, const Address& at) {
  if (row.bytes != 4) {
    return for_each_lane(lanes, [&](u32 lane) { deposit(row, registers, lane, at(lane)); });
  }
  for_each_lane(lanes, [=](u32 lane) { std::memcpy(at(lane), &registers[0][lane], 4); });
}

using AtomicOperands = std::array<u64, 2>;

inline void update_atomically(const Opcode& row, std::byte* at, const AtomicOperands& operands) {
  const u64 old = row.bytes == 4 ? read_as<u32>(at) : read_as<u64>(at);
  const u64 updated = row.atomic(old, operands[0], operands[1]);
  if (row.bytes == 4) std::memcpy(at, &updated, 4);
  if (row.bytes == 8) std::memcpy(at, &updated, 8);
}

/// Global memory stands still during a window. What an array's wavefronts do to it is logged, and
/// every rank applies all arrays' logs, in the arrays' order, when the window ends.
class EffectLog {
 public:
  /// Where a logged load or atomic puts the value that it finds.
  struct Target {
    Lanes* registers;
    u32 lane;
  };

  /// Returns where to put the bytes.
  std::byte* store(u64 place, u32 bytes);
  void atomic(const Opcode& row, u64 place, const AtomicOperands& operands, Target target);
  void load(const Opcode& row, u64 place, Target target);

  /// Whether the log may change this line. Then a load must be logged too, to keep its turn.
  [[nodiscard]] bool may_change(u64 line) const { return changed_[hash(line)]; }
  void will_change(u64 line) { changed_[hash(line)] = true; }

  [[nodiscard]] std::span<const u64> words() const { return {words_.data(), used_}; }
  [[nodiscard]] std::span<const Target> targets() const { return targets_; }
  void clear();

 private:
  static constexpr u32 hash_bits = 13;
  static std::size_t hash(u64 line) { return line * 0x9E37'79B9'7F4A'7C15 >> (64 - hash_bits); }

  u64* append(u64 place, u64 code, u64 words);

  std::vector<u64> words_;
  std::size_t used_ = 0;
  std::vector<Target> targets_;
  std::bitset<1 << hash_bits> changed_;
};

/// `targets` is empty where the log is another rank's.
void apply_effects(std::span<const u64> log, std::span<const EffectLog::Target> targets,
                   Memory& memory);

}  // namespace wavefront
