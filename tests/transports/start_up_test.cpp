#include <sys/resource.h>

#include <array>
#include <csignal>
#include <cstring>
#include <filesystem>

#include "tests/support/processes.hpp"
#include "tests/support/trial.hpp"

namespace test {
namespace {

using namespace std::chrono_literals;

TEST(StartUp, NamesAMissingRank) {
  Job job(4);
  job.run_raw([&](int rank) {
    if (rank == 2) return;
    EXPECT_TRUE(fails_with(ErrorCode::timeout, {"rank 2 did not arrive", "the store timed out"},
                           [&] { const Communicator comm(job.bootstrap(rank, 1s)); }));
  });
}

TEST(StartUp, NamesADoubledRank) {
  Job job(3);
  job.run_raw([&](int rank) {
    stretto::Bootstrap bootstrap = job.bootstrap(rank);
    bootstrap.rank = std::min(rank, 1);
    EXPECT_TRUE(fails_with(ErrorCode::mismatch, {"two ranks", "rank 1"},
                           [&] { const Communicator comm(bootstrap); }));
  });
}

TEST(StartUp, NamesASettingThatDiffersOrIsBadOnOneRank) {
  Job job(3);
  job.run_raw([&](int rank) {
    const auto start = [&](const stretto::Options& odd) {
      return [=, &job] {
        const Communicator comm(job.bootstrap(rank), rank == 2 ? odd : stretto::Options{});
      };
    };
    EXPECT_TRUE(fails_with(ErrorCode::mismatch,
                           {"STRETTO_ORDER", "'fixed' on rank 0", "'any' on rank 2"},
                           start({.order = stretto::Order::any})));
    EXPECT_TRUE(fails_with(ErrorCode::invalid_argument, {"on rank 2", "'best'"},
                           start({.algorithm = "best"})));
  });
}

TEST(StartUp, NamesBothLibraryVersions) {
  Job job(2);
  job.run_raw([&](int rank) {
    stretto::Bootstrap bootstrap = job.bootstrap(rank);
    // The first exchange starts with the version, so this is what the other rank's would look like.
    bootstrap.all_gather = [rank, real = bootstrap.all_gather](auto mine, auto all) {
      real(mine, all);
      std::memcpy(&all[(1 - rank) * mine.size()], "9.9.9", 6);
    };
    EXPECT_TRUE(fails_with(ErrorCode::mismatch, {"9.9.9", STRETTO_VERSION},
                           [&] { const Communicator comm(bootstrap); }));
  });
}

TEST(StartUp, OneRanksShortageFailsAllAndASecondTryWorks) {
  Job job(3);
  job.run_raw([&](int rank) {
    rlimit original{};
    ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &original), 0);
    const rlimit small{1 << 16, original.rlim_max};
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, rank == 0 ? &small : &original), 0);
    EXPECT_TRUE(fails_with(ErrorCode::unavailable, {"ulimit -f", "64 KiB"},
                           [&] { const Communicator comm(job.bootstrap(rank)); }));
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &original), 0);
    Communicator comm(job.bootstrap(rank));
    EXPECT_TRUE(passes(comm, {.count = 100000}));
    EXPECT_TRUE(fails_with(ErrorCode::system, {"allocate", "no room"},
                           [&] { (void)comm.allocate<char>(1UL << 50); }));
  });
}

TEST(StartUp, ThreadsCannotJoinProcesses) {
  Job job(2);
  job.run_raw([&](int rank) {
    EXPECT_TRUE(fails_with(ErrorCode::unavailable, {"different processes"}, [&] {
      const Communicator comm(job.bootstrap(rank), {.transport = "threads"});
    }));
  });
}

TEST(StartUp, TwoJobsAtOnceStayApart) {
  const std::array<Job, 2> jobs{Job(2), Job(2)};
  Job(4).run_raw([&](int process) {
    Communicator comm(jobs[process / 2].bootstrap(process % 2));
    for (std::uint64_t call = 0; call < 200; ++call) {
      EXPECT_TRUE(passes(comm, random_trial(2 * call + process / 2, 2, 30000)));
    }
  });
}

// Other tests run meanwhile, so none of them may put "stretto" in a temporary file's name.
TEST(StartUp, AKilledJobLeavesNothingBehind) {
  const auto listing = [] {
    std::vector<std::filesystem::path> names;
    for (const char* folder : {"/dev/shm", "/tmp"}) {
      for (const std::filesystem::path& path : std::filesystem::directory_iterator(folder)) {
        if (path.filename().string().find("stretto") != std::string::npos) names.push_back(path);
      }
    }
    return names;
  };
  const auto before = listing();
  for (const auto delay : {200us, 1000us, 3000us, 50000us}) {
    Job job(3);
    job.run_raw(
        [&](int rank) {
          job.strike_self(SIGKILL, delay);
          try {
            Communicator comm(job.bootstrap(rank));
            while (true) comm.all_reduce(std::vector<int>(100000), stretto::sum);
          } catch (const std::runtime_error&) {
            pause();  // a peer was struck first
          }
        },
        3);
  }
  EXPECT_EQ(listing(), before);
}

}  // namespace
}  // namespace test
