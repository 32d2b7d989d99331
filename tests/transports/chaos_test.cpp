// Seeded jobs of a few episodes. In each, checked traffic on overlapping communicators is followed
// by a fault, from which the ranks recover by shrinking.
//
// CHAOS_FAULTS, CHAOS_STEPS (before each fault) and CHAOS_SEED make the run longer or different.
// With CHAOS_ROUGH=n, one job in n ends with a long stop or a cut link. Those need a short timeout,
// which a slow machine could miss.
#include <netinet/in.h>
#include <sys/socket.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <iostream>

#include "tests/support/processes.hpp"
#include "tests/transports/chaos_calls.hpp"
#include "tests/transports/milestone.hpp"
#include "tests/transports/transcript.hpp"

namespace test::chaos {
namespace {

using namespace std::chrono_literals;
using std::chrono::microseconds;

constexpr std::uint64_t faults_per_job = 5;

/// From `last_mismatch` on, a blow ends its job.
enum class Blow : std::uint8_t { mismatch, abort, short_stop, last_mismatch, kill, long_stop, cut };
/// What the ranks are doing when it falls.
enum class During : std::uint8_t { calls, splits, shrinks, start_ups };

struct Fault {
  Blow blow;
  During during = During::calls;
};

std::uint64_t setting(const char* name, std::uint64_t fallback) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::stoull(value) : fallback;
}

bool is_on_ucx() {
  const char* transport = std::getenv("STRETTO_TRANSPORT");
  return transport != nullptr && std::string_view(transport) == "ucx";
}

Fault passing_fault(std::uint64_t number) {
  constexpr std::array<Fault, 7> others{{{Blow::abort},
                                         {Blow::short_stop},
                                         {Blow::abort, During::splits},
                                         {Blow::short_stop, During::shrinks},
                                         {Blow::abort},
                                         {Blow::short_stop, During::splits},
                                         {Blow::short_stop, During::start_ups}}};
  return number % 3 == 0 ? others[number / 3 % others.size()] : Fault{Blow::mismatch};
}

Fault last_fault(std::uint64_t job) {
  if (const std::uint64_t rough = setting("CHAOS_ROUGH", 0); rough != 0 && job % rough == 0) {
    if (is_on_ucx() && job / rough % 2 == 0) return {Blow::cut};
    return {Blow::long_stop, static_cast<During>(mix(job) % 3)};
  }
  if (job % 7 == 1 || job % 7 == 5) return {Blow::last_mismatch};
  // UCX may abort a process whose peer dies during start-up.
  return {Blow::kill, static_cast<During>(mix(job) % (is_on_ucx() ? 3 : 4))};
}

/// The kernel sends this process a signal, whatever the process is doing.
class SignalTimer {
 public:
  SignalTimer(int signal, microseconds delay) {
    sigevent event{};
    event.sigev_notify = SIGEV_SIGNAL;
    event.sigev_signo = signal;
    const itimerspec times{{}, {0, delay.count() * 1000 + 1}};
    EXPECT_EQ(timer_create(CLOCK_MONOTONIC, &event, &timer_), 0);
    EXPECT_EQ(timer_settime(timer_, 0, &times, nullptr), 0);
  }
  SignalTimer(const SignalTimer&) = delete;
  SignalTimer& operator=(const SignalTimer&) = delete;
  ~SignalTimer() { timer_delete(timer_); }

 private:
  timer_t timer_{};
};

std::vector<int> tcp_connections() {
  std::vector<int> sockets;
  for (int descriptor = 0; descriptor < 1024; ++descriptor) {
    const auto option = [descriptor](int name) {
      int value = 0;
      socklen_t length = sizeof value;
      return getsockopt(descriptor, SOL_SOCKET, name, &value, &length) == 0 ? value : -1;
    };
    if (option(SO_PROTOCOL) == IPPROTO_TCP && option(SO_ACCEPTCONN) == 0)
      sockets.push_back(descriptor);
  }
  return sockets;
}

/// What the ranks of a job inherit.
struct Stage {
  [[nodiscard]] bool has_teams() const { return options.algorithm == "auto" && !is_on_ucx(); }

