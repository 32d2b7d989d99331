// A transport's own collectives as the level between hosts.
#include "tests/parts/threads_on_hosts.hpp"

namespace test {
namespace {

TEST(Switch, ReducesOneValueOfFullWidthFromEachHost) {
  const auto body = [](Communicator& comm) {
    EXPECT_TRUE(passes(comm, {.count = 5000, .type = STRETTO_BF16, .op = stretto::average}));
  };
  on(equal_hosts(3, 2), body, {.transport = "hosts+switch"});
  const std::vector<stretto_signature> calls = on_switch.take();
  EXPECT_EQ(calls.size(), 3);
  for (const stretto_signature& call : calls) {
    EXPECT_EQ(call.kind, STRETTO_ALL_REDUCE);
    EXPECT_EQ(call.type, STRETTO_F32);
    EXPECT_EQ(call.op, STRETTO_SUM);
  }
}

TEST(Switch, IsGivenAReductionThatWouldChangeBitsOnlyInAnyOrder) {
  on(equal_hosts(2, 3), [](Communicator& comm) { EXPECT_TRUE(passes(comm, {.count = 100})); },
     {.transport = "hosts+switch"});
  EXPECT_TRUE(on_switch.take().empty());
  const auto body = [](Communicator& comm) {
    std::vector values(100, static_cast<float>(comm.rank()));
    comm.all_reduce(values, stretto::average);
    EXPECT_EQ(values, std::vector(100, 2.5F));
  };
  on(equal_hosts(2, 3), body, {.transport = "hosts+switch", .order = stretto::Order::any});
  EXPECT_EQ(on_switch.take().size(), 2);
}

TEST(Switch, GivesThePromisedBitsOnAnyPlacement) {
  std::uint64_t seed = 0;
  for (const Hosts& hosts :
       {equal_hosts(5, 2), blocks_of({2, 1}), blocks_of({4, 2}), {0, 1, 1, 0, 2}}) {
    on(hosts, random_calls(++seed, 64, 3000), {.transport = "hosts+switch"});
    EXPECT_FALSE(on_switch.take().empty());
  }
  // This one knows only the public header, and declines all but all_reduce.
  on(equal_hosts(3, 2), random_calls(++seed, 64, 3000), {.transport = "hosts+quads"});
}

TEST(Switch, OfTableVersionOneIsNotOpened) {
  on(equal_hosts(2, 2), random_calls(1, 8, 100), {.transport = "hosts+old-switch"});
}

TEST(Switch, AMismatchBetweenHostsShowsTheCallersTypes) {
  const auto body = [](Communicator& comm) {
    EXPECT_TRUE(fails_with(ErrorCode::mismatch, {"type is f16 on rank 0 but bf16 on rank 2"}, [&] {
      comm.rank() < 2 ? comm.all_reduce(std::array<stretto::f16, 4>{}, sum)
                      : comm.all_reduce(std::array<stretto::bf16, 4>{}, sum);
    }));
  };
  on(equal_hosts(2, 2), body, {.transport = "hosts+switch"});
}

}  // namespace
}  // namespace test
