// The model behind the emulator's protocol, so that the emulator device is tested without ACCL.
#pragma once

#include <atomic>
#include <map>
#include <nlohmann/json.hpp>
#include <thread>

#include "tests/transports/cclo/support.hpp"
#include "transports/cclo/devices/flat_device.hpp"

namespace test {

class StandIn {
 public:
  /// One for each rank, connected.
  static std::vector<StandIn> make(int ranks);

  nlohmann::json answer(const nlohmann::json& request);
  /// The model moves only while it is polled.
  void tick();

  /// How many calls it has been given, by opcode.
  std::map<Opcode, int> calls;

 private:
  std::shared_ptr<FlatDevice> model_;
  std::size_t memory_bytes_ = 0;
  bool is_running_ = false;
  bool has_finished_ = false;
};

/// The first of so many loopback ports that are free now.
unsigned free_ports(unsigned count);

/// Serves the command ports, and returns the stand-ins once `use` has.
std::vector<StandIn> with_stand_ins(int ranks, const std::function<void()>& use);

}  // namespace test
