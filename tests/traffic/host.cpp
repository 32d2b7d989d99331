#include "tests/traffic/host.hpp"

#include <condition_variable>
#include <cstdio>
#include <deque>
#include <mutex>
#include <numeric>
#include <random>
#include <thread>

#include "tests/support/variable.hpp"
#include "transports/shared/team/team.hpp"

namespace traffic {
namespace {

using namespace stretto::detail;

/// Lets one thread run at a time.
class Turns {
 public:
  Turns(int ranks, Recorder& recorder) : wakers_(ranks), recorder_(recorder) {}

  void run(std::mt19937& random, const std::function<void(int)>& body) {
    queue_.resize(wakers_.size());
    std::iota(queue_.begin(), queue_.end(), 0);
    std::ranges::shuffle(queue_, random);
    std::vector<std::jthread> threads(wakers_.size());
    for (int rank = 0; rank < std::ssize(threads); ++rank) {
      threads[rank] = std::jthread([this, rank, &body] {
        await(rank);
        body(rank);
        hand_on(false);
      });
    }
  }

  void yield() { await(hand_on(true)); }

 private:
  void await(int rank) {
    std::unique_lock lock(mutex_);
    wakers_[rank].wait(lock, [&] { return queue_.front() == rank; });
    recorder_.switch_to(rank);
  }

  int hand_on(bool wants_another) {
    const std::scoped_lock lock(mutex_);
    const int rank = queue_.front();
    queue_.pop_front();
    if (wants_another) queue_.push_back(rank);
    if (!queue_.empty()) wakers_[queue_.front()].notify_one();
    return rank;
  }

  std::mutex mutex_;
  std::deque<int> queue_;  // the first is running
  std::vector<std::condition_variable> wakers_;
  Recorder& recorder_;
};

/// One range, which is never used twice. As between processes, the callers' buffers are private.
class WatchedMemory final : public SharedMemory {
 public:
  explicit WatchedMemory(int ranks)
      : bytes_(std::size_t{4} * mib * ranks),
        data_(static_cast<std::byte*>(map_private_pages(bytes_))),
        used_(round_up(Control::bytes_for(ranks), page_bytes())),
        islands_(ranks) {}
  ~WatchedMemory() override { munmap(data_, bytes_); }

  [[nodiscard]] std::span<const std::byte> range() const { return {data_, bytes_}; }

  [[nodiscard]] const std::vector<int>& islands() const override { return islands_; }
  [[nodiscard]] std::byte* control() const override { return data_; }
  SharedRange allocate(std::size_t bytes) override {
    const Address address = std::exchange(used_, used_ + round_up(bytes, page_bytes()));
    return {address, map(address, bytes)};
  }
  SharedRange allocate_spare(std::size_t bytes) override { return allocate(bytes); }
  void release(Address, std::size_t) noexcept override {}
  void discard(Address, std::size_t) noexcept override {}
  [[nodiscard]] Address locate(const void*, std::size_t) const override { return 0; }
  std::byte* map(Address address, std::size_t bytes) override {
    if (address == 0 || address + bytes > used_ || used_ > bytes_)
      throw std::out_of_range("not in shared memory");
    return data_ + address;
  }
  [[nodiscard]] bool exposes_everything() const override { return false; }
  [[nodiscard]] bool is_alive(int) const override { return true; }
  void stop_reuse() override {}

