// Counts past 2^31. These need 10 GiB of memory.
#include <unistd.h>

#include <cstring>

#include "tests/support/processes.hpp"
#include "tests/support/trial.hpp"

namespace test {
namespace {

using Octets = std::vector<std::uint8_t>;

constexpr std::size_t past_int = (std::size_t{1} << 31) + 17;
// A prime, so that data that lands a power of two away is seen.
constexpr std::size_t period = 65521;

Octets pattern(std::size_t start, unsigned factor) {
  Octets octets(period);
  for (std::size_t i = 0; i < period; ++i)
    octets[i] = static_cast<std::uint8_t>(mix((start + i) % period) * factor);
  return octets;
}

void fill(std::span<std::uint8_t> data, const Octets& octets) {
  for (std::size_t i = 0; i < data.size(); i += period)
    std::copy_n(octets.begin(), std::min(period, data.size() - i), &data[i]);
}

bool holds(std::span<const std::uint8_t> data, const Octets& octets) {
  for (std::size_t i = 0; i < data.size(); i += period) {
    if (std::memcmp(&data[i], octets.data(), std::min(period, data.size() - i)) != 0) return false;
  }
  return true;
}

class SlowLarge : public testing::Test {
  void SetUp() override {
    if (sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) < 12L << 30)
      GTEST_SKIP() << "needs 12 GiB of memory";
  }
};

TEST_F(SlowLarge, AllReduceBroadcastAndSendInBoundedScratch) {
  on_ranks(2, [](Communicator& comm) {
    Octets data(past_int);
    comm.barrier();
    const std::size_t before = process_status("VmRSS");
    fill(data, pattern(0, comm.rank() + 1));
    comm.all_reduce(data, stretto::sum);
    EXPECT_TRUE(holds(data, pattern(0, 3)));
    if (comm.rank() == 1) fill(data, pattern(1, 1));
    comm.bcast(data, 1);
    EXPECT_TRUE(holds(data, pattern(1, 1)));
    if (comm.rank() == 0) {
      fill(data, pattern(2, 1));
      comm.send(data, 1);
    } else {
      EXPECT_EQ(comm.recv(data, 0).count, past_int);
    }
    EXPECT_TRUE(holds(data, pattern(2, 1)));
    EXPECT_LT(process_status("VmRSS"), before + 64 * 1024UL);
  });
}

TEST_F(SlowLarge, GatherWithOffsetsPast2To31) {
  on_ranks(4, [](Communicator& comm) {
    constexpr std::size_t count = 1100UL << 20;
    Octets mine(count);
    Octets all(comm.rank() == 1 ? 4 * count : 0);
    fill(mine, pattern(comm.rank(), 1));
    comm.gather(mine, all, 1);
    const std::vector<std::size_t> counts(4, 1000);
    const std::vector<std::size_t> offsets{4 * count - 1000, 3 * count - 1000, 2 * count - 1000,
                                           count - 1000};
    comm.gather_v(std::span(mine).first(1000), all, {counts, offsets}, 1);
    for (std::size_t rank = 0; rank < all.size() / count; ++rank) {
      EXPECT_TRUE(holds(std::span(all).subspan(rank * count, count - 1000), pattern(rank, 1)));
      EXPECT_TRUE(holds(std::span(all).subspan(offsets[rank], 1000), pattern(rank, 1)));
    }
  });
}

TEST_F(SlowLarge, TenMillionFloatsOfOddLength) {
  on_ranks(3, [](Communicator& comm) { EXPECT_TRUE(passes(comm, {.count = 10556587})); });
}

}  // namespace
}  // namespace test
