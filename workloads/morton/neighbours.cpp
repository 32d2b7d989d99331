// Radius queries. A query walks the top tree where it is, and goes to the ranks that hold points of
// each branch that its sphere cuts. They count their own points, and send the counts back.
#include <oneapi/tbb/parallel_for.h>

#include <map>
#include <numeric>

#include "workloads/morton/phases.hpp"

namespace morton {
namespace {

/// Queries that a rank has under way at once, which bounds the memory.
constexpr std::size_t batch_size = std::size_t{1} << 15;

/// A leaf with this many points on a rank is searched for equal ones.
constexpr std::size_t crowd_size = 64;

enum class Overlap { nothing, part, all };

/// Rounding is monotonic, so what holds for a box's corners holds for the points within.
struct Sphere {
  double centre[3];
  double radius_squared;

  [[nodiscard]] bool holds(std::span<const double, 3> position) const {
    double sum = 0;
    for (int axis = 0; axis < 3; ++axis) sum += square(position[axis] - centre[axis]);
    return sum <= radius_squared;
  }

  [[nodiscard]] Overlap overlap(const Box& box) const {
    double nearest = 0;
    double farthest = 0;
    for (int axis = 0; axis < 3; ++axis) {
      const double below = box.low[axis] - centre[axis];
      const double above = centre[axis] - box.high[axis];
      nearest += square(std::max(std::max(below, above), 0.0));
      farthest += square(std::min(below, above));
    }
    if (nearest > radius_squared) return Overlap::nothing;
    return farthest <= radius_squared ? Overlap::all : Overlap::part;
  }

  static double square(double value) { return value * value; }
};

/// A node, or a leaf if `first` is `last`.
struct Subtree {
  Index root;
  Index first;
  Index last;
};

/// Calls `enter` with each subtree, and descends where it returns true.
template <class Enter>
void walk(std::span<const Node> nodes, Index first_node, Subtree top, const Enter& enter) {
  std::array<Subtree, highest_level + 1> stack;
  std::size_t depth = 0;
  stack[depth++] = top;
  while (depth != 0) {
    const Subtree at = stack[--depth];
    if (!enter(at) || at.first == at.last) continue;
    const Node& node = nodes[at.root - first_node];
    stack[depth++] = {node.right(), node.right(), at.last};
    stack[depth++] = {node.left, at.first, node.left};
  }
}

/// The number of points at each position.
using Tally = std::map<std::array<double, 3>, Index>;

struct Question {
  double centre[3];
  std::uint32_t branch;
  /// Within the asking rank's batch.
  std::uint32_t query;
};

class Searcher {
 public:
  Searcher(const Context& context, const Tree& tree, double radius)
      : tree_(tree),
        rank_(context.rank()),
        radius_squared_(radius * radius),
        points_(tree.points.host()),
        starts_(tree.index_map.host().first(tree.leaves.size)),
        nodes_(tree.nodes.host()) {
    for (int rank = 0; rank <= context.size(); ++rank) {
      shares_.push_back(share_start(tree.positions.total, rank, context.size()));
    }
    for (const Point& point : points_.first(start_of(0))) head_.add(point);
    tally_crowd(0, start_of(0));
    for (std::size_t leaf = 0; leaf < starts_.size(); ++leaf) {
      tally_crowd(start_of(leaf), start_of(leaf + 1));
    }
  }

  /// Counts the points of the top tree's nodes that lie within the sphere, and asks about the rest.
  Index route(const Point& query, std::uint32_t number,
              std::vector<std::vector<Question>>& questions) const {
    const auto& [x, y, z] = query.position;
    const Sphere sphere{{x, y, z}, radius_squared_};
    const TopTree& top = tree_.top;
    Index count = 0;
    walk(top.nodes, 0, {0, 0, top.nodes.size()}, [&](const Subtree& at) {
      const bool is_branch = at.first == at.last;
      const Moments& moments = is_branch ? top.branches[at.root].moments : top.moments[at.root];
      const Overlap overlap = sphere.overlap(moments.box);
      if (overlap == Overlap::all) count += moments.count;
      if (overlap == Overlap::part && is_branch) {
        const Index end = top.branches[at.root].first_position + moments.count;
        for (int rank = top.owners[at.root]; shares_[rank] < end; ++rank) {
          questions[rank].push_back({{x, y, z}, static_cast<std::uint32_t>(at.root), number});
        }
      }
      return overlap == Overlap::part;
    });
    return count;
  }

  [[nodiscard]] Index answer(const Question& question) const {
    const auto& [x, y, z] = question.centre;
    const Sphere sphere{{x, y, z}, radius_squared_};
    if (tree_.top.owners[question.branch] != rank_) {
      return count_among(sphere, sphere.overlap(head_), 0, start_of(0));
    }
    const Branch& branch = tree_.top.branches[question.branch];
    const Index base = tree_.leaves.first;
    Index count = 0;
    walk(nodes_, base, {branch.root, branch.first_leaf, branch.last_leaf}, [&](const Subtree& at) {
      const bool is_leaf = at.first == at.last;
      const auto& moments = is_leaf ? tree_.leaf_moments : tree_.node_moments;
      const Overlap overlap = sphere.overlap(moments.data()[at.root - base].box);
      if (overlap == Overlap::nothing) return false;
      if (overlap == Overlap::part && !is_leaf) return true;
      count +=
          count_among(sphere, overlap, start_of(at.first - base), start_of(at.last - base + 1));
      return false;
    });
    return count;
  }

