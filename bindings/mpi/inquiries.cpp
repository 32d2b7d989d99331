#include "bindings/mpi/inquiries.hpp"

#include <algorithm>
#include <list>
#include <thread>
#include <utility>

#include "bindings/mpi/process.hpp"
#include "bindings/mpi/requests.hpp"

namespace stretto::preload {
namespace {

using namespace std::chrono_literals;

struct Waiter {
  int rank;
  Half half;
  Purpose purpose;
};

struct Inquiry {
  std::uint64_t comm;
  /// The rank that began it.
  Waiter origin;
  int origin_in_world;
  std::uint32_t joint_calls;
  /// The last of the `hops` other ranks that it has passed through, or else the origin again.
  Waiter asker;
  int hops = 0;

  /// Set as it goes back to the origin, with the last calls of the rank that has gone on.
  enum : int { open, gone_on, freed } finding = open;
  Kind last_joint = STRETTO_BARRIER;
  Purpose last_pairwise = {};
};

/// Sends are synchronous, so that a rank knows when none of its own is in flight.
class Post {
 public:
  static Post& office() {
    static auto* const only = new Post;
    return *only;
  }

  void send(const Inquiry& inquiry, int to) {
    const std::scoped_lock lock(mutex_);
    sweep();
    // They would pile up at a rank that makes no MPI call for a long time.
    if (std::ranges::count(letters_, to, &Letter::to) >= 4) return;
    Letter& letter = letters_.emplace_back(Letter{inquiry, to, MPI_REQUEST_NULL});
    check(PMPI_Issend(&letter.inquiry, sizeof inquiry, MPI_BYTE, to, 0, process.inquiries,
                      &letter.request),
          "MPI_Issend");
  }

  std::optional<Inquiry> receive() {
    const std::scoped_lock lock(mutex_);
    int is_found = 0;
    check(PMPI_Iprobe(MPI_ANY_SOURCE, 0, process.inquiries, &is_found, MPI_STATUS_IGNORE),
          "MPI_Iprobe");
    if (is_found == 0) return std::nullopt;
    Inquiry inquiry{};
    check(PMPI_Recv(&inquiry, sizeof inquiry, MPI_BYTE, MPI_ANY_SOURCE, 0, process.inquiries,
                    MPI_STATUS_IGNORE),
          "MPI_Recv");
    return inquiry;
  }

  bool has_delivered_all() {
    const std::scoped_lock lock(mutex_);
    sweep();
    return letters_.empty();
  }

 private:
  struct Letter {
    Inquiry inquiry;
    int to;
    MPI_Request request;
  };

  void sweep() {
    letters_.remove_if([](Letter& letter) {
      int has_ended = 0;
      check(PMPI_Test(&letter.request, &has_ended, MPI_STATUS_IGNORE), "MPI_Test");
      return has_ended != 0;
    });
  }

