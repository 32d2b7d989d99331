// The calls that applications mix in, as libstretto-mpi.so serves them and as the host MPI does:
//   mpirun -n 2 --bind-to core stretto-run preload-calls [NAME...]
//
// Batches of MPI_X and PMPI_X take turns. Each call has fresh input and is checked. A figure is the
// median, over the turns, of the host's time over ours. Any MPI's compiler can build this file.
#include <mpi.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <functional>
#include <numeric>
#include <string>
#include <vector>

namespace {

#define CALL(name, ...) (is_host ? PMPI_##name : MPI_##name)(__VA_ARGS__)

constexpr double batch_seconds = 5e-4;

/// Makes one call on `count` doubles a block, each of which is `value`. Returns whether it was
/// right.
using Call = std::function<bool(bool is_host, int count, double value)>;

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

/// The slowest rank's time for one call.
double time_batch(const Call& call, bool is_host, int count, int calls) {
  bool is_right = call(is_host, count, 0);
  PMPI_Barrier(MPI_COMM_WORLD);
  const auto start = std::chrono::steady_clock::now();
  for (int i = 1; i <= calls; ++i) is_right &= call(is_host, count, i);
  double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  if (!is_right) std::fputs("a result is wrong\n", stderr);
  if (!is_right) PMPI_Abort(MPI_COMM_WORLD, 1);
  PMPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return seconds / calls;
}

struct Comparison {
  double ratio;
  double ours;
  double added;
};

Comparison compare_in_turns(const Call& call, int count, int calls, int turns) {
  std::vector<double> ratios;
  std::vector<double> ours;
  std::vector<double> added;
  for (int turn = 0; turn < turns; ++turn) {
    const double hosts = time_batch(call, true, count, calls);
    ours.push_back(time_batch(call, false, count, calls));
    ratios.push_back(hosts / ours.back());
    added.push_back(ours.back() - hosts);
  }
  return {median(ratios), median(ours), median(added)};
}

Comparison compare(const Call& call, int count) {
  const int calls = static_cast<int>(batch_seconds / time_batch(call, true, count, 50));
  return compare_in_turns(call, count, std::max(calls, 20), 21);
}

class Calls {
 public:
  static constexpr int most = 32768;
  static constexpr int held = 1000;

  Calls() {
    MPI_Comm_rank(world_, &rank_);
    MPI_Comm_size(world_, &size_);
    in_.resize(static_cast<std::size_t>(most) * std::max(size_, 2));
    out_ = in_;
    counts_.resize(size_);
    offsets_.resize(size_);
    MPI_Type_create_resized(MPI_DOUBLE, 0, 2 * sizeof(double), &strided_);
    MPI_Type_commit(&strided_);
    const auto add = [](void* left, void* right, int* count, MPI_Datatype* /*type*/) {
      for (int i = 0; i < *count; ++i)
        static_cast<double*>(right)[i] += static_cast<double*>(left)[i];
    };
    MPI_Op_create(add, 1, &add_);
  }

  using Group = std::vector<std::pair<std::string, Call>>;

  Group mixed_in() {
    // NOLINTNEXTLINE(bugprone-macro-parentheses)
#define NAMED(text, method) {text, [this](auto... arguments) { return method(arguments...); }}
    return {NAMED("Gatherv", gather_v),
            NAMED("Scatterv", scatter_v),
            NAMED("Allgatherv", all_gather_v),
            NAMED("Alltoallv", all_to_all_v),
            NAMED("Reduce_scatter", reduce_scatter),
            NAMED("Scan", scan),
            NAMED("Exscan", exclusive_scan),
            NAMED("MAXLOC", locate),
            NAMED("user-op", users_operator),
            NAMED("strided-Bcast", strided_bcast),
            NAMED("Iallreduce", started),
            NAMED("dup-call-free", short_lived)};
  }

  Group plain() {
    return {NAMED("Bcast", bcast),          NAMED("Gather", gather),
            NAMED("Scatter", scatter),      NAMED("Reduce", reduce),
            NAMED("Allreduce", all_reduce), NAMED("integer-MAX", greatest)};
  }

  /// To this rank itself, so that nothing but the calls' own cost is measured.
  bool message(bool is_host, double value) const {
    double received = -1;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Irecv(&received, 1, MPI_DOUBLE, rank_, 0, world_, &request);
    CALL(Send, &value, 1, MPI_DOUBLE, rank_, 0, world_);
    CALL(Wait, &request, MPI_STATUS_IGNORE);
    return received == value;
  }

