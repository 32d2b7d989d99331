#include "tests/transports/cclo/stand_in.hpp"

#include <netinet/in.h>
#include <sys/socket.h>

#include <zmq.hpp>

#include "support/file_descriptor.hpp"

namespace test {

using nlohmann::json;

std::vector<StandIn> StandIn::make(int ranks) {
  std::vector<StandIn> all(ranks);
  on_threads(ranks, [&](Communicator& comm) {
    all[comm.rank()].model_ = std::static_pointer_cast<FlatDevice>(open_model());
    all[comm.rank()].model_->connect(roster_of(comm));
  });
  return all;
}

void StandIn::tick() {
  if (is_running_ && model_->has_finished()) has_finished_ = std::exchange(is_running_, false);
}

json StandIn::answer(const json& request) {
  const auto number = [&](const char* key) { return request.value(key, std::uint64_t{0}); };
  const auto word = [&](const char* key) { return static_cast<std::uint32_t>(number(key)); };
  const std::uint64_t type = number("type");
  const std::uint64_t address = number("addr");
  if (type >= 5 && number("ctrl_id") > 2) return {{"status", -1}};
  json reply{{"status", 0}};
  if (type == 0) {
    if (address >= at::end) return {{"rdata", 0}, {"status", 1}};
    reply["rdata"] = model_->read_register(address);
  } else if (type == 1) {
    model_->write_register(address, word("wdata"));
  } else if (type == 2) {
    if (address + number("len") > memory_bytes_) return {{"rdata", {0}}, {"status", 1}};
    std::vector<std::int8_t> bytes(number("len"));
    model_->read(address, bytes.data(), bytes.size());
    reply["rdata"] = bytes;
  } else if (type == 3) {
    const std::vector<std::uint8_t> bytes = request.at("wdata");
    model_->write(address, bytes.data(), bytes.size());
  } else if (type == 4) {
    memory_bytes_ = address + number("len");
  } else if (type == 5) {
    const auto opcode = static_cast<Opcode>(word("scenario"));
    ++calls[opcode];
    model_->start({opcode, word("count"), word("comm"), word("root_src_dst"), word("function"),
                   word("tag"), word("arithcfg"), word("compression_flags"), word("stream_flags"),
                   number("addr_0"), number("addr_1"), number("addr_2")});
    is_running_ = true;
  } else {
    tick();
    reply["status"] = type == 6 && std::exchange(has_finished_, false) ? 0 : 1;
  }
  return reply;
}

unsigned free_ports(unsigned count) {
  const auto is_free = [](unsigned port) {
    const stretto::detail::FileDescriptor probe(socket(AF_INET, SOCK_STREAM, 0));
    const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
    return bind(probe.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
  };
  // Below the ports that the kernel gives to outgoing connections.
  for (unsigned first = 10000 + getpid() % 200 * 100;; first += count) {
    unsigned free = 0;
    while (free < count && is_free(first + free)) ++free;
    if (free == count) return first;
  }
}

std::vector<StandIn> with_stand_ins(int ranks, const std::function<void()>& use) {
  std::vector<StandIn> all = StandIn::make(ranks);
  const unsigned port = free_ports(ranks);
  zmq::context_t context;
  std::vector<std::jthread> servers;
  for (int rank = 0; rank < ranks; ++rank) {
    zmq::socket_t socket(context, zmq::socket_type::rep);
    socket.set(zmq::sockopt::rcvtimeo, 20);
    socket.bind("tcp://127.0.0.1:" + std::to_string(port + rank));
    servers.emplace_back(
        [&stand_in = all[rank], socket = std::move(socket)](const std::stop_token& stop) mutable {
          for (zmq::message_t request; !stop.stop_requested();) {
            if (!socket.recv(request)) continue;
            const json reply = stand_in.answer(json::parse(request.to_string_view()));
            EXPECT_TRUE(socket.send(zmq::buffer(reply.dump())));
          }
        });
  }
  const Variable device("STRETTO_CCLO_DEVICE", "emulator:" + std::to_string(port));
  use();
  servers.clear();
  return all;
}

}  // namespace test
