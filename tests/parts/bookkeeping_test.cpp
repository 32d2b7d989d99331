// Small types that only keep accounts, each against a plain model.
#include <gtest/gtest.h>

#include <deque>

#include "collectives/health/call_history.hpp"
#include "collectives/membership/membership.hpp"
#include "collectives/network/allowance.hpp"
#include "collectives/network/spinning.hpp"
#include "collectives/network/yielding.hpp"
#include "support/pieces.hpp"
#include "tests/parts/dice.hpp"
#include "tests/support/ranks.hpp"
#include "transports/shm/layout.hpp"

namespace stretto::detail {
namespace {

using namespace std::chrono_literals;

/// Peers and ranks differ, so that one cannot pass for the other.
std::vector<Member> members_of(int size) {
  std::vector<Member> members(size);
  for (int rank = 0; rank < size; ++rank) members[rank] = {100 - rank, 7U * rank};
  return members;
}

TEST(Membership, SplitOrdersEachColourByKeyAndThenByRank) {
  test::Dice dice;
  for (int trial = 0; trial < 300; ++trial) {
    const int size = 1 + dice.below(20);
    const int own = dice.below(size);
    const std::vector<Member> members = members_of(size);
    std::vector<Membership::Wish> wishes(size);
    for (int rank = 0; rank < size; ++rank)
      wishes[rank] = {dice.below(3), dice.below(5) - 2, rank, members[rank]};
    std::vector<int> expected;
    for (int key = -2; key <= 2; ++key) {
      for (const Membership::Wish& wish : wishes) {
        if (wish.key == key && wish.color == wishes[own].color)
          expected.push_back(wish.member.peer);
      }
    }
    const Membership part = Membership(members, own, trial % 2 == 0).split(wishes, {});
    ASSERT_EQ(part.peers(), expected);
    ASSERT_EQ(part[part.rank()].group, members[own].group);
    ASSERT_EQ(part.is_majority(), trial % 2 == 0);
  }
}

TEST(Membership, IsAMajorityOnlyIfEveryShrinkKeptMoreThanHalf) {
  const std::vector<Member> all = members_of(6);
  const auto from = [&](int first) { return std::vector(all.begin() + first, all.end()); };
  const Membership whole(all, 4, true);
  EXPECT_EQ(whole.shrink(from(2)).rank(), 2);
  EXPECT_TRUE(whole.shrink(from(2)).is_majority());
  EXPECT_TRUE(whole.shrink(from(2)).shrink(from(3)).is_majority());
  EXPECT_FALSE(whole.shrink(from(3)).is_majority());
  EXPECT_FALSE(whole.shrink(from(3)).shrink(from(4)).is_majority());
}

TEST(Membership, KnowsStrangersOnceItKnowsItsMembers) {
  const Membership members(members_of(3), 0, true);
  EXPECT_FALSE(members.is_stranger(2, 98));
  EXPECT_TRUE(members.is_stranger(2, 99));
  EXPECT_TRUE(members.is_stranger(3, 97));
  EXPECT_FALSE(Membership().is_stranger(3, 97));
}

TEST(Allowance, GrantsWhatIsPromisedAndBoundsWhatIsStored) {
  EXPECT_EQ(Allowance::bytes_for(2), 4 * mib);
  EXPECT_EQ(Allowance::bytes_for(1000), 512 * kib);
  test::Dice dice;
  const std::size_t promised = Allowance::bytes_for(1000);
  for (const int longest : {100, 20'000}) {
    Allowance sender(1000);
    Allowance receiver(1000);
    std::deque<std::size_t> unreceived;
    std::size_t stored = 0;
    for (int turn = 0; turn < 20; ++turn) {
      std::size_t bytes = 0;
      while (sender.charge(1, bytes = dice.below(longest))) {
        unreceived.push_back(bytes);
        stored += std::max<std::size_t>(bytes, 64);
        ASSERT_LE(stored, promised + promised / 4);
      }
      ASSERT_GT(stored + std::max<std::size_t>(bytes, 64), promised);
      ASSERT_TRUE(sender.charge(2, promised)) << "each peer has an allowance of its own";
      sender.refund(2, promised);
      for (int left = dice.below(static_cast<int>(unreceived.size())); left >= 0; --left) {
        sender.add_credit(1, receiver.note_received(0, unreceived.front()));
        stored -= std::max<std::size_t>(unreceived.front(), 64);
        unreceived.pop_front();
      }
    }
  }
}

/// A thread that yields whenever it may, on a clock of its own.
struct Yielder {
  /// Returns how long it then may not.
  Clock::duration yield(Clock::duration takes) {
    yielding.note_yield(now, now + takes);
    const Clock::time_point end = now += takes;
    while (!yielding.is_allowed(now)) now += 1ms;
    return now - end;
  }

  Yielding yielding;
  Clock::time_point now{1h};
};

TEST(Yielding, GoesOnWhileYieldsAreQuick) {
  Yielder thread;
  for (int yields = 0; yields < 1000; ++yields) ASSERT_EQ(thread.yield(100us), 0ms);
}

TEST(Yielding, PausesForLongerWhileYieldsAreSlowAndThenForgets) {
  Yielder thread;
  for (const auto pause : {3ms, 12ms, 48ms, 192ms, 768ms, 1000ms, 1000ms})
    EXPECT_EQ(thread.yield(3ms), pause);
  thread.now += 2s;
  EXPECT_EQ(thread.yield(3ms), 3ms);
}

TEST(Spinning, BecomesRareWhileItIsInVainAndComesBackWhenItPays) {
  Spinning spinning;
  int tries = 0;
  for (int stall = 0; stall < 164; ++stall) {
    if (!spinning.is_worth_a_try()) continue;
    ++tries;
    spinning.note_spin(false);
  }
  EXPECT_EQ(tries, 4 + 10);
  spinning.note_spin(true);
  EXPECT_TRUE(spinning.is_worth_a_try());
}

stretto_signature record_next(CallHistory& history, std::uint64_t count) {
  stretto_signature signature{};
  signature.count = count;
  signature.call = history.next();
  history.record(signature);
  return signature;
}

TEST(CallHistory, RemembersRecentCallsAndNeverGivesAnother) {
  for (const std::uint32_t start : {0U, 0x7fffff80U, first_start_up_call - 100}) {
    CallHistory history;
    history.restart_after(start);
    std::vector<stretto_signature> made;
    for (std::size_t count = 0; count < 200; ++count) {
      made.push_back(record_next(history, count));
      const std::uint32_t last = made.back().call;
      ASSERT_TRUE(last != 0 && last < first_start_up_call);
      ASSERT_FALSE(history.find(history.next()));
      for (const stretto_signature& old : made) {
        const auto found = history.find(old.call);
        ASSERT_TRUE(!found || are_equal(found->signature, old));
        // The wrap skips the numbers of the start-up, and the calls before it are then forgotten.
        ASSERT_EQ(found.has_value(), count - old.count < 63 && old.call <= last);
        ASSERT_EQ(CallHistory::is_before(old.call, last), old.count < count);
      }
    }
  }
}

TEST(CallHistory, StampsDifferFromTheFirstCallThatDoes) {
  CallHistory ours;
  CallHistory theirs;
  for (int call = 1; call < 300; ++call) {
    record_next(ours, 5);
    record_next(theirs, call == 10 ? 6 : 5);
    ASSERT_EQ(ours.stamp() == theirs.stamp(), call < 10);
    ASSERT_EQ(CallHistory::call_of(ours.stamp()), static_cast<std::uint32_t>(call));
  }
}

TEST(Pieces, CoverEachElementOnce) {
  for (const std::size_t unit : {std::size_t{1}, (std::size_t{1} << 32) + 1}) {
    for (std::size_t count = 0; count < 40 * unit; count += unit) {
      for (std::size_t longest = unit; longest < 45 * unit; longest += unit) {
        const Pieces pieces(count, longest);
        std::size_t index = 0;
        for (std::size_t done = 0; done < count || index == 0; done += longest, ++index) {
          ASSERT_EQ(pieces[index].first, done);
          ASSERT_EQ(pieces[index].end(), std::min(done + longest, count));
        }
        ASSERT_EQ(pieces.size(), index);
        ASSERT_EQ(pieces[index].count, 0U);
      }
    }
  }
  EXPECT_EQ(Pieces(3, 0).size(), 3U);
}

TEST(Layout, KeepsWithinOrdinaryLimits) {
  EXPECT_EQ(Layout(8, {}).files(), 1U);
  test::Dice dice;
  const auto limit = [&](std::uint64_t least) {
    return dice.below(4) == 0 ? UINT64_MAX : (least + dice.below(1000)) << dice.below(12);
  };
  for (int trial = 0; trial < 2000; ++trial) {
    const std::size_t ranks = 1 + dice.below(128);
    const Limits limits{limit(100 * mib), limit(1024 * mib), limit(64)};
    const Layout layout(ranks, limits);
    ASSERT_LE(layout.file_bytes(), limits.file);
    ASSERT_LE(layout.files(), Layout::most_files);
    ASSERT_GE(layout.files() * layout.file_bytes(), layout.bytes());
    ASSERT_GE(layout.heap_of(0), Control::bytes_for(ranks));
    ASSERT_EQ(layout.heap_of(ranks - 1) + layout.heap_bytes(), layout.bytes());
    ASSERT_GE(layout.heap_bytes(), 16 * mib);
    if (layout.heap_bytes() == 16 * mib) continue;
    ASSERT_LE(layout.bytes(), limits.addresses / 4);
    ASSERT_LE(layout.files(), limits.descriptors / 16);
  }
}

TEST(Layout, CutsARangeWhereFilesEnd) {
  using Part = std::array<std::uint64_t, 4>;
  std::vector<Part> parts;
  Layout(2, {.file = 5 * mib}).for_each_part(7 * mib, 6 * mib, [&](auto... numbers) {
    parts.push_back({numbers...});
  });
  const std::vector<Part> expected{
      {1, 3 * mib, mib, 0}, {2, 0, 4 * mib, mib}, {3, 0, mib, 5 * mib}};
  EXPECT_EQ(parts, expected);
}

TEST(Layout, NamesTheFileLimitThatWouldDo) {
  for (const std::uint64_t file : {std::size_t{0}, kib, 4 * mib - 1}) {
    EXPECT_TRUE(test::fails_with(ErrorCode::unavailable, {"`ulimit -f`", "files of 4 MiB"},
                                 [&] { return Layout(8, {.file = file}); }));
  }
  EXPECT_NO_THROW(Layout(8, {.file = 4 * mib}));
}

}  // namespace
}  // namespace stretto::detail
