#include <hwy/targets.h>

#include <bit>
#include <cmath>

#include "support/caches.hpp"
#include "tests/support/trial.hpp"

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

TEST_P(EachTarget, StreamingStoresAtAnyAlignment) {
  const std::size_t count = stretto::detail::streaming_bytes() / 2 + 3;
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
