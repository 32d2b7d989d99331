// ACCL's cclo_emu, one process for each rank, through JSON over ZeroMQ on loopback.
#include <deque>
#include <nlohmann/json.hpp>
#include <zmq.hpp>

#include "transports/cclo/deadline.hpp"
#include "transports/cclo/devices/flat_device.hpp"

namespace stretto::detail::fpga {
namespace {

using nlohmann::json;

enum class Request : std::uint8_t { read_register, write_register, read, write, grow, start, poll };
enum class Controller : std::uint8_t { host = 0, kernel = 2 };

constexpr std::size_t emulated_bytes = 64 * mib;

class Emulator final : public FlatDevice, private KernelPort {
 public:
  Emulator(unsigned base_port, const stretto_roster& roster)
      : FlatDevice(emulated_bytes),
        base_port_(base_port),
        rank_(roster.rank),
        ranks_(roster.size),
        // It takes six seconds to start, and may be starved by its own threads.
        patience_(std::clamp(roster.timeout_seconds > 0 ? roster.timeout_seconds : 60, 1.0, 60.0)) {
    if (base_port == 0 || base_port > 65536 - 4 * ranks_) {
      reject("emulator:{}: the ports from there are not all between 1 and 65535", base_port);
    }
    commands_ = open_socket(zmq::socket_type::req);
    commands_.connect(endpoint(0));
    if (read_register(at::buffer_count) != 0) {
      raise(ErrorCode::unavailable,
            "the emulator at {} has been used before, and a reset would not disarm its receive "
            "buffers: start a new one",
            endpoint(0));
    }
    // Once, since growing races with the engine's threads.
    ask(Request::grow, {{"addr", 0}, {"len", emulated_bytes}, {"host", false}});
  }

  std::vector<Connection> connect(const stretto_roster& /*roster*/) override {
    std::vector<Connection> connections;
    connections.reserve(ranks_);
    for (unsigned rank = 0; rank < ranks_; ++rank) {
      connections.push_back({0x7F000001, base_port_ + rank, rank});
    }
    return connections;
  }

  // Every byte travels as JSON text.
  [[nodiscard]] std::uint32_t receive_buffer_bytes() const override { return kib; }

  std::uint32_t read_register(std::uint32_t offset) override {
    return ask(Request::read_register, {{"addr", offset}}).at("rdata");
  }

  void write_register(std::uint32_t offset, std::uint32_t value) override {
    ask(Request::write_register, {{"addr", offset}, {"wdata", value}});
  }

  void write(std::uint64_t address, const void* source, std::size_t bytes) override {
    const auto* first = static_cast<const std::uint8_t*>(source);
    ask(Request::write,
        {{"addr", address}, {"wdata", std::vector(first, first + bytes)}, {"host", false}});
  }

  void read(std::uint64_t address, void* target, std::size_t bytes) override {
    if (bytes == 0) return;
    const std::vector<std::uint8_t> data =  // they come signed, and wrap
        ask(Request::read, {{"addr", address}, {"len", bytes}, {"host", false}}).at("rdata");
    if (data.size() != bytes)
      raise(ErrorCode::system, "the emulator gave the wrong number of bytes");
    std::memcpy(target, data.data(), bytes);
  }

  void start(const EngineCall& call) override { start_on(Controller::host, call); }
  bool has_finished() override { return has_finished_on(Controller::host); }

  // Opened only on demand, since a program outside may want these ports for its kernels.
  KernelPort* kernel_port() override {
    const std::scoped_lock lock(mutex_);
    if (to_engine_) return this;
    from_engine_ = open_socket(zmq::socket_type::sub);
    from_engine_.set(zmq::sockopt::subscribe, "");
    from_engine_.connect(endpoint(2));
    to_engine_ = open_socket(zmq::socket_type::xpub);
    to_engine_.bind(endpoint(3));
    // What is published before the subscriber has joined is lost.
    if (zmq::message_t subscription; !to_engine_.recv(subscription)) {
      raise(ErrorCode::timeout, "the emulator did not connect to {}: is its loopback (-b) on?",
            endpoint(3));
    }
    return this;
  }

