// Processes that stop, die or leave at the moments that are hardest for UCX.
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "tests/support/processes.hpp"
#include "tests/support/trial.hpp"
#include "tests/support/variable.hpp"
#include "tests/transports/milestone.hpp"

namespace test {
namespace {

using namespace std::chrono_literals;

/// Job kills a rank that it has seen stop. These ranks are its grandchildren, so they may resume.
void run_stoppable(int size, const Body& body) {
  Job job(size);
  job.run_raw([&](int rank) {
    if (const pid_t child = fork(); child != 0) {
      int status = -1;
      waitpid(child, &status, 0);
      EXPECT_EQ(status, 0);
      return;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    Communicator comm(job.bootstrap(rank));
    body(comm);
  });
}

pid_t pid_of(Communicator& comm, int rank) {
  std::array pid{getpid()};
  comm.bcast(pid, rank);
  comm.barrier();
  return pid[0];
}

void await_stop(pid_t pid) {
  for (std::string word; word != "T"; usleep(1000))
    std::ifstream("/proc/" + std::to_string(pid) + "/stat") >> word >> word >> word;
}

/// Each of three ranks begins long messages to and from the others. Rank 1 then stops, and all
/// abort.
void cancel_while_stopped(Communicator& comm, Communicator& doomed, pid_t sleeper,
                          const Milestone& posted) {
  std::vector<std::vector<int>> buffers(12, std::vector<int>(1 << 20));
  std::vector<stretto::Request> requests;
  for (int i = 0; i < 6; ++i) {
    const int peer = (comm.rank() + 1 + i % 2) % 3;
    requests.push_back(doomed.async().send(buffers[i], peer));
    requests.push_back(doomed.async().recv(buffers[6 + i], peer));
  }
  comm.barrier();  // the offers have been accepted, and most of the data has yet to move
  posted.reach_and_await(3);
  comm.rank() == 1 ? void(raise(SIGSTOP)) : await_stop(sleeper);
  doomed.abort();
}

class Ucx : public testing::Test {
  // So that a stopped rank soon holds up its peers.
  Variable send_buffer_{"UCX_TCP_SNDBUF", "64K"};
  Variable receive_buffer_{"UCX_TCP_RCVBUF", "64K"};
};

TEST_F(Ucx, CancellingMessagesThatHaveBegunCutsNobodyOff) {
  const Milestone posted;
  const Milestone cancelled;
  run_stoppable(3, [&](Communicator& comm) {
    Communicator doomed = comm.duplicate();
    const pid_t sleeper = pid_of(comm, 1);
    cancel_while_stopped(comm, doomed, sleeper, posted);
    cancelled.reach();
    if (comm.rank() == 0) {
      cancelled.await(2);
      kill(sleeper, SIGCONT);
    }
    EXPECT_TRUE(passes(comm, {.count = 200000}));
  });
}

TEST_F(Ucx, CancellingBulkDataCutsNoHealthyRankOff) {
  const Variable transports("UCX_TLS", "posix,self");
  const Variable failures("UCX_MM_ERROR_HANDLING", "y");
  const Milestone posted;
  const Milestone cancelled;
  Job(3).run(
      [&](Communicator& comm) {
        Communicator doomed = comm.duplicate();
        cancel_while_stopped(comm, doomed, pid_of(comm, 1), posted);
        cancelled.reach_and_await(2);
        doomed.set_timeout(5s);
        Communicator survivors = doomed.shrink();
        survivors.set_timeout(120s);
        EXPECT_EQ(survivors.size(), 2);
        EXPECT_TRUE(passes(survivors, {.count = 200000}));
      },
      1);
}

TEST_F(Ucx, EagerSendsToAStoppedRankCompleteAndOutliveTheSendersCommunicator) {
  const Milestone ready;
  run_stoppable(2, [&](Communicator& comm) {
    constexpr int messages = 12;
    const pid_t receiver = pid_of(comm, 1);
    ready.reach_and_await(2);
    std::vector<int> values(1 << 16);
    comm.rank() == 1 ? void(raise(SIGSTOP)) : await_stop(receiver);
    for (int i = 0; i < messages; ++i) {
      values.back() = comm.rank() == 0 ? i : -1;
      comm.rank() == 0 ? comm.send(values, 1) : void(comm.recv(values, 0));
      EXPECT_EQ(values.back(), i);
    }
    if (comm.rank() == 1) return;
    const std::jthread waker([&] {
      std::this_thread::sleep_for(200ms);
      kill(receiver, SIGCONT);
    });
    const Communicator destroyed = std::move(comm);
  });
}

TEST_F(Ucx, ConnectingToARankThatHasFinishedPrintsNothing) {
  const Milestone started;
  const Milestone left;
  Job(8).run([&](Communicator& comm) {
    started.reach_and_await(8);
    if (comm.rank() == 0) {
      {
        const Communicator destroyed = std::move(comm);
      }
      return left.reach();
    }
    left.await();
    testing::internal::CaptureStdout();
    std::array value{0};
    const bool fails =
        fails_with(ErrorCode::peer_lost, {"rank 0 has left"}, [&] { comm.recv(value, 0); });
    std::fflush(stdout);
    EXPECT_EQ(testing::internal::GetCapturedStdout().find("ERROR"), std::string::npos);
    EXPECT_TRUE(fails);
  });
}

TEST_F(Ucx, ADeathWhileRanksConnectEndsNoOtherProcess) {
  const char* setting = std::getenv("CONNECT_ROUNDS");
  if (setting == nullptr) GTEST_SKIP() << "races a fault of UCX's; set CONNECT_ROUNDS to run it";
  for (int round = 0; round < std::stoi(setting); ++round) {
    const Milestone started;
    Job job(8);
    job.run(
        [&](Communicator& comm) {
          started.reach_and_await(8);
          if (comm.rank() == 0) job.strike_self(SIGKILL, round % 8 * 150us);
          // Start-up leaves most pairs unconnected.
          EXPECT_TRUE(fails_with(ErrorCode::peer_lost, {"rank 0 has"}, [&] {
            std::array got{0};
            for (int step = 3;; step = step % 7 + 1)
              comm.send_recv(std::array{1}, (comm.rank() + step) % 8, got,
                             (comm.rank() + 8 - step) % 8);
          }));
          EXPECT_EQ(comm.shrink().size(), 7);
        },
        1);
  }
}

TEST_F(Ucx, TheEnvironmentIsLeftAlone) {
  Job(1).run_raw([](int) {
    const auto variables = [] {
      std::vector<std::string> all;
      for (char** one = environ; *one != nullptr; ++one) all.emplace_back(*one);
      return all;
    };
    const std::vector<std::string> before = variables();
    stretto::run_threads(2, [](Communicator& comm) { EXPECT_EQ(comm.transport(), "ucx"); });
    EXPECT_EQ(variables(), before);
  });
}

}  // namespace
}  // namespace test
