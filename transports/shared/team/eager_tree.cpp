#include "transports/shared/team/eager_tree.hpp"

namespace stretto::detail {
namespace {

/// Past this, the arithmetic is better spread over all members than left to the heads.
constexpr std::size_t longest_value_in_bulletin = 4 * kib;

std::size_t bytes_of_value(const Pattern& pattern) {
  return pattern.input_units() * pattern.widest_unit();
}

std::size_t bytes_going_down(const Pattern& pattern) {
  return pattern.combines_all() ? pattern.input_bytes()
                                : pattern.bytes(pattern.count()) * pattern.size();
}

}  // namespace

/// Two values are combined by the lowest member that both pass on their way up.
class EagerTree::Planner {
 public:
  Planner(const MemberTree& tree, int rank, bool is_promised)
      : tree_(tree), order_(tree, is_promised), rank_(rank), values_going_up_(tree.size()) {}

  Programme plan() && {
    evaluate(0, tree_.size(), 0);
    programme_.most_values_going_up = std::ranges::max(values_going_up_);
    return std::move(programme_);
  }

 private:
  // A right operand is kept one place deeper in the scratch, so that it spares the left one.
  Value evaluate(int begin, int end, int depth) {
    if (end - begin == 1) return {Value::input, false, order_.member_at(begin), 0};
    const int middle = order_.split(begin, end);
    const Value left = evaluate(begin, middle, depth);
    const Value right = evaluate(middle, end, depth + 1);
    const int head = tree_.common_head(left.member, right.member);
    const Value result = end - begin == tree_.size() ? Value{Value::going_down, false, head, 0}
                                                     : Value{Value::scratch, true, head, depth};
    const Step step{result, carry(left, head), carry(right, head)};
    if (head == rank_) {
      programme_.steps.push_back(step);
      programme_.scratch_values = std::max(programme_.scratch_values, depth + 1);
    }
    return result;
  }

  /// Returns where `head` finds it.
  Value carry(Value value, int head) {
    for (int member = value.member; member != head; member = tree_.parent(member)) {
      const Value passed{Value::going_up, value.is_partial, member, values_going_up_[member]++};
      if (member == rank_) programme_.steps.push_back({passed, value, std::nullopt});
      value = passed;
    }
    return value;
  }

  const MemberTree& tree_;
  Bracketing order_;
  int rank_;
  std::vector<int> values_going_up_;  // by member
  Programme programme_;
};

EagerTree::EagerTree(const MemberTree& tree, Rounds& rounds, std::span<const void*> sources,
                     bool may_regroup)
    : tree_(tree), rounds_(rounds), sources_(sources) {
  programmes_.push_back(Planner(tree, rounds.rank(), true).plan());
  if (may_regroup) programmes_.push_back(Planner(tree, rounds.rank(), false).plan());
}

bool EagerTree::fits(const Pattern& pattern) const {
  if (pattern.is_variable()) return false;
  if (pattern.combines_all()) {
    const std::size_t bytes = bytes_of_value(pattern);
    return pattern.can_reduce_in_steps() && bytes <= longest_value_in_bulletin &&
           bytes * programme_for(pattern).most_values_going_up <= bulletin_bytes;
  }
  const bool gathers = pattern.is_scan() || (pattern.collects() && !pattern.is_personal());
  return gathers && bytes_going_down(pattern) <= bulletin_bytes;
}

void EagerTree::reduce_family(const Pattern& pattern) {
  const Programme& programme = programme_for(pattern);
  const std::size_t stride = bytes_of_value(pattern);
  std::byte* scratch = scratch_.reserve(programme.scratch_values * stride);
  const auto target = [&](const Value& value) {
    if (value.store == Value::scratch) return scratch + value.index * stride;
    Branch& branch = rounds_.branch(value.member);
    return (value.store == Value::going_up ? branch.up : branch.down).data.data() +
           value.index * stride;
  };
  const auto source = [&](const Value& value) {
    return StepOperand{value.store == Value::input ? pattern.input() : target(value),
                       value.is_partial};
  };
  for (const Step& step : programme.steps) {
    const StepOperand left = source(step.left);
    if (step.right) {
      pattern.combine(left, source(*step.right), target(step.target), step.target.is_partial,
                      pattern.input_units());
    } else {
      copy_data(target(step.target), left.data, left.is_partial ? stride : pattern.input_bytes());
    }
  }
}

void EagerTree::gather_family(const Pattern& pattern) const {
  const int rank = pattern.rank();
  const std::size_t bytes = pattern.bytes(pattern.count());
  Branch& own = rounds_.branch(rank);
  std::byte* blocks = (rank == tree_.root() ? own.down : own.up).data.data();
  copy_data(blocks, pattern.input(), bytes);
  for (const int child : rounds_.children()) {
    copy_data(blocks + (tree_.position(child) - tree_.position(rank)) * bytes,
              rounds_.branch(child).up.data.data(), tree_.family_size(child) * bytes);
  }
}

void EagerTree::pass_down(const Pattern& pattern) const {
  const int rank = pattern.rank();
  if (rounds_.children().empty()) return;
  copy_data(rounds_.branch(rank).down.data.data(),
            rounds_.branch(tree_.parent(rank)).down.data.data(), bytes_going_down(pattern));
}

void EagerTree::take(const Pattern& pattern) const {
  const int rank = pattern.rank();
  const int source = pattern.only_root_takes() ? tree_.root() : tree_.parent(rank);
  const std::byte* data = rounds_.branch(source).down.data.data();
  if (pattern.combines_all())
    return pattern.copy(pattern.output(), data + pattern.input_offset(rank), pattern.count());
  const std::size_t bytes = pattern.bytes(pattern.count());
  pattern.take({0, pattern.count()}, sources_, false,
               [&](int giver) { return data + tree_.position(giver) * bytes; });
}

stretto_result EagerTree::advance(const Pattern& pattern, stretto_report& report) {
  if (!has_posted_) {
    if (const stretto_result room = rounds_.make_room(report); room != STRETTO_DONE) return room;
    rounds_.post(pattern.signature(), true);
    has_posted_ = true;
  }
  const auto gather = [&] {
    pattern.combines_all() ? reduce_family(pattern) : gather_family(pattern);
  };
  const stretto_result result =
      pattern.only_root_takes() ? rounds_.await_way_up(pattern.root(), report, gather)
                                : rounds_.await_tree(report, gather, [&] { pass_down(pattern); });
  if (result == STRETTO_DONE && pattern.takes(pattern.rank())) take(pattern);
  return result;
}

}  // namespace stretto::detail
