// Seeded sequences of checked collectives on overlapping communicators, with delays, and with one
// fault in each: a mismatch, an abort or a kill. Survivors shrink and go on.
//
// CHAOS_FAULTS, CHAOS_CALLS (before each fault) and CHAOS_SEED make it longer or different.
#include <array>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <optional>
#include <thread>

#include "tests/support/processes.hpp"
#include "tests/support/trial.hpp"

namespace test {
namespace {

/// The last fault of a job is a kill.
constexpr std::uint64_t faults_per_job = 4;

std::uint64_t setting(const char* name, std::uint64_t fallback) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::stoull(value) : fallback;
}

class Episode {
 public:
  Episode(const Job& job, Communicator& world, std::uint64_t seed)
      : job_(job),
        world_(world),
        seed_(seed),
        victim_(static_cast<int>(mix(seed) % world.size())) {}

  /// Leaves `world` shrunk to the survivors.
  void run(std::uint64_t calls, bool kills) {
    const int size = world_.size();
    // The victim is in all three, and its neighbours in two.
    std::array<std::optional<Communicator>, 3> parts;
    try {
      parts = {world_.duplicate(), world_.split(world_.rank() == (victim_ + 1) % size ? -1 : 0),
               world_.split(world_.rank() == (victim_ + 2) % size ? -1 : 0, -world_.rank())};
      const auto call = [&](std::uint64_t step) {
        const std::uint64_t seed = mix(seed_ << 24U | step);
        if (mix(seed + world_.rank()) % 64 == 0)
          std::this_thread::sleep_for(std::chrono::microseconds(seed % 500));
        if (auto& part = parts[seed % 3]) {
          EXPECT_TRUE(
              passes(*part, random_trial(seed, part->size(), seed % 64 == 0 ? 100000 : 300)));
        }
      };
      for (std::uint64_t step = 0; step < calls; ++step) call(step);
      has_fault_begun_ = true;  // the victim may leave the barrier before this rank does
      world_.barrier();
      if (kills) {
        if (world_.rank() == victim_)
          job_.strike_self(SIGKILL, std::chrono::microseconds(seed_ % 3000));
        for (std::uint64_t step = calls;; ++step) call(step);
      }
      if (auto& part = parts[seed_ % 3]) misbehave(*part);
      world_.barrier();
      ADD_FAILURE() << "the fault went unnoticed; seed " << seed_;
    } catch (const stretto::Error& error) {
      EXPECT_TRUE(has_fault_begun_ && error.code() != ErrorCode::timeout &&
                  error.code() != ErrorCode::system)
          << error.what() << "; seed " << seed_;
      for (auto& part : parts) {
        if (part) part->abort();
      }
    }
    world_ = world_.shrink();
    EXPECT_EQ(world_.size(), size - (kills ? 1 : 0)) << "seed " << seed_;
    EXPECT_TRUE(passes(world_, {.count = 20000, .seed = seed_}));
  }

 private:
  void misbehave(Communicator& part) const {
    Trial trial = random_trial(mix(seed_ + 1), part.size(), 100000);
    if (world_.rank() == victim_) {
      const std::uint64_t fault = mix(seed_ + 2) % 4;
      if (fault == 0) {
        part.abort();
      } else if (fault == 1 && trial.kind < STRETTO_SCATTER_V) {
        trial.count =
            mix(seed_) % 2 == 0 ? trial.count + 1 : 90 * (trial.count % 1000 + 1000) + 20000;
      } else if (fault == 2 && has_root(trial.kind)) {
        trial.root = (trial.root + 1) % part.size();
      } else {
        part.barrier();
      }
    }
    EXPECT_TRUE(passes(part, trial));
    part.barrier();
  }

  const Job& job_;
  Communicator& world_;
  std::uint64_t seed_;
  int victim_;
  bool has_fault_begun_ = false;
};

TEST(Chaos, NoHangNoWrongResultNoLeak) {
  const std::uint64_t jobs = setting("CHAOS_FAULTS", 40) / faults_per_job;
  const std::uint64_t calls = setting("CHAOS_CALLS", 200);
  const std::uint64_t first = setting("CHAOS_SEED", 0);
  for (std::uint64_t index = first; index < first + jobs && !HasFailure(); ++index) {
    Job job(3 + static_cast<int>(index % 3));
    job.run_raw(
        [&](int rank) {
          // A transport or a GPU runtime may keep descriptors of its own from its first use on.
          stretto::run_threads(1,
                               [](Communicator& comm) { EXPECT_TRUE(passes(comm, {.count = 1})); });
          const std::size_t descriptors = open_descriptors();
          {
            Communicator world(job.bootstrap(rank),
                               {.algorithm = index % 4 == 3 ? "schedule" : "auto"});
            for (std::uint64_t fault = 1; fault <= faults_per_job; ++fault) {
              Episode(job, world, mix(index * faults_per_job + fault) >> 24U)
                  .run(calls, fault == faults_per_job);
            }
          }
          EXPECT_EQ(open_descriptors(), descriptors);
          EXPECT_EQ(shared_bytes(), 0U);
        },
        1);
    EXPECT_FALSE(HasFailure()) << "in the job with CHAOS_SEED=" << index;
  }
  std::cout << jobs * faults_per_job << " faults, after " << jobs * faults_per_job * calls
            << " calls\n";
}

}  // namespace
}  // namespace test
