// What the ranks of a chaos run call: checked traffic, and mismatches. All ranks pass the same
// seed.
#pragma once

#include <array>
#include <numeric>
#include <optional>
#include <thread>

#include "tests/support/trial.hpp"

namespace test::chaos {

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : state_(seed) {}

  std::uint64_t roll() { return state_ = mix(state_); }
  int below(int limit) { return static_cast<int>(roll() % limit); }
  bool one_in(int times) { return below(times) == 0; }
  /// Up to 2 to the power of `bits`, and mostly far less.
  int skewed(int bits) { return below(1 + (1 << below(bits + 1))); }
  template <class Choices>
  auto pick(const Choices& choices) {
    return choices[roll() % choices.size()];
  }

 private:
  std::uint64_t state_;
};

/// Communicators that overlap. A rank lacks those that do not hold it.
using Parts = std::array<std::optional<Communicator>, 3>;

inline constexpr std::array rooted_kinds{STRETTO_BCAST,  STRETTO_SCATTER,   STRETTO_GATHER,
                                         STRETTO_REDUCE, STRETTO_SCATTER_V, STRETTO_GATHER_V};

inline std::vector<int> counting_from(int first, std::size_t count) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

/// The same rooted call, at times more often than a giver may be ahead of its takers.
inline void run_ahead(Communicator& comm, Dice dice) {
  Trial trial{
      .kind = dice.pick(rooted_kinds), .type = STRETTO_I32, .root = dice.below(comm.size())};
  const int calls = dice.skewed(8);
  for (int call = 0; call < calls; ++call) {
    trial.count = dice.skewed(calls < 32 ? 15 : 8);
    trial.seed = dice.roll();
    EXPECT_TRUE(passes(comm, trial));
  }
}

/// A burst of messages round a ring, on two tags. Those with the later tag are received first.
inline void pass_messages(Communicator& comm, Dice dice) {
  const int shift = dice.below(comm.size());
  const int source = (comm.rank() + comm.size() - shift) % comm.size();
  const int first_tag = dice.below(1 << 30);
  const int messages = dice.skewed(8);
  std::vector<std::vector<int>> sent;
  std::vector<stretto::Request> sends;
  for (int i = 0; i < messages; ++i) {
    sent.push_back(counting_from(comm.rank() * 1000 + i, dice.skewed(messages < 8 ? 17 : 13)));
    sends.push_back(
        comm.async().send(sent.back(), (comm.rank() + shift) % comm.size(), first_tag + i % 2));
  }
  for (const int parity : {1, 0}) {
    for (int i = parity; i < messages; i += 2) {
      std::vector<int> got(sent[i].size() + dice.below(2));
      const int from = dice.one_in(2) ? source : stretto::any_source;
      got.resize(comm.recv(got, from, first_tag + parity).count);
      EXPECT_TRUE(got == counting_from(source * 1000 + i, sent[i].size())) << "message " << i;
    }
  }
  for (stretto::Request& send : sends) send.wait();
}

/// Non-blocking calls on all parts at once, which odd ranks wait for backwards.
inline void overlap_requests(Parts& parts, Dice dice) {
  struct Pending {
    std::vector<int> values;
    std::vector<int> expected;
    stretto::Request request = {};
  };
  std::vector<Pending> all;
  for (int calls = 2 + dice.skewed(4); calls > 0; --calls) {
    auto& part = parts[dice.below(3)];
    const int count = dice.skewed(15);
    const int choice = dice.below(1 << 20);
    if (!part) continue;
    const int root = choice / 3 % part->size();
    const int whose = std::array{root, part->size() - 1, part->rank()}[choice % 3];
    Pending& one = all.emplace_back(
        Pending{counting_from(choice + part->rank(), count), counting_from(choice + whose, count)});
    if (choice % 3 == 0) one.request = part->async().bcast(one.values, root);
    if (choice % 3 == 1) one.request = part->async().all_reduce(one.values, stretto::max);
    if (choice % 3 == 2) one.request = part->async().scan(one.values, one.values, stretto::max);
  }
  for (std::size_t i = 0; i < all.size(); ++i) {
    Pending& one = all[parts[0]->rank() % 2 == 0 ? i : all.size() - 1 - i];
    one.request.wait();
    EXPECT_TRUE(one.values == one.expected);
  }
}

/// One collective, or one of the bursts above. Now and then a rank is late for it.
inline void take_step(Parts& parts, Dice dice) {
  if (Dice own(dice.roll() + parts[0]->rank()); own.one_in(32))
    std::this_thread::sleep_for(std::chrono::microseconds(own.below(500)));
  const int choice = dice.below(12);
  if (choice == 0) return overlap_requests(parts, dice);
  auto& part = parts[dice.below(3)];
  if (!part) return;
  if (choice == 1) return run_ahead(*part, dice);
  if (choice == 2) return pass_messages(*part, dice);
  const std::size_t longest = dice.one_in(32) ? 100000 : 300;
  EXPECT_TRUE(passes(*part, random_trial(dice.roll(), part->size(), longest)));
}

