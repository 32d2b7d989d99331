#include <array>
#include <numeric>

#include "tests/support/trial.hpp"

namespace test {
namespace {

using Counts = std::vector<std::size_t>;
using stretto::sum;

/// Only rank 0 misuses the communicator, so it must stay usable with nothing sent or written.
void expect_refusals(const std::function<void(Communicator&, std::span<int>)>& misuse) {
  on_ranks(3, [&](Communicator& comm) {
    std::vector<int> memory(64);
    std::iota(memory.begin(), memory.end(), 0);
    const std::vector<int> original = memory;
    if (comm.rank() == 0) misuse(comm, memory);
    EXPECT_EQ(memory, original);
    EXPECT_TRUE(passes(comm, {}));
  });
}

#define EXPECT_REFUSED(call, ...) \
  EXPECT_TRUE(fails_with(ErrorCode::invalid_argument, {__VA_ARGS__}, [&] { (void)(call); }))

TEST(Arguments, BadRootsPeersAndTags) {
  expect_refusals([](Communicator& comm, std::span<int> all) {
    const auto one = all.first(1);
    const auto three = all.last(3);
    EXPECT_REFUSED(comm.bcast(one, 3), "bcast", "root 3", "0..2");
    EXPECT_REFUSED(comm.scatter(three, one, -1), "root -1");
    EXPECT_REFUSED(comm.async().gather(one, three, 7), "root 7");
    EXPECT_REFUSED(comm.reduce(one, one, sum, 3), "root 3");
    EXPECT_REFUSED(comm.send(one, 3), "send", "peer 3");
    EXPECT_REFUSED(comm.send(one, stretto::any_source), "peer -1");
    EXPECT_REFUSED(comm.send(one, 1, stretto::any_tag), "tag -1");
    EXPECT_REFUSED(comm.recv(one, -2), "recv", "peer -2");
    EXPECT_REFUSED(comm.recv(one, 1, -2), "tag -2");
    EXPECT_REFUSED(comm.send_recv(one, 4, three, 1), "destination 4");
    EXPECT_REFUSED(comm.send_recv(one, 1, three, 4), "source 4");
    EXPECT_REFUSED(comm.probe(3), "probe", "peer 3");
    EXPECT_REFUSED(comm.stream_put(one, 1, 247), "stream id");
    EXPECT_REFUSED(comm.pull(one, -1), "stream id");
    EXPECT_REFUSED(comm.reduce(stretto::FromStream<int>{-1, 1}, one, sum, 0), "stream id");
  });
}

TEST(Arguments, BadLengths) {
  expect_refusals([](Communicator& comm, std::span<int> all) {
    const auto two = all.first(2);
    const auto five = all.last(5);
    EXPECT_REFUSED(comm.all_reduce(two, five, sum), "out has 5", "needs 2");
    EXPECT_REFUSED(comm.reduce(two, five, sum, 0), "out has 5");
    EXPECT_REFUSED(comm.scan(two, five, sum), "out has 5");
    EXPECT_REFUSED(comm.scatter(five, two, 0), "in has 5", "3 blocks of 2");
    EXPECT_REFUSED(comm.reduce_scatter(five, two, sum), "in has 5");
    EXPECT_REFUSED(comm.gather(two, five, 0), "out has 5", "needs 6");
    EXPECT_REFUSED(comm.all_gather(two, five), "out has 5");
    EXPECT_REFUSED(comm.all_to_all(five, five), "in has 5", "3 equal blocks");
    EXPECT_REFUSED(comm.copy(two, five), "out has 5", "in has 2");
    EXPECT_REFUSED(comm.combine(two, five, two, sum), "right has 5");
    EXPECT_REFUSED(comm.bcast(std::span(static_cast<int*>(nullptr), 2), 0), "null");
    EXPECT_REFUSED(comm.allocate<double>(SIZE_MAX / 4), "count");
  });
}

TEST(Arguments, BadBlocks) {
  expect_refusals([](Communicator& comm, std::span<int> all) {
    const auto two = all.first(2);
    const auto six = all.last(6);
    EXPECT_REFUSED(comm.gather_v(two, six, {Counts{2, 2}}, 0), "out_blocks has 2 counts",
                   "3 ranks");
    EXPECT_REFUSED(comm.gather_v(two, six, {Counts{2, 2, 3}}, 0), "rank 2", "out has 6");
    EXPECT_REFUSED(comm.scatter_v(six, {Counts{2, 1, 1}, Counts{0, SIZE_MAX, 0}}, two, 0),
                   "in_blocks");
    EXPECT_REFUSED(comm.all_gather_v(two, six, {Counts{2, 2, 2}, Counts{0, 1, 4}}), "overlap");
    EXPECT_REFUSED(comm.all_gather_v(two, six, {Counts{1, 2, 2}}), "own block");
  });
}

TEST(Arguments, PartialOverlap) {
  expect_refusals([](Communicator& comm, std::span<int> all) {
    EXPECT_REFUSED(comm.all_reduce(all.first(4), all.subspan(3, 4), sum), "overlap");
    EXPECT_REFUSED(comm.all_reduce(all.subspan(1, 4), all.first(4), sum), "overlap");
    EXPECT_REFUSED(comm.all_gather(all.subspan(2, 2), all.first(6)), "overlap");
    EXPECT_REFUSED(comm.reduce_scatter(all.first(6), all.subspan(2, 2), sum), "overlap");
    EXPECT_REFUSED(comm.all_to_all(all.first(3), all.subspan(1, 3)), "overlap");
    EXPECT_REFUSED(comm.gather_v(all.subspan(1, 2), all.first(6), {Counts{2, 2, 2}}, 0), "overlap");
    EXPECT_REFUSED(comm.send_recv(all.first(2), 1, all.first(2), 1), "overlap");
    EXPECT_REFUSED(comm.copy(all.first(2), all.subspan(1, 2)), "overlap");
    EXPECT_REFUSED(comm.combine(all.last(2), all.first(2), all.subspan(1, 2), sum), "right",
                   "overlap");
  });
}

TEST(Arguments, OperatorsThatDoNotApply) {
  expect_refusals([](Communicator& comm, std::span<int> all) {
    std::array floats{1.0F};
    EXPECT_REFUSED(comm.all_reduce(floats, stretto::bit_xor), "op bit_xor", "f32");
    EXPECT_REFUSED(comm.all_reduce(all, stretto::scaled_sum(2)), "op scaled_sum", "i32");
    EXPECT_REFUSED(comm.all_reduce(all, stretto::Operator{}), "op none");
    EXPECT_REFUSED(comm.scan(floats, floats, stretto::average), "average");
    EXPECT_REFUSED(comm.compressed<stretto::f16>().bcast(all, 0), "only f32");
  });
}

template <class In, class Out, class Op>
concept Reducible =
    requires(Communicator comm, In in, Out out, Op op) { comm.all_reduce(in, out, op); };

static_assert(Reducible<std::span<const int>, std::vector<int>, stretto::Operator>);
static_assert(!Reducible<std::vector<int>, std::vector<float>, stretto::Operator>);
static_assert(!Reducible<std::vector<int>, std::span<const int>, stretto::Operator>);
static_assert(!Reducible<std::vector<Triple>, std::vector<Triple>, stretto::Operator>);
static_assert(!Reducible<std::vector<std::string>, std::vector<std::string>, std::plus<>>);
static_assert(!Reducible<std::vector<bool>, std::vector<bool>, stretto::Operator>);

}  // namespace
}  // namespace test
