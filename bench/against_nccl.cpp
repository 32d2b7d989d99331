// Times the same NCCL calls on two libraries, in alternating batches, with all ranks on one GPU.
#include <dlfcn.h>
#include <fmt/format.h>
#include <getopt.h>

#include <cmath>
#include <stretto/device_communicator.hpp>
#include <stretto/stretto.hpp>

#include "bench/timing.hpp"
#include "bindings/nccl/api.hpp"

namespace {

using bench::Clock;
using stretto::Communicator;

constexpr const char* usage = R"(usage: against-nccl [OPTIONS] OURS THEIRS

OURS and THEIRS are the paths of two libnccl.so.2. The ranks are mpirun's processes, or threads.

  -t N   run N ranks as threads
  -e N   the longest buffer, in bytes (default 256 MiB); the shortest has 8
  -f N   the factor between sizes (default 4)
  -r N   rounds, of which the median counts (default 5)
)";

struct Settings {
  int threads = 0;
  std::size_t longest = std::size_t{256} << 20U;
  std::size_t factor = 4;
  int rounds = 5;
  std::array<std::string, 2> paths;
};

// NOLINTNEXTLINE(bugprone-macro-parentheses): it is the name of a member
#define STRETTO_IMPORT(name) decltype(&::name) name = reinterpret_cast<decltype(name)>(find(#name))

class Library {
 public:
  explicit Library(const std::string& path) : handle_(dlopen(path.c_str(), RTLD_NOW)) {}

  void check(ncclResult_t result) const {
    if (result != ncclSuccess)
      throw std::runtime_error(fmt::format("result {}: {}", +result, ncclGetLastError(nullptr)));
  }

 private:
  [[nodiscard]] void* find(const char* name) const {
    void* address = handle_ != nullptr ? dlsym(handle_, name) : nullptr;
    if (address == nullptr) throw std::runtime_error(dlerror());
    return address;
  }

  void* handle_;

 public:
  STRETTO_IMPORT(ncclGetLastError);
  STRETTO_IMPORT(ncclGetUniqueId);
  STRETTO_IMPORT(ncclCommInitRank);
  STRETTO_IMPORT(ncclCommDestroy);
  STRETTO_IMPORT(ncclGroupStart);
  STRETTO_IMPORT(ncclGroupEnd);
  STRETTO_IMPORT(ncclAllReduce);
  STRETTO_IMPORT(ncclReduce);
  STRETTO_IMPORT(ncclReduceScatter);
  STRETTO_IMPORT(ncclAllGather);
  STRETTO_IMPORT(ncclAlltoAll);
  STRETTO_IMPORT(ncclBroadcast);
  STRETTO_IMPORT(ncclGather);
  STRETTO_IMPORT(ncclScatter);
  STRETTO_IMPORT(ncclSend);
  STRETTO_IMPORT(ncclRecv);
};

/// One library's communicator.
class Contender {
 public:
  Contender(const Library& library, Communicator& ranks) : nccl(library) {
    ncclUniqueId id{};
    if (ranks.rank() == 0) nccl.check(nccl.ncclGetUniqueId(&id));
    ranks.bcast(id.internal, 0);
    nccl.check(nccl.ncclCommInitRank(&comm, ranks.size(), id, ranks.rank()));
  }
  Contender(const Contender&) = delete;
  Contender& operator=(const Contender&) = delete;
  ~Contender() { nccl.ncclCommDestroy(comm); }

  const Library& nccl;
  ncclComm_t comm = nullptr;
};

enum class Call {
  all_reduce,
  reduce,
  reduce_scatter,
  all_gather,
  all_to_all,
  bcast,
  gather,
  scatter,
  ring
};
constexpr std::array call_names{"all_reduce", "reduce",     "reduce_scatter",
                                "all_gather", "all_to_all", "bcast",
                                "gather",     "scatter",    "send_recv"};

float input(int rank, std::size_t index) { return static_cast<float>(index % 251 + rank + 1); }

/// One rank's buffers, and what it does with them. The root is rank 0.
class Rank {
 public:
  Rank(Communicator& ranks, std::size_t longest)
      : ranks_(ranks), host_(longest / sizeof(float) + ranks.size()) {
    ranks_.copy(host_, zeros_);
    for (std::size_t index = 0; index < host_.size(); ++index) host_[index] = input(rank_, index);
    ranks_.copy(host_, in_);
  }

  /// `bytes` is the length of the longer buffer.
  void choose(Call call, std::size_t bytes) {
    const bool has_blocks = call != Call::all_reduce && call != Call::reduce &&
                            call != Call::bcast && call != Call::ring;
    call_ = call;
    count_ = std::max<std::size_t>(bytes / sizeof(float) / (has_blocks ? size_ : 1), 1);
  }

