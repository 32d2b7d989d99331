#include <gtest/gtest.h>

#include "collectives/engines/fused_engine.hpp"
#include "support/codes/kinds.hpp"
#include "support/codes/operators.hpp"
#include "support/codes/types.hpp"
#include "tests/support/reference.hpp"
#include "transports/cclo/offload_rule.hpp"

namespace stretto::detail {
namespace {

/// Programs and plugins have these numbers compiled in, so a table may only grow at its end.
template <class Table>
void expect_to_begin_with(const Table& table, std::string_view released) {
  std::string names;
  for (const auto& row : table) names.append(row.name).append(",");
  EXPECT_EQ(names.substr(0, released.size()), released);
}

TEST(Codes, KeepTheirNumbers) {
  expect_to_begin_with(kinds,
                       "barrier,bcast,scatter,gather,all_gather,all_to_all,reduce,reduce_scatter,"
                       "all_reduce,scan,exclusive_scan,scatter_v,gather_v,all_gather_v,"
                       "all_to_all_v,reduce_scatter_v,send,recv,send_recv,copy,combine,stream_put,"
                       "pull,probe,");
  expect_to_begin_with(operator_rows,
                       "none,sum,product,min,max,average,scaled_sum,bit_and,bit_or,bit_xor,"
                       "logical_and,logical_or,logical_xor,a user's function,"
                       "weighted_sum,weighted_sum,");
  expect_to_begin_with(element_types,
                       "i8,u8,i16,u16,i32,u32,i64,u64,bool,f16,bf16,f32,f64,a user's type,"
                       "f8_e4m3,f8_e5m2,");
}

TEST(Codes, TypesHaveTheirSizes) {
  for (const stretto_type type : test::all_types())
    EXPECT_EQ(type_of(type).bytes, type == STRETTO_OPAQUE ? 0 : test::size_of(type));
}

TEST(Codes, AnUnknownNumberHasNoTraits) {
  EXPECT_EQ(kind_of(kinds.size()).traits, 0U);
  EXPECT_EQ(operator_of(operator_rows.size()).traits, 0U);
  EXPECT_EQ(type_of(element_types.size()).name, "unknown");
}

Collective all_reduce_with(unsigned op) {
  Collective call({.kind = STRETTO_ALL_REDUCE, .type = STRETTO_I32, .wire = STRETTO_I32}, 8, 2);
  call.signature.op = op;
  return call;
}

TEST(Codes, TheGpuDeclinesAnOperatorThatItLacks) {
  for (unsigned op = 0; op <= UINT8_MAX; ++op) {
    EXPECT_EQ(FusedEngine::has_kernel(all_reduce_with(op), 2),
              op <= STRETTO_WEIGHTED_SUM_AT && op != STRETTO_USER_OP)
        << op;
  }
}

TEST(Codes, TheGpuDeclinesCompoundTypes) {
  Collective call = all_reduce_with(STRETTO_SUM);
  for (const ElementType& type : element_types) {
    call.signature.type = type.code;
    EXPECT_EQ(FusedEngine::has_kernel(call, 2), type.code < STRETTO_COMPLEX_F32) << type.name;
  }
}

TEST(Codes, TheCardDeclinesAnOperatorThatItLacks) {
#ifdef STRETTO_HAS_CCLO
  for (unsigned op = 0; op <= UINT8_MAX; ++op) {
    const auto rule = fpga::rule_for(all_reduce_with(op), 2, true);
    ASSERT_EQ(rule.has_value(), op == STRETTO_SUM || op == STRETTO_MAX) << op;
    EXPECT_TRUE(!rule || (rule->function == cclo::Function::sum) == (op == STRETTO_SUM));
  }
#else
  GTEST_SKIP() << "built without the cclo transport";
#endif
}

}  // namespace
}  // namespace stretto::detail
