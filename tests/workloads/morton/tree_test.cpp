#include <gtest/gtest.h>

#include <array>

#include "tests/workloads/morton/inputs.hpp"
#include "workloads/morton/baseline.hpp"
#include "workloads/morton/morton.hpp"

namespace morton::test {
namespace {

/// Every rank's parts, joined.
struct Whole {
  Settings settings;
  baseline::Tree tree;
  std::vector<Index> order;
  std::vector<Point> points;
  std::vector<Moments> leaf_moments;
  std::vector<Moments> node_moments;
};

template <class T>
void append(std::vector<T>& whole, const Array<T>& part) {
  whole.insert(whole.end(), part.host().begin(), part.host().end());
}

template <class T>
bool have_same_bytes(const std::vector<T>& a, const std::vector<T>& b) {
  return std::ranges::equal(std::as_bytes(std::span(a)), std::as_bytes(std::span(b)));
}

template <class T>
std::span<const T> part_of(const std::vector<T>& whole, const std::vector<std::size_t>& cuts,
                           int rank) {
  return std::span(whole).subspan(cuts[rank], cuts[rank + 1] - cuts[rank]);
}

void expect_tree(const Whole& whole, const std::vector<Code>& codes) {
  const baseline::Tree expected = baseline::build(codes, whole.settings.level);
  EXPECT_EQ(whole.tree.codes, expected.codes);
  EXPECT_EQ(whole.order, stable_order(codes));
  EXPECT_EQ(whole.tree.index_map, expected.index_map);
  EXPECT_EQ(whole.tree.leaf_codes, expected.leaf_codes);
  EXPECT_EQ(whole.tree.left, expected.left);
  EXPECT_EQ(whole.tree.range_end, expected.range_end);
}

void expect_moments(const Moments& found, const Whole& whole, Index first_leaf, Index last_leaf) {
  const auto& map = whole.tree.index_map;
  const Moments expected = plain_moments(whole.points, map[first_leaf], map[last_leaf + 1]);
  EXPECT_TRUE(have_same_bytes<Moments>({found}, {expected})) << first_leaf << " to " << last_leaf;
}

template <class Work>
void expect_refusal(const std::string& cause, const Work& work) {
  try {
    work();
    ADD_FAILURE() << "nothing was thrown for: " << cause;
  } catch (const workloads::SharedError& error) {
    EXPECT_NE(std::string(error.what()).find(cause), std::string::npos) << error.what();
  }
}

/// The parameter says whether to use a GPU.
class Morton : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    if (GetParam() && stretto::devices().empty()) GTEST_SKIP() << "there is no GPU";
  }

  static void on_ranks(int ranks, const std::function<void(Context&)>& body,
                       bool on_gpu = GetParam()) {
    stretto::run_threads(ranks, [&](stretto::Communicator& comm) {
      Context context(comm, on_gpu ? std::optional(0) : std::nullopt);
      body(context);
    });
  }

  template <class T>
  Whole build_whole(const std::vector<T>& input, int ranks, const Settings& settings,
                    bool on_gpu = GetParam()) {
    const auto cuts = random_cuts(random_, input.size(), ranks);
    std::vector<Tree> trees(ranks);
    const auto build_part = [&](Context& context) {
      Tree& tree = trees[context.rank()];
      tree = build(context, context.copy(part_of(input, cuts, context.rank())), settings);
      EXPECT_EQ(tree.nodes.is_on_gpu(), on_gpu);
      download(context, tree);
    };
    on_ranks(ranks, build_part, on_gpu);
    Whole whole;
    for (const Tree& tree : trees) {
      EXPECT_LE(tree.codes.size() - input.size() / ranks, 1U) << "the shares are not even";
      whole.settings = tree.settings;
      append(whole.tree.codes, tree.codes);
      append(whole.tree.index_map, tree.index_map);
      append(whole.tree.leaf_codes, tree.leaf_codes);
      append(whole.order, tree.order);
      append(whole.points, tree.points);
      append(whole.leaf_moments, tree.leaf_moments);
      append(whole.node_moments, tree.node_moments);
      for (const Node& node : tree.nodes.host()) {
        whole.tree.left.push_back(node.left);
        whole.tree.range_end.push_back(node.range_end);
      }
    }
    return whole;
  }

