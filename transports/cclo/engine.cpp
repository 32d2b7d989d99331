#include "transports/cclo/engine.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "support/transport_table.hpp"

namespace stretto::detail::fpga {
namespace {

constexpr std::uint32_t first_collective_sequence = std::uint32_t{1} << 31;
// Close to the end, so that every run wraps round.
constexpr std::uint32_t first_packet_sequence = first_collective_sequence - 10;
// Above this a call goes by rendezvous, which only RDMA designs have.
constexpr std::uint32_t eager_limit = std::uint32_t{1} << 30;
// A communicator's timeout may be short, but giving up on the engine is for good.
constexpr Timeout shortest_timeout(10);

constexpr ArithmeticRecord plain_record(std::uint32_t bytes, Route route) {
  return {bytes, bytes, 0, 0, 0, 2, 0, route, route + route_types};
}

/// By Arithmetic.
constexpr std::array arithmetic_records{
    plain_record(1, i32_route),
    plain_record(4, i32_route),
    plain_record(8, i64_route),
    plain_record(2, f16_route),
    plain_record(4, f32_route),
    plain_record(8, f64_route),
    ArithmeticRecord{4, 2, 0, 0, 1, 2, 1, f16_route, f16_route + route_types}};

constexpr std::uint32_t pieces_ahead_for(int ranks) { return std::max(8, ranks); }
// Two are spare, since a buffer is armed again only a moment after its call has ended.
constexpr std::uint32_t buffers_for(int ranks) {
  return packet_credits * (ranks - 1) + pieces_ahead_for(ranks) + 2;
}
static_assert(at::buffer(buffers_for(most_ranks)) + sizeof arithmetic_records +
                  3UL * at::member(0, most_ranks) <=
              at::records_end);

std::string_view name_of(Opcode opcode) {
  constexpr auto names = std::to_array<std::string_view>(
      {"config", "copy", "combine", "send", "recv", "bcast", "scatter", "gather", "reduce",
       "all_gather", "all_reduce", "reduce_scatter"});
  const auto index = static_cast<std::size_t>(opcode);
  return index < names.size() ? names[index] : "call";
}

}  // namespace

std::string describe_code(std::uint32_t code) {
  constexpr auto causes = std::to_array<std::string_view>({
      "DMA mismatch",
      "DMA internal error",
      "DMA address not decoded",
      "DMA slave error",
      "DMA not okay",
      "DMA packet end missing",
      "DMA byte count wrong",
      "DMA timeout",
      "switch set-up failed",
      "receive buffer dequeue timeout",
      "receive buffer in the wrong state",
      "receive timeout",
      "receive buffer DMA tag wrong",
      "receive buffer index wrong",
      "call not implemented",
      "receive buffer id bad",
      "eager limit below the receive buffer size",
      "rendezvous limit not above the eager limit",
      "DMA size wrong",
      "arithmetic error",
      "packetiser timeout",
      "sequence number wrong",
      "compression error",
      "kernel timeout",
      "kernel count wrong",
      "segmenter length wrong",
      "DMA tag wrong",
  });
  std::string words;
  for (std::uint32_t bits = code; bits != 0; bits &= bits - 1) {
    const auto bit = static_cast<std::size_t>(std::countr_zero(bits));
    if (!words.empty()) words += ", ";
    words += bit < causes.size() ? std::string(causes[bit])
             : bit == 31         ? "dropped by a reset"
                                 : fmt::format("unknown bit {}", bit);
  }
  return fmt::format("code {:#x} ({})", code, words);
}

Engine::Engine(std::shared_ptr<Device> device, const stretto_roster& roster)
    : device_(std::move(device)),
      rank_(roster.rank),
      timeout_(roster.timeout_seconds > 0
                   ? std::max(Timeout(roster.timeout_seconds), shortest_timeout)
                   : Timeout(0)),
      piece_bytes_(device_->receive_buffer_bytes()),
      pieces_ahead_(pieces_ahead_for(roster.size)),
      buffers_(buffers_for(roster.size)),
      sent_(roster.size, first_packet_sequence),
      received_(roster.size, first_packet_sequence) {
  if (roster.size > most_ranks) {
    raise(ErrorCode::unavailable, "it joins at most {} ranks, not {}", most_ranks, roster.size);
  }
  check_design();
  // Or the reset would arm the buffers of the last run.
  device_->write_register(at::buffer_count, 0);
  configure(Config::reset);
  await(timeout_, "the engine did not reset",
        [&] { return device_->read_register(at::ready) == 0; });
  connections_ = device_->connect(roster);
  write_receive_table();
  write_records();
  device_->write_register(at::ready, 1);
  configure(Config::timeout, 1'000'000);
  configure(Config::eager_limit, eager_limit);
  configure(Config::rendezvous_limit, eager_limit + 1);
  configure(Config::start);
  const std::vector<std::uint32_t> sizes = gather_from(roster, piece_bytes_);
  if (std::count(sizes.begin(), sizes.end(), piece_bytes_) != roster.size) {
    raise(ErrorCode::mismatch, "the ranks have different kinds of device");
  }
}

void Engine::configure(Config what, std::uint32_t value) {
  run({.opcode = Opcode::config, .count = value, .function = static_cast<std::uint32_t>(what)},
      timeout_);
}

void Engine::check_design() {
  constexpr std::uint32_t rdma = 2;
  constexpr std::uint32_t dma_and_arithmetic = 0b1100;
  const std::uint32_t id = device_->read_register(at::id);
  if (id == 0) return;  // software has every part
  if ((id & 3) == rdma || (id & dma_and_arithmetic) != dma_and_arithmetic) {
    raise(ErrorCode::unavailable,
          "the engine (id {:#x}) is not a UDP or TCP design with DMA and arithmetic", id);
  }
}

void Engine::write_receive_table() {
  receive_buffers_ =
      device_->allocate(std::size_t{buffers_} * piece_bytes_, Device::Use::receive_buffers);
  for (std::uint32_t i = 0; i < buffers_; ++i) {
    const std::uint64_t address = receive_buffers_->address() + std::uint64_t{i} * piece_bytes_;
    device_->write_register(at::buffer(i, at::state), idle);
    device_->write_register(at::buffer(i, at::address_low), static_cast<std::uint32_t>(address));
    device_->write_register(at::buffer(i, at::address_high), address >> 32);
  }
  device_->write_register(at::buffer_bytes, piece_bytes_);
  device_->write_register(at::buffer_count, buffers_);  // last, since the engine acts on it
}

void Engine::write_records() {
  std::uint32_t offset = arithmetic_records_ = at::buffer(buffers_);
  for (const std::uint32_t word :
       std::bit_cast<std::array<std::uint32_t, sizeof arithmetic_records / 4>>(
           arithmetic_records)) {
    device_->write_register(std::exchange(offset, offset + 4), word);
  }
  for (std::uint32_t& record : records_) record = std::exchange(offset, at::member(offset, size()));
  std::vector<int> everyone(size());
  std::iota(everyone.begin(), everyone.end(), 0);
  write_members(packet_record(), everyone, rank_);
  restart_sequences(packet_record(), everyone.size(), first_packet_sequence);
}

void Engine::write_members(std::uint32_t record, std::span<const int> members, int rank) {
  device_->write_register(record, members.size());
  device_->write_register(record + 4, rank);
  for (std::uint32_t i = 0; i < members.size(); ++i) {
    const Connection& connection = connections_[members[i]];
    device_->write_register(at::member(record, i, at::ip), connection.ip);
    device_->write_register(at::member(record, i, at::port), connection.port);
    device_->write_register(at::member(record, i, at::connection), connection.id);
    device_->write_register(at::member(record, i, at::segment_bytes), piece_bytes_);
  }
}

void Engine::restart_sequences(std::uint32_t record, std::size_t members, std::uint32_t first) {
  for (std::uint32_t i = 0; i < members; ++i) {
    device_->write_register(at::member(record, i, at::inbound), first);
    device_->write_register(at::member(record, i, at::outbound), first);
  }
}

std::uint32_t Engine::record_of(Arithmetic arithmetic) const {
  return arithmetic_records_ + static_cast<std::uint32_t>(arithmetic) * sizeof(ArithmeticRecord);
}

// The firmware remembers the size and the rank in the last record that it used, so other members go
// into the other record.
std::uint32_t Engine::record_for(std::span<const int> members, int rank) {
  if (!std::ranges::equal(members, last_members_)) {
    last_record_ = 3 - last_record_;
    last_members_.assign(members.begin(), members.end());
    write_members(records_[last_record_], members, rank);
  }
  restart_sequences(records_[last_record_], members.size(), first_collective_sequence);
  return records_[last_record_];
}

EngineCall Engine::copy_call(std::uint64_t from, std::uint64_t to, std::size_t bytes) const {
  return {.opcode = Opcode::copy,
          .count = static_cast<std::uint32_t>(bytes),
          .communicator = packet_record(),
          .arithmetic = record_of(Arithmetic::bytes),
          .a = from,
          .c = to};
}

void Engine::break_down(ErrorCode code, const std::string& cause) {
  throw Error(breakage_.emplace(code, cause));
}

void Engine::start(const EngineCall& call) {
  if (breakage_) throw Error(*breakage_);
  in_flight_ = call.opcode;
  call_timeout_ = timeout_;
  waited_since_.reset();
  device_->start(call);
}

bool Engine::is_idle() {
  if (breakage_) throw Error(*breakage_);
  if (!in_flight_) return true;
  if (!device_->has_finished()) {
    const Clock::time_point now = Clock::now();
    if (!waited_since_) waited_since_ = now;
    if (call_timeout_.count() == 0 || now - *waited_since_ < call_timeout_) return false;
    break_down(ErrorCode::timeout,
               fmt::format("the engine has not ended its {} within {:g} s, and nothing but loading "
                           "it again can stop it",
                           name_of(*in_flight_), call_timeout_.count()));
  }
  if (const std::uint32_t code = device_->read_register(at::return_code); code != 0) {
    break_down(ErrorCode::system, fmt::format("the engine's {} failed with {}",
                                              name_of(*in_flight_), describe_code(code)));
  }
  in_flight_.reset();
  return true;
}

void Engine::run(const EngineCall& call, Timeout timeout) {
  start(call);
  call_timeout_ = timeout;
  await(Timeout(0), {}, [&] { return is_idle(); });
}

// Buffers fill in about the order of the table, so the search starts after the last find.
std::optional<Engine::Arrival> Engine::find_packet() {
  for (std::uint32_t step = 0; step < buffers_; ++step) {
    const std::uint32_t i = (next_buffer_ + step) % buffers_;
    const auto field = [&](at::BufferField which) {
      return device_->read_register(at::buffer(i, which));
    };
    const std::uint32_t state = field(at::state);
    // The engine ignores that difference too, and its emulator marks every message as failed.
    if (state != filled && state != failed) continue;
    const std::uint32_t sequence = field(at::sequence);
    const std::uint32_t peer = field(at::source);
    if (peer >= received_.size() || sequence != received_[peer]) continue;
    const std::uint32_t bytes = field(at::length);
    // A buffer that has just been emptied may have been filled again between those reads.
    if (field(at::state) != state || field(at::sequence) != sequence) continue;
    next_buffer_ = i + 1;
    return Arrival{static_cast<int>(peer), bytes};
  }
  return std::nullopt;
}

void Engine::count(std::uint32_t& sequence, int peer, at::MemberField field) {
  if (++sequence != first_collective_sequence) return;
  sequence = 0;
  device_->write_register(at::member(packet_record(), peer, field), sequence);
}

}  // namespace stretto::detail::fpga
