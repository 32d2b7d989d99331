#include "transports/cclo/card.hpp"

#include <algorithm>

#include "support/transport_table.hpp"

namespace stretto::detail::fpga {
namespace {

/// Puts a call together from the words that a kernel writes.
class CallReader {
 public:
  std::optional<EngineCall> add(const cclo::ControlWord& word) {
    words_[count_++] = word.data;
    if (word.last != (count_ == words_.size())) {
      count_ = 0;
      reject("a kernel's call is 15 words, of which only the last is marked as last");
    }
    if (!word.last) return std::nullopt;
    count_ = 0;
    const auto& w = words_;
    const auto address = [&](std::size_t i) { return w[i] | std::uint64_t{w[i + 1]} << 32; };
    return EngineCall{static_cast<Opcode>(w[0]),
                      w[1],
                      w[2],
                      w[3],
                      w[4],
                      w[5],
                      w[6],
                      w[7],
                      w[8],
                      address(9),
                      address(11),
                      address(13)};
  }

 private:
  std::array<std::uint32_t, 15> words_{};
  std::size_t count_ = 0;
};

template <class Poll>
auto await_value(Timeout timeout, std::string_view what, Poll poll) {
  decltype(poll()) value;
  await(timeout, what, [&] { return (value = poll()).has_value(); });
  return *value;
}

}  // namespace

std::shared_ptr<CardMemory> Card::allocate(std::size_t bytes) {
  const DefaultFloatMode mode;
  return driver_.engine().device().allocate(bytes, Device::Use::data);
}

bool Card::holds(const CardMemory& memory) const {
  return memory.home() == &driver_.engine().device();
}

stretto_result Card::run(void* team, const stretto_collective& collective,
                         const CardOperands& operands, stretto_report& report) {
  return explaining(driver_.host(), [&] {
    const auto lock = driver_.lock();
    return static_cast<Team*>(team)->run(collective, operands, report);
  });
}

void Card::run_in_parts(EngineCall call, std::size_t bytes, std::size_t element_bytes,
                        Timeout timeout) {
  for (std::size_t done = 0; done < bytes;) {
    const std::size_t part = std::min(bytes - done, driver_.round_memory().half_bytes);
    call.count = part / element_bytes;
    const auto lock = driver_.lock();
    driver_.run(call, timeout);
    for (std::uint64_t* address : {&call.a, &call.b, &call.c}) *address += part;
    done += part;
  }
}

void Card::copy(const CardOperands& operands, std::size_t bytes, Timeout timeout) {
  run_in_parts(driver_.engine().copy_call(operands.input.address(), operands.output.address(), 0),
               bytes, 1, timeout);
}

bool Card::combine(const CardOperands& operands, const stretto_signature& what, bool any_order,
                   Timeout timeout) {
  const std::optional<OffloadRule> rule =
      reduction_for(Opcode::combine, what.type, what.op, 2, any_order);
  if (!rule || !rule->suits_unseen_values(any_order)) return false;
  EngineCall call = rule->make_call(driver_.engine());
  call.communicator = driver_.engine().packet_record();
  call.a = operands.input.address();
  call.b = operands.right.address();
  call.c = operands.output.address();
  run_in_parts(call, what.count * rule->element_bytes, rule->element_bytes, timeout);
  return true;
}

void Card::put(const CardSlice& data, std::size_t bytes, int peer, int stream, Timeout timeout) {
  EngineCall call = driver_.engine().copy_call(data.address(), 0, 0);
  call.opcode = Opcode::send;
  call.peer = peer;
  call.tag = stream;
  call.streams = cclo::c_is_stream;
  run_in_parts(call, bytes, 1, timeout);
}

void Card::pull(const CardSlice& data, std::size_t bytes, Timeout timeout) {
  EngineCall call = driver_.engine().copy_call(0, data.address(), 0);
  call.streams = cclo::a_is_stream;
  run_in_parts(call, bytes, 1, timeout);
}

cclo::Loan Card::lend(void* team, Timeout timeout) {
  Engine& engine = driver_.engine();
  const std::shared_ptr<Team> lender =
      team != nullptr ? static_cast<Team*>(team)->shared_from_this()
                      : std::make_shared<Team>(driver_, std::vector{engine.rank()}, 0, false);
  const auto lock = driver_.lock();
  lender->ask_for_loan();
  std::uint32_t record = 0;
  try {
    record = await_value(timeout, "lend: not every rank came", [&] { return lender->poll_loan(); });
  } catch (const Error&) {
    lender->forgo_loan();
    throw;
  }
  using enum Arithmetic;
  const auto at = [&](Arithmetic arithmetic) { return engine.record_of(arithmetic); };
  return {record,
          engine.piece_bytes(),
          engine.pieces_ahead(),
          {at(bytes), at(i32), at(i64), at(f16), at(f32), at(f64), at(narrowed_f32)}};
}

void Card::take_back(bool have_kernels_ended) noexcept {
  const auto lock = driver_.lock();
  if (!have_kernels_ended)
    driver_.engine().give_up("the engine's loan to kernels ended in an error");
  if (driver_.holder() != nullptr) driver_.holder()->shared_from_this()->end_loan();
}

cclo::Ports Card::simulated_ports(Timeout timeout) {
  const std::shared_ptr<Device> device = driver_.engine().device().shared_from_this();
  const std::shared_ptr<KernelPort> port(device, device->kernel_port());
  if (port == nullptr) reject("simulated_ports: a card's kernels are hardware");
  const auto write_control = [port, reader = CallReader()](const cclo::ControlWord& word) mutable {
    const DefaultFloatMode mode;
    if (const std::optional<EngineCall> call = reader.add(word)) port->start_for_kernel(*call);
  };
  const auto read_control = [port, timeout] {
    const std::uint32_t code = await_value(timeout, "the engine did not end a kernel's call",
                                           [&] { return port->take_code(); });
    return cclo::ControlWord{code, 0xf, true};
  };
  const auto write_data = [port](const cclo::DataWord& word) {
    const DefaultFloatMode mode;
    port->push(word);
  };
  const auto read_data = [port, timeout] {
    return await_value(timeout, "no word came for the kernel", [&] { return port->pull(); });
  };
  return {{write_control, read_control}, {write_data, read_data}};
}

}  // namespace stretto::detail::fpga