  /// The slowest rank's microseconds for each of some calls made back to back. It checks the
  /// result.
  double time(const Contender& contender, std::size_t calls) {
    const std::span result(host_.data(), result_count());
    const auto out = out_.subspan(0, result.size());
    ranks_.on(stream_).copy(zeros_.subspan(0, result.size()), out);
    ranks_.barrier();
    const Clock::time_point start = Clock::now();
    for (std::size_t made = 0; made < calls; ++made)
      contender.nccl.check(enqueue(contender.nccl, contender.comm));
    stream_.synchronize();
    std::array elapsed{std::chrono::duration<double, std::micro>(Clock::now() - start).count()};
    ranks_.all_reduce(elapsed, stretto::max);
    // Reading all of a long result after every batch would take longer than the batches.
    const std::size_t first = calls == 1 ? 0 : result.size() - std::min(result.size(), 1024UL);
    ranks_.on(stream_).copy(out.subspan(first, result.size() - first), result.subspan(first));
    for (std::size_t index = first; index < result.size(); ++index) {
      if (result[index] != expected(index))
        throw std::runtime_error(fmt::format("element {} is wrong on rank {}", index, rank_));
    }
    return elapsed[0] / static_cast<double>(calls);
  }

 private:
  ncclResult_t enqueue(const Library& nccl, ncclComm_t comm) {
    const float* in = in_.data();
    float* out = out_.data();
    void* on = stream_.native();
    constexpr ncclDataType_t type = ncclFloat32;
    switch (call_) {
      case Call::all_reduce: return nccl.ncclAllReduce(in, out, count_, type, ncclSum, comm, on);
      case Call::reduce: return nccl.ncclReduce(in, out, count_, type, ncclSum, 0, comm, on);
      case Call::reduce_scatter:
        return nccl.ncclReduceScatter(in, out, count_, type, ncclSum, comm, on);
      case Call::all_gather: return nccl.ncclAllGather(in, out, count_, type, comm, on);
      case Call::all_to_all: return nccl.ncclAlltoAll(in, out, count_, type, comm, on);
      case Call::bcast: return nccl.ncclBroadcast(in, out, count_, type, 0, comm, on);
      case Call::gather: return nccl.ncclGather(in, out, count_, type, 0, comm, on);
      case Call::scatter: return nccl.ncclScatter(in, out, count_, type, 0, comm, on);
      case Call::ring: break;
    }
    nccl.check(nccl.ncclGroupStart());
    nccl.check(nccl.ncclSend(in, count_, type, (rank_ + 1) % size_, comm, on));
    nccl.check(nccl.ncclRecv(out, count_, type, (rank_ + size_ - 1) % size_, comm, on));
    return nccl.ncclGroupEnd();
  }

  [[nodiscard]] std::size_t result_count() const {
    if ((call_ == Call::reduce || call_ == Call::gather) && rank_ != 0) return 0;
    const bool has_blocks =
        call_ == Call::all_gather || call_ == Call::all_to_all || call_ == Call::gather;
    return count_ * (has_blocks ? size_ : 1);
  }

  [[nodiscard]] float expected(std::size_t index) const {
    const std::size_t own_block = rank_ * count_;
    const auto giver = static_cast<int>(index / count_);
    const auto sum_at = [&](std::size_t place) {
      return (input(0, place) + input(size_ - 1, place)) * static_cast<float>(size_) / 2;
    };
    switch (call_) {
      case Call::all_reduce:
      case Call::reduce: return sum_at(index);
      case Call::reduce_scatter: return sum_at(own_block + index);
      case Call::all_gather:
      case Call::gather: return input(giver, index % count_);
      case Call::all_to_all: return input(giver, own_block + index % count_);
      case Call::bcast: return input(0, index);
      case Call::scatter: return input(0, own_block + index);
      case Call::ring: break;
    }
    return input((rank_ + size_ - 1) % size_, index);
  }

  Communicator& ranks_;
  int rank_ = ranks_.rank();
  int size_ = ranks_.size();
  std::vector<float> host_;
  stretto::DeviceBuffer<float> in_{host_.size()}, out_{host_.size()}, zeros_{host_.size()};
  stretto::DeviceStream stream_;
  Call call_{};
  std::size_t count_ = 0;
};

