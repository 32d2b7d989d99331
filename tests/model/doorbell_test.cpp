#include "tests/model/support.hpp"

namespace model {
namespace {

/// Threads pass turns round a circle, and sleep until theirs comes. Two turns are under way.
class Circle : public Scenario {
 public:
  enum class Ring { unfenced, fenced };

  Circle(int threads, int ranks, Ring ring)
      : control_(make_control(ranks)),
        threads_(threads),
        ring_(ring),
        turns_given_(reinterpret_cast<std::atomic<std::uint32_t>*>(allocate(4 * threads))) {}

  void run(int thread) override {
    const bool begins = thread % 2 == 0;
    for (unsigned turn = 1; turn <= 3; ++turn) {
      if (begins) give((thread + 1) % threads_, turn);
      sleep_until(control_, thread % control_.size(),
                  [&] { return turns_given_[thread].load(std::memory_order_acquire) >= turn; });
      if (!begins) give((thread + 1) % threads_, turn);
    }
  }

  void conclude() override {
    unsigned armed = 0;
    for (int rank = 0; rank < control_.size(); ++rank) armed += control_.rank(rank).doorbell.load();
    require(control_.island().sleepers.load() == armed, "the count is that of armed doorbells");
  }

 private:
  void give(int thread, unsigned turn) {
    turns_given_[thread].store(turn, std::memory_order_release);
    if (ring_ == Ring::fenced) full_barrier();
    control_.ring(thread % control_.size());
  }

  Control control_;
  int threads_;
  Ring ring_;
  std::atomic<std::uint32_t>* turns_given_;
};

/// No nap ends by itself, so a ring that is lost is a deadlock.
std::string lost_ring(Circle::Ring ring) {
  return find_fault_in<Circle>({3, 5000, Ordering::updates_are_barriers, false}, 3, 3, ring);
}

TEST(DoorbellModel, CountsSleepersRightEvenIfThreadsShareADoorbell) {
  for (const int ranks : {1, 2, 4})
    EXPECT_TRUE(is_none(find_fault_in<Circle>({4, 2000}, 4, ranks, Circle::Ring::unfenced)));
}

TEST(DoorbellModel, LosesNoRingAfterAFullBarrier) {
  EXPECT_TRUE(is_none(lost_ring(Circle::Ring::fenced)));
}

TEST(DoorbellModel, NeedsNapsToEndIfRingsAreUnfenced) {
  EXPECT_TRUE(is_a("DEADLOCK", lost_ring(Circle::Ring::unfenced)));
}

}  // namespace
}  // namespace model
