#include <hwy/targets.h>

#include <bit>
#include <cmath>

#include "tests/support/trial.hpp"
#include "transports/shared/topology.hpp"

namespace test {
namespace {

class EachTarget : public testing::TestWithParam<std::int64_t> {
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

INSTANTIATE_TEST_SUITE_P(Kernels, EachTarget,
                         testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& parameter) { return hwy::TargetName(parameter.param); });

// One rank only converts, two use the fused kernel, and five pass partial results of both widths.
TEST_P(EachTarget, EveryTypeAndOperator) {
  on_sizes({1, 2, 5}, [](Communicator& comm) {
    for (const stretto_type type : all_types()) {
      for (const stretto::Operator op : operators_for(type)) {
        for (const std::size_t count : {3, 64 + 32 + 7, 4096 + 131}) {
          EXPECT_TRUE(passes(comm, {.count = count, .type = type, .op = op, .seed = count}));
        }
      }
    }
  });
}

template <class Half>
void check_conversions(stretto_type type) {
  for (std::uint32_t bits = 0; bits <= 0xffff; ++bits) {
    const auto half = static_cast<std::uint16_t>(bits);
    const float value = decode_half(type, half);
    ASSERT_EQ(std::bit_cast<std::uint32_t>(static_cast<float>(std::bit_cast<Half>(half))),
              std::bit_cast<std::uint32_t>(value));
    const float next = decode_half(type, static_cast<std::uint16_t>(half + 1));
    const float tie = value + (next - value) / 2;
    for (const float x : {value, tie, std::nextafter(tie, value), std::nextafter(tie, next),
                          std::bit_cast<float>(static_cast<std::uint32_t>(mix(bits)))}) {
      ASSERT_EQ(Half(x).bits, encode_half(type, x)) << x;
    }
  }
}

TEST_P(EachTarget, EveryHalfAndEveryTieBetweenTwo) {
  check_conversions<stretto::f16>(STRETTO_F16);
  check_conversions<stretto::bf16>(STRETTO_BF16);
  EXPECT_EQ(stretto::f16(65519.0F).bits, 0x7bff);
  EXPECT_EQ(stretto::f16(65520.0F).bits, 0x7c00);
}

template <class F8>
void check_f8_conversions(stretto_type type) {
  for (unsigned bits = 0; bits <= 0xff; ++bits) {
    const auto byte = static_cast<std::uint8_t>(bits);
    ASSERT_EQ(std::bit_cast<std::uint32_t>(static_cast<float>(std::bit_cast<F8>(byte))),
              std::bit_cast<std::uint32_t>(decode_f8(type, byte)));
  }
  // Every value and every tie has at most 5 bits of fraction, and so is among these.
  for (std::uint32_t upper = 0; upper < 1U << 14; ++upper) {
    for (const std::uint32_t bits : {(upper << 18) - 1, upper << 18, (upper << 18) + 1}) {
      const auto x = std::bit_cast<float>(bits);
      ASSERT_EQ(F8(x).bits, encode_f8(type, x)) << x;
    }
  }
}

TEST_P(EachTarget, Every8BitFloatAndEveryTieBetweenTwo) {
  check_f8_conversions<stretto::f8_e4m3>(STRETTO_F8_E4M3);
  check_f8_conversions<stretto::f8_e5m2>(STRETTO_F8_E5M2);
  // From OCP's specification: one, the least subnormal, the largest number, and infinity.
  for (const auto& [value, e4m3, e5m2] : {std::tuple(1.0F, 0x38, 0x3c),
                                          {0x1p-9F, 0x01, 0x18},
                                          {0x1p-16F, 0x00, 0x01},
                                          {448.0F, 0x7e, 0x5f},
                                          {-1e30F, 0xfe, 0xfb},
                                          {INFINITY, 0x7e, 0x7c}}) {
    EXPECT_EQ(stretto::f8_e4m3(value).bits, e4m3) << value;
    EXPECT_EQ(stretto::f8_e5m2(value).bits, e5m2) << value;
  }
}

TEST_P(EachTarget, EveryPairOf8BitFloats) {
  on_ranks(1, [](Communicator& comm) { EXPECT_TRUE(combines_every_f8_pair(comm, false)); });
}

TEST_P(EachTarget, StreamingStoresAtAnyAlignment) {
  const std::size_t count =
      stretto::detail::Topology::of_this_host().caches.streaming_bytes() / 2 + 3;
  for (const char* transport : {"threads", "shm"}) {
    on_ranks(2,
             [count](Communicator& comm) {
               const auto holds = [](std::span<const stretto::bf16> values, float value) {
                 return std::all_of(
                     values.begin(), values.end(),
                     [bits = stretto::bf16(value).bits](auto one) { return one.bits == bits; });
               };
               const std::vector<stretto::bf16> in(count, stretto::bf16(3));
               std::vector<stretto::bf16> memory(count + 64, stretto::bf16(1));
               const std::size_t start = 1 + 2 * comm.rank();
               comm.all_reduce(in, std::span(memory).subspan(start, count), stretto::sum);
               EXPECT_TRUE(holds(std::span(memory).first(start), 1));
               EXPECT_TRUE(holds(std::span(memory).subspan(start, count), 6));
               EXPECT_TRUE(holds(std::span(memory).subspan(start + count), 1));
             },
             {.transport = transport});
  }
}

}  // namespace
}  // namespace test
