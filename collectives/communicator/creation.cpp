#include "collectives/communicator/creation.hpp"

#include "collectives/communicator/group.hpp"
#include "collectives/communicator/start_up.hpp"
#include "collectives/health/parentage.hpp"
#include "collectives/health/survivors.hpp"
#include "collectives/network/registry.hpp"

namespace stretto::detail {
namespace {

/// Runs a step in which peers wait for this rank on `group`. If it throws, they are told why.
template <class Step>
void or_fail(Group& group, Step step) {
  try {
    step();
  } catch (...) {
    const Lock lock = group.fabric().lock();
    group.monitor().fail_for(std::current_exception());
    group.fabric().settle();
    throw;
  }
}

/// The members find each other through the new group's own schedules, so it needs no outside
/// bootstrap.
void open_among_members(Group& group, Membership members, Group* split_from = nullptr) {
  or_fail(group, [&] {
    group.join(std::move(members));
    std::optional<Parentage> parentage;
    if (split_from != nullptr) parentage.emplace(split_from->monitor(), group.monitor());
    const Bootstrap bootstrap{
        group.members().rank(), group.members().size(),
        [&group](std::span<const std::byte> mine, std::span<std::byte> all) {
          or_fail(group, [&] { group.run_collective(make_call(STRETTO_ALL_GATHER, mine, all)); });
        }};
    Agreement agreement(bootstrap);
    group.open(agreement, group.selector().wants_team() || group.selector().wants_levels());
  });
}

/// Some ranks of a group that the program has yet to get, and so sends no messages on.
struct Circle {
  /// Up a binomial tree, and down again.
  void all_gather(std::span<const std::byte> mine, std::span<std::byte> all) const {
    const auto size = static_cast<int>(ranks.size());
    const auto subtree = [&](int first, int count) {
      return all.subspan(first * mine.size(), std::min(count, size - first) * mine.size());
    };
    std::ranges::copy(mine, subtree(me, 1).begin());
    int distance = 1;
    for (; distance < size && (me & distance) == 0; distance *= 2) {
      if (me + distance < size) receive(me + distance, subtree(me + distance, distance));
    }
    if (me != 0) {
      send(me - distance, subtree(me, distance));
      receive(me - distance, all);
    }
    while ((distance /= 2) > 0) {
      if (me + distance < size) send(me + distance, all);
    }
  }

  void send(int position, std::span<const std::byte> data) const {
    std::span<std::byte> none;
    group.run_other(make_call(Verb::send, data, none, ranks[position]));
  }

  void receive(int position, std::span<std::byte> data) const {
    const Extras extras{.source = ranks[position], .source_tag = 0};
    Call call = make_call(Verb::recv, std::span<std::byte>(), data);
    call.extras = &extras;
    group.run_other(call);
  }

  Group& group;
  std::span<const int> ranks;
  int me;
  std::exception_ptr failure = {};
};

}  // namespace

void open_among(Group& group, std::span<const int> ranks, const stretto_roster& everyone,
                const std::function<void(const stretto_roster&)>& open) {
  const auto me = static_cast<int>(std::ranges::find(ranks, everyone.rank) - ranks.begin());
  Circle circle{group, ranks, me};
  const auto all_gather = [](void* context, const void* mine, void* all, std::size_t bytes) {
    Circle& self = *static_cast<Circle*>(context);
    try {
      self.all_gather({static_cast<const std::byte*>(mine), bytes},
                      {static_cast<std::byte*>(all), bytes * self.ranks.size()});
    } catch (...) {
      self.failure = std::current_exception();
    }
    return self.failure ? STRETTO_FAILED : STRETTO_DONE;
  };
  or_fail(group, [&] {
    try {
      open({me, static_cast<int>(ranks.size()), &circle, all_gather, nullptr, everyone.any_order,
            everyone.timeout_seconds});
    } catch (...) {
      if (circle.failure) std::rethrow_exception(circle.failure);  // it says more
      throw;
    }
  });
}

std::shared_ptr<Group> start_group(const Bootstrap& bootstrap, const Options& options) {
  const DefaultFloatMode mode;
  Agreement agreement(bootstrap);
  const StartUp start = start_up(agreement, options);
  std::shared_ptr<Group> group;
  agreement.together([&] {
    note_used_by_this_thread(*start.fabric);
    group = make_in_this_process<Group>(start.fabric, start.settings, start.settings->timeout);
    group->join({agreement.all_gather(group->self()), agreement.rank(), true});
  });
  if (group->selector().placement().hosts() > 1) {
    // A network reports only the deaths of ranks that it has connected.
    agreement.together([&] { or_fail(*group, [&] { group->run_collective({}); }); });
  }
  group->open(agreement, true);
  return group;
}

std::shared_ptr<Group> split_group(Group& parent, int color, int key) {
  parent.check_process();
  const Membership& members = parent.members();
  std::shared_ptr<Group> group;
  std::vector<Membership::Wish> wishes;
  std::vector<Member> room;
  or_fail(parent, [&] {
    group = parent.make_sibling();
    wishes.resize(members.size());
    room.reserve(members.size());
    const std::array<Membership::Wish, 1> mine{{{color, key, members.rank(), group->self()}}};
    parent.run_collective(make_call(STRETTO_ALL_GATHER, mine, wishes));
  });
  if (color < 0) return nullptr;
  open_among_members(*group, members.split(wishes, std::move(room)), &parent);
  return group;
}

std::shared_ptr<Group> shrink_group(Group& parent) {
  std::shared_ptr<Group> group = parent.make_sibling();
  const Membership& members = parent.members();
  Lock lock = parent.fabric().lock();
  if (std::exchange(parent.has_shrunk, true)) reject("shrink: it has already been called");
  parent.monitor().fail(ErrorCode::aborted,
                        fmt::format("rank {} is shrinking the communicator", members.rank()));
  std::vector<Member> survivors = agree_on_survivors(parent.monitor(), lock, group->self().group);
  lock.unlock();
  try {
    open_among_members(*group, members.shrink(std::move(survivors)));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // Others may have returned already, so all get the same members, and the next call fails.
  }
  return group;
}

}  // namespace stretto::detail