  /// Makes many copies of the world, holds them all, and frees them. `is_used` puts one call on
  /// each.
  bool held_copies(bool is_host, bool is_used, double value) {
    std::vector<MPI_Comm> copies(held, MPI_COMM_NULL);
    for (MPI_Comm& copy : copies) CALL(Comm_dup, world_, &copy);
    bool is_right = true;
    for (MPI_Comm& copy : copies) {
      if (is_used) CALL(Allreduce, filled(1, value), out_.data(), 1, MPI_DOUBLE, MPI_SUM, copy);
      is_right &= !is_used || out_[0] == value * size_;
    }
    for (MPI_Comm& copy : copies) CALL(Comm_free, &copy);
    return is_right;
  }

 private:
  double* filled(int count, double value) { return std::fill_n(in_.data(), count, value) - count; }

  void list_blocks(int count) {
    for (int rank = 0; rank < size_; ++rank) {
      counts_[rank] = count;
      offsets_[rank] = rank * count;
    }
  }

  bool bcast(bool is_host, int n, double value) {
    CALL(Bcast, filled(rank_ == 0 ? n : 0, value), n, MPI_DOUBLE, 0, world_);
    return in_[n - 1] == value;
  }

  bool gather(bool is_host, int n, double value) {
    CALL(Gather, filled(n, value), n, MPI_DOUBLE, out_.data(), n, MPI_DOUBLE, 0, world_);
    return rank_ != 0 || out_[n * size_ - 1] == value;
  }

  bool scatter(bool is_host, int n, double value) {
    CALL(Scatter, filled(rank_ == 0 ? n * size_ : 0, value), n, MPI_DOUBLE, out_.data(), n,
         MPI_DOUBLE, 0, world_);
    return out_[n - 1] == value;
  }

  bool reduce(bool is_host, int n, double value) {
    CALL(Reduce, filled(n, value), out_.data(), n, MPI_DOUBLE, MPI_SUM, 0, world_);
    return rank_ != 0 || out_[n - 1] == value * size_;
  }

  bool all_reduce(bool is_host, int n, double value) {
    CALL(Allreduce, filled(n, value), out_.data(), n, MPI_DOUBLE, MPI_SUM, world_);
    return out_[n - 1] == value * size_;
  }

  /// Positive doubles are in the order of their bits.
  bool greatest(bool is_host, int n, double value) {
    CALL(Allreduce, filled(n, value + rank_), out_.data(), n, MPI_INT64_T, MPI_MAX, world_);
    return out_[n - 1] == value + size_ - 1;
  }

  bool gather_v(bool is_host, int n, double value) {
    list_blocks(n);
    CALL(Gatherv, filled(n, value), n, MPI_DOUBLE, out_.data(), counts_.data(), offsets_.data(),
         MPI_DOUBLE, 0, world_);
    return rank_ != 0 || out_[n * size_ - 1] == value;
  }

  bool scatter_v(bool is_host, int n, double value) {
    list_blocks(n);
    CALL(Scatterv, filled(rank_ == 0 ? n * size_ : 0, value), counts_.data(), offsets_.data(),
         MPI_DOUBLE, out_.data(), n, MPI_DOUBLE, 0, world_);
    return out_[n - 1] == value;
  }

  bool all_gather_v(bool is_host, int n, double value) {
    list_blocks(n);
    CALL(Allgatherv, filled(n, value), n, MPI_DOUBLE, out_.data(), counts_.data(), offsets_.data(),
         MPI_DOUBLE, world_);
    return out_[0] == value && out_[n * size_ - 1] == value;
  }

  bool all_to_all_v(bool is_host, int n, double value) {
    list_blocks(n);
    CALL(Alltoallv, filled(n * size_, value), counts_.data(), offsets_.data(), MPI_DOUBLE,
         out_.data(), counts_.data(), offsets_.data(), MPI_DOUBLE, world_);
    return out_[0] == value && out_[n * size_ - 1] == value;
  }

  bool reduce_scatter(bool is_host, int n, double value) {
    list_blocks(n);
    CALL(Reduce_scatter, filled(n * size_, value), out_.data(), counts_.data(), MPI_DOUBLE, MPI_SUM,
         world_);
    return out_[n - 1] == value * size_;
  }

  bool scan(bool is_host, int n, double value) {
    CALL(Scan, filled(n, value), out_.data(), n, MPI_DOUBLE, MPI_SUM, world_);
    return out_[n - 1] == value * (rank_ + 1);
  }

