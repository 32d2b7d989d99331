#include "workloads/wavefront/model/compute_unit.hpp"

#include <fmt/format.h>

#include <utility>

namespace wavefront {

ComputeUnit::ComputeUnit(const Machine& machine, ArrayContext& array, u32 number)
    : machine_(machine),
      array_(array),
      summary_{.unit = number},
      timeline_(machine, array.counters, number) {}

void ComputeUnit::allocate() {
  const Capacity& capacity = machine_.capacity;
  waves_.resize(machine_.config.simds * capacity.waves_per_simd);
  groups_.resize(capacity.groups);
  vector_file_.resize(waves_.size() * machine_.dispatch.vector_registers());
  is_scalar_range_taken_.resize(capacity.waves);
  lds_.resize(groups_.size() * machine_.dispatch.granted_lds());
  if (machine_.is_timed) pipeline_.emplace(machine_, array_, timeline_);
}

Wave& ComputeUnit::take_slot() {
  const u32 per_simd = machine_.capacity.waves_per_simd;
  const u32 vectors = machine_.dispatch.vector_registers();
  for (;;) {
    const u32 simd = std::exchange(next_simd_, (next_simd_ + 1) % machine_.config.simds);
    for (u32 slot = simd * per_simd; slot < (simd + 1) * per_simd; ++slot) {
      Wave& wave = waves_[slot];
      if (wave.group != nullptr) continue;
      wave = {};
      wave.slot = slot;
      wave.simd = simd;
      wave.vector_offset = slot % per_simd * vectors;
      wave.registers.vectors =
          std::span(vector_file_).subspan(std::size_t{slot} * vectors, vectors);
      const auto range =
          std::find(is_scalar_range_taken_.begin(), is_scalar_range_taken_.end(), false);
      *range = true;
      wave.scalar_offset =
          (range - is_scalar_range_taken_.begin()) * machine_.dispatch.scalar_registers();
      return wave;
    }
  }
}

void ComputeUnit::place(u32 group_number, Cycle now) {
  const Dispatch& dispatch = machine_.dispatch;
  if (waves_.empty()) allocate();
  WorkGroup& group =
      *std::ranges::find_if(groups_, [](const WorkGroup& g) { return g.slots.empty(); });
  group.number = group_number;
  group.id = dispatch.group_id(group_number);
  group.lds_offset = (&group - groups_.data()) * dispatch.granted_lds();
  group.lds = std::span(lds_).subspan(group.lds_offset, dispatch.lds_bytes);
  group.unfinished = waves_in(dispatch.group_size(group.id));
  group.latest = now;
  std::ranges::fill(group.lds, std::byte());
  for (u32 number = 0; number < group.unfinished; ++number) {
    Wave& wave = take_slot();
    group.slots.push_back(wave.slot);
    wave.group = &group;
    wave.number = number;
    wave.address_space = dispatch.address_space;
    wave.placed_at = wave.state_since = now;
    machine_.program.start(wave.registers, group.id, number);
    wave.in_flight_pc = wave.registers.pc;
    wave.buffer.end = wave.registers.pc & ~u64{line_bytes - 1};
    schedule(wave, now + (machine_.is_timed ? machine_.config.setup_cycles : 0));
  }
  ++summary_.groups;
  array_.counters.waves += group.unfinished;
}

void ComputeUnit::schedule(const Wave& wave, Cycle cycle) {
  const Cycle since = wave.state == State::ready ? wave.state_since : cycle;
  events_.push({cycle, since << slot_bits | wave.slot});
}

void ComputeUnit::run() {
  while (next_event() < array_.window_end) {
    const Event event = events_.top();
    events_.pop();
    Wave& wave = waves_[field(event.rank, 0, slot_bits)];
    try {
      machine_.is_timed ? step(wave, event.cycle) : run_untimed(wave, event.cycle);
    } catch (const Fault& fault) {
      if (wave.state != State::running) {
        throw Fault(fmt::format("{}: {}", describe(wave, wave.registers.pc), fault.what()));
      }
      throw Fault(fmt::format("{}: {}: {}", describe(wave, wave.in_flight_pc),
                              wave.in_flight->opcode->name, fault.what()));
    }
  }
}

void ComputeUnit::step(Wave& wave, Cycle now) {
  if (wave.is_waiting) return wait_for_counters(wave, now, now);
  if (wave.state != State::ready) timeline_.enter(wave, State::ready, now);
  const Instruction& instruction = machine_.program.at(wave.registers.pc);
  if (const Cycle prepared = pipeline_->prepare(wave, instruction, now); prepared != now) {
    return schedule(wave, prepared);
  }
  const Pipeline::Booking booking = pipeline_->book(wave, *instruction.opcode, now);
  timeline_.enter(wave, State::running, booking.issue);
  const Cycle done = pipeline_->finish(wave, booking, execute(wave, instruction, booking.start));
  switch (instruction.opcode->action) {
    case Action::wait:
    case Action::end: return wait_for_counters(wave, now, done);
    case Action::barrier: return arrive_at_barrier(wave, done);
    default: return schedule(wave, done);
  }
}

/// Every instruction takes a cycle, and a wavefront has the unit to itself until the window ends.
void ComputeUnit::run_untimed(Wave& wave, Cycle now) {
  while (now < array_.window_end && wave.owed_until != array_.window_end) {
    wave.state = State::ready;
    const Instruction& instruction = machine_.program.at(wave.registers.pc);
    wave.state = State::running;
    execute(wave, instruction, now++);
    if (instruction.opcode->action == Action::barrier) return arrive_at_barrier(wave, now);
    if (instruction.opcode->action == Action::end) return complete(wave, now);
  }
  schedule(wave, array_.window_end);
}

const Traffic* ComputeUnit::execute(Wave& wave, const Instruction& instruction, Cycle now) {
  Registers& registers = wave.registers;
  if (wave.in_flight != nullptr) ++wave.in_flight_id;
  wave.in_flight = &instruction;
  wave.in_flight_pc = registers.pc;
  registers.pc += instruction.size;
  ++array_.counters.instructions[instruction.opcode->unit];
  switch (instruction.opcode->action) {
    case Action::compute: compute(registers, instruction); break;
    case Action::load:
    case Action::store:
    case Action::atomic:
      return &array_.port.access(wave, instruction, summary_.unit * waves_.size() + wave.slot,
                                 array_.window_end);
    case Action::read_lane:
    case Action::read_first_lane:
    case Action::write_lane:
    case Action::swizzle:
    case Action::permute:
    case Action::backward_permute: move_across_lanes(registers, instruction); break;
    case Action::read_clock: registers.write(instruction.result, now); break;
    default: break;
  }
  return nullptr;
}

/// Continues s_waitcnt or s_endpgm, which cannot finish before `earliest`.
void ComputeUnit::wait_for_counters(Wave& wave, Cycle now, Cycle earliest) {
  const bool ends = wave.in_flight->opcode->action == Action::end;
  const u64 counts = wave.in_flight->sources[1].value;
  wave.outstanding.retire(now);
  Outstanding::Wait wait = wave.outstanding.wait_for(field(counts, 0, 4), field(counts, 8, 4));
  // The answer to a fetch must not find another wavefront in the slot.
  if (ends && wait.until <= now && wave.buffer.fetch.when() == never) wait = {never, Stall::fetch};
  const Cycle until = std::max(earliest, wait.until == never ? array_.window_end : wait.until);
  timeline_.stall(wave, wait.reason, earliest, until);
  wave.is_waiting = wait.until == never || ends;
  ends&& until == now ? complete(wave, now) : schedule(wave, until);
}

void ComputeUnit::arrive_at_barrier(Wave& wave, Cycle now) {
  WorkGroup& group = *wave.group;
  timeline_.enter(wave, State::at_barrier, now);
  ++group.at_barrier;
  group.latest = std::max(group.latest, now);
  open_barrier_if_full(group);
}

/// Wavefronts that have ended do not count, as on the hardware.
void ComputeUnit::open_barrier_if_full(WorkGroup& group) {
  if (group.at_barrier < group.unfinished) return;
  group.at_barrier = 0;
  for (const u32 slot : group.slots) {
    if (waves_[slot].state == State::at_barrier) schedule(waves_[slot], group.latest);
  }
}

void ComputeUnit::complete(Wave& wave, Cycle now) {
  WorkGroup& group = *wave.group;
  timeline_.enter(wave, State::completed, now);
  summary_.instructions += wave.in_flight_id + 1;
  group.latest = std::max(group.latest, now);
  if (--group.unfinished != 0) return open_barrier_if_full(group);
  array_.completions.push_back(
      {group.latest, static_cast<u32>(summary_.unit), static_cast<u32>(group.slots.size())});
  summary_.last_cycle = group.latest;
  for (const u32 slot : group.slots) {
    timeline_.leave(waves_[slot], group.latest);
    is_scalar_range_taken_[waves_[slot].scalar_offset / machine_.dispatch.scalar_registers()] =
        false;
    waves_[slot].group = nullptr;
  }
  group.slots.clear();
}

std::optional<std::string> ComputeUnit::describe_unfinished() const {
  // A wavefront that has an event is not merely held at a barrier by another.
  if (events_.empty()) return {};
  const Wave& wave = waves_[field(events_.top().rank, 0, slot_bits)];
  return describe(wave, wave.in_flight_pc);
}

std::string ComputeUnit::describe(const Wave& wave, u64 pc) const {
  const Extent& id = wave.group->id;
  return fmt::format("PC {:#x}, wavefront {} of work-group ({}, {}, {}) on compute unit {}",
                     static_cast<i64>(pc - code_address), wave.number, id[0], id[1], id[2],
                     summary_.unit);
}

}  // namespace wavefront
