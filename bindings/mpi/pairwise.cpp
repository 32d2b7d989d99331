#include "bindings/mpi/pairwise.hpp"

#include <algorithm>
#include <utility>

#include "bindings/mpi/inquiries.hpp"
#include "support/per_thread.hpp"

namespace stretto::preload {
namespace {

constexpr std::size_t longest_opening = shortest_piece;

/// What a message's tag says. None is 0, which a Gather's messages have.
struct Tag {
  static constexpr unsigned cycle = 1U << 26U;

  /// An opening that holds the block's length, and not the block.
  bool is_length;
  Kind kind;
  /// The sender's, modulo `cycle`.
  std::uint32_t joint_calls;

  static Tag read(unsigned tag) { return {(tag & 1U) != 0, tag >> 1U & 15U, tag >> 5U}; }
  [[nodiscard]] int number() const {
    return static_cast<int>(joint_calls % cycle << 5U | kind << 1U | (is_length ? 1U : 0U));
  }
  /// A block goes to the root or comes from it, so the tag need not name that.
  [[nodiscard]] Purpose purpose(int sender, int receiver) const {
    return {kind, kind == STRETTO_GATHER_V ? receiver : sender};
  }
};

[[noreturn]] void fail_all(Communicator& comm, const std::string& cause) {
  stretto_abort(comm.channel.comm.get(), cause.c_str());
  throw Failure{MPI_ERR_ARG, cause};
}

void count_half(Ledger& ledger, int peer, Way way) {
  std::atomic<std::uint32_t>& count = ledger.begun(peer, way);
  count.store(count.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
}

/// Calls `visit(peer, way, block)` for each block that is not empty, and not this rank's own.
template <class Visit>
void for_each_partner(const Transfer& transfer, const Side& in, Visit visit) {
  const int rank = transfer.channel->rank;
  const int size = transfer.channel->size;
  const auto note = [&](int peer, Way way, const Side& side) {
    if (side.block_for(peer).bytes != 0) visit(peer, way, side.block_for(peer));
  };
  const bool gathers = transfer.kind == STRETTO_GATHER_V;
  if (transfer.kind != STRETTO_ALL_TO_ALL_V && rank != transfer.root)
    return gathers ? note(transfer.root, Way::giving, in)
                   : note(transfer.root, Way::taking, transfer.out);
  // Ranks begin at different peers, and each first takes from the one that first gives to it.
  for (int step = 1; step < size && !gathers; ++step)
    note(rank + step - (rank + step < size ? 0 : size), Way::giving, in);
  for (int step = 1; step < size && transfer.kind != STRETTO_SCATTER_V; ++step)
    note(rank - step + (rank < step ? size : 0), Way::taking, transfer.out);
}

/// One block on its way.
struct Flow {
  int peer;
  Way way;
  Block block;
  /// As the giver has it.
  std::size_t length;
  stretto_request* request = nullptr;
  /// Where the present piece lies, if it is not in the block.
  std::byte* packed = nullptr;
};

class Exchange {
 public:
  Exchange(Transfer& transfer, Communicator& comm)
      : transfer_(transfer),
        in_(transfer.source()),
        comm_(comm),
        purpose_{transfer.kind, transfer.root} {
    flows_.clear();
    for_each_partner(transfer, in_, [&](int peer, Way way, Block block) {
      flows_.push_back({peer, way, block, block.bytes});
    });
  }
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange() {
    for (const Flow& flow : flows_) {
      if (flow.request != nullptr) stretto_request_free(flow.request);
    }
  }

  void run() {
    comm_.ledger.last_pairwise.store(purpose_, std::memory_order_relaxed);
    send_openings();
    for (Flow& flow : flows_) {
      if (flow.way == Way::taking) receive_opening(flow);
    }
    for (Flow& flow : flows_) await(flow);
    if (std::ranges::all_of(flows_,
                            [](const Flow& flow) { return flow.length <= longest_opening; }))
      return transfer_.move_own_block(in_);
    // A piece of every block may have to be packed at once.
    piece_ = std::clamp(16 * detail::mib / comm_.channel.size, 64 * detail::kib, detail::mib);
    for (std::size_t done = 0;; done += piece_) {
      std::erase_if(flows_,
                    [&](Flow& flow) { return flow.length <= std::max(done, longest_opening); });
      start_pieces(done);
      if (done == 0) transfer_.move_own_block(in_);
      if (flows_.empty()) return;
      for (Flow& flow : flows_) finish_piece(flow, done);
    }
  }

 private:
  void send_openings() {
    const bool packs = in_.layout != nullptr || overwrites_input() || has_gpu_runtime;
    const auto room_for = [&](const Flow& flow) {
      return packs && flow.way == Way::giving && flow.length <= longest_opening ? flow.length : 0;
    };
    std::size_t total = 0;
    for (const Flow& flow : flows_) total += room_for(flow);
    std::byte* next = transfer_.packed_in.reserve(total);
    for (Flow& flow : flows_) {
      if (flow.way != Way::giving) continue;
      if (flow.length > longest_opening) {
        give(flow, &flow.length, sizeof flow.length, true);
      } else if (packs) {
        in_.read(flow.block, 0, flow.length, next);
        give(flow, std::exchange(next, next + flow.length), flow.length, false);
      } else {
        give(flow, flow.block.address, flow.length, false);
      }
    }
  }

  /// A request takes longer than a short message. Only where all give must none of them wait.
  void give(Flow& flow, const void* opening, std::size_t bytes, bool is_length) {
    count_half(comm_.ledger, flow.peer, Way::giving);
    const PairWait wait(comm_, flow.peer, Way::giving);
    check(stretto_send(comm_.channel.comm.get(), opening, bytes, STRETTO_U8, flow.peer,
                       tag(is_length),
                       transfer_.kind == STRETTO_ALL_TO_ALL_V ? &flow.request : nullptr));
  }

  void receive_opening(Flow& flow) {
    std::array<std::byte, longest_opening> opening;
    stretto_status status{};
    count_half(comm_.ledger, flow.peer, Way::taking);
    const PairWait wait(comm_, flow.peer, Way::taking);
    check(stretto_recv(comm_.channel.comm.get(), opening.data(), opening.size(), STRETTO_U8,
                       flow.peer, STRETTO_ANY_TAG, &status, nullptr));
    const bool is_length = Tag::read(status.tag).is_length;
    if (status.tag != tag(is_length)) refuse(status);
    flow.length = status.count;
    if (is_length) std::memcpy(&flow.length, opening.data(), sizeof flow.length);
    transfer_.check_room(flow.peer, flow.length, flow.block.bytes);
    if (!is_length)
      transfer_.out.write(flow.block, 0, std::min(flow.length, flow.block.bytes), opening.data());
  }

  [[noreturn, gnu::cold]] void refuse(const stretto_status& opening) {
    const int rank = comm_.channel.rank;
    const Tag theirs = Tag::read(opening.tag);
    const bool is_at_same_place = theirs.joint_calls == Tag::read(tag(false)).joint_calls;
    fail_all(comm_,
             "rank " + std::to_string(rank) + " is in " + purpose_.text() + ", but rank " +
                 std::to_string(opening.source) + " has sent it a block of " +
                 (is_at_same_place && opening.tag != 0 ? theirs.purpose(opening.source, rank).text()
                                                       : "an earlier or a later call"));
  }

  [[nodiscard]] int tag(bool is_length) const {
    const std::uint32_t joint_calls = comm_.ledger.joint_calls.load(std::memory_order_relaxed);
    return Tag{is_length, purpose_.kind, joint_calls}.number();
  }

  /// Then each piece to give is copied before the one that replaces it is asked for.
  [[nodiscard]] bool overwrites_input() const {
    return transfer_.is_in_place && transfer_.kind == STRETTO_ALL_TO_ALL_V;
  }

  void start_pieces(std::size_t done) {
    const auto bytes_of = [&](const Flow& flow) { return part_of(flow.length, done); };
    const auto must_pack = [&](const Flow& flow) {
      return flow.way == Way::giving
                 ? in_.layout != nullptr || overwrites_input()
                 : transfer_.out.layout != nullptr || flow.block.bytes < flow.length;
    };
    std::size_t total = 0;
    for (const Flow& flow : flows_) total += must_pack(flow) ? bytes_of(flow) : 0;
    std::byte* next = transfer_.packed_out.reserve(total);
    for (Flow& flow : flows_) {
      if (must_pack(flow)) {
        flow.packed = std::exchange(next, next + bytes_of(flow));
        if (flow.way == Way::giving) in_.read(flow.block, done, bytes_of(flow), flow.packed);
      }
      start_piece(flow, must_pack(flow) ? flow.packed : flow.block.address + done, bytes_of(flow));
    }
  }

  void finish_piece(Flow& flow, std::size_t done) {
    await(flow);
    const std::size_t bytes = part_of(std::min(flow.length, flow.block.bytes), done);
    if (flow.way == Way::taking && flow.packed != nullptr && bytes != 0)
      transfer_.out.write(flow.block, done, bytes, flow.packed);
  }

  [[nodiscard]] std::size_t part_of(std::size_t length, std::size_t done) const {
    return length > done ? std::min(length - done, piece_) : 0;
  }

  void start_piece(Flow& flow, std::byte* data, std::size_t bytes) {
    stretto_comm* comm = comm_.channel.comm.get();
    count_half(comm_.ledger, flow.peer, flow.way);
    check(flow.way == Way::giving
              ? stretto_send(comm, data, bytes, STRETTO_U8, flow.peer, tag(false), &flow.request)
              : stretto_recv(comm, data, bytes, STRETTO_U8, flow.peer, tag(false), nullptr,
                             &flow.request));
  }

  void await(Flow& flow) {
    if (flow.request == nullptr) return;
    const PairWait wait(comm_, flow.peer, flow.way);
    check(stretto_wait(flow.request, nullptr));
    stretto_request_free(std::exchange(flow.request, nullptr));
  }

  Transfer& transfer_;
  const Side& in_;
  Communicator& comm_;
  Purpose purpose_;
  std::size_t piece_ = 0;
  std::vector<Flow>& flows_ = detail::per_thread<std::vector<Flow>, Exchange>();
};

/// Takes all strays, and describes the first. A failed communicator has none.
std::optional<std::string> take_strays(Communicator& comm) {
  stretto_comm* channel = comm.channel.comm.get();
  std::optional<std::string> first;
  while (true) {
    stretto_status oldest{};
    int is_found = 0;
    const int result =
        stretto_probe(channel, STRETTO_U8, STRETTO_ANY_SOURCE, STRETTO_ANY_TAG, &is_found, &oldest);
    if (result != STRETTO_OK || is_found == 0 || oldest.tag == 0) return first;
    // Its sender may have left the joint call already, and be in a later one.
    const Tag tag = Tag::read(oldest.tag);
    if ((tag.joint_calls - comm.ledger.joint_calls) % Tag::cycle < Tag::cycle / 2) return first;
    std::vector<std::byte> message(oldest.count);
    comm.ledger.open_pairs(comm.channel.size);
    count_half(comm.ledger, oldest.source, Way::taking);
    check(stretto_recv(channel, message.data(), message.size(), STRETTO_U8, oldest.source,
                       oldest.tag, nullptr, nullptr));
    if (first) continue;
    first = "rank " + std::to_string(oldest.source) + " sent a block in " +
            tag.purpose(oldest.source, comm.channel.rank).text() + ", but rank " +
            std::to_string(comm.channel.rank) + " expected none" +
            comm.ledger.last_pairwise.load().text_after(" in ");
  }
}

}  // namespace

bool has_partners(const Transfer& transfer) {
  bool has_any = false;
  for_each_partner(transfer, transfer.in, [&](int, Way, Block) { has_any = true; });
  return has_any;
}

void run_pairwise(Transfer& transfer, Communicator& comm) {
  comm.ledger.open_pairs(comm.channel.size);
  comm.ledger.may_have_strays = true;
  Exchange(transfer, comm).run();
}

void look_for_strays(Communicator& comm) {
  const std::optional<std::string> stray = take_strays(comm);
  comm.ledger.may_have_strays = false;
  if (!std::exchange(comm.ledger.has_refused, false) && stray) fail_all(comm, *stray);
}

void warn_of_strays(Communicator& comm) {
  if (comm.channel.size <= 2) return;
  comm.ledger.count_joint(STRETTO_BARRIER);
  const std::optional<std::string> stray = take_strays(comm);
  if (stray && !comm.ledger.has_refused) warn("on a freed communicator, " + *stray);
}

}  // namespace stretto::preload
