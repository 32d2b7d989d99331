#include "workloads/wavefront/model/memory_port.hpp"

#include <fmt/format.h>

#include <utility>

namespace wavefront {
namespace {

Lanes* vectors_of(Wave& wave, const Operand& operand) {
  return operand.dwords == 0 ? nullptr : &wave.registers.vectors[operand.vector()];
}

AtomicOperands atomic_operands(Wave& wave, const Instruction& instruction, u32 lane) {
  const Opcode& row = *instruction.opcode;
  const auto value = [&](const Lanes* from) {
    return join(from[0][lane], row.bytes == 8 ? from[1][lane] : 0);
  };
  const Lanes* const first = vectors_of(wave, instruction.sources[1]);
  if (!row.has(two_operands)) return {value(first), 0};
  return {value(first), value(row.format == Format::ds ? vectors_of(wave, instruction.sources[2])
                                                       : first + row.bytes / 4)};
}

void check_alignment(const Opcode& row, u64 address) {
  if ((address & (row.bytes - 1)) != 0) throw Fault("an atomic's address is misaligned");
}

/// One lane's access to memory that no other work-group sees.
void access_now(Wave& wave, const Instruction& instruction, u32 lane, std::byte* at) {
  const Opcode& row = *instruction.opcode;
  if (row.action == Action::store) {
    return deposit(row, vectors_of(wave, instruction.sources[1]), lane, at);
  }
  const AtomicOperands operands =
      row.action == Action::atomic ? atomic_operands(wave, instruction, lane) : AtomicOperands();
  if (instruction.result.dwords != 0) deliver(row, at, vectors_of(wave, instruction.result), lane);
  if (row.action == Action::atomic) update_atomically(row, at, operands);
}

[[noreturn]] void fault_in(const char* space, u32 offset, u64 size) {
  throw Fault(fmt::format("access out of bounds at offset {} of {}, which has {} bytes",
                          static_cast<i32>(offset), space, size));
}

std::byte* in_lds(std::span<std::byte> lds, u32 offset, u64 bytes) {
  if (offset + bytes > lds.size()) [[unlikely]]
    fault_in("the work-group's LDS", offset, lds.size());
  return lds.data() + offset;
}

void access_lds(Wave& wave, const Instruction& instruction) {
  const Opcode& row = *instruction.opcode;
  const std::span<std::byte> whole = wave.group->lds;
  const auto lds = whole.first(std::min<u64>(whole.size(), wave.registers.m0()));
  const u64 exec = wave.registers.exec();
  // A copy, as the result may replace it.
  const Lanes addresses = *vectors_of(wave, instruction.sources[0]);
  for (u32 part = 0; part < (row.pair_stride == 0 ? 1 : 2); ++part) {
    const u32 offset = row.pair_stride == 0
                           ? instruction.offset
                           : field(instruction.offset, 8 * part, 8) * row.pair_stride;
    const auto at = [&addresses, lds, offset, bytes = row.bytes](u32 lane) {
      return in_lds(lds, addresses[lane] + offset, bytes);
    };
    if (row.action == Action::load) {
      deliver_lanes(row, exec, vectors_of(wave, instruction.result) + part * row.bytes / 4, at);
    } else if (row.action == Action::store) {
      deposit_lanes(row, exec, vectors_of(wave, instruction.sources[1 + part]), at);
    } else {
      for_each_lane(exec, [&](u32 lane) {
        check_alignment(row, addresses[lane] + offset);
        access_now(wave, instruction, lane, at(lane));
      });
    }
  }
}

/// Turns a buffer access into flat addresses, and returns the lanes within the buffer's range.
u64 buffer_addresses(Wave& wave, const Instruction& instruction,
                     std::array<u64, lane_count>& addresses) {
  const Registers& registers = wave.registers;
  const u64 head = registers.pair(instruction.sources[2].code);
  const u32 range = registers.scalars[instruction.sources[2].code + 2];
  const u64 base = (head & low_bits(48)) + static_cast<u32>(registers.read(instruction.sources[3]));
  const bool is_private = bit(head, 63);
  if (is_private && (base >> 32 != scratch_address >> 32 || instruction.has_index)) {
    throw Fault("a swizzled buffer is simulated for private memory alone");
  }
  const Lanes* const parts = vectors_of(wave, instruction.sources[0]);
  u64 lanes = registers.exec();
  for_each_lane(lanes, [&](u32 lane) {
    const u32 index = instruction.has_index ? parts[0][lane] : 0;
    const u32 offset = instruction.offset +
                       (instruction.has_offset ? parts[instruction.has_index ? 1 : 0][lane] : 0);
    const u64 position = u64{index} * field(head, 48, 14) + offset;
    // The base counts the bytes of all lanes, and the offset those of one.
    addresses[lane] = is_private
                          ? join(static_cast<u32>(base) / lane_count + offset, private_aperture)
                          : base + position;
    if (is_private || position + instruction.opcode->bytes <= range) return;
    lanes &= ~(u64{1} << lane);
    for (u32 i = 0; i < instruction.result.dwords; ++i) {
      vectors_of(wave, instruction.result)[i][lane] = 0;
    }
  });
  return lanes;
}

}  // namespace

const Traffic& MemoryPort::access(Wave& wave, const Instruction& instruction, u32 seat,
                                  Cycle window_end) {
  traffic_.count = 0;
  traffic_.uses_lds = traffic_.is_logged = false;
  const Format format = instruction.opcode->format;
  if (format == Format::ds) {
    access_lds(wave, instruction);
    return traffic_;
  }
  is_taken_.reset();
  if (format == Format::smem) {
    load_scalars(wave.registers, instruction);
  } else {
    access_vectors(wave, instruction, seat, window_end);
  }
  return traffic_;
}

void MemoryPort::load_scalars(Registers& registers, const Instruction& instruction) {
  const u32 bytes = instruction.opcode->bytes;
  const u64 address =
      (registers.read(instruction.sources[0]) + registers.read(instruction.sources[1])) & ~u64{3};
  const u64 place = memory_.translate_scalar(address, bytes);
  std::memcpy(&registers.scalars[instruction.result.code], memory_.at(place), bytes);
  for (u64 line = place / line_bytes; line * line_bytes < place + bytes; ++line) {
    touch_line(line, 1);
  }
}

void MemoryPort::access_vectors(Wave& wave, const Instruction& instruction, u32 seat,
                                Cycle window_end) {
  const Opcode& row = *instruction.opcode;
  Addresses addresses;
  u64 lanes = wave.registers.exec();
  if (row.format == Format::mubuf) {
    lanes = buffer_addresses(wave, instruction, addresses);
  } else {
    const Lanes* const halves = vectors_of(wave, instruction.sources[0]);
    for (u32 lane = 0; lane < lane_count; ++lane) {
      addresses[lane] = join(halves[0][lane], halves[1][lane]);
    }
  }
  u64 global_lanes = 0;
  for_each_lane(lanes, [&](u32 lane) {
    const u64 address = addresses[lane];
    if (row.action == Action::atomic) check_alignment(row, address);
    if (address >> 32 == private_aperture) {
      return access_private(wave, instruction, lane, address, seat);
    }
    if (address >> 32 == lds_aperture) {
      traffic_.uses_lds = true;
      return access_now(wave, instruction, lane, in_lds(wave.group->lds, address, row.bytes));
    }
    global_lanes |= u64{1} << lane;
    addresses[lane] = memory_.translate(address, row.bytes, row.action != Action::load);
  });
  touch_lanes(global_lanes, addresses, row.bytes);
  if (global_lanes != 0) access_global(wave, instruction, global_lanes, addresses, window_end);
}

void MemoryPort::access_private(Wave& wave, const Instruction& instruction, u32 lane, u32 offset,
                                u32 seat) {
  const u64 end = u64{offset} + instruction.opcode->bytes;
  if (end > dispatch_.private_bytes) {
    fault_in("the work-item's private memory", offset, dispatch_.private_bytes);
  }
  const u32 first = offset / 4;
  const u32 dwords = divide_up(end, 4) - first;
  if (wave.scratch.size() < first + dwords) wave.scratch.resize(first + dwords);
  std::array<u32, 5> gathered;
  for (u32 i = 0; i < dwords; ++i) gathered[i] = wave.scratch[first + i][lane];
  access_now(wave, instruction, lane, reinterpret_cast<std::byte*>(gathered.data()) + offset % 4);
  // The caches see private memory after all buffers.
  const u64 place = memory_.size() + u64{seat} * lane_count * dispatch_.private_bytes + 4 * lane;
  for (u32 i = 0; i < dwords; ++i) {
    wave.scratch[first + i][lane] = gathered[i];
    touch_line((place + (first + i) * sizeof(Lanes)) / line_bytes, 1);
  }
}

void MemoryPort::access_global(Wave& wave, const Instruction& instruction, u64 lanes,
                               const Addresses& places, Cycle window_end) {
  const Opcode& row = *instruction.opcode;
  const auto lines = std::span(traffic_.lines).first(traffic_.count);
  Lanes* const result = vectors_of(wave, instruction.result);
  if (row.action == Action::load) {
    // A load also keeps its turn after the wavefront's logged ones.
    if (wave.owed_until != window_end &&
        std::ranges::none_of(lines, [&](u32 line) { return log_.may_change(line); })) {
      return deliver_lanes(row, lanes, result, [&places, bytes = memory_.at(0)](u32 lane) {
        return bytes + places[lane];
      });
    }
    for_each_lane(lanes, [&](u32 lane) { log_.load(row, places[lane], {result, lane}); });
  } else {
    for (const u32 line : lines) log_.will_change(line);
    if (row.action == Action::store) {
      return store_global(row, vectors_of(wave, instruction.sources[1]), lanes, places);
    }
    for_each_lane(lanes, [&](u32 lane) {
      log_.atomic(row, places[lane], atomic_operands(wave, instruction, lane), {result, lane});
    });
  }
  traffic_.is_logged = result != nullptr;
  if (traffic_.is_logged) wave.owed_until = window_end;
}

/// Neighbouring lanes that write neighbouring bytes make one entry.
void MemoryPort::store_global(const Opcode& row, const Lanes* data, u64 lanes,
                              const Addresses& places) {
  while (lanes != 0) {
    const u32 first = std::countr_zero(lanes);
    u32 end = first + 1;
    while (end < lane_count && bit(lanes, end) && places[end] == places[end - 1] + row.bytes) ++end;
    std::byte* const to = log_.store(places[first], (end - first) * row.bytes);
    deposit_lanes(row, lanes & low_bits(end), data,
                  [=, bytes = row.bytes](u32 lane) { return to + (lane - first) * bytes; });
    lanes &= ~low_bits(end);
  }
}

/// Neighbouring lanes mostly share a line, and are counted together.
void MemoryPort::touch_lanes(u64 lanes, const Addresses& places, u32 bytes) {
  u64 line = 0;
  u32 sharing = 0;
  for_each_lane(lanes, [&](u32 lane) {
    const u64 place = places[lane];
    if (place / line_bytes != line && sharing != 0) touch_line(line, std::exchange(sharing, 0));
    line = place / line_bytes;
    ++sharing;
    if (place % line_bytes + bytes > line_bytes) touch_line(line + 1, 1);
  });
  if (sharing != 0) touch_line(line, sharing);
}

void MemoryPort::touch_line(u32 line, u32 lanes) {
  const u32 entry = line % positions_.size();
  u32 position = is_taken_[entry] ? positions_[entry] : traffic_.count;
  if (position != traffic_.count && traffic_.lines[position] != line) {
    const auto lines = std::span(traffic_.lines).first(traffic_.count);
    position = std::ranges::find(lines, line) - lines.begin();
  }
  if (position == traffic_.count) {
    traffic_.lines[traffic_.count++] = line;
    traffic_.lanes[position] = 0;
    positions_[entry] = position;
    is_taken_[entry] = true;
  }
  traffic_.lanes[position] += lanes;
}

}  // namespace wavefront