  Job job;
  stretto::Options options;
  std::vector<int> foreign_sockets = tcp_connections();
  Milestone has_thrown = {};  // for a last mismatch
};

class Episode {
 public:
  Episode(const Stage& stage, Communicator& world, std::uint64_t number, Fault fault)
      : stage_(stage),
        world_(world),
        number_(number),
        fault_(fault),
        dice_(mix(number)),
        rank_(world.rank()),
        size_(world.size()),
        victim_(dice_.below(size_)),
        delay_(dice_.skewed(12)) {}

  void run() {
    SCOPED_TRACE(testing::Message() << "rank " << rank_ << " of " << size_ << ", victim " << victim_
                                    << ", blow " << static_cast<int>(fault_.blow) << " during "
                                    << static_cast<int>(fault_.during) << ", episode " << number_);
    prepare();
    if (fault_.blow == Blow::short_stop) return ride_out_stop();
    if (fault_.blow == Blow::last_mismatch) return end_with_mismatch();
    if (fault_.during == During::start_ups) return die_in_start_up();
    std::optional<SignalTimer> signal;
    if (is_victim() && (fault_.blow == Blow::kill || fault_.blow == Blow::long_stop))
      signal.emplace(fault_.blow == Blow::kill ? SIGKILL : SIGSTOP, delay_);
    if (fault_.during != During::shrinks) fail();
    recover();
  }

 private:
  [[nodiscard]] bool is_victim() const { return rank_ == victim_; }
  [[nodiscard]] bool loses_victim() const { return fault_.blow >= Blow::kill; }
  Dice new_dice() { return Dice(~dice_.roll()); }
  /// The transcript shows it if the job fails.
  Field draw_field() {
    const int field = dice_.below(fields);
    if (is_victim()) std::cerr << "episode " << number_ << " disagrees in field " << field << '\n';
    return static_cast<Field>(field);
  }

  void prepare() {
    // The victim is in all three, and its neighbours in two.
    parts_ = {world_.duplicate(), world_.split(rank_ == (victim_ + 1) % size_ ? -1 : 0),
              world_.split(rank_ == (victim_ + 2) % size_ ? -1 : 0, -rank_)};
    if (number_ % 64 == 1 && stage_.has_teams()) age(*parts_[0], new_dice());
    for (std::uint64_t steps = setting("CHAOS_STEPS", 50); steps > 0; --steps)
      take_step(parts_, new_dice());
    // A cut parts only ranks that are connected.
    for (int shift = 1; fault_.blow == Blow::cut && shift < size_; ++shift) {
      world_.send_recv(std::array{0}, (rank_ + shift) % size_, std::array{0},
                       (rank_ + size_ - shift) % size_);
    }
    world_.barrier();
    // Outside the library, so that no call before the fault has an excuse to fail.
    const std::array own{getpid()};
    std::vector<pid_t> all(size_);
    stage_.job.bootstrap(rank_).all_gather(std::as_bytes(std::span(own)),
                                           std::as_writable_bytes(std::span(all)));
    victim_process_ = all[victim_];
    if (fault_.blow != Blow::long_stop) return;
    stage_.job.end_stops_after({});
    world_.set_timeout(1s);
    for (auto& part : parts_) {
      if (part) part->set_timeout(1s);
    }
  }

  void act() {
    Dice dice = new_dice();
    if (fault_.during == During::calls) return take_step(parts_, dice);
    std::optional<Communicator> made;
    if (fault_.during == During::splits) {
      made = world_.split(Dice(dice.roll() + rank_).below(2), -rank_);
    } else if (fault_.during == During::start_ups) {
      made.emplace(stage_.job.bootstrap(rank_), stage_.options);
    } else {
      world_ = world_.shrink();
    }
    if (made) {
      EXPECT_TRUE(passes(*made, random_trial(dice.roll(), made->size(), 300)));
    }
  }