 private:
  std::size_t bytes_;
  std::byte* data_;
  std::size_t used_;
  std::vector<int> islands_;
};

std::vector<RankPlace> bind_ranks(const Topology& topology, const Setting& setting) {
  const auto cores =
      static_cast<int>(std::ranges::find(topology.places, RankPlace{}) - topology.places.begin());
  if (cores < setting.ranks) throw std::invalid_argument("hwloc gives fewer cores than ranks");
  const int sockets = topology.places[cores - 1].socket + 1;
  const auto each = static_cast<int>(divide_up(setting.ranks, sockets));
  std::vector<RankPlace> places(setting.ranks);
  for (int rank = 0; rank < setting.ranks; ++rank) {
    const bool is_round_robin = setting.mapping == Mapping::by_socket;
    const int socket = is_round_robin ? rank % sockets : rank / each;
    cpu_set_t core{};
    CPU_SET(socket * (cores / sockets) + (is_round_robin ? rank / sockets : rank % each), &core);
    places[rank] = topology.place_of(core);
  }
  if (setting.mapping >= Mapping::shuffled)
    std::ranges::shuffle(places, std::mt19937(setting.seed));
  return places;
}

}  // namespace

Topology synthetic_topology(const std::string& description) {
  const test::Variable synthetic("HWLOC_SYNTHETIC", description.c_str());
  return Topology::discover();
}

struct Host::State {
  struct Member {
    Member(State& state, bool claims_pages)
        : state(state), blocks(state.memory), workspaces(state.memory, claims_pages) {}

    State& state;
    const void* shown = nullptr;  // in a gather of the roster's
    BlockPool blocks;
    WorkspacePool workspaces;
    std::unique_ptr<Team> team;
  };

  State(const Setting& setting, const std::vector<RankPlace>& places)
      : memory(setting.ranks),
        recorder(memory.range(), places, setting.line_bytes),
        turns(setting.ranks, recorder),
        random(setting.seed) {}

  // After a turn, every rank has had one too.
  static stretto_result all_gather(void* context, const void* mine, void* all, std::size_t bytes) {
    auto& own = *static_cast<Member*>(context);
    own.shown = mine;
    own.state.turns.yield();
    for (const Member& member : own.state.members)
      all = std::copy_n(offset_by(member.shown, 0), bytes, offset_by(all, 0));
    own.state.turns.yield();
    return STRETTO_DONE;
  }

  WatchedMemory memory;
  Recorder recorder;
  Turns turns;
  std::mt19937 random;
  stretto_host host{
      .context{}, .arrived{}, .completed{}, .lost{}, .explain = [](const char* cause) {
        std::fprintf(stderr, "%s\n", cause);
      }};
  stretto_transport table{};
  std::deque<Member> members;
};

Host::Host(const Setting& setting) : setting_(setting) {
  const Topology topology = synthetic_topology(setting.topology);
  host_caches = topology.caches;
  places_ = bind_ranks(topology, setting);
  state_ = std::make_unique<State>(setting, places_);
  Team::fill_table(state_->table);
  const Control control(state_->memory.control(), setting.ranks);
  const bool is_bound = setting.mapping != Mapping::unbound;
  std::vector<int> indices(setting.ranks);
  std::iota(indices.begin(), indices.end(), 0);
  for (const int rank : indices) {
    control.place(rank) = is_bound ? places_[rank] : RankPlace{};
    state_->members.emplace_back(*state_, is_bound && topology.has_several_nodes);
  }
  run([&](int rank) {
    State::Member& own = state_->members[rank];
    const stretto_roster roster{
        rank, setting.ranks, &own, State::all_gather, nullptr, setting.any_order ? 1 : 0, 0};
    own.team =
        std::make_unique<Team>(state_->host, own.blocks, own.workspaces, control, roster, indices);
  });
}

Host::~Host() = default;

Counts Host::run(const std::function<void(int)>& body) {
  state_->turns.run(state_->random, body);
  return state_->recorder.take_counts();
}

stretto_result Host::call(int rank, const stretto_collective& collective, stretto_report& report) {
  Team* team = state_->members[rank].team.get();
  constexpr int most_turns_without_progress = 2000;
  stretto_result result = STRETTO_STALLED;
  for (int stalls = 0; stalls < most_turns_without_progress; state_->turns.yield()) {
    result = state_->table.team_run(team, &collective, &report);
    if (result != STRETTO_STALLED && result != STRETTO_ADVANCED) break;
    stalls = result == STRETTO_STALLED ? stalls + 1 : 0;
  }
  if (result != STRETTO_DONE && result != STRETTO_DECLINED) state_->table.team_abort(team);
  return result;
}

}  // namespace traffic
