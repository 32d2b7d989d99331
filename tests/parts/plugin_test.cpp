// What version 2 of the table gives a transport that knows only the public header.
#include <cstring>

#include "tests/support/ranks.hpp"
#include "tests/support/reference.hpp"
#include "tests/support/variable.hpp"

namespace test {
namespace {

/// All-reduces bf16 twice, since the second call finds its plan cached.
void expect_promised_bits(Communicator& comm, stretto::Operator op) {
  constexpr std::size_t count = 3001;
  for (int call = 0; call < 2; ++call) {
    std::vector<Bytes> operands(comm.size());
    for (int rank = 0; rank < comm.size(); ++rank)
      operands[rank] = random_elements(STRETTO_BF16, count, 10 * call + rank);
    std::vector<stretto::bf16> data(count);
    std::memcpy(data.data(), operands[comm.rank()].data(), count * sizeof data[0]);
    comm.all_reduce(data, op);
    EXPECT_TRUE(std::ranges::equal(std::as_bytes(std::span(data)),
                                   reference_reduce(STRETTO_BF16, op, operands)))
        << "operator " << op.code << " on " << comm.size() << " ranks";
  }
}

TEST(Plugin, RunsTheAlgorithmThatIsNamedWithThePromisedBits) {
  for (const char* name : {"at_once", "subtrees"}) {
    const Variable algorithm("STRETTO_ALGORITHM", name);
    const auto body = [&](Communicator& comm) {
      for (const stretto::Operator op : operators_for(STRETTO_BF16)) {
        expect_promised_bits(comm, op);
        EXPECT_EQ(comm.last_algorithm(), name);
      }
    };
    on_sizes({3, 4}, body, {.transport = "quads"});
  }
}

TEST(Plugin, ItsAlgorithmsAreChoicesOnlyWithIt) {
  const auto start = [](const char* transport, const char* algorithm) {
    return [=] {
      on_ranks(2, [](Communicator&) {}, {.transport = transport, .algorithm = algorithm});
    };
  };
  EXPECT_TRUE(fails_with(ErrorCode::invalid_argument, {"'subtree'", "at_once, subtrees"},
                         start("quads", "subtree")));
  EXPECT_TRUE(
      fails_with(ErrorCode::invalid_argument, {"'subtrees'"}, start("threads", "subtrees")));
}

TEST(Plugin, WhatItDoesNotPrepareGoesToASchedule) {
  const auto body = [](Communicator& comm) {
    expect_promised_bits(comm, stretto::sum);
    EXPECT_NE(comm.last_algorithm(), "subtrees");
    EXPECT_NE(comm.last_algorithm(), "unprepared");
  };
  on_ranks(2, body, {.transport = "quads", .algorithm = "subtrees"});
}

TEST(Plugin, EntriesBeyondTheSizeOfItsTableAreIgnored) {
  const auto body = [](Communicator& comm) {
    expect_promised_bits(comm, stretto::sum);
    EXPECT_EQ(comm.last_algorithm(), "unprepared");
  };
  on_ranks(3, body, {.transport = "short", .algorithm = "subtrees"});
}

TEST(Plugin, ItsIslandsAreHosts) {
  const auto body = [](Communicator& comm) {
    EXPECT_EQ(comm.transport(), "quads+quads");
    expect_promised_bits(comm, stretto::average);
    Communicator island = comm.split(comm.rank() / 4).value();
    EXPECT_EQ(island.transport(), "quads");
    expect_promised_bits(island, stretto::average);
    EXPECT_EQ(island.last_algorithm(), "at_once");
  };
  on_ranks(6, body, {.transport = "quads+quads"});
  EXPECT_TRUE(fails_with(ErrorCode::unavailable, {"ranks 0 and 4 cannot share memory"},
                         [&] { on_ranks(6, body, {.transport = "quads"}); }));
}

}  // namespace
}  // namespace test
