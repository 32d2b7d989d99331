#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "transports/cclo/deadline.hpp"
#include "transports/cclo/device.hpp"

namespace stretto::detail::fpga {

/// More would not fit the exchange memory.
inline constexpr int most_ranks = 32;
/// The receive buffers that each peer may fill with packets.
inline constexpr std::uint32_t packet_credits = 4;
inline constexpr std::uint32_t packet_tag = 1;

enum class Arithmetic : std::uint8_t { bytes, i32, i64, f16, f32, f64, narrowed_f32 };

/// A return code in words.
std::string describe_code(std::uint32_t code);

/// An initialised engine, which runs one call at a time.
///
/// A message carries its sender's rank and a sequence number, but no communicator. So packets
/// count below 2^31 and collectives from there, and neither can be taken for the other.
class Engine {
 public:
  struct Arrival {
    int peer;
    std::uint32_t bytes;
  };

  /// Collective.
  Engine(std::shared_ptr<Device> device, const stretto_roster& roster);

  [[nodiscard]] Device& device() const { return *device_; }
  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return static_cast<int>(connections_.size()); }
  [[nodiscard]] std::uint32_t piece_bytes() const { return piece_bytes_; }
  /// The receive buffers that are left for a collective.
  [[nodiscard]] std::uint32_t pieces_ahead() const { return pieces_ahead_; }
  [[nodiscard]] std::uint32_t record_of(Arithmetic arithmetic) const;
  [[nodiscard]] std::uint32_t packet_record() const { return records_[0]; }
  /// A communicator record with fresh sequence numbers. It lasts until the next is asked for.
  std::uint32_t record_for(std::span<const int> members, int rank);
  [[nodiscard]] EngineCall copy_call(std::uint64_t from, std::uint64_t to, std::size_t bytes) const;

  void start(const EngineCall& call);
  /// Throws if the call in flight has failed or is overdue, and from then on.
  bool is_idle();
  void run(const EngineCall& call, Timeout timeout);

  void give_up(const std::string& cause) { breakage_.emplace(ErrorCode::system, cause); }

  /// A peer's next packet, if it has come. Receiving only those keeps the engine from hanging.
  std::optional<Arrival> find_packet();
  void count_sent(int peer) { count(sent_[peer], peer, at::outbound); }
  void count_received(int peer) { count(received_[peer], peer, at::inbound); }

 private:
  void configure(Config what, std::uint32_t value = 0);
  void check_design();
  void write_receive_table();
  void write_records();
  void write_members(std::uint32_t record, std::span<const int> members, int rank);
  void restart_sequences(std::uint32_t record, std::size_t members, std::uint32_t first);
  void count(std::uint32_t& sequence, int peer, at::MemberField field);
  [[noreturn]] void break_down(ErrorCode code, const std::string& cause);

  std::shared_ptr<Device> device_;
  int rank_;
  Timeout timeout_;
  std::vector<Connection> connections_;
  std::uint32_t piece_bytes_;
  std::uint32_t pieces_ahead_;
  std::uint32_t buffers_;
  std::shared_ptr<CardMemory> receive_buffers_;

  std::uint32_t arithmetic_records_ = 0;
  std::array<std::uint32_t, 3> records_{};  // for packets, and two that collectives alternate
  std::size_t last_record_ = 1;
  std::vector<int> last_members_;

  std::vector<std::uint32_t> sent_;
  std::vector<std::uint32_t> received_;
  std::uint32_t next_buffer_ = 0;

  std::optional<Opcode> in_flight_;
  Timeout call_timeout_{};
  std::optional<Clock::time_point> waited_since_;
  std::optional<Error> breakage_;
};

}  // namespace stretto::detail::fpga