/// A team's flags count its rounds in 16 bits. This takes a new one to just short of the wrap.
inline void age(Communicator& comm, Dice dice) {
  for (int call = dice.skewed(7); call < 1 << 16; ++call) {
    const int root = call / 5000 % comm.size();
    std::array value{comm.rank() == root ? call : -1};
    comm.bcast(value, root);
    ASSERT_EQ(value[0], call);
  }
}

/// What the ranks disagree about. Up to `length_of_message`, they make as many collective calls.
enum class Field : std::uint8_t {
  operation,
  count,
  variable_count,
  type,
  element_size,
  op,
  factor,
  wire,
  root,
  all_roots,  // every rank only gives, so none waits
  length_of_message,
  extra_call,
  missing_call,
};
inline constexpr int fields = static_cast<int>(Field::missing_call) + 1;

inline void call_with_blocks_of(std::size_t count, Communicator& comm, Dice dice) {
  const std::vector<std::size_t> counts(comm.size(), count);
  std::vector<int> one(count);
  std::vector<int> all(count * comm.size());
  const int root = dice.below(comm.size());
  switch (dice.below(5)) {
    case 0: return comm.scatter_v(all, {counts}, one, root);
    case 1: return comm.gather_v(one, all, {counts}, root);
    case 2: return comm.all_gather_v(one, all, {counts});
    case 3: return comm.all_to_all_v(all, {counts}, all, {counts});
    default: return comm.reduce_scatter_v(all, {counts}, one, stretto::sum);
  }
}

/// One rank is the odd one. A call that succeeds must still give the right result.
inline void disagree(Communicator& comm, Field field, Dice dice) {
  const int rank = comm.rank();
  const int next = (rank + 1) % comm.size();
  const bool is_odd = rank == dice.below(comm.size());
  Trial trial = random_trial(dice.roll(), comm.size(), 30000);
  trial.type = STRETTO_F32;
  trial.op = stretto::sum;
  const std::size_t other_count = trial.count + 1 + dice.skewed(17);
  const bool is_odd_longer = dice.one_in(2);
  const std::size_t own_count = is_odd == is_odd_longer ? other_count : trial.count;
  const auto draw_kind = [&](auto suits) {
    while (!suits(trial.kind)) trial.kind = dice.pick(data_kinds());
  };
  switch (field) {
    case Field::operation:
      if (is_odd) draw_kind([usual = trial.kind](stretto_kind kind) { return kind != usual; });
      break;
    case Field::count:
      draw_kind([](stretto_kind kind) { return kind < STRETTO_SCATTER_V; });
      trial.count = own_count;
      break;
    case Field::variable_count: return call_with_blocks_of(own_count, comm, dice);
    case Field::type:
      if (is_odd) trial.type = dice.pick(std::array{STRETTO_I32, STRETTO_F16, STRETTO_F64});
      break;
    case Field::element_size:
      return is_odd ? comm.bcast(std::vector<std::array<char, 3>>(trial.count), trial.root)
                    : comm.bcast(std::vector<std::array<char, 5>>(trial.count), trial.root);
    case Field::op:
      draw_kind(reduces);
      if (is_odd) trial.op = stretto::max;
      break;
    case Field::factor:
      draw_kind(reduces);
      trial.op = stretto::scaled_sum(is_odd ? 0.5 : 2);
      break;
    case Field::wire: {
      std::vector<float> values(trial.count);
      if (is_odd) return comm.compressed<stretto::f16>().bcast(values, trial.root);
      return dice.one_in(2) ? comm.compressed<stretto::bf16>().bcast(values, trial.root)
                            : comm.bcast(values, trial.root);
    }
    case Field::root:
      draw_kind(has_root);
      if (is_odd) trial.root = (trial.root + 1 + dice.below(comm.size() - 1)) % comm.size();
      break;
    case Field::all_roots:
      draw_kind(has_root);
      trial.root = gives(trial.kind, next, rank) ? next : rank;
      break;
    case Field::length_of_message:
      comm.send_recv(std::vector<int>(other_count), next,
                     std::vector<int>(is_odd ? trial.count : other_count), stretto::any_source);
      return;
    case Field::extra_call:
      if (is_odd) comm.barrier();
      break;
    case Field::missing_call:
      if (is_odd) return;
      break;
  }
  EXPECT_TRUE(passes(comm, trial));
}

}  // namespace test::chaos