/// Each contender's median, in microseconds.
std::array<double, 2> compare(Rank& rank, const std::array<Contender, 2>& contenders,
                              std::size_t bytes, int rounds) {
  constexpr double batch_microseconds = 4000;
  // Short calls may overlap, which a batch must be long enough to show. nccl-tests makes 20.
  const double fewest_calls = bytes <= 8U << 20U ? 20 : 2;
  std::array<std::size_t, 2> calls{};
  std::array<std::vector<double>, 2> times;
  for (const int side : {0, 1}) {
    rank.time(contenders[side], 1);
    const double wanted = batch_microseconds / rank.time(contenders[side], 2);
    calls[side] = static_cast<std::size_t>(std::max(wanted, fewest_calls));
  }
  for (int round = 0; round < rounds; ++round) {
    for (const int side : {round % 2, 1 - round % 2})
      times[side].push_back(rank.time(contenders[side], calls[side]));
  }
  return {bench::quantile(times[0], 0.5), bench::quantile(times[1], 0.5)};
}

void sweep(Communicator& ranks, const std::array<Library, 2>& libraries, const Settings& settings) {
  const auto say = [&](const std::string& line) {
    if (ranks.rank() == 0) std::puts(line.c_str());
    std::fflush(stdout);
  };
  Rank rank(ranks, settings.longest);
  const std::array<Contender, 2> contenders{{{libraries[0], ranks}, {libraries[1], ranks}}};
  say(fmt::format("{} ranks on {}\n{:15}{:>10}{:>12}{:>12}{:>9}", ranks.size(), ranks.transport(),
                  "", "bytes", "ours us", "theirs us", "speed-up"));
  for (std::size_t call = 0; call < call_names.size(); ++call) {
    double product = 1;
    double sizes = 0;
    for (std::size_t bytes = 8;; bytes = std::min(bytes * settings.factor, settings.longest)) {
      rank.choose(static_cast<Call>(call), bytes);
      const auto [ours, theirs] = compare(rank, contenders, bytes, settings.rounds);
      say(fmt::format("{:15}{:10}{:12.1f}{:12.1f}{:9.2f}", call_names[call], bytes, ours, theirs,
                      theirs / ours));
      product *= theirs / ours;
      ++sizes;
      if (bytes == settings.longest) break;
    }
    say(fmt::format("{:15}{:>34}{:9.2f}", call_names[call], "geometric mean",
                    std::pow(product, 1 / sizes)));
  }
  ranks.barrier();
}

/// The host's time in a call through our library, and in the enqueued call that it makes.
void measure_added_time(const Library& nccl, int rounds) {
  constexpr int calls = 100;
  Communicator alone(stretto::Bootstrap{});
  const Contender through(nccl, alone);
  stretto::DeviceCommunicator direct(alone, 0);
  stretto::DeviceBuffer<float> data(1);
  const stretto::DeviceStream stream;
  const auto time = [&](const auto& call) {
    const Clock::time_point start = Clock::now();
    for (int made = 0; made < calls; ++made) call();
    const std::chrono::duration<double, std::micro> elapsed = Clock::now() - start;
    stream.synchronize();
    return elapsed.count() / calls;
  };
  std::array<std::vector<double>, 2> times;
  for (int round = 0; round < 10 * rounds; ++round) {
    times[0].push_back(time([&] {
      nccl.check(nccl.ncclAllReduce(data.data(), data.data(), 1, ncclFloat32, ncclSum, through.comm,
                                    stream.native()));
    }));
    times[1].push_back(time([&] { direct.on(stream).all_reduce(data, stretto::sum); }));
  }
  fmt::print("a call of one rank takes the host {:.3f} us, and {:.3f} us without our NCCL layer\n",
             bench::quantile(times[0], 0.5), bench::quantile(times[1], 0.5));
}

Settings read_settings(int argc, char** argv) {
  Settings settings;
  for (int flag = 0; (flag = getopt(argc, argv, "t:e:f:r:")) != -1;) {
    switch (flag) {
      case 't': settings.threads = std::stoi(optarg); break;
      case 'e': settings.longest = std::stoul(optarg); break;
      case 'f': settings.factor = std::stoul(optarg); break;
      case 'r': settings.rounds = std::stoi(optarg); break;
      default: throw std::invalid_argument(usage);
    }
  }
  if (argc - optind != 2 || settings.longest < 8 || settings.factor < 2 || settings.rounds < 1)
    throw std::invalid_argument(usage);
  settings.paths = {argv[optind], argv[optind + 1]};
  return settings;
}

}  // namespace

int main(int argc, char** argv) try {
  const Settings settings = read_settings(argc, argv);
  const std::array libraries{Library(settings.paths[0]), Library(settings.paths[1])};
  const auto run = [&](Communicator& ranks) { sweep(ranks, libraries, settings); };
  if (settings.threads > 0) {
    stretto::run_threads(settings.threads, run);
    measure_added_time(libraries[0], settings.rounds);
  } else {
    Communicator world = Communicator::world();
    run(world);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "against-nccl: %s\n", error.what());
  return 1;
}