  /// Some stops outlast the 100 ms after which a waiting rank asks questions.
  void ride_out_stop() {
    const microseconds length = dice_.one_in(16) ? 150ms : microseconds(dice_.skewed(13));
    std::optional<SignalTimer> stop;
    if (is_victim()) {
      stage_.job.end_stops_after(length + 1us);
      stop.emplace(SIGSTOP, delay_ / 4);
    }
    for (int acts = fault_.during == During::calls ? 20 : 3; acts > 0; --acts) act();
    EXPECT_EQ(world_.size(), size_);
    EXPECT_TRUE(passes(world_, {.count = 2000, .seed = number_}));
  }

  void end_with_mismatch() {
    auto& part = parts_[dice_.below(3)];
    const Field field = draw_field();
    try {
      if (part) disagree(*part, field, new_dice());
    } catch (const stretto::Error& error) {
      EXPECT_TRUE(error.code() == ErrorCode::mismatch || error.code() == ErrorCode::peer_lost ||
                  error.code() == ErrorCode::aborted)
          << error.what();
      stage_.has_thrown.reach();
    }
    if (Dice(number_ + rank_).one_in(2)) std::exit(testing::Test::HasFailure() ? 1 : 0);
  }

  void die_in_start_up() {
    parts_ = {};
    std::exchange(world_, std::move(stretto::make_thread_communicators(1).front()));
    std::optional<SignalTimer> signal;
    if (is_victim()) signal.emplace(SIGKILL, 4 * delay_);
    try {
      while (true) act();
    } catch (const std::runtime_error&) {  // the bootstrap's, or the library's
      EXPECT_FALSE(is_victim());
    }
  }

  void mismatch_and_go_on() {
    auto& part = parts_[dice_.below(3)];
    const Field field = draw_field();
    if (!part) return;
    disagree(*part, field, new_dice());
    if (dice_.one_in(3)) run_ahead(*part, new_dice());
    if (field > Field::length_of_message || dice_.one_in(2)) {
      part->barrier();
      if (stage_.has_teams()) return;  // a schedule's barrier does not wait for every rank directly
    }
    const int size = part->size();
    part->send_recv(std::array{0}, (part->rank() + 1) % size, std::array{0},
                    (part->rank() + size - 1) % size);
  }

  void cut_own_links() const {
    for (const int socket : tcp_connections()) {
      if (std::ranges::count(stage_.foreign_sockets, socket) == 0) shutdown(socket, SHUT_RDWR);
    }
  }

  /// Goes on until the fault has become an error here.
  void fail() try {
    if (fault_.blow == Blow::mismatch) {
      mismatch_and_go_on();
      world_.barrier();
      FAIL() << "the mismatch went unnoticed";
    }
    std::jthread aborter;
    if (is_victim() && fault_.blow == Blow::abort) {
      aborter = std::jthread([this] {
        std::this_thread::sleep_for(delay_);
        (fault_.during == During::splits ? world_ : *parts_[number_ / 3 % 3]).abort();
      });
    }
    for (int acts = 0;; ++acts) {
      if (is_victim() && fault_.blow == Blow::cut && acts == delay_.count() % 8) cut_own_links();
      act();
    }
  } catch (const stretto::Error& error) {
    const ErrorCode code = error.code();
    // A rank whose split has failed leaves the new communicator, in which others may be waiting.
    EXPECT_TRUE(
        code == ErrorCode::aborted ||
        (code == ErrorCode::mismatch && fault_.blow == Blow::mismatch) ||
        (code == ErrorCode::timeout && fault_.blow == Blow::long_stop) ||
        (code == ErrorCode::peer_lost && (loses_victim() || fault_.during == During::splits)))
        << error.what();
    for (auto& part : parts_) {
      if (part) part->abort();
    }
  }

