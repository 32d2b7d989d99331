#include "tests/support/processes.hpp"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <thread>

namespace test {

namespace fs = std::filesystem;

struct Job::Shared {
  struct Seat {
    std::atomic<unsigned> turn;
    std::atomic<bool> has_ended;
    std::array<std::array<std::byte, 4096>, 2> entries;
  };
  std::atomic<Clock::time_point> struck_at;
  std::atomic<Clock::duration> stop_length;
  std::array<Seat, 64> seats;
};

Job::Job(int size)
    : size_(size),
      shared_(static_cast<Shared*>(mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE,
                                        MAP_SHARED | MAP_ANONYMOUS, -1, 0))) {
  if (shared_ == MAP_FAILED) throw std::bad_alloc();
}

Job::~Job() { munmap(shared_, sizeof(Shared)); }

stretto::Bootstrap Job::bootstrap(int rank, Clock::duration patience) const {
  return {rank, size_, [=, this](std::span<const std::byte> mine, std::span<std::byte> all) {
            Shared::Seat& own = shared_->seats[rank];
            const unsigned turn = own.turn + 1;
            std::copy(mine.begin(), mine.end(), own.entries[turn % 2].begin());
            own.turn = turn;
            const Clock::time_point deadline = Clock::now() + patience;
            bool is_whole = true;
            for (int other = 0; other < size_; ++other) {
              const Shared::Seat& seat = shared_->seats[other];
              while (seat.turn < turn && !seat.has_ended && Clock::now() < deadline) usleep(100);
              is_whole = is_whole && seat.turn >= turn;
              if (seat.turn >= turn)
                std::copy_n(seat.entries[turn % 2].begin(), mine.size(), &all[other * mine.size()]);
            }
            if (!is_whole) throw std::runtime_error("the store timed out");
          }};
}

void Job::run_raw(const std::function<void(int)>& body, int casualties) {
  std::fflush(nullptr);
  for (Shared::Seat& seat : shared_->seats) seat.has_ended = false;
  std::map<pid_t, int> running;  // with their ranks
  for (int rank = 0; rank < size_; ++rank) {
    const pid_t child = fork();
    ASSERT_NE(child, -1);
    running[child] = rank;
    if (child != 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(300);
    try {
      body(rank);
    } catch (const std::exception& error) {
      ADD_FAILURE() << "rank " << rank << ": " << error.what();
    }
    std::exit(testing::Test::HasFailure() ? 1 : 0);
  }
  std::set<pid_t> stopped;
  int killed = 0;
  while (!running.empty()) {
    int status = 0;
    const bool have_all_stopped = stopped.size() == running.size();
    const pid_t child =
        waitpid(-1, &status, WUNTRACED | WCONTINUED | (have_all_stopped ? WNOHANG : 0));
    if (child == 0) {
      for (const pid_t last : std::exchange(stopped, {})) kill(last, SIGKILL);
    } else if (WIFSTOPPED(status)) {
      stopped.insert(child);
      if (const Clock::duration length = shared_->stop_length; length.count() != 0) {
        std::this_thread::sleep_for(length);
        kill(child, SIGCONT);
      }
    } else if (stopped.erase(child); !WIFCONTINUED(status) && running.contains(child)) {
      shared_->seats[running.extract(child).mapped()].has_ended = true;
      const bool was_killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
      killed += was_killed ? 1 : 0;
      EXPECT_TRUE(was_killed || status == 0) << "a rank ended with wait status " << status;
    }
  }
  EXPECT_EQ(killed, casualties);
}

void Job::run(const Body& body, int casualties, const stretto::Options& options) {
  run_raw(
      [&](int rank) {
        Communicator comm(bootstrap(rank), options);
        body(comm);
      },
      casualties);
}

void Job::strike_self(int signal, Clock::duration delay) const {
  std::thread([=, this] {
    std::this_thread::sleep_for(delay);
    shared_->struck_at = Clock::now();
    kill(getpid(), signal);
  }).detach();
}

void Job::end_stops_after(Clock::duration length) const { shared_->stop_length = length; }

Clock::duration Job::since_strike() const { return Clock::now() - shared_->struck_at.load(); }

std::size_t shared_bytes() {
  std::size_t bytes = 0;
  for (const fs::path& descriptor : fs::directory_iterator("/proc/self/fd")) {
    std::error_code ignored;
    struct stat file{};
    if (fs::read_symlink(descriptor, ignored).string().starts_with("/memfd:stretto") &&
        stat(descriptor.c_str(), &file) == 0) {
      bytes += file.st_blocks * 512UL;
    }
  }
  return bytes;
}

std::size_t open_descriptors() {
  return std::distance(fs::directory_iterator("/proc/self/fd"), {});
}

std::size_t process_status(const std::string& name) {
  std::ifstream status("/proc/self/status");
  std::size_t value = 0;
  for (std::string word; status >> word;) {
    if (word == name + ":" && status >> value) return value;
  }
  throw std::runtime_error("no " + name + " in /proc/self/status");
}

}  // namespace test
