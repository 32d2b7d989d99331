#include "transports/shared/team/rounds.hpp"

#include <numeric>

#include "tests/model/support.hpp"

namespace model {
namespace {

/// Ranks that are threads, so that a revocation waits for as long as it takes.
class LivingRanks : public SharedMemory {
 public:
  [[nodiscard]] bool exposes_everything() const override { return true; }
  [[nodiscard]] bool is_alive(int /*index*/) const override { return true; }

  // Rounds use none of these.
  [[nodiscard]] const std::vector<int>& islands() const override { std::abort(); }
  [[nodiscard]] std::byte* control() const override { std::abort(); }
  SharedRange allocate(std::size_t) override { std::abort(); }
  SharedRange allocate_spare(std::size_t) override { std::abort(); }
  void release(Address, std::size_t) noexcept override { std::abort(); }
  void discard(Address, std::size_t) noexcept override { std::abort(); }
  [[nodiscard]] Address locate(const void*, std::size_t) const override { std::abort(); }
  std::byte* map(Address, std::size_t) override { std::abort(); }
  void stop_reuse() override { std::abort(); }
};

class TeamScenario : public Scenario {
 public:
  explicit TeamScenario(int size)
      : control_(make_control(size)), block_{{}, {size, size > MemberTree::largest_flat_team}} {
    block_.range = {1, allocate(block_.shape.bytes())};
  }

  void run(int thread) final {
    std::vector<int> indices(block_.shape.members);
    std::iota(indices.begin(), indices.end(), 0);
    const MemberTree tree{std::vector<RankPlace>(indices.size())};
    Rounds rounds(block_, control_, thread, indices, block_.shape.has_branches ? &tree : nullptr);
    act(rounds);
  }

 protected:
  virtual void act(Rounds& rounds) = 0;

  Control control_;
  BlockView block_;
  LivingRanks ranks_;
};

/// Calls of one round each, which go round the ring of slots more than twice. They come in runs of
/// one kind, so that a giver gets as far ahead as it may.
class Calls : public TeamScenario {
 public:
  enum class Twist { none, sleepers, other_call, extra_call, weak_flags };

  Calls(int size, Twist twist) : TeamScenario(size), twist_(twist), odd_member_(choose(size)) {
    while (calls_.size() < length) {
      const stretto_signature call = random_call();
      calls_.resize(std::min(length, calls_.size() + 1 + choose(2 * slots_per_seat)), call);
    }
    for (std::size_t index = 0; index < length; ++index) calls_[index].call = index + 1;
    odd_calls_ = calls_;
    if (twist == Twist::other_call) change_a_call();
    if (twist == Twist::extra_call) {
      odd_calls_.push_back(call_of(STRETTO_BCAST, odd_member_));
      odd_calls_.back().call = first_odd_call_ = length + 1;
    }
    for (int member = 0; member < size && twist == Twist::weak_flags; ++member) {
      for (const Slot& slot : block_.seat(member).slots) weaken_stores(&slot.flag);
    }
  }

  void conclude() override {
    require(was_mismatch_found_ == (first_odd_call_ != no_call),
            "a mismatch is found if there is one");
  }

 private:
  static constexpr std::size_t length = 2 * slots_per_seat + 3;
  static constexpr std::uint32_t no_call = UINT32_MAX;
  /// Stands for a call before which the members show notes.
  static constexpr stretto_kind with_notes = STRETTO_ALL_TO_ALL;

  static stretto_signature call_of(stretto_kind kind, int root) {
    stretto_signature call{};
    call.kind = kind;
    call.root = root;
    return call;
  }
  static std::uint64_t data_of(int member, std::uint32_t call) { return 1000 * member + call; }

  [[nodiscard]] stretto_signature random_call() const {
    constexpr std::array kinds{STRETTO_BCAST, STRETTO_GATHER, STRETTO_ALL_GATHER, with_notes};
    return call_of(kinds[choose(twist_ == Twist::other_call ? 3 : 4)],
                   choose(block_.shape.members));
  }

  void change_a_call() {
    stretto_signature& odd = odd_calls_[choose(length)];
    first_odd_call_ = odd.call;
    odd = random_call();
    odd.call = first_odd_call_;
    if (are_equal(odd, calls_[odd.call - 1])) ++odd.count;
  }

  void act(Rounds& rounds) override {
    stretto_report report{};
    stretto_result result = STRETTO_DONE;
    for (const stretto_signature& call : rounds.rank() == odd_member_ ? odd_calls_ : calls_) {
      if (result == STRETTO_DONE) result = make_call(rounds, call, report);
    }
    if (result == STRETTO_DONE) result = rounds.leave(report);
    if (result != STRETTO_DIFFERS) return;
    was_mismatch_found_ = true;
    require((rounds.rank() == odd_member_) != (report.peer == odd_member_),
            "the report names a member that disagrees");
    require(std::max(report.ours.call, report.theirs.call) == first_odd_call_ &&
                !are_equal(report.ours, report.theirs),
            "the report gives the first call that differs");
    rounds.revoke(ranks_);
  }

  template <class Step>
  stretto_result finish(const Rounds& rounds, Step step) {
    stretto_result result = STRETTO_STALLED;
    const auto is_done = [&] { return (result = step()) != STRETTO_STALLED; };
    if (twist_ == Twist::sleepers) sleep_until(control_, rounds.rank(), is_done);
    while (result == STRETTO_STALLED && !is_done()) pause();
    return result;
  }

