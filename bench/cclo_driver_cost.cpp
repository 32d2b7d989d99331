// The time that the cclo driver itself takes for an engine call, on a device that takes none.
#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "transports/cclo/card.hpp"
#include "transports/cclo/devices/flat_device.hpp"

namespace {

using namespace stretto::detail;
using namespace stretto::detail::fpga;

/// Ends every call at once. What is sent to the peer comes back from it.
class NullDevice final : public FlatDevice {
 public:
  NullDevice() : FlatDevice(64 * mib) {}

  std::vector<Connection> connect(const stretto_roster& /*roster*/) override { return {{}, {}}; }
  std::uint32_t read_register(std::uint32_t offset) override { return registers_[offset / 4]; }
  void write_register(std::uint32_t offset, std::uint32_t value) override {
    registers_[offset / 4] = value;
  }
  void write(std::uint64_t /*address*/, const void* source, std::size_t bytes) override {
    std::memcpy(packet_.data(), source, std::min(bytes, packet_.size()));
  }
  void read(std::uint64_t /*address*/, void* target, std::size_t bytes) override {
    std::memcpy(target, packet_.data(), std::min(bytes, packet_.size()));
  }
  bool has_finished() override { return true; }

  void start(const EngineCall& call) override {
    ++calls;
    if (call.opcode == Opcode::recv) write_register(at::buffer(0), armed);
    if (call.opcode != Opcode::send) return;
    write_register(at::buffer(0), filled);
    write_register(at::buffer(0, at::source), 1);
    write_register(at::buffer(0, at::length), call.count);
    write_register(at::buffer(0, at::sequence),
                   registers_[at::member(call.communicator, 1, at::outbound) / 4]++);
  }

  std::size_t calls = 0;

 private:
  std::array<std::uint32_t, at::end / 4> registers_{};
  std::array<std::byte, 256> packet_{};
};

template <class Operation>
void report(const char* name, const NullDevice& device, Operation operation) {
  std::array<double, 21> samples{};
  for (double& sample : samples) {
    const std::size_t calls = device.calls;
    const Clock::time_point start = Clock::now();
    for (int repeat = 0; repeat < 20000; ++repeat) operation();
    sample = std::chrono::duration<double, std::nano>(Clock::now() - start).count() /
             static_cast<double>(device.calls - calls);
  }
  std::ranges::sort(samples);
  fmt::print("{:<44} {:>5.0f} ns an engine call\n", name, samples[samples.size() / 2]);
}

}  // namespace

int main() {
  const auto twice = [](void* /*context*/, const void* mine, void* all, std::size_t bytes) {
    std::memcpy(all, mine, bytes);
    std::memcpy(offset_by(all, bytes), mine, bytes);
    return STRETTO_DONE;
  };
  const stretto_host host{};
  const auto device = std::make_shared<NullDevice>();
  Driver driver(host, device, {0, 2, nullptr, twice, nullptr, 0, 600});
  Card card(driver);
  const CardSlice buffer{card.allocate(64)};
  std::array<int, 16> values{};

  report("copy on the card", *device, [&] { card.copy({buffer, buffer}, 64, Timeout(600)); });

  const auto team = std::make_shared<Team>(driver, std::vector{0}, 0, false);
  stretto_collective all_reduce{};
  all_reduce.signature = {values.size(),      1,           0,           0,
                          STRETTO_ALL_REDUCE, STRETTO_I32, STRETTO_SUM, STRETTO_I32};
  all_reduce.input = all_reduce.output = values.data();
  all_reduce.count = values.size();
  all_reduce.element_bytes = sizeof(int);
  report("all_reduce of 64 bytes, without its votes", *device, [&] {
    stretto_report outcome{};
    if (card.run(team.get(), all_reduce, {}, outcome) != STRETTO_DONE) std::abort();
  });

  report("a packet of 64 bytes, sent and received", *device, [&] {
    const auto lock = driver.lock();
    driver.messages().send(1, Driver::frame_tag, std::as_bytes(std::span(values)));
    driver.pump();
    if (driver.take_frames().size() != 1) std::abort();
  });
}