  template <class T>
  void check_reduction(int shape, int ranks) {
    const Settings settings = random_settings();
    const auto codes = random_codes(random_, random_size(), shape, 8 * sizeof(T));
    const baseline::Tree expected = baseline::build(codes, settings.level);
    const std::vector<T> sorted(expected.codes.begin(), expected.codes.end());
    const auto cuts = random_cuts(random_, codes.size(), ranks);
    on_ranks(ranks, [&](Context& context) {
      const auto check = [&](const auto& buffer) {
        Reduction reduction = reduce(context, buffer, settings.level);
        const Array<T> leaf_codes = context.download(remap(context, buffer, reduction));
        const auto map = context.download(std::move(reduction.index_map));
        const Part leaves = reduction.leaves;
        ASSERT_EQ(leaves.total, expected.leaf_codes.size());
        const std::size_t entries = leaves.size + (context.rank() + 1 == ranks ? 2 : 0);
        EXPECT_TRUE(std::ranges::equal(
            map.host(), std::span(expected.index_map).subspan(leaves.first, entries)));
        EXPECT_TRUE(std::ranges::equal(
            leaf_codes.host(), std::span(expected.leaf_codes).subspan(leaves.first, leaves.size)));
      };
      const auto mine = part_of(sorted, cuts, context.rank());
      if (!context.is_on_gpu()) return check(mine);
      stretto::DeviceBuffer<T> buffer(mine.size());
      context.communicate([&](auto& comm) { comm.copy(mine, buffer); });
      check(buffer);
    });
  }

  Settings random_settings() {
    return {.bits = random_() % 2 == 0 ? 32 : 64,
            .level = random_() % 16 == 0 ? highest_level : static_cast<int>(random_() % 7)};
  }

  std::size_t random_size(std::size_t most = 1000) {
    return 1 + random_() % (1 + random_() % most);
  }

  Random random_{1};
};

INSTANTIATE_TEST_SUITE_P(On, Morton, testing::Bool(),
                         [](const auto& info) { return info.param ? "gpu" : "cpu"; });

TEST_P(Morton, BuildsATreeThatWasWorkedOutByHand) {
  // The starts' gaps are 63, 61, 63, 62 and 60, so a round removes the starts of 1 and 5.
  const Whole whole = build_whole<Code>({5, 0, 8, 4, 4, 6, 1}, 3, {.level = 1});
  EXPECT_EQ(whole.order, (std::vector<Index>{1, 6, 3, 4, 0, 5, 2}));
  EXPECT_EQ(whole.tree.index_map, (std::vector<Index>{0, 2, 5, 6, 7, 0}));
  EXPECT_EQ(whole.tree.leaf_codes, (std::vector<Code>{0, 4, 6, 8}));
  EXPECT_EQ(whole.tree.left, (std::vector<Index>{2, 1, 0}));
  EXPECT_EQ(whole.tree.range_end, (std::vector<Index>{3, 2, 0}));
}

TEST_P(Morton, GivesTheBaselinesTreeOnAnyRanks) {
  for (int trial = 0; trial < 16 * code_shapes && !HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    const Settings settings = random_settings();
    const auto codes = random_codes(random_, random_size(), trial % code_shapes, settings.bits);
    expect_tree(build_whole(codes, 1 + trial % 16, settings), codes);
  }
}

