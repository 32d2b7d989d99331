#include "transports/shared/team/duties.hpp"

#include <algorithm>
#include <bit>
#include <climits>
#include <tuple>

namespace stretto::detail {
namespace {

/// A *side* is one of the host's widest parts that the team spans: a socket, or else a node or a
/// cache. Returns a bit for each member's side. Sides past the last bit share it.
std::vector<std::uint64_t> sides_of(const MemberTree& tree) {
  const int widest = tree.distance(tree.root(), tree.member_at(tree.size() - 1));
  std::vector<std::uint64_t> sides(tree.size(), 1);
  for (int position = 1; position < tree.size(); ++position) {
    const int before = tree.member_at(position - 1);
    const int member = tree.member_at(position);
    const bool is_new = widest != 0 && tree.distance(before, member) == widest;
    sides[member] = is_new && sides[before] >> 63U == 0 ? sides[before] << 1U : sides[before];
  }
  return sides;
}

/// Sides are chosen by Fitch's method, which gives a tree the fewest edges between unlike nodes.
/// A combination is known by where its right operand starts.
class DutyPlanner {
 public:
  DutyPlanner(const MemberTree& tree, int rank, bool is_promised, Duties& duties)
      : tree_(tree),
        order_(tree, is_promised),
        rank_(rank),
        duties_(duties),
        sides_(sides_of(tree)),
        best_sides_(tree.size()),
        stages_(tree.size(), PipeStage::feeding + 1) {}

  void plan() {
    find_best_sides(0, tree_.size());
    duties_.last = assign(0, tree_.size(), 0);
    set_reader(duties_.last, {duties_.last.member, PipeStage::spreading});
    duties_.most_stages = std::ranges::max(stages_);
  }

 private:
  std::uint64_t find_best_sides(int begin, int end) {
    if (end - begin == 1) return sides_[order_.member_at(begin)];
    const int middle = order_.split(begin, end);
    const std::uint64_t left = find_best_sides(begin, middle);
    const std::uint64_t right = find_best_sides(middle, end);
    return best_sides_[middle] = (left & right) != 0 ? left & right : left | right;
  }

  /// Returns the stage that gives the value of these members.
  PipeStage assign(int begin, int end, std::uint64_t readers_side) {
    if (end - begin == 1) return {order_.member_at(begin), PipeStage::feeding};
    const int middle = order_.split(begin, end);
    const std::uint64_t best = best_sides_[middle];
    const std::uint64_t side = (best & readers_side) != 0 ? readers_side : std::bit_floor(best);
    const PipeStage left = assign(begin, middle, side);
    const PipeStage right = assign(middle, end, side);

    // The least busy of those members on that side, and then the nearest to the operands.
    std::tuple choice(INT_MAX, 0, 0);
    for (int index = begin; index < end; ++index) {
      const int member = order_.member_at(index);
      if (sides_[member] != side) continue;
      const int distance =
          tree_.distance(member, left.member) + tree_.distance(member, right.member);
      choice = std::min(choice, std::tuple(stages_[member], distance, member));
    }
    const int owner = std::get<2>(choice);
    const PipeStage stage{owner, stages_[owner]++};
    const std::array sources{connect(left, stage), connect(right, stage)};
    if (owner == rank_) duties_.own.push_back({stage.number, sources, {}});
    return stage;
  }

  /// A member reads its own input where it lies, and feeds it only to others.
  std::optional<PipeStage> connect(PipeStage source, PipeStage reader) {
    if (!source.combines() && source.member == reader.member) return std::nullopt;
    if (!source.combines() && source.member == rank_)
      duties_.own.push_back({PipeStage::feeding, {}, {}});
    set_reader(source, reader);
    return source;
  }

  void set_reader(PipeStage source, PipeStage reader) {
    if (source.member != rank_) return;
    std::ranges::find(duties_.own, source.number, &Duties::Duty::number)->reader = reader;
  }

  const MemberTree& tree_;
  Bracketing order_;
  int rank_;
  Duties& duties_;
  std::vector<std::uint64_t> sides_;       // by member
  std::vector<std::uint64_t> best_sides_;  // by combination
  std::vector<int> stages_;                // by member: how many it has so far
};

}  // namespace

Duties::Duties(const MemberTree& tree, int rank, bool is_promised) {
  DutyPlanner(tree, rank, is_promised, *this).plan();
}

}  // namespace stretto::detail
