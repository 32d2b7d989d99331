// Processes that die, stop or leave, on the transport that STRETTO_TRANSPORT picks. The bounds on
// time only tell detection from a timeout; the real figures are printed.
#include <sys/resource.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <iostream>
#include <optional>
#include <thread>

#include "tests/support/processes.hpp"
#include "tests/support/trial.hpp"

namespace test {
namespace {

using namespace std::chrono_literals;
using stretto::sum;

void expect_death_of(int rank, const Job& job, const std::function<void()>& calls) {
  EXPECT_TRUE(fails_with(ErrorCode::peer_lost, {"rank " + std::to_string(rank) + " has"}, calls));
  const std::chrono::duration<double, std::milli> delay = job.since_strike();
  std::cout << "noticed after " << delay.count() << " ms\n";
  EXPECT_LT(delay, 10s);
}

[[noreturn]] void sleep_for_ever() {
  while (true) pause();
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
    Job job(3);
    job.run(
        [&](Communicator& comm) {
          if (comm.rank() == 2) {
            job.strike_self(SIGKILL, 1s);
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

TEST(Death, AStoppedRankTimesOutAndIsShrunkAway) {
  Job job(3);
  job.run(
      [&](Communicator& comm) {
        std::vector<float> values(4 << 20);
        comm.barrier();
        if (comm.rank() == 1) job.strike_self(SIGSTOP, 50ms);
        EXPECT_TRUE(fails_with(ErrorCode::timeout, {"(all_reduce)", "rank 1 has not arrived"}, [&] {
          while (true) comm.all_reduce(values, sum);
        }));
        Communicator survivors = comm.shrink();
        EXPECT_EQ(survivors.size(), 2);
        EXPECT_TRUE(passes(survivors, {.count = 1 << 20}));
      },
      1, {.timeout = 3500ms});  // twice this outlasts a survivor's wait to take a message back
}

TEST(Leaving, FailsThoseWhoNeedTheRankButDeliversWhatItSent) {
  Job(3).run([](Communicator& comm) {
    Communicator other = comm.duplicate();
    std::vector<int> large(1 << 20);
    if (comm.rank() == 1) {
      comm.send(std::array{5}, 0);
      std::this_thread::sleep_for(100ms);
    } else if (comm.rank() == 0) {
      std::this_thread::sleep_for(1500ms);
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
    if (comm.rank() == 0) std::this_thread::sleep_for(2500ms);
    for (int i = 0; i < 15; ++i) {
      values.back() = comm.rank() * i;
      comm.rank() == 1 ? comm.send(values, 0) : void(comm.recv(values, 1));
      EXPECT_EQ(values.back(), i);
    }
  });
}

TEST(Recovery, ARankThatWasLeftOutCannotDisturbTheSurvivors) {
  Job(3).run(
      [](Communicator& comm) {
        if (comm.rank() == 0) {
          std::this_thread::sleep_for(4s);
          EXPECT_THROW(comm.shrink().all_reduce(std::array{1}, sum), stretto::Error);
          return;
        }
        Communicator survivors = comm.shrink();
        EXPECT_EQ(survivors.size(), 2);
        for (std::uint64_t call = 0; call < 30; ++call) {
          EXPECT_TRUE(passes(survivors, {.kind = STRETTO_SCAN, .seed = call}));
          std::this_thread::sleep_for(100ms);
        }
      },
      0, {.timeout = 1s});
}

TEST(Leaving, HarmsNobodyElseEvenWithoutDestruction) {
  Job(3).run([](Communicator& comm) {
    comm.barrier();
    std::array got{comm.rank()};
    if (comm.rank() != 2) std::this_thread::sleep_for(comm.rank() == 0 ? 2200ms : 1200ms);
    comm.scatter(std::array{7, 7, 7}, got, 2);
    if (comm.rank() == 2) std::exit(0);
    EXPECT_EQ(got[0], 7);
    comm.send_recv(std::array{1}, 1 - comm.rank(), got, 1 - comm.rank());
    EXPECT_EQ(got[0], 1);
  });
}

TEST(Recovery, AbortsInAnyOrderThenShrinks) {
  Job(4).run([](Communicator& comm) {
    Communicator other = comm.duplicate();
    if (comm.rank() == 2) return;
    std::vector<int> first(100000);
    std::vector<int> second(100000);
    std::array requests{comm.async().all_reduce(first, sum), other.async().all_reduce(second, sum)};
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

TEST(Fork, AChildCannotUseHarmOrImpersonateItsParent) {
  Job job(2);
  job.run(
      [&](Communicator& comm) {
        std::vector<int> values(500000, 1);
        stretto::Buffer<int> shared = comm.allocate<int>(1000);
        shared[0] = 7;
        stretto::Request request = comm.async().all_reduce(values, sum);
        if (const pid_t child = fork(); child == 0) {
          const bool is_refused =
              fails_with(ErrorCode::invalid_argument, {"forked"}, [&] { comm.barrier(); });
          request = {};
          shared = {};
          {
            const Communicator destroyed = std::move(comm);
          }
          _exit(is_refused ? 0 : 1);
        } else {
          int status = -1;
          waitpid(child, &status, 0);
          EXPECT_EQ(status, 0);
        }
        request.wait();
        EXPECT_EQ(values.back() * 10 + shared[0], 27);
        comm.barrier();
        if (comm.rank() == 0) return expect_death_of(1, job, [&] { comm.barrier(); });
        if (fork() == 0) {
          close(STDOUT_FILENO);
          close(STDERR_FILENO);
          std::this_thread::sleep_for(11s);
          _exit(0);
        }
        job.strike_self(SIGKILL, 10ms);
        sleep_for_ever();
      },
      1);
}

double cpu_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

TEST(Load, WaitingRanksSleep) {
  Job(8).run([](Communicator& comm) {
    std::array value{1};
    for (int call = 0; call < 10000; ++call) comm.all_reduce(value, stretto::max);
    const double before = cpu_seconds();
    if (comm.rank() == 3) std::this_thread::sleep_for(5s);
    comm.all_reduce(value, sum);
    EXPECT_EQ(value[0], 8);
    const double share = (cpu_seconds() - before) / 5;
    if (comm.rank() == 0) std::cout << "waiting took " << 100 * share << "% of a core\n";
    EXPECT_LT(share, 0.02);
  });
}

// The warning comes after 60 s, or half the timeout if that is sooner.
TEST(Load, ALongWaitWarnsWhoIsLateAndGoesOn) {
  Job(3).run(
      [](Communicator& comm) {
        if (comm.rank() == 1) std::this_thread::sleep_for(6s);
        testing::internal::CaptureStderr();
        comm.barrier();
        const std::string warning = testing::internal::GetCapturedStderr();
        const bool names_rank =
            warning.find("has waited 4.5 s in call 1 (barrier): rank 1 has not arrived") !=
            std::string::npos;
        EXPECT_EQ(names_rank, comm.rank() != 1) << warning;
      },
      0, {.timeout = 9s});
}

TEST(Load, AFloodOfUnexpectedMessagesMakesTheSenderWait) {
  Job(3).run([](Communicator& comm) {
    constexpr int messages = 30000;
    std::vector<int> data(1000);
    if (comm.rank() == 1) {
      for (data[0] = 0; data[0] < messages; ++data[0]) comm.send(data, 0);
    } else if (comm.rank() == 2) {
      std::this_thread::sleep_for(1s);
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
