// Processes that die, stop or leave, on the transport that STRETTO_TRANSPORT picks. The error's
// code tells detection from a timeout; times are only printed.
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <stretto/stretto.h>
#include <array>
#include <csignal>
#include <iostream>
#include <thread>

#include "tests/support/processes.hpp"
#include "tests/support/trial.hpp"
#include "tests/transports/milestone.hpp"
#include "tests/transports/transcript.hpp"

namespace test {
namespace {

using namespace std::chrono_literals;
using stretto::sum;

void expect_death_of(int rank, const Job& job, const std::function<void()>& calls) {
  EXPECT_TRUE(fails_with(ErrorCode::peer_lost, {"rank " + std::to_string(rank) + " has"}, calls));
  const std::chrono::duration<double, std::milli> delay = job.since_strike();
  std::cout << "noticed after " << delay.count() << " ms\n";
}

[[noreturn]] void sleep_for_ever() {
  while (true) pause();
}

void destroy(Communicator& comm) { const Communicator destroyed = std::move(comm); }

/// Gives a silent rank a few seconds. The result has a generous timeout again.
Communicator shrink_impatiently(Communicator& comm) {
  comm.set_timeout(5s);
  Communicator survivors = comm.shrink();
  survivors.set_timeout(120s);
  return survivors;
}

TEST(Death, InTheMiddleOfALargeAllReduce) {
  for (const bool allocated : {false, true}) {
    Job job(3);
    job.run(
        [&](Communicator& comm) {
          std::vector<float> ordinary(allocated ? 0 : 16 << 20);
          stretto::Buffer<float> shared = comm.allocate<float>(allocated ? 16 << 20 : 0);
          expect_death_of(1, job, [&] {
            comm.barrier();
            if (comm.rank() == 1) job.strike_self(SIGKILL, 137ms);
            while (true) comm.all_reduce(allocated ? std::span(shared) : std::span(ordinary), sum);
          });
        },
        1);
  }
}

TEST(Death, IsSeenByRanksThatAreNotTalkingToIt) {
  for (const bool are_busy : {false, true}) {
    const Milestone started;
    Job job(3);
    job.run(
        [&](Communicator& comm) {
          started.reach_and_await(3);
          if (comm.rank() == 2) {
            job.strike_self(SIGKILL, 300ms);
            sleep_for_ever();
          }
          std::array<int, 1> got{};
          expect_death_of(2, job, [&] {
            while (true)
              comm.send_recv(std::array{1}, 1 - comm.rank(), got, 1 - comm.rank(), 0,
                             are_busy ? 0 : 1);
          });
        },
        1);
  }
}

// The rank stops after its first step, so that both survivors stall in the same call.
TEST(Death, AStoppedRankTimesOutAndIsShrunkAway) {
  const Milestone started;
  const Milestone stopping;
  const Milestone failed;
  Job(3).run(
      [&](Communicator& comm) {
        std::vector<float> values(4 << 20);
        started.reach_and_await(3);
        if (comm.rank() == 1) {
          const stretto::Request request = comm.async().all_reduce(values, sum);
          stopping.reach();
          raise(SIGSTOP);
        }
        stopping.await();
        comm.set_timeout(4s);
        EXPECT_TRUE(fails_with(ErrorCode::timeout, {"(all_reduce)", "rank 1 has not arrived"},
                               [&] { comm.all_reduce(values, sum); }));
        failed.reach_and_await(2);
        Communicator survivors = shrink_impatiently(comm);
        EXPECT_EQ(survivors.size(), 2);
        EXPECT_TRUE(passes(survivors, {.count = 1 << 20}));
      },
      1);
}

TEST(Leaving, FailsThoseWhoNeedTheRankButDeliversWhatItSent) {
  const Milestone started;
  const Milestone left;
  Job(3).run([&](Communicator& comm) {
    Communicator other = comm.duplicate();
    std::vector<int> large(1 << 20);
    started.reach_and_await(3);
    if (comm.rank() == 1) {
      comm.send(std::array{5}, 0);
      destroy(other);
      destroy(comm);
      left.reach();
    } else if (comm.rank() == 0) {
      left.await();
      EXPECT_EQ(comm.recv(large, 1).count, 1U);
      EXPECT_TRUE(
          fails_with(ErrorCode::peer_lost, {"rank 1 has left"}, [&] { comm.recv(large, 1); }));
    } else {
      EXPECT_TRUE(
          fails_with(ErrorCode::peer_lost, {"rank 1 has left"}, [&] { other.send(large, 1); }));
    }
  });
}

TEST(Leaving, DeliversMegabytesToAReceiverThatIsLate) {
  Job(2).run([](Communicator& comm) {
    std::vector<int> values(50000);
    if (comm.rank() == 0) std::this_thread::sleep_for(500ms);
    for (int i = 0; i < 15; ++i) {
      values.back() = comm.rank() * i;
      comm.rank() == 1 ? comm.send(values, 0) : void(comm.recv(values, 1));
      EXPECT_EQ(values.back(), i);
    }
  });
}

TEST(Recovery, ARankThatWasLeftOutCannotDisturbTheSurvivors) {
  const Milestone started;
  const Milestone shrunk;
  const Milestone refused;
  Job(3).run([&](Communicator& comm) {
    started.reach_and_await(3);
    if (comm.rank() == 0) {
      shrunk.await(2);
      comm.set_timeout(1s);
      EXPECT_THROW(comm.shrink().all_reduce(std::array{1}, sum), stretto::Error);
      return refused.reach();
    }
    Communicator survivors = shrink_impatiently(comm);
    shrunk.reach();
    EXPECT_EQ(survivors.size(), 2);
    std::array is_over{0};
    for (std::uint64_t call = 0; is_over[0] == 0; ++call) {
      is_over[0] = static_cast<int>(refused.is_reached());
      EXPECT_TRUE(passes(survivors, {.kind = STRETTO_SCAN, .seed = call}));
      survivors.all_reduce(is_over, stretto::min);
    }
  });
}

TEST(Leaving, HarmsNobodyElseEvenWithoutDestruction) {
  Job(3).run([](Communicator& comm) {
    comm.barrier();
    std::array got{comm.rank()};
    if (comm.rank() != 2) std::this_thread::sleep_for(comm.rank() == 0 ? 1200ms : 200ms);
    comm.scatter(std::array{7, 7, 7}, got, 2);
    if (comm.rank() == 2) std::exit(0);
    EXPECT_EQ(got[0], 7);
    comm.send_recv(std::array{1}, 1 - comm.rank(), got, 1 - comm.rank());
    EXPECT_EQ(got[0], 1);
  });
}

TEST(Recovery, AbortsInAnyOrderThenShrinks) {
  const Milestone started;
  Job(4).run([&](Communicator& comm) {
    Communicator other = comm.duplicate();
    if (comm.rank() == 2) return;
    std::vector<int> first(100000);
    std::vector<int> second(100000);
    std::array requests{comm.async().all_reduce(first, sum), other.async().all_reduce(second, sum)};
    started.reach_and_await(3);  // an abort would fail a slower rank's earlier calls
    std::jthread([&] {
      (comm.rank() % 2 == 0 ? comm : other).abort();
      (comm.rank() % 2 == 0 ? other : comm).abort();
    }).join();
    for (stretto::Request& request : requests) EXPECT_THROW(request.wait(), stretto::Error);
    Communicator survivors = comm.shrink();
    EXPECT_EQ(survivors.size(), 3);
    EXPECT_TRUE(passes(survivors, {.count = 100000}));
  });
}

TEST(Recovery, SurvivorsAgreeWhenAnotherDiesDuringTheShrink) {
  for (int round = 0; round < 12; ++round) {
    Job job(5);
    job.run(
        [&](Communicator& comm) {
          const int old_rank = comm.rank();
          const int second_victim = round % 2 * 3;
          std::vector<int> sizes;
          try {
            comm.barrier();
            if (old_rank == 1) raise(SIGKILL);
            comm.barrier();
          } catch (const stretto::Error&) {
            if (old_rank == second_victim) job.strike_self(SIGKILL, round * round * 150us);
          }
          while (sizes.empty() || comm.size() > 3) {
            comm = comm.shrink();
            sizes.push_back(comm.size());
            if (old_rank == second_victim) sleep_for_ever();
            if (comm.size() > 3) {
              EXPECT_THROW(comm.barrier(), stretto::Error);
            }
          }
          std::array<std::array<int, 2>, 3> seen{};
          comm.all_gather(std::array<std::array<int, 2>, 1>{{{old_rank, sizes[0]}}}, seen);
          EXPECT_EQ(seen, (decltype(seen){{{second_victim == 0 ? 2 : 0, sizes[0]},
                                           {second_victim == 0 ? 3 : 2, sizes[0]},
                                           {4, sizes[0]}}}));
        },
        2);
  }
}

// Ranks leave one at a time, so only the last shrink keeps as few as half.
TEST(Majority, HoldsUntilAShrinkKeepsHalfOrFewer) {
  in_child([] {
    stretto::run_threads(5, [](Communicator& comm) {
      EXPECT_TRUE(comm.is_majority());
      while (comm.size() > 1) {
        if (comm.rank() == comm.size() - 1) return;
        comm = comm.shrink();
        EXPECT_EQ(comm.is_majority(), comm.size() > 1);
      }
      EXPECT_FALSE(comm.duplicate().is_majority());
      EXPECT_FALSE(comm.shrink().is_majority());
    });
  });
}

TEST(Majority, InC) {
  EXPECT_EQ(stretto_is_majority(nullptr), -1);
  const auto body = [](stretto_comm* comm, void* context) {
    const int staying = *static_cast<int*>(context);
    EXPECT_EQ(stretto_is_majority(comm), 1);
    if (stretto_rank(comm) >= staying) return 0;
    stretto_comm* survivors = nullptr;
    EXPECT_EQ(stretto_shrink(comm, &survivors), STRETTO_OK);
    EXPECT_EQ(stretto_size(survivors), staying);
    EXPECT_EQ(stretto_is_majority(survivors), staying == 3 ? 1 : 0);
    stretto_comm_free(survivors);
    return 0;
  };
  in_child([&] {
    for (int staying : {2, 3})
      EXPECT_EQ(stretto_run_threads(4, body, &staying, nullptr), STRETTO_OK);
  });
}

TEST(Fork, AChildCannotUseOrHarmItsParentsCommunicator) {
  Job(2).run([](Communicator& comm) {
    std::vector<int> values(500000, 1);
    stretto::Buffer<int> shared = comm.allocate<int>(1000);
    shared[0] = 7;
    stretto::Request request = comm.async().all_reduce(values, sum);
    const pid_t child = fork();
    if (child == 0) {
      const bool is_refused =
          fails_with(ErrorCode::invalid_argument, {"forked"}, [&] { comm.barrier(); });
      request = {};
      shared = {};
      destroy(comm);
      _exit(is_refused ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
    request.wait();
    EXPECT_EQ(values.back() * 10 + shared[0], 27);
    comm.barrier();
  });
}

/// Starts a child in every way that there is. Each lives until its standard input ends.
void start_children() {
  const auto linger_if_child = [](long child, bool executes) {
    ASSERT_NE(child, -1);
    if (child != 0) return;
    if (executes) execlp("cat", "cat", nullptr);
    char byte = 0;
    _exit(static_cast<int>(read(STDIN_FILENO, &byte, 1)));
  };
  for (const bool executes : {false, true}) {
    linger_if_child(fork(), executes);
    linger_if_child(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0), executes);  // as _Fork does
  }
  pid_t child = 0;
  std::string name = "cat";
  const std::array<char*, 2> arguments{name.data(), nullptr};
  // glibc does this with vfork.
  EXPECT_EQ(posix_spawnp(&child, "cat", nullptr, nullptr, arguments.data(), environ), 0);
  EXPECT_EQ(std::system("exec 3<&0; cat <&3 &"), 0);
}

TEST(Fork, NoChildHidesItsParentsDeath) {
  std::array<int, 2> input{};
  ASSERT_EQ(pipe(input.data()), 0);
  const Milestone started;
  Job job(2);
  job.run(
      [&](Communicator& comm) {
        close(input[1]);
        started.reach_and_await(2);
        if (comm.rank() == 0) return expect_death_of(1, job, [&] { comm.barrier(); });
        dup2(input[0], STDIN_FILENO);
        start_children();
        if (testing::Test::HasFailure()) _exit(1);
        job.strike_self(SIGKILL, 0ms);
        sleep_for_ever();
      },
      1);
  for (const int end : input) close(end);
}

double cpu_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

TEST(Load, WaitingRanksSleep) {
  Job(8).run([](Communicator& comm) {
    std::array value{1};
    for (int call = 0; call < 1000; ++call) comm.all_reduce(value, stretto::max);
    const double before = cpu_seconds();
    if (comm.rank() == 3) std::this_thread::sleep_for(2s);
    comm.all_reduce(value, sum);
    EXPECT_EQ(value[0], 8);
    const double share = (cpu_seconds() - before) / 2;
    if (comm.rank() == 0) std::cout << "waiting took " << 100 * share << "% of a core\n";
    EXPECT_LT(share, 0.12);  // spinning would take 2 cores among 7, or more
  });
}

// The warning comes after 60 s, or half the timeout if that is sooner.
TEST(Load, ALongWaitWarnsWhoIsLateAndGoesOn) {
  const Transcript warnings;
  const Milestone started;
  Job(3).run([&](Communicator& comm) {
    warnings.record();
    started.reach_and_await(3);
    comm.set_timeout(8s);
    while (comm.rank() == 1 &&
           !(warnings.holds("rank 0 has waited") && warnings.holds("rank 2 has waited")))
      std::this_thread::sleep_for(5ms);
    comm.barrier();
  });
  EXPECT_TRUE(warnings.holds("has waited 4 s in call 1 (barrier): rank 1 has not arrived"))
      << warnings.text();
}

TEST(Load, AFloodOfUnexpectedMessagesMakesTheSenderWait) {
  Job(3).run([](Communicator& comm) {
    constexpr int messages = 30000;
    std::vector<int> data(1000);
    if (comm.rank() == 1) {
      for (data[0] = 0; data[0] < messages; ++data[0]) comm.send(data, 0);
    } else if (comm.rank() == 2) {
      std::this_thread::sleep_for(500ms);
      comm.send(data, 0);
    } else {
      const std::size_t before = process_status("VmRSS");
      comm.recv(data, 2);
      EXPECT_LT(process_status("VmRSS"), before + 32 * 1024UL);
      for (int i = 0; i < messages; ++i)
        ASSERT_TRUE(comm.recv(data, 1).count == 1000 && data[0] == i);
    }
  });
}

}  // namespace
}  // namespace test