 private:
  [[nodiscard]] std::string endpoint(unsigned group) const {
    return fmt::format("tcp://127.0.0.1:{}", base_port_ + group * ranks_ + rank_);
  }

  zmq::socket_t open_socket(zmq::socket_type type) {
    zmq::socket_t socket(context_, type);
    socket.set(zmq::sockopt::linger, 0);
    socket.set(zmq::sockopt::sndhwm, 0);
    socket.set(zmq::sockopt::rcvhwm, 0);
    socket.set(zmq::sockopt::rcvtimeo, static_cast<int>(patience_.count() * 1000));
    return socket;
  }

  /// Only a poll may answer 1.
  json ask(Request type, json request) {
    request["type"] = type;
    const std::scoped_lock lock(mutex_);
    zmq::message_t message;
    if (is_silent_ || !commands_.send(zmq::buffer(request.dump())) || !receive(message)) {
      is_silent_ = true;
      raise(ErrorCode::unavailable, "no emulator has answered at {} within {:g} s", endpoint(0),
            patience_.count());
    }
    json reply = json::parse(message.to_string_view());
    const int status = reply.at("status");
    if (status != 0 && (status != 1 || type != Request::poll)) {
      raise(ErrorCode::system, "the emulator refused {:.200}", request.dump());
    }
    return reply;
  }

  bool receive(zmq::message_t& message) {
    while (true) {
      try {
        return commands_.recv(message).has_value();
      } catch (const zmq::error_t& error) {
        if (error.num() != EINTR) throw;
      }
    }
  }

  void start_on(Controller controller, const EngineCall& call) {
    ask(Request::start, {{"ctrl_id", controller},
                         {"scenario", call.opcode},
                         {"count", call.count},
                         {"comm", call.communicator},
                         {"root_src_dst", call.peer},
                         {"function", call.function},
                         {"tag", call.tag},
                         {"arithcfg", call.arithmetic},
                         {"compression_flags", call.compression},
                         {"stream_flags", call.streams},
                         {"addr_0", call.a},
                         {"addr_1", call.b},
                         {"addr_2", call.c}});
  }

  bool has_finished_on(Controller controller) {
    return ask(Request::poll, {{"ctrl_id", controller}}).at("status") == 0;
  }

  void start_for_kernel(const EngineCall& call) override { start_on(Controller::kernel, call); }

  std::optional<std::uint32_t> take_code() override {
    if (!has_finished_on(Controller::kernel)) return std::nullopt;
    return read_register(at::return_code);
  }

  void push(const cclo::DataWord& word) override {
    const std::scoped_lock lock(mutex_);
    if (!to_engine_.send(zmq::str_buffer("0"), zmq::send_flags::sndmore) ||
        !to_engine_.send(zmq::buffer(json{{"data", word.data}}.dump()))) {
      raise(ErrorCode::system, "the emulator did not take a kernel's word");
    }
  }

  std::optional<cclo::DataWord> pull() override {
    const std::scoped_lock lock(mutex_);
    zmq::message_t id;
    zmq::message_t packet;
    if (words_.empty() && from_engine_.recv(id, zmq::recv_flags::dontwait) &&
        from_engine_.recv(packet)) {
      const std::vector<std::byte> bytes = json::parse(packet.to_string_view()).at("data");
      for_each_word(bytes, std::stoi(id.to_string()),
                    [&](const cclo::DataWord& word) { words_.push_back(word); });
    }
    if (words_.empty()) return std::nullopt;
    const cclo::DataWord word = words_.front();
    words_.pop_front();
    return word;
  }

  unsigned base_port_;
  unsigned rank_;
  unsigned ranks_;
  Timeout patience_;

  std::mutex mutex_;
  zmq::context_t context_;
  zmq::socket_t commands_;
  bool is_silent_ = false;
  zmq::socket_t to_engine_;
  zmq::socket_t from_engine_;
  std::deque<cclo::DataWord> words_;
};

}  // namespace

std::shared_ptr<Device> open_emulator(unsigned base_port, const stretto_roster& roster) {
  return std::make_shared<Emulator>(base_port, roster);
}

}  // namespace stretto::detail::fpga
