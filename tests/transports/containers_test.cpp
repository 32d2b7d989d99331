#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <filesystem>
#include <fstream>

#include "collectives/setup/cpus.hpp"
#include "tests/support/processes.hpp"
#include "tests/support/trial.hpp"

namespace test {
namespace {

constexpr uid_t nobody = 65534;

class Containers : public testing::Test {
  void SetUp() override {
    const pid_t child = fork();
    if (child == 0) _exit(unshare(CLONE_NEWNS | CLONE_NEWNET) == 0 && setuid(nobody) == 0 ? 0 : 1);
    int status = -1;
    waitpid(child, &status, 0);
    if (status != 0) GTEST_SKIP() << "making namespaces and changing user need root";
  }
};

void expect_shm_works(const Job& job, int rank) {
  Communicator comm(job.bootstrap(rank));
  Communicator second(job.bootstrap(rank));
  EXPECT_EQ(comm.transport(), "shm");
  EXPECT_TRUE(passes(comm, {.count = 1 << 18, .memory = Memory::allocated}));
  std::vector<int> values(4 << 20, 1);
  second.all_reduce(values, stretto::sum);
  EXPECT_TRUE(values == std::vector<int>(4 << 20, comm.size()));
}

TEST_F(Containers, EachRankWithItsOwnFullDevShm) {
  Job job(4);
  job.run_raw([&](int rank) {
    ASSERT_EQ(unshare(CLONE_NEWNS | CLONE_NEWIPC), 0);
    ASSERT_EQ(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
    ASSERT_EQ(mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=64k"), 0);
    ASSERT_FALSE(std::ofstream("/dev/shm/filler") << std::string(1 << 20, 'x') << std::flush);
    expect_shm_works(job, rank);
  });
}

TEST_F(Containers, AsAnotherUserWithPtraceRefused) {
  Job job(3);
  job.run_raw([&](int rank) {
    ASSERT_EQ(setuid(nobody), 0);  // which also makes the process undumpable
    std::array<sock_filter, 6> rules{
        {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 3, 0),
         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 2, 0),
         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ptrace, 1, 0),
         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM)}};
    const sock_fprog filter{rules.size(), rules.data()};
    ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), 0);
    expect_shm_works(job, rank);
    _exit(HasFailure() ? 1 : 0);  // a leak checker would need ptrace
  });
}

TEST_F(Containers, EachRankInItsOwnPidNamespace) {
  Job job(2);
  job.run_raw([&](int rank) {
    ASSERT_EQ(unshare(CLONE_NEWPID), 0);
    int status = -1;
    if (fork() == 0) {
      expect_shm_works(job, rank);
      _exit(HasFailure() ? 1 : 0);
    }
    wait(&status);
    _exit(status == 0 ? 0 : 1);
  });
}

TEST_F(Containers, AnotherUserOrNetworkNamespaceDoesNotGetTheMemory) {
  for (const bool changes_user : {true, false}) {
    Job job(2);
    job.run_raw([&](int rank) {
      if (rank == 1) {
        ASSERT_EQ(changes_user ? setuid(nobody) : unshare(CLONE_NEWNET), 0);
      }
      EXPECT_TRUE(fails_with(ErrorCode::unavailable, {"ranks 0 and 1 cannot share memory"}, [&] {
        const Communicator comm(job.bootstrap(rank), {.transport = "shm"});
      }));
      _exit(HasFailure() ? 1 : 0);
    });
  }
}

// The library reads the quota from these files, so a mount stands in for a real control group.
TEST_F(Containers, UnderACpuQuotaRanksYieldInsteadOfSpinning) {
  Job job(2);
  job.run_raw([&](int rank) {
    ASSERT_EQ(unshare(CLONE_NEWNS), 0);
    ASSERT_EQ(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
    ASSERT_EQ(mount("tmpfs", "/sys/fs/cgroup", "tmpfs", 0, nullptr), 0);
    std::filesystem::create_directory("/sys/fs/cgroup/cpu");
    std::ofstream("/sys/fs/cgroup/cpu.max") << "50000 100000\n";
    std::ofstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") << "50000\n";
    std::ofstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") << "100000\n";
    const stretto::detail::CpuShare share = stretto::detail::CpuShare::of_this_thread();
    EXPECT_EQ(share.quota, 0.5);
    EXPECT_TRUE(is_crowded(std::array{share}, share, 1));
    expect_shm_works(job, rank);
  });
}

TEST(Crowding, CountsTheUnionOfAHostsMasks) {
  const auto on_cpu = [](std::uint64_t kernel, int cpu) {
    stretto::detail::CpuShare share{kernel, {}, 0, 0};
    CPU_SET(cpu, &share.mask);
    return share;
  };
  const std::array shares{on_cpu(1, 0), on_cpu(1, 1), on_cpu(2, 0), on_cpu(2, 0)};
  EXPECT_FALSE(is_crowded(shares, shares[0], 1));
  EXPECT_TRUE(is_crowded(shares, shares[0], 2));
  EXPECT_TRUE(is_crowded(shares, shares[2], 1));
}

}  // namespace
}  // namespace test