TEST_P(Morton, SortsMoreThanTheCacheHolds) {
  for (int shape = 0; shape < code_shapes; ++shape) {
    SCOPED_TRACE(shape);
    const Settings settings{.bits = shape % 2 == 0 ? 64 : 32};
    const auto codes = random_codes(random_, 300'000, shape, settings.bits);
    const Whole alone = build_whole(codes, 1, settings);
    ASSERT_EQ(alone.order.size(), codes.size());
    for (std::size_t i = 0; i < codes.size(); ++i) {
      ASSERT_EQ(alone.tree.codes[i], codes.at(alone.order[i]));
      if (i == 0) continue;
      ASSERT_LT(std::pair(alone.tree.codes[i - 1], alone.order[i - 1]),
                std::pair(alone.tree.codes[i], alone.order[i]));
    }
    EXPECT_EQ(alone.tree.index_map, baseline::index_map(alone.tree.codes, settings.level));
    const Whole spread = build_whole(codes, 3, settings);
    EXPECT_EQ(spread.order, alone.order);
    EXPECT_EQ(spread.tree.left, alone.tree.left);
  }
}

TEST_P(Morton, ReducesAndRemapsTheCallersBuffers) {
  for (int trial = 0; trial < 4 * code_shapes && !HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    check_reduction<std::uint32_t>(trial % code_shapes, 1 + trial % 9);
    check_reduction<std::uint64_t>(trial % code_shapes, 1 + trial % 16);
  }
}

TEST_P(Morton, EncodesPointsAndSumsThemUpTheTree) {
  for (int trial = 0; trial < 8 * point_shapes && !HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    Settings settings = random_settings();
    if (trial % 3 == 0) settings.box = {{-7.3, -1, 0.1}, {5.2, 9, 0.7}};
    const auto points = random_points(random_, random_size(6000), trial % point_shapes, true);
    const Whole whole = build_whole(points, 1 + trial % 16, settings);
    std::vector<Code> codes;
    std::vector<Point> sorted;
    for (std::size_t i = 0; i < points.size(); ++i) {
      codes.push_back(plain_code(points[i], *whole.settings.box, settings.bits));
      sorted.push_back(points[whole.order[i]]);
    }
    expect_tree(whole, codes);
    ASSERT_TRUE(have_same_bytes(whole.points, sorted));
    for (Index i = 0; i < whole.tree.leaf_codes.size(); ++i) {
      expect_moments(whole.leaf_moments.at(i), whole, i, i);
      if (i == whole.tree.left.size()) break;
      const auto [first, last] = std::minmax(i, whole.tree.range_end[i]);
      expect_moments(whole.node_moments.at(i), whole, first, last);
    }
  }
}

TEST_P(Morton, RoundsSumsAsOneRankDoesOnTheCpu) {
  for (int shape = 0; shape < point_shapes; ++shape) {
    const Settings settings{.level = std::array{3, 0, 11, 2, 12}[shape]};
    const auto points = random_points(random_, 20'000, shape, false);
    const Whole alone = build_whole(points, 1, settings, false);
    for (int ranks = 1; ranks <= 16; ++ranks) {
      SCOPED_TRACE(testing::Message() << "shape " << shape << " on " << ranks);
      const Whole whole = build_whole(points, ranks, settings);
      ASSERT_TRUE(have_same_bytes(whole.leaf_moments, alone.leaf_moments));
      ASSERT_TRUE(have_same_bytes(whole.node_moments, alone.node_moments));
    }
  }
}

TEST_P(Morton, CountsNeighboursAsBruteForceDoes) {
  for (int trial = 0; trial < 8 * point_shapes && !HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    const int ranks = 1 + trial % 16;
    const Settings settings = random_settings();
    // On the lattice of exact points, many lie on a sphere's very surface.
    const auto points = random_points(random_, random_size(), trial % point_shapes, trial % 2 == 0);
    auto queries = random_points(random_, 50, 0, true);
    queries.insert(queries.end(), points.begin(), points.end());
    const auto cuts = random_cuts(random_, points.size(), ranks);
    const auto query_cuts = random_cuts(random_, queries.size(), ranks);
    on_ranks(ranks, [&](Context& context) {
      Tree tree = build(context, context.copy(part_of(points, cuts, context.rank())), settings);
      download(context, tree);
      const auto mine = part_of(queries, query_cuts, context.rank());
      for (const double radius : {0.0, 0x1p-22, 1.25, 5.0, 100.0}) {
        std::vector<Index> expected;
        for (const Point& query : mine)
          expected.push_back(brute_force_count(points, query, radius));
        EXPECT_TRUE(
            std::ranges::equal(count_neighbours(context, tree, mine, radius).host(), expected))
            << "within " << radius;
      }
    });
  }
}

// Anything quadratic would take hours.
TEST_P(Morton, TakesAMillionEqualPoints) {
  on_ranks(3, [](Context& context) {
    const std::vector<Point> points(context.rank() == 1 ? 1'000'000 : 0, Point{{1, 2, 3}, 0.5});
    Tree tree = build(context, context.copy(points));
    download(context, tree);
    EXPECT_EQ(tree.leaves.total, 1U);
    EXPECT_EQ(tree.root().mass, 500'000);
    EXPECT_EQ(tree.root().centre(2), 3);
    const auto counts = count_neighbours(context, tree, tree.points.host(), 0);
    EXPECT_EQ(std::ranges::count(counts.host(), 1'000'000U), std::ssize(tree.points));
  });
}

// The outlier shares their leaf, which the spheres then only cut.
TEST_P(Morton, TakesAMillionEqualPointsAndAnOutlier) {
  on_ranks(3, [](Context& context) {
    std::vector<Point> points(context.rank() == 1 ? 1'000'000 : 0, Point{{1, 2, 3}});
    // Half lie elsewhere in the same cell, so that equal points are not neighbours in the order.
    for (std::size_t i = 0; i < points.size(); i += 2) points[i].position[0] += 0x1p-30;
    if (context.rank() == 2) points.push_back({{9, 9, 9}});
    Tree tree = build(context, context.copy(points));
    download(context, tree);
    EXPECT_EQ(tree.leaves.total, 1U);
    const int outliers = context.rank() == 2 ? 1 : 0;
    for (const auto& [radius, count] : {std::pair{0.0, 500'000U}, {1.0, 1'000'000U}}) {
      const auto counts = count_neighbours(context, tree, tree.points.host(), radius);
      EXPECT_EQ(std::ranges::count(counts.host(), count), std::ssize(tree.points) - outliers);
      EXPECT_EQ(std::ranges::count(counts.host(), 1U), outliers);
    }
  });
}

TEST_P(Morton, RefusesBadInputOnAllRanksAndCarriesOn) {
  on_ranks(3, [](Context& context) {
    const std::vector<Point> good(2, Point{{1, 2, 3}});
    auto bad = good;
    if (context.rank() != 0) bad[1].position[2] = std::nan("");
    const std::vector<Code> codes{0, context.rank() == 2 ? Code{1} << 30 : 1};
    const auto build_good = [&](Settings settings) {
      build(context, context.copy(good), settings);
    };
    expect_refusal("point 3, counted from 0", [&] { build(context, context.copy(bad)); });
    expect_refusal("at least one point", [&] { build(context, Array<Point>()); });
    expect_refusal("not 16", [&] { build_good({.bits = 16}); });
    expect_refusal("rank 2 differ", [&] { build_good({.level = context.rank() / 2}); });
    expect_refusal("level -1", [&] { build_good({.level = -1}); });
    expect_refusal("from 2 to 2 in y", [&] { build_good({.box = Box{{0, 2, 0}, {1, 2, 1}}}); });
    expect_refusal("code 5, counted", [&] { build(context, context.copy(codes), {.bits = 32}); });
    expect_refusal("not sorted: code 2,", [&] { reduce(context, context.copy(codes), 1); });
    expect_refusal("no codes", [&] { reduce(context, Array<Code>(), 1); });
    expect_refusal("on a GPU, but", [&] {
      context.is_on_gpu() ? reduce(context, codes, 1)
                          : reduce(context, stretto::DeviceSpan(codes.data(), 2), 1);
    });

    const Tree of_codes = build(context, context.copy(codes));
    expect_refusal("no points", [&] { count_neighbours(context, of_codes, good, 1); });
    Tree tree = build(context, context.copy(good));
    download(context, tree);
    expect_refusal("radius -1", [&] { count_neighbours(context, tree, good, -1); });
    expect_refusal("query 1 of rank 1", [&] { count_neighbours(context, tree, bad, 1); });
    EXPECT_EQ(tree.root().count, 6U);
  });
}

}  // namespace
}  // namespace morton::test