  void exchange_notes(Rounds& rounds, const stretto_signature& call, stretto_report& report) {
    const std::uint64_t note = data_of(rounds.rank(), call.call);
    std::vector<const void*> notes(rounds.size());
    rounds.show_note(call, &note, sizeof note);
    require(finish(rounds, [&] { return rounds.await_notes(notes, report); }) == STRETTO_DONE,
            "members that all show notes meet");
    for (int member = 0; member < rounds.size(); ++member)
      require(word_at(notes[member], 0) == data_of(member, call.call), "a note is this call's");
  }

  /// Nothing comes down the tree, so a member may be a call ahead of its parent.
  stretto_result sum_upwards(Rounds& rounds, const stretto_signature& call,
                             stretto_report& report) {
    const auto gather = [&] {
      std::uint64_t sum = call.call;
      for (const int child : rounds.children())
        sum += word_at(rounds.branch(child).up.data.data(), 0);
      std::memcpy(rounds.branch(rounds.rank()).up.data.data(), &sum, sizeof sum);
    };
    rounds.post(call, true);
    const stretto_result result =
        finish(rounds, [&] { return rounds.await_way_up(call.root, report, gather); });
    if (result == STRETTO_DONE && rounds.rank() == call.root) {
      require(
          word_at(rounds.branch(0).up.data.data(), 0) == std::uint64_t{call.call} * rounds.size(),
          "the root's bulletin holds this round's sum");
    }
    return result;
  }

  stretto_result make_call(Rounds& rounds, const stretto_signature& call, stretto_report& report) {
    const stretto_result room = finish(rounds, [&] { return rounds.make_room(report); });
    if (room != STRETTO_DONE) return room;
    if (call.kind == with_notes) exchange_notes(rounds, call, report);
    if (call.kind == STRETTO_GATHER && block_.shape.has_branches)
      return sum_upwards(rounds, call, report);
    const bool all_wait = call.kind != STRETTO_BCAST && call.kind != STRETTO_GATHER;
    const std::uint64_t data = data_of(rounds.rank(), call.call);
    std::memcpy(rounds.next_slot().payload.data(), &data, sizeof data);
    rounds.post(call, all_wait);
    if (!all_wait && (call.kind == STRETTO_BCAST) == (call.root == rounds.rank()))
      return STRETTO_DONE;

    const int first = call.kind == STRETTO_BCAST ? call.root : 0;
    const int end = call.kind == STRETTO_BCAST ? first + 1 : rounds.size();
    const stretto_result posts = finish(rounds, [&] {
      return all_wait ? rounds.await_all(report) : rounds.await_givers(first, end, report);
    });
    for (int giver = first; giver < end && posts == STRETTO_DONE; ++giver) {
      if (giver == rounds.rank()) continue;
      require(call.call < first_odd_call_ || (giver != odd_member_ && rounds.rank() != odd_member_),
              "no data is taken from a member that disagrees");
      require(word_at(rounds.slot(giver).payload.data(), 0) == data_of(giver, call.call),
              "a slot holds this round's data");
    }
    return posts;
  }

  Twist twist_;
  int odd_member_;
  std::vector<stretto_signature> calls_;
  std::vector<stretto_signature> odd_calls_;
  std::uint32_t first_odd_call_ = no_call;
  bool was_mismatch_found_ = false;
};

/// The others write to member 0's buffer while they may. It revokes, and takes the buffer back.
class Revocation : public TeamScenario {
 public:
  Revocation(int size, bool is_weakened)
      : TeamScenario(size), buffer_(reinterpret_cast<std::uint64_t*>(allocate(8 * size))) {
    if (is_weakened) weaken_stores(&block_.seat(1).accessing);
  }

 private:
  void act(Rounds& rounds) override {
    if (rounds.rank() != 0) {
      while (const Rounds::Access access{rounds}) ++buffer_[rounds.rank()];
      return;
    }
    for (int steps = choose(12); steps > 0; --steps) pause();
    require(rounds.revoke(ranks_), "a revocation waits everyone out");
    for (int member = 0; member < rounds.size(); ++member) buffer_[member] = 0;
  }

  std::uint64_t* buffer_;
};

/// A pair trades slots, and the largest team uses the tree.
void expect_no_fault(Calls::Twist twist, Ordering ordering = Ordering::as_written) {
  static_assert(most_threads > MemberTree::largest_flat_team);
  for (const int size : {2, 3, most_threads}) {
    const Search search{size, size == most_threads ? 10 : 1000, ordering,
                        ordering != Ordering::sequential};
    EXPECT_TRUE(is_none(find_fault_in<Calls>(search, size, twist))) << size << " members";
  }
}

TEST(RoundsModel, NoSlotIsReadEarlyOrOverwrittenInUse) { expect_no_fault(Calls::Twist::none); }
TEST(RoundsModel, ACallThatDiffersIsFoundAndNamed) { expect_no_fault(Calls::Twist::other_call); }
TEST(RoundsModel, TheLastToLeaveFindsAnExtraCall) { expect_no_fault(Calls::Twist::extra_call); }

// No nap ends by itself, so only a store that is seen late may excuse a missed sleeper.
TEST(RoundsModel, PostsWakeEveryoneWhoWaitsForThem) {
  expect_no_fault(Calls::Twist::sleepers, Ordering::sequential);
}

TEST(RoundsModel, NoAccessOutlastsARevocation) {
  EXPECT_TRUE(is_none(find_fault_in<Revocation>({3, 5000}, 3, false)));
}

TEST(RoundsModel, CatchesAPlantedWeakOrdering) {
  for (const int size : {2, 3})
    EXPECT_TRUE(
        is_a("DATA RACE", find_fault_in<Calls>({size, 100}, size, Calls::Twist::weak_flags)));
  EXPECT_TRUE(is_a("DATA RACE", find_fault_in<Revocation>({2, 100}, 2, true)));
}

}  // namespace
}  // namespace model
