// Calls of 8 bytes for instructions.py, which runs this under callgrind. One thread drives two
// ranks, and the peer has always done its part first, so no call spins and the counts repeat.
#include <valgrind/callgrind.h>

#include <array>
#include <iostream>
#include <stretto/stretto.hpp>
#include <string>

namespace {

constexpr int warm_up_calls = 256;
constexpr int counted_calls = 1024;

/// Counts `call` alone, and dumps the total under "CALLS NAME".
template <class Before, class Call, class After>
void count(const std::string& name, Before before, Call call, After after) {
  for (int i = -warm_up_calls; i < counted_calls; ++i) {
    if (i == 0) CALLGRIND_ZERO_STATS;
    before();
    CALLGRIND_TOGGLE_COLLECT;
    call();
    CALLGRIND_TOGGLE_COLLECT;
    after();
  }
  const std::string label = std::to_string(counted_calls) + " " + name;
  CALLGRIND_DUMP_STATS_AT(label.c_str());
}

}  // namespace

int main() try {
  using Data = std::array<float, 2>;
  auto ranks = stretto::make_thread_communicators(2);
  stretto::Communicator& peer = ranks[0];
  stretto::Communicator& comm = ranks[1];
  Data input{1, 2};
  Data peers_result{};
  Data result{};
  const auto expect = [&](const Data& wanted) {
    if (std::exchange(result, {}) != wanted) throw std::runtime_error("wrong result");
  };

  stretto::Request peers_call;
  const auto count_all_reduce = [&](const char* name, auto call) {
    const auto start_peer = [&] {
      peers_call = peer.async().all_reduce(input, peers_result, stretto::sum);
    };
    count(name, start_peer, call, [&] {
      peers_call.wait();
      expect({2, 4});
    });
  };
  auto persistent = comm.persistent().all_reduce(input, result, stretto::sum);
  count_all_reduce("all_reduce", [&] { comm.all_reduce(input, result, stretto::sum); });
  count_all_reduce("all_reduce, persistent", [&] { persistent.start().wait(); });
  count_all_reduce("all_reduce, non-blocking",
                   [&] { comm.async().all_reduce(input, result, stretto::sum).wait(); });

  const auto count_ends = [&](const char* giver, const char* taker, auto give, auto take) {
    count(
        giver, [] {}, give,
        [&] {
          take();
          expect(input);
        });
    count(taker, give, take, [&] { expect(input); });
  };
  count_ends(
      "bcast, at the root", "bcast, elsewhere", [&] { peer.bcast(input, 0); },
      [&] { comm.bcast(result, 0); });
  count_ends("send", "recv", [&] { peer.send(input, 1); }, [&] { comm.recv(result, 0); });
} catch (const std::exception& error) {
  std::cerr << "short-calls: " << error.what() << '\n';
  return 1;
}