 private:
  /// Among this rank's points.
  [[nodiscard]] std::size_t start_of(std::size_t leaf) const {
    return leaf < starts_.size() ? starts_[leaf] - tree_.positions.first : points_.size();
  }

  /// Gives up on points that are mostly distinct, for which a tally would only take memory.
  void tally_crowd(std::size_t begin, std::size_t end) {
    if (end - begin < crowd_size) return;
    Tally tally;
    for (std::size_t i = begin; i < end; ++i) {
      ++tally[std::to_array(points_[i].position)];
      if (tally.size() > (end - begin) / 8) return;
    }
    crowds_[begin] = std::move(tally);
  }

  /// Within one leaf, unless the overlap is whole.
  [[nodiscard]] Index count_among(const Sphere& sphere, Overlap overlap, std::size_t begin,
                                  std::size_t end) const {
    if (overlap != Overlap::part) return overlap == Overlap::all ? end - begin : 0;
    Index count = 0;
    const auto crowd = end - begin < crowd_size ? crowds_.end() : crowds_.find(begin);
    if (crowd == crowds_.end()) {
      for (std::size_t i = begin; i < end; ++i) count += sphere.holds(points_[i].position) ? 1 : 0;
    } else {
      for (const auto& [position, many] : crowd->second) count += sphere.holds(position) ? many : 0;
    }
    return count;
  }

  const Tree& tree_;
  int rank_;
  double radius_squared_;
  std::span<const Point> points_;
  std::span<const Index> starts_;
  std::span<const Node> nodes_;
  /// Where each rank's positions start.
  std::vector<Index> shares_;
  /// Round the points here that end a lower rank's leaf.
  Box head_;
  /// Of leaves with many equal points, by their first point here.
  std::map<std::size_t, Tally> crowds_;
};

void count_batch(Context& context, const Searcher& searcher, std::span<const Point> queries,
                 Index* counts) {
  std::vector<std::vector<Question>> by_rank(context.size());
  for (std::uint32_t i = 0; i < queries.size(); ++i) {
    counts[i] = searcher.route(queries[i], i, by_rank);
  }
  std::vector<Question> asked;
  std::vector<std::size_t> sent;
  for (const auto& questions : by_rank) {
    asked.insert(asked.end(), questions.begin(), questions.end());
    sent.push_back(questions.size());
  }

  std::vector<std::size_t> received(sent.size());
  std::vector<Question> questions;
  context.communicate([&](auto& comm) {
    comm.all_to_all(sent, received);
    questions.resize(std::reduce(received.begin(), received.end()));
    comm.all_to_all_v(asked, {sent}, questions, {received});
  });
  std::vector<Index> answers(questions.size());
  tbb::parallel_for(std::size_t{0}, questions.size(),
                    [&](std::size_t i) { answers[i] = searcher.answer(questions[i]); });
  std::vector<Index> replies(asked.size());
  context.communicate([&](auto& comm) { comm.all_to_all_v(answers, {received}, replies, {sent}); });
  for (std::size_t i = 0; i < asked.size(); ++i) counts[asked[i].query] += replies[i];
}

void check_queries(const Tree& tree, std::span<const Point> queries, double radius, int rank) {
  if (!tree.settings.box) refuse("a tree of codes alone has no points to count");
  if (tree.points.is_on_gpu()) refuse("the tree is on a GPU: download it first");
  if (!is_usable(radius) || radius < 0) refuse("the radius {} is not from 0 to 1e100", radius);
  for (const Point& query : queries) {
    if (std::ranges::all_of(query.position, is_usable)) continue;
    refuse("query {} of rank {} has a coordinate that is not {}", &query - queries.data(), rank,
           usable_range);
  }
}

}  // namespace

Array<Index> count_neighbours(Context& context, const Tree& tree, std::span<const Point> queries,
                              double radius) {
  const Context::Timer timer(context, "neighbours");
  context.together([&] { check_queries(tree, queries, radius, context.rank()); });
  const Searcher searcher(context, tree, radius);
  auto counts = host_array<Index>(queries.size());
  const std::size_t most = std::ranges::max(context.all_gather(queries.size()));
  for (std::size_t done = 0; done < most; done += batch_size) {
    context.on_progress("neighbours", static_cast<double>(done) / static_cast<double>(most));
    const std::size_t begin = std::min(done, queries.size());
    const std::size_t size = std::min(batch_size, queries.size() - begin);
    count_batch(context, searcher, queries.subspan(begin, size), counts.data() + begin);
  }
  return counts;
}

}  // namespace morton