  bool exclusive_scan(bool is_host, int n, double value) {
    CALL(Exscan, filled(n, value), out_.data(), n, MPI_DOUBLE, MPI_SUM, world_);
    return rank_ == 0 || out_[n - 1] == value * rank_;
  }

  bool locate(bool is_host, int n, double value) {
    CALL(Allreduce, filled(n, value + rank_), out_.data(), n / 2, MPI_DOUBLE_INT, MPI_MAXLOC,
         world_);
    return out_[n - 2] == value + size_ - 1;
  }

  bool users_operator(bool is_host, int n, double value) {
    CALL(Allreduce, filled(n, value), out_.data(), n, MPI_DOUBLE, add_, world_);
    return out_[n - 1] == value * size_;
  }

  bool strided_bcast(bool is_host, int n, double value) {
    CALL(Bcast, filled(rank_ == 0 ? 2 * n : 0, value), n, strided_, 0, world_);
    return in_[2 * n - 2] == value;
  }

  bool started(bool is_host, int n, double value) {
    MPI_Request request = MPI_REQUEST_NULL;
    CALL(Iallreduce, filled(n, value), out_.data(), n, MPI_DOUBLE, MPI_SUM, world_, &request);
    CALL(Wait, &request, MPI_STATUS_IGNORE);
    return out_[n - 1] == value * size_;
  }

  bool short_lived(bool is_host, int n, double value) {
    MPI_Comm copy = MPI_COMM_NULL;
    CALL(Comm_dup, world_, &copy);
    CALL(Allreduce, filled(n, value), out_.data(), n, MPI_DOUBLE, MPI_SUM, copy);
    CALL(Comm_free, &copy);
    return out_[n - 1] == value * size_;
  }

  MPI_Comm world_ = MPI_COMM_WORLD;
  int rank_ = 0;
  int size_ = 0;
  std::vector<double> in_;
  std::vector<double> out_;
  std::vector<int> counts_;
  std::vector<int> offsets_;
  MPI_Datatype strided_ = MPI_DATATYPE_NULL;
  MPI_Op add_ = MPI_OP_NULL;
};

void compare_group(const Calls::Group& group, const std::vector<std::string>& wanted) {
  std::vector<double> logarithms;
  for (const auto& [name, call] : group) {
    if (!wanted.empty() && std::ranges::count(wanted, name) == 0) continue;
    std::printf("%-15s", name.c_str());
    std::vector<Comparison> results;
    double sum = 0;
    for (int count = 2; count <= Calls::most; count *= 4) {
      results.push_back(compare(call, count));
      sum += logarithms.emplace_back(std::log(results.back().ratio));
      std::printf(" %5.2f", results.back().ratio);
    }
    std::printf(" %5.2f %6.0f\n", std::exp(sum / static_cast<double>(results.size())),
                results[0].ours * 1e9);
  }
  if (logarithms.empty()) return;
  const double sum = std::accumulate(logarithms.begin(), logarithms.end(), 0.0);
  std::printf("geometric mean %.2f\n", std::exp(sum / static_cast<double>(logarithms.size())));
}

void compare_all(const std::vector<std::string>& wanted) {
  Calls calls;
  std::printf("%-15s  16 B  64 B 256 B 1 KiB 4 KiB    16    64   256  mean  ns at 16 B\n", "");
  compare_group(calls.mixed_in(), wanted);
  compare_group(calls.plain(), wanted);
  const auto message = [&](bool is_host, int, double value) {
    return calls.message(is_host, value);
  };
  std::printf("a send and a wait lose %.1f ns\n", compare(message, 1).added * 1e9);
  for (const bool is_used : {false, true}) {
    if (!wanted.empty() && std::ranges::count(wanted, "held") == 0) break;
    const auto hold = [&](bool is_host, int, double value) {
      return calls.held_copies(is_host, is_used, value);
    };
    const Comparison result = compare_in_turns(hold, 1, 1, 3);
    std::printf("holding %d copies with %s call on each: %.2f, and each adds %.1f us\n",
                Calls::held, is_used ? "one" : "no", result.ratio,
                result.added * 1e6 / Calls::held);
  }
}

}  // namespace

// MPI's default error handler ends the job, so no call here can return a failure.
int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank != 0 && std::freopen("/dev/null", "w", stdout) == nullptr) return 1;
  compare_all({argv + 1, argv + argc});
  return MPI_Finalize();
}
