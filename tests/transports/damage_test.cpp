// A rank that writes nonsense into its peer's inbox causes an error there, not a stray access.
#include <bit>
#include <fstream>

#include "collectives/network/message.hpp"
#include "tests/support/processes.hpp"
#include "transports/shared/messages/inbox.hpp"
#include "transports/shared/messages/rendezvous.hpp"

namespace test {
namespace {

using namespace stretto::detail;

/// It lies at the start of the job's shared file.
Control find_control() {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find("rw-s 00000000 ") == std::string::npos ||
        line.find("memfd:stretto") == std::string::npos)
      continue;
    return {std::bit_cast<std::byte*>(std::stoul(line, nullptr, 16)), 2};
  }
  throw std::runtime_error("the control block is not mapped");
}

void expect_refusal(const char* words, Envelope envelope, Offer offer,
                    std::size_t claimed_bytes = 0) {
  Job(2).run([&](Communicator& comm) {
    std::vector<char> buffer(100000);
    EXPECT_TRUE(fails_with(ErrorCode::system, {words}, [&] {
      comm.barrier();
      if (comm.rank() == 1) {
        const Control control = find_control();
        if (claimed_bytes == 0) {
          InboxWriter(control, 1)
              .try_send(0, std::bit_cast<stretto_envelope>(envelope), &offer, sizeof offer, true);
        } else {
          const std::uint64_t ticket = control.rank(0).tickets_taken++;
          control.cell(0, ticket).label.bytes = static_cast<std::uint16_t>(claimed_bytes);
          control.cell(0, ticket).stamp = ticket + 1;
        }
      }
      comm.recv(buffer, 1 - comm.rank());
    }));
  });
}

TEST(Damage, LengthsOffsetsAndRanksFromAPeerAreChecked) {
  const Envelope good{.group = 1, .source = 1, .header = {}};
  const Address heap = Address{2} << 42;
  expect_refusal("outside shared memory", good, {heap, 1, 100000, Address{9} << 42});
  expect_refusal("outside shared memory", good, {heap, 1, 100000, heap + 2 * mib - 10});
  expect_refusal("outside shared memory", good, {64, 1, 100000, 0});
  expect_refusal("damaged offer", good, {heap + 1, 1, 100000, 0});
  expect_refusal("damaged envelope", {.group = 1, .source = 1000000, .header = {}}, {});
  expect_refusal("damaged message header", good, {}, inbox_payload_bytes + 1);
}

}  // namespace
}  // namespace test
