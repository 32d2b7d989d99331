#include "workloads/wavefront/model/pipeline.hpp"

namespace wavefront {
namespace {

constexpr u32 cycles_per_sleep = 64;

u64 line_start(u64 address) { return address & ~u64{line_bytes - 1}; }

bool is_counted(const Opcode& row) {
  return row.format == Format::smem || row.unit == Unit::lds || row.unit == Unit::vector_memory;
}

void empty_buffer(Wave& wave) {
  InstructionBuffer& buffer = wave.buffer;
  buffer.end = line_start(wave.registers.pc);
  // A fetch that has gone to L2 cannot be called back.
  buffer.is_fetching = buffer.is_stale = buffer.fetch.unanswered != 0;
}

}  // namespace

Pipeline::Pipeline(const Machine& machine, ArrayContext& array, Timeline& timeline)
    : machine_(machine),
      config_(machine.config),
      array_(array),
      timeline_(timeline),
      ports_(config_.simds),
      stations_(config_.simds),
      vector_cache_(config_.vector_cache, Level::vector),
      tlb_(config_.tlb_entries, tlb_ways),
      lines_(config_.lines_in_flight) {}

Cycle Pipeline::prepare(Wave& wave, const Instruction& next, Cycle now) {
  fetch_ahead(wave, now);
  Cycle until = 0;
  Stall reason = Stall::memory_limit;
  if (wave.buffer.end < wave.registers.pc + next.size) {
    until = wave.buffer.fetch.when();
    reason = Stall::fetch;
  } else if (is_counted(*next.opcode)) {
    wave.outstanding.retire(now);
    until = wave.outstanding.room();
    if (next.opcode->unit == Unit::vector_memory) until = std::max(until, oldest_line().when());
  }
  if (until <= now) return now;
  if (until == never) until = array_.window_end;
  timeline_.stall(wave, reason, now, until);
  return until;
}

void Pipeline::fetch_ahead(Wave& wave, Cycle now) {
  InstructionBuffer& buffer = wave.buffer;
  if (buffer.is_fetching) {
    if (buffer.fetch.when() > now) return;
    if (!buffer.is_stale) buffer.end += line_bytes;
    buffer.is_fetching = buffer.is_stale = false;
  }
  const bool is_full =
      buffer.end - line_start(wave.registers.pc) >= config_.instruction_buffer_bytes;
  if (is_full || buffer.end >= machine_.program.end()) return;
  const Cycle start = std::max(now, fetch_port_);
  fetch_port_ = start + 1;
  buffer.is_fetching = true;
  buffer.fetch = {};
  // The code is first in physical memory.
  array_.link.read(array_.instruction_cache, (buffer.end - code_address) / line_bytes, start,
                   buffer.fetch);
}

Pipeline::Station& Pipeline::station_of(const Wave& wave, Unit unit) {
  const bool is_per_simd = unit == Unit::vector_alu || unit == Unit::internal;
  return stations_[is_per_simd ? wave.simd : 0][static_cast<std::size_t>(unit)];
}

UnitTiming Pipeline::timing_of(const Opcode& row) const {
  switch (row.unit) {
    case Unit::vector_alu:
      return row.result == Type::f64 || row.sources[0] == Type::f64 ? config_.vector_alu_f64
                                                                    : config_.vector_alu;
    case Unit::scalar: return config_.scalar;
    case Unit::vector_memory: return config_.vector_memory;
    case Unit::lds: return config_.lds;
    case Unit::branch: return config_.branch;
    default: return {1, 1};
  }
}

Pipeline::Booking Pipeline::book(const Wave& wave, const Opcode& row, Cycle now) {
  Station& station = station_of(wave, row.unit);
  Cycle& port = ports_[wave.simd][static_cast<std::size_t>(row.unit)];
  const Cycle queue_room = station.starts[(station.booked - config_.queue_depth) % max_queue_depth];
  const Cycle issue = std::max({now, port, queue_room});
  const Cycle start = std::max(issue, station.free_at);
  port = issue + 1;
  station.starts[station.booked++ % max_queue_depth] = start;
  station.free_at = start + timing_of(row).interval;
  // A wavefront goes on once its LDS instruction is in the queue.
  timeline_.stall(wave, static_cast<Stall>(row.unit), now, row.unit == Unit::lds ? issue : start);
  return {issue, start};
}

Cycle Pipeline::finish(Wave& wave, Booking booking, const Traffic* traffic) {
  const Instruction& instruction = *wave.in_flight;
  const Opcode& row = *instruction.opcode;
  const Cycle done = booking.start + timing_of(row).latency;
  switch (row.unit) {
    case Unit::vector_alu: return done;
    case Unit::branch: empty_buffer(wave); return done;
    case Unit::lds:
      wave.outstanding.add(false, true).no_sooner_than(done);
      return booking.issue + 1;
    case Unit::scalar:
      if (traffic != nullptr) {
        Arrival& arrival = wave.outstanding.add(false, true);
        for (u32 i = 0; i < traffic->count; ++i) {
          array_.link.read(array_.scalar_cache, traffic->lines[i], done, arrival);
        }
      }
      return done;
    case Unit::vector_memory:
      if (traffic != nullptr) return send_lines(wave, booking.start, *traffic);
      vector_cache_.tags.clear();
      return done;
    default:
      if (row.action == Action::pause) return done + field(instruction.sources[1].value, 0, 4);
      if (row.action == Action::sleep) {
        return done + cycles_per_sleep * field(instruction.sources[1].value, 0, 7);
      }
      return done;
  }
}

Cycle Pipeline::send_lines(Wave& wave, Cycle start, const Traffic& traffic) {
  const Instruction& instruction = *wave.in_flight;
  const Opcode& row = *instruction.opcode;
  const UnitTiming timing = config_.vector_memory;
  const bool is_cached =
      row.action == Action::load && !instruction.is_coherent && !traffic.is_logged;
  const Cycle first = start + timing.latency;
  Arrival& arrival = wave.outstanding.add(true, row.format == Format::flat);
  arrival.no_sooner_than(first + (traffic.uses_lds ? config_.lds.latency : 0));
  for (u32 i = 0; i < traffic.count; ++i) {
    const u32 line = traffic.lines[i];
    const Cycle translated = translate(wave, line, first + Cycle{i} * timing.interval);
    if (is_cached) {
      if (!array_.link.read(vector_cache_, line, translated, arrival)) continue;
    } else {
      const u8 busy = row.action == Action::atomic ? traffic.lanes[i] : 1;
      array_.link.pass(vector_cache_, {line, 0, busy, row.action != Action::store}, translated,
                       arrival);
    }
    array_.link.also_tell(oldest_line());
    ++lines_sent_;
  }
  const Cycle further = Cycle{std::max(traffic.count, 1U) - 1} * timing.interval;
  station_of(wave, Unit::vector_memory).free_at += further;
  return first + further;
}

Cycle Pipeline::translate(const Wave& wave, u32 line, Cycle now) {
  const auto [entry, is_hit] = tlb_.use(join(line / (page_bytes / line_bytes), wave.address_space));
  ++(is_hit ? array_.counters.hits : array_.counters.misses)[Level::tlb];
  if (!is_hit) entry.filled_at = now + config_.page_walk_cycles;
  return std::max(now, entry.filled_at);
}

}  // namespace wavefront