  std::mutex mutex_;
  std::list<Letter> letters_;
};

std::string describe(const Waiter& waiter) {
  return "rank " + std::to_string(waiter.rank) + " waits for rank " +
         std::to_string(waiter.half.peer) + " in " + waiter.purpose.text();
}

/// For an inquiry that has come back with a finding, or round a circle.
std::string describe_verdict(const Inquiry& inquiry) {
  std::string text = describe(inquiry.origin);
  if (inquiry.finding == Inquiry::open)
    return text + (inquiry.hops == 1 ? ", but " : ", but that rank is held up because ") +
           describe(inquiry.asker);
  text += ", but that rank has ";
  text += inquiry.finding == Inquiry::freed
              ? "freed the communicator"
              : "gone on to " + Name{inquiry.last_joint, blocking}.text();
  return text + inquiry.last_pairwise.text_after(" after ");
}

bool is_before(std::uint32_t count, std::uint32_t other) {
  return static_cast<std::int32_t>(count - other) < 0;
}

/// Returns the rank in the world to which the inquiry goes next, if any.
std::optional<int> examine(Inquiry& inquiry, Communicator& comm, bool is_freed) {
  Ledger& ledger = comm.ledger;
  const std::scoped_lock lock(ledger.mutex);
  const bool is_origin = inquiry.origin.rank == comm.channel.rank;
  if (inquiry.finding == Inquiry::open) {
    // Read first: the halves of earlier calls have then been counted.
    const bool is_in_shortcut = current_shortcut.ledger == &ledger;
    const std::uint32_t joint_calls = ledger.joint_calls + (is_in_shortcut ? 1 : 0);
    const Half& wanted = inquiry.asker.half;
    const Way way = wanted.way == Way::giving ? Way::taking : Way::giving;
    const std::uint32_t begun =
        ledger.halves_begun.empty() ? 0 : ledger.begun(inquiry.asker.rank, way).load();
    if (!is_before(begun, wanted.number)) return std::nullopt;
    if (inquiry.hops == 0 && (is_freed || is_before(inquiry.joint_calls, joint_calls))) {
      inquiry.finding = is_freed ? Inquiry::freed : Inquiry::gone_on;
      inquiry.last_joint = is_in_shortcut ? current_shortcut.kind : ledger.last_joint.load();
      inquiry.last_pairwise = ledger.last_pairwise;
      return inquiry.origin_in_world;
    }
  }
  if (is_origin && ledger.awaited == inquiry.origin.half)
    ledger.verdict = describe_verdict(inquiry);
  // A circle that the origin is not part of is found by its own members.
  if (is_origin || !ledger.awaited || ++inquiry.hops >= comm.channel.size) return std::nullopt;
  inquiry.asker = {comm.channel.rank, *ledger.awaited, ledger.last_pairwise};
  return ledger.awaited_in_world;
}

}  // namespace

void PairWait::withdraw() {
  const std::scoped_lock lock(comm_.ledger.mutex);
  comm_.ledger.awaited.reset();
}

void PairWait::tend() {
  PairWait* wait = current_;
  if (wait == nullptr) return;
  advance_requests();
  const Clock::time_point now = Clock::now();
  if (now < wait->next_inquiry_) return;
  if (std::exchange(wait->next_inquiry_, now + 100ms) != Clock::time_point{}) wait->inquire();
}

void PairWait::inquire() {
  Ledger& ledger = comm_.ledger;
  const int peer_in_world = comm_.rank_in_world(half_.peer);
  std::unique_lock lock(ledger.mutex);
  has_inquired_ = true;
  ledger.awaited = half_;
  ledger.awaited_in_world = peer_in_world;
  const std::string verdict = ledger.verdict;
  lock.unlock();
  if (!verdict.empty()) return stretto_abort(comm_.channel.comm.get(), verdict.c_str());
  const Waiter self{comm_.channel.rank, half_, ledger.last_pairwise};
  Post::office().send({ledger.id, self, process.rank, ledger.joint_calls, self}, peer_in_world);
}

void answer_inquiries() {
  while (std::optional<Inquiry> inquiry = Post::office().receive()) {
    std::optional<int> next;
    visit_communicator(inquiry->comm, [&](Communicator& comm, bool is_freed) {
      next = examine(*inquiry, comm, is_freed);
    });
    if (next) Post::office().send(*inquiry, *next);
  }
}

void finish_inquiries() {
  const auto drop_until = [](auto is_done) {
    while (!is_done()) {
      if (!Post::office().receive()) std::this_thread::sleep_for(50us);
    }
  };
  drop_until([] { return Post::office().has_delivered_all(); });
  MPI_Request barrier{};
  check(PMPI_Ibarrier(process.inquiries, &barrier), "MPI_Ibarrier");
  drop_until([&] {
    int has_ended = 0;
    check(PMPI_Test(&barrier, &has_ended, MPI_STATUS_IGNORE), "MPI_Test");
    return has_ended != 0;
  });
}

}  // namespace stretto::preload