  void recover() {
    const int survivors = size_ - (loses_victim() ? 1 : 0);
    const bool is_left_out = is_victim() && loses_victim();
    try {
      do {
        world_ = world_.shrink();
      } while (world_.size() > survivors);
    } catch (const stretto::Error& error) {
      EXPECT_TRUE(is_left_out) << error.what();
      return;
    }
    EXPECT_EQ(world_.is_majority(), !is_left_out);
    if (is_left_out) return;
    EXPECT_EQ(world_.size(), survivors);
    if (fault_.blow == Blow::long_stop) {
      world_.set_timeout(120s);
      // It wakes up in the middle of whatever it was doing, and must disturb nobody.
      if (world_.rank() == 0) kill(victim_process_, SIGCONT);
      parts_ = {world_.duplicate(), world_.duplicate(), world_.duplicate()};
      for (int steps = 0; steps < 100; ++steps) take_step(parts_, Dice(number_ + steps));
    }
    EXPECT_TRUE(passes(world_, {.count = 2000, .seed = number_}));
  }

  const Stage& stage_;
  Communicator& world_;
  std::uint64_t number_;
  Fault fault_;
  Dice dice_;
  int rank_;
  int size_;
  int victim_;
  microseconds delay_;
  pid_t victim_process_ = 0;
  Parts parts_;
};

/// A process that uses a GPU keeps its relays, for which the fake has files, and up to two sockets
/// for each peer, by which they recall memory.
struct Descriptors {
  Descriptors() {
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
      std::error_code has_closed;
      const std::string target = std::filesystem::read_symlink(entry, has_closed);
      if (has_closed || target.find("memfd:fake-gpu") != std::string::npos) continue;
      ++(target.starts_with("socket:") ? sockets : others);
    }
  }

  int sockets = 0;
  int others = 0;
};

void run_job(std::uint64_t index) {
  const int size = 3 + static_cast<int>(index % 3);
  Stage stage{Job(size), {.algorithm = index % 4 == 3 ? "schedule" : "auto"}};
  const Fault last = last_fault(index);
  const Transcript transcript;
  stage.job.run_raw(
      [&](int rank) {
        transcript.record();
        // A transport or a GPU runtime may keep descriptors of its own from its first use on.
        stretto::run_threads(1,
                             [](Communicator& comm) { EXPECT_TRUE(passes(comm, {.count = 1})); });
        const Descriptors before;
        {
          Communicator world(stage.job.bootstrap(rank), stage.options);
          const std::uint64_t end = (index + 1) * faults_per_job;
          for (std::uint64_t number = end - faults_per_job; number < end; ++number)
            Episode(stage, world, number, number + 1 < end ? passing_fault(number) : last).run();
        }
        const Descriptors after;
        EXPECT_EQ(after.others, before.others);
        EXPECT_LE(after.sockets, before.sockets + (is_gpu_run() ? 2 * (size - 1) : 0));
        EXPECT_EQ(shared_bytes(), 0U);
      },
      last.blow == Blow::kill ? 1 : 0);
  if (last.blow == Blow::last_mismatch && !stage.has_thrown.is_reached() &&
      !transcript.holds("no call was left to report")) {
    // On a network a rank waits only briefly for its farewell to go out.
    EXPECT_TRUE(is_on_ucx());
    std::cout << "the last mismatch of job " << index << " was not reported\n";
  }
  EXPECT_FALSE(testing::Test::HasFailure()) << "in the job with CHAOS_SEED=" << index << '\n'
                                            << transcript.text();
}

TEST(Chaos, NoHangNoWrongResultNoLeak) {
  const std::uint64_t jobs = setting("CHAOS_FAULTS", 40) / faults_per_job;
  const std::uint64_t first = setting("CHAOS_SEED", 0);
  std::uint64_t done = 0;
  while (done < jobs && !HasFailure()) run_job(first + done++);
  std::cout << done * faults_per_job << " faults\n";
}

}  // namespace
}  // namespace test::chaos
