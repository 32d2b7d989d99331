// How time grows with the number of things that are pending: `growth [N]` compares N with 10 N.
// One thread drives two ranks of STRETTO_TRANSPORT, and only its processor time counts.
#include <fmt/format.h>

#include <array>
#include <ctime>
#include <iostream>
#include <numeric>
#include <random>
#include <stretto/stretto.hpp>
#include <thread>

#include "bench/timing.hpp"

namespace {

using stretto::Communicator;
using Pair = std::vector<Communicator>;
using Requests = std::array<std::vector<stretto::Request>, 2>;

void require(bool is_right) {
  if (!is_right) throw std::runtime_error("wrong result");
}

template <class Work>
double processor_seconds(Work work) {
  const auto now = [] {
    timespec time{};
    if (clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time) != 0) throw std::runtime_error("no clock");
    return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
  };
  const double start = now();
  work();
  return now() - start;
}

/// A wait would never end, since the other rank moves only when this thread moves it.
void finish(Requests& requests) {
  std::array<std::size_t, 2> done{};
  while (done[0] < requests[0].size() || done[1] < requests[1].size()) {
    for (const int rank : {0, 1}) {
      while (done[rank] < requests[rank].size() && requests[rank][done[rank]].test()) ++done[rank];
    }
  }
}

std::vector<int> numbers(int n, bool is_shuffled) {
  std::vector<int> all(n);
  std::iota(all.begin(), all.end(), 0);
  if (is_shuffled) std::shuffle(all.begin(), all.end(), std::mt19937(1));
  return all;
}

struct Messages {
  std::size_t floats = 1;
  bool is_shuffled = false;
  bool sends_first = false;
  bool is_compressed = false;

  double operator()(Pair& ranks, int n) const {
    const std::vector<int> tags = numbers(n, is_shuffled);
    std::vector<float> sent(n + floats);
    for (std::size_t i = 0; i < sent.size(); ++i) sent[i] = static_cast<float>(i % 1000);
    std::vector<float> received(n * floats, -1);
    const auto async = [&](int rank) {
      return is_compressed ? ranks[rank].compressed<stretto::f16>().async() : ranks[rank].async();
    };
    Requests requests;
    const auto send_all = [&] {
      for (int tag = 0; tag < n; ++tag) {
        requests[0].push_back(async(0).send(std::span(&sent[tag], floats), 1, tag));
      }
    };
    const double seconds = processor_seconds([&] {
      if (sends_first) send_all();
      for (const int tag : tags) {
        requests[1].push_back(async(1).recv(std::span(&received[tag * floats], floats), 0, tag));
      }
      if (!sends_first) send_all();
      finish(requests);
    });
    for (const int tag : tags) require(received[tag * floats] == sent[tag]);
    return seconds;
  }
};

/// `communicator(rank, i)` gives the one for call i.
template <class Choose>
double all_reduces(int n, Choose communicator) {
  std::array values{numbers(n, false), numbers(n, false)};
  Requests requests;
  const double seconds = processor_seconds([&] {
    for (const int rank : {0, 1}) {
      for (int i = 0; i < n; ++i) {
        const std::span value(&values[rank][i], 1);
        requests[rank].push_back(communicator(rank, i).async().all_reduce(value, stretto::sum));
      }
    }
    finish(requests);
  });
  for (int i = 0; i < n; ++i) require(values[0][i] == 2 * i && values[1][i] == 2 * i);
  return seconds;
}

double collectives(Pair& ranks, int n) {
  return all_reduces(n, [&](int rank, int /*call*/) -> Communicator& { return ranks[rank]; });
}

double communicators(Pair& ranks, int n) {
  std::array<std::vector<Communicator>, 2> duplicates;
  const auto duplicate = [&](int rank) {
    for (int i = 0; i < n; ++i) duplicates[rank].push_back(ranks[rank].duplicate());
  };
  {
    const std::jthread other(duplicate, 1);
    duplicate(0);
  }
  return all_reduces(n,
                     [&](int rank, int call) -> Communicator& { return duplicates[rank][call]; });
}

/// Allocates, frees every other buffer and allocates longer ones, sends each, and frees them.
double allocations(Pair& ranks, int n) {
  const std::vector<int> order = numbers(n, true);
  std::vector<stretto::Buffer<int>> buffers(n);
  return processor_seconds([&] {
    for (auto& buffer : buffers) buffer = ranks[0].allocate<int>(1024);
    for (int i = 0; i < n; i += 2) buffers[i] = {};
    for (int i = 0; i < n; i += 2) buffers[i] = ranks[0].allocate<int>(2048);
    for (const int i : order) {
      std::array<int, 1> received{};
      buffers[i][0] = i;
      Requests requests;
      requests[0].push_back(ranks[0].async().send(std::span(buffers[i].data(), 1), 1));
      requests[1].push_back(ranks[1].async().recv(received, 0));
      finish(requests);
      require(received[0] == i);
    }
    for (const int i : order) buffers[i] = {};
  });
}

void measure(const char* name, int n, const std::function<double(Pair&, int)>& run) {
  std::array<std::vector<double>, 2> times;
  for (int round = 0; round < 3; ++round) {
    for (const int is_larger : {0, 1}) {
      Pair ranks = stretto::make_thread_communicators(2);
      times[is_larger].push_back(run(ranks, is_larger != 0 ? 10 * n : n));
    }
  }
  const double few = bench::quantile(times[0], 0.5);
  const double many = bench::quantile(times[1], 0.5);
  fmt::print("{:<34} {:>10.3f} {:>10.3f} {:>8.2f}\n", name, few * 1e3, many * 1e3, many / few);
}

}  // namespace

int main(int argc, char** argv) try {
  const int n = argc > 1 ? std::atoi(argv[1]) : 500;
  if (argc > 2 || n < 1 || n > 100'000) throw std::runtime_error("N is from 1 to 100000");
  fmt::print("{:<34} {:>10} {:>10} {:>8}\n", "# Milliseconds for", n, 10 * n, "ratio");
  measure("messages", n, Messages{});
  measure("messages, sent first", n, Messages{.sends_first = true});
  measure("tags in any order", n, Messages{.is_shuffled = true});
  measure("tags in any order, sent first", n, Messages{.is_shuffled = true, .sends_first = true});
  measure("compressed messages", n, Messages{.is_compressed = true});
  measure("messages of 20 KB", n, Messages{.floats = 5000});
  measure("collectives", n, collectives);
  measure("communicators", n, communicators);
  measure("allocations", n, allocations);
} catch (const std::exception& error) {
  std::cerr << "growth: " << error.what() << '\n';
  return 1;
}
