// What ucx, mpi and cclo all promise, on the one that STRETTO_TRANSPORT picks.
#include <unistd.h>

#include <cfenv>
#include <filesystem>
#include <fstream>

#include "tests/support/trial.hpp"

namespace test {
namespace {

namespace fs = std::filesystem;

std::size_t eager_limit(std::string_view transport) {
  return 1024UL * (transport == "ucx" ? 256 : transport == "cclo" ? 63 : 32);
}

TEST(Packets, EagerSendsCompleteWhileTheReceiverIsOutsideTheLibrary) {
  on_ranks(2, [](Communicator& comm) {
    std::array owner{getpid()};
    comm.bcast(owner, 0);
    const fs::path sent = fs::path(testing::TempDir()) / ("sent-" + std::to_string(owner[0]));
    const std::size_t limit = eager_limit(comm.transport());
    for (const std::size_t bytes : {0UL, 1UL, 300UL, 5000UL, 9000UL, limit - 1, limit}) {
      // Credit for a quarter of the allowance may not have been returned yet.
      const std::size_t messages = (2 << 20) / (bytes + 512);
      std::vector<std::uint8_t> data(bytes);
      while (comm.rank() == 1 && !fs::remove(sent)) usleep(1000);
      for (std::size_t i = 0; i < messages; ++i) {
        const std::vector<std::uint8_t> expected(bytes, i % 251);
        comm.rank() == 0 ? comm.send(data = expected, 1) : void(comm.recv(data, 0));
        EXPECT_TRUE(data == expected);
      }
      if (comm.rank() == 0) std::ofstream(sent) << '\n';
      comm.barrier();
    }
  });
}

TEST(Packets, ManyLongMessagesMayBePendingAtOnce) {
  on_ranks(2, [](Communicator& comm) {
    constexpr int messages = 100;
    const std::size_t count = eager_limit(comm.transport()) / sizeof(int) + 1;
    std::vector<std::vector<int>> in(messages, std::vector<int>(count));
    std::vector<std::vector<int>> out;
    std::vector<stretto::Request> requests;
    requests.reserve(2UL * messages);
    for (int tag = 0; tag < messages; ++tag) {
      requests.push_back(comm.async().send(out.emplace_back(count, tag), 1 - comm.rank(), tag));
    }
    for (int tag = messages - 1; tag >= 0; --tag)
      requests.push_back(comm.async().recv(in[tag], 1 - comm.rank(), tag));
    for (stretto::Request& request : requests) request.wait();
    EXPECT_TRUE(in == out);
  });
}

TEST(Packets, NoFloatingPointTrapIsRaised) {
  constexpr int traps = FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW | FE_UNDERFLOW;
  if (feenableexcept(traps) == -1) GTEST_SKIP() << "this processor has no floating-point traps";
  on_ranks(2, [](Communicator& comm) {
    for (const std::size_t count : {1, 5000, 500000}) {
      std::vector<int> values(count, 1);
      comm.all_reduce(values, stretto::sum);
      EXPECT_EQ(values.back(), 2);
    }
    EXPECT_EQ(fegetexcept(), +traps);
  });
  fedisableexcept(traps);
}

}  // namespace
}  // namespace test
