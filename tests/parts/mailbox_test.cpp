#include "collectives/messages/mailbox.hpp"

#include <gtest/gtest.h>

#include <deque>

#include "tests/parts/dice.hpp"

namespace stretto::detail {
namespace {

/// A Mailbox beside two plain lists that are searched from their fronts.
class MailboxTest : public testing::Test {
 protected:
  void arrive(int source, int tag) {
    KeptArrival& arrival = arrivals_.emplace_back();
    arrival.envelope.source = source;
    arrival.envelope.tag = tag;
    Transfer* expected = take_first(posted_, [&](Transfer* one) { return takes(*one, arrival); });
    ASSERT_EQ(box_.take_receive(arrival), expected);
    if (expected != nullptr) return;
    box_.keep(&arrival);
    kept_.push_back(&arrival);
  }

  void receive(int source, int tag) {
    Transfer& transfer = receives_.emplace_back(nullptr, source, tag, nullptr, 0);
    KeptArrival* expected =
        take_first(kept_, [&](KeptArrival* one) { return takes(transfer, *one); });
    ASSERT_EQ(box_.find(source, tag), expected);
    if (expected != nullptr) return box_.remove(expected);
    box_.post(transfer);
    posted_.push_back(&transfer);
  }

  void withdraw_one() {
    if (posted_.empty()) return;
    const auto chosen = posted_.begin() + dice_.below(static_cast<int>(posted_.size()));
    box_.withdraw(**chosen);
    posted_.erase(chosen);
  }

  test::Dice dice_;
  std::size_t deepest_match_ = 0;

 private:
  static bool takes(const Transfer& receive, const Arrival& arrival) {
    return (receive.peer < 0 || receive.peer == arrival.envelope.source) &&
           (receive.tag < 0 || receive.tag == arrival.envelope.tag);
  }

  template <class T, class Predicate>
  T* take_first(std::vector<T*>& items, Predicate matches) {
    const auto found = std::ranges::find_if(items, matches);
    if (found == items.end()) return nullptr;
    deepest_match_ = std::max<std::size_t>(deepest_match_, found - items.begin());
    T* item = *found;
    items.erase(found);
    return item;
  }

  std::deque<KeptArrival> arrivals_;
  std::deque<Transfer> receives_;
  std::vector<KeptArrival*> kept_;
  std::vector<Transfer*> posted_;
  Mailbox box_;
};

TEST_F(MailboxTest, MatchesTheEarliestWithAndWithoutItsIndex) {
  for (int burst = 0; burst < 60; ++burst) {
    const int tags = 1 + dice_.below(burst < 20 ? 3 : 60);
    const int wildcard_odds = 2 + dice_.below(20);
    const auto or_any = [&](int value) { return dice_.below(wildcard_odds) == 0 ? -1 : value; };
    for (int left = dice_.below(burst < 10 ? 20 : 300); left > 0; --left) {
      const int source = dice_.below(3);
      const int tag = dice_.below(tags);
      if (dice_.below(40) == 0) withdraw_one();
      const bool is_arrival = (burst % 2 == 0) != (dice_.below(10) == 0);
      is_arrival ? arrive(source, tag) : receive(or_any(source), or_any(tag));
      ASSERT_FALSE(HasFatalFailure()) << "in burst " << burst;
    }
  }
  EXPECT_GT(deepest_match_, 100U) << "no search was long enough to need the index";
}

}  // namespace
}  // namespace stretto::detail
