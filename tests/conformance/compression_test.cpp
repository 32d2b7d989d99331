#include <cmath>
#include <cstring>

#include "collectives/engines/piece_engine.hpp"
#include "tests/support/trial.hpp"

namespace test {
namespace {

using Floats = std::vector<float>;

constexpr std::size_t chunk = stretto::detail::compressed_piece_bytes / 2;

Floats floats_of(int rank, std::size_t count) {
  Floats values(count);
  for (std::size_t i = 0; i < count; ++i) {
    values[i] = static_cast<float>(mix(i * 16 + rank) % 2000001) / 1e4F - 100;
  }
  return values;
}

Floats rounded(stretto_type wire, Floats values) {
  for (float& value : values) value = decode_half(wire, encode_half(wire, value));
  return values;
}

TEST(Compression, ASumRoundsOperandsAndResultAndKeepsItsErrorBound) {
  on_ranks(3, [](Communicator& comm) {
    for (const std::size_t count : {std::size_t{0}, std::size_t{50}, chunk + 1}) {
      const std::vector<Floats> exact{floats_of(0, count), floats_of(1, count),
                                      floats_of(2, count)};
      Floats expected = rounded(STRETTO_BF16, exact[0]);
      for (int rank = 1; rank < 3; ++rank) {
        const Floats operand = rounded(STRETTO_BF16, exact[rank]);
        for (std::size_t i = 0; i < count; ++i) expected[i] += operand[i];
      }
      Floats values = exact[comm.rank()];
      comm.compressed<stretto::bf16>().all_reduce(values, stretto::sum);
      EXPECT_TRUE(values == rounded(STRETTO_BF16, expected));
      for (std::size_t i = 0; i < count; ++i) {
        const double sum = static_cast<double>(exact[0][i]) + exact[1][i] + exact[2][i];
        const double size =
            std::fabs(exact[0][i]) + std::fabs(exact[1][i]) + std::fabs(exact[2][i]);
        ASSERT_LE(std::fabs(values[i] - sum), 2.01 * 0x1p-8 * size);
      }
    }
  });
}

TEST(Compression, BlocksAreMovedRounded) {
  on_ranks(2, [](Communicator& comm) {
    const int rank = comm.rank();
    auto wire = comm.compressed<stretto::f16>();
    const std::size_t count = chunk / 2 + 3;
    Floats values = floats_of(rank, 2 * count);
    wire.async().all_to_all(values, values).wait();
    for (int giver = 0; giver < 2; ++giver) {
      const Floats given = rounded(STRETTO_F16, floats_of(giver, 2 * count));
      EXPECT_TRUE(
          std::equal(&given[rank * count], &given[rank * count] + count, &values[giver * count]));
    }
    values = floats_of(rank, 100);
    wire.bcast(values, 1);
    EXPECT_EQ(values, rank == 1 ? floats_of(1, 100) : rounded(STRETTO_F16, floats_of(1, 100)));
  });
}

TEST(Compression, MessagesOfSeveralChunks) {
  on_ranks(2, [](Communicator& comm) {
    const int peer = 1 - comm.rank();
    for (const std::size_t count : {std::size_t{0}, std::size_t{9}, chunk, chunk + 5}) {
      Floats got(count + 2);
      const stretto::Status status = comm.compressed<stretto::f16>().send_recv(
          floats_of(comm.rank(), count), peer, got, stretto::any_source, 6, stretto::any_tag);
      EXPECT_EQ(std::tuple(status.source, status.tag, status.count), std::tuple(peer, 6, count));
      Floats expected = rounded(STRETTO_F16, floats_of(peer, count));
      expected.resize(count + 2);
      EXPECT_TRUE(got == expected);
    }
  });
}

}  // namespace
}  // namespace test
