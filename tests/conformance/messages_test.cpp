#include <array>
#include <numeric>

#include "collectives/messages/chunks.hpp"
#include "tests/support/trial.hpp"
#include "transports/shared/messages/rendezvous.hpp"

namespace test {
namespace {

using stretto::any_source;
using stretto::any_tag;
using stretto::Request;
using stretto::Status;

Bytes message(std::size_t bytes, std::uint64_t seed) {
  return random_elements(STRETTO_U8, bytes, seed);
}

TEST(Messages, EveryLengthAroundTheThresholdsRoundARing) {
  using namespace stretto::detail;
  on_sizes({1, 2, 5}, [](Communicator& comm) {
    const int next = (comm.rank() + 1) % comm.size();
    const int previous = (comm.rank() + comm.size() - 1) % comm.size();
    for (const std::size_t size : {std::size_t{1}, std::size_t{8}, inbox_payload_bytes,
                                   pipe_piece_bytes, pipe_bytes, 2 * pipe_bytes, 4 * pipe_bytes}) {
      for (const std::size_t bytes : {size - 1, size, size + 1}) {
        Bytes out(bytes + 3, std::byte{7});
        const Status status =
            comm.send_recv(message(bytes, comm.rank()), next, out, previous, 4, 4);
        Bytes expected = message(bytes, previous);
        expected.resize(bytes + 3, std::byte{7});
        EXPECT_TRUE(out == expected) << bytes;
        EXPECT_EQ(std::tuple(status.source, status.tag, status.count),
                  std::tuple(previous, 4, bytes));
      }
    }
  });
}

TEST(Messages, KeepTheirOrderOnATagWhateverTheirLength) {
  on_ranks(2, [](Communicator& comm) {
    std::vector<Bytes> sent;
    std::vector<Request> sends;
    sent.reserve(300);
    for (std::uint64_t i = 0; i < 300; ++i)
      sent.push_back(message(mix(i) % (i % 7 == 0 ? 700000 : 50), i));
    Bytes room(700000);
    for (const Bytes& one : sent) {
      if (comm.rank() == 0) sends.push_back(comm.async().send(one, 1, 3));
      if (comm.rank() == 0) continue;
      ASSERT_EQ(comm.recv(room, 0, 3).count, one.size());
      EXPECT_TRUE(std::equal(one.begin(), one.end(), room.begin()));
    }
  });
}

TEST(Messages, TagsAreReceivedInAnyOrder) {
  on_ranks(2, [](Communicator& comm) {
    constexpr int tags = 200;
    const auto content = [](int tag) { return message(tag % 2 == 0 ? 20000 : 10, tag); };
    std::vector<Bytes> buffers;
    std::vector<Request> sends;
    buffers.reserve(tags);
    for (int tag = 0; tag < tags && comm.rank() == 0; ++tag) {
      sends.push_back(comm.async().send(buffers.emplace_back(content(tag)), 1, tag));
    }
    for (int tag = tags - 1; tag >= 0 && comm.rank() == 1; --tag) {
      Bytes got(content(tag).size());
      comm.recv(got, 0, tag);
      EXPECT_TRUE(got == content(tag)) << tag;
    }
  });
}

TEST(Messages, WildcardsReportTheSourceAndTag) {
  on_ranks(5, [](Communicator& comm) {
    if (comm.rank() != 0) {
      comm.send(std::vector<int>(comm.rank() * 3000UL, comm.rank()), 0, INT32_MAX - comm.rank());
      return;
    }
    int sources = 0;
    for (int i = 1; i < comm.size(); ++i) {
      std::vector<int> values(20000);
      const Status status = comm.recv(values, any_source, any_tag);
      EXPECT_EQ(status.tag, INT32_MAX - status.source);
      ASSERT_EQ(status.count, status.source * 3000U);
      EXPECT_EQ(values[status.count - 1], status.source);
      sources |= 1 << status.source;
    }
    EXPECT_EQ(sources, 0b11110);
  });
}

TEST(Messages, NeverMatchCollectiveTraffic) {
  on_ranks(3,
           [](Communicator& comm) {
             std::array value{-1};
             Request receive = comm.async().recv(value, any_source, any_tag);
             EXPECT_TRUE(passes(comm, {.count = 1, .type = STRETTO_I32}));
             EXPECT_FALSE(receive.test());
             comm.barrier();
             comm.send(std::array{comm.rank()}, (comm.rank() + 1) % 3, 0);
             const int source = receive.wait().source;
             EXPECT_EQ(value[0], source);
           },
           {.algorithm = "schedule"});
}

TEST(Messages, AllocatedBuffers) {
  on_ranks(2, [](Communicator& comm) {
    stretto::Buffer<int> buffer = comm.allocate<int>(300000);
    EXPECT_EQ(std::accumulate(buffer.begin(), buffer.end(), 0, std::bit_or<>()), 0);
    if (comm.rank() == 0) {
      std::iota(buffer.begin(), buffer.end(), 0);
      comm.send(std::span(buffer).subspan(1), 1);
    } else {
      EXPECT_EQ(comm.recv(buffer, 0).count, 299999U);
      for (int i = 0; i < 299999; ++i) ASSERT_EQ(buffer[i], i + 1);
    }
  });
}

TEST(Messages, ProbeDescribesAMessageAndLeavesIt) {
  on_ranks(2, [](Communicator& comm) {
    for (const std::size_t count : {0, 3, 200000}) {
      EXPECT_FALSE(comm.try_probe());
      comm.barrier();
      if (comm.rank() == 0) {
        comm.send(std::vector<double>(count, 1.5), 1, 9);
        continue;
      }
      const Status status = comm.probe<double>();
      EXPECT_EQ(std::tuple(status.source, status.tag, status.count), std::tuple(0, 9, count));
      EXPECT_FALSE(comm.try_probe(0, 8));
      EXPECT_EQ(comm.try_probe(0, 9).value_or(Status{}).count, count * sizeof(double));
      std::vector<double> values(status.count);
      comm.recv(values, status.source, status.tag);
      EXPECT_EQ(values, std::vector<double>(count, 1.5));
    }
  });
}

TEST(Messages, PollingAloneMovesLargeMessagesBothWays) {
  on_ranks(2, [](Communicator& comm) {
    const int peer = 1 - comm.rank();
    const std::vector<std::uint64_t> mine(4 << 20, mix(comm.rank()));
    std::vector<std::uint64_t> theirs(mine.size());
    Request send = comm.async().send(mine, peer);
    Request receive = comm.async().recv(theirs, peer);
    while (!send.test() || !receive.test()) {
    }
    EXPECT_TRUE(theirs == std::vector<std::uint64_t>(mine.size(), mix(peer)));
  });
}

// With no credit left for eager messages, even the header of one in chunks waits for its receive.
TEST(Messages, ALongOneBehindAFloodArrivesWhole) {
  on_ranks(2, [](Communicator& comm) {
    const std::size_t count = stretto::detail::longest_message_bytes / sizeof(int) + 3;
    std::vector<int> values(count, comm.rank() == 0 ? 7 : 0);
    // Ever shorter messages use up the last of the credit.
    std::vector<std::size_t> flood(600, 8000);
    flood.resize(700, 0);
    std::vector<char> room(8000);
    std::vector<stretto::Request> requests;
    if (comm.rank() == 1) comm.recv(values, 0);
    for (const std::size_t bytes : flood) {
      const std::span message(room.data(), bytes);
      if (comm.rank() == 0) requests.push_back(comm.async().send(message, 1, 1));
      if (comm.rank() == 1) comm.recv(message, 0, 1);
    }
    if (comm.rank() == 0) comm.send(values, 1);
    EXPECT_EQ(std::count(values.begin(), values.end(), 7), count);
  });
}

}  // namespace
}  // namespace test
