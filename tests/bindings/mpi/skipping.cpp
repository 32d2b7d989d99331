// Gatherv, Scatterv and Alltoallv, which a rank that moves nothing may skip.
#include <algorithm>
#include <array>
#include <chrono>
#include <numeric>
#include <random>
#include <thread>
#include <vector>

#include "program.hpp"

namespace {

#ifdef OPEN_MPI  // whose older versions have a message for every pair
constexpr bool may_skip_all_to_all =
    std::array{OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION, OMPI_RELEASE_VERSION} >= std::array{4, 1, 6};
#else
constexpr bool may_skip_all_to_all = true;
#endif

/// One seeded call in which few pairs have data, or none.
class SparseCall {
 public:
  explicit SparseCall(unsigned seed) : seed_(seed), shared_(seed), own_(seed + 1 + rank_in()) {
    constexpr std::array lengths{1, 5, 5, 70, 1024, 1025, 9000};
    const unsigned one_in = std::array{1, 2, 4, 1000}[shared_() % 4];
    const int longest = shared_() % 16 == 0 ? 600'000 : lengths[shared_() % lengths.size()];
    for (int from = 0; from < size_; ++from) {
      for (int to = 0; to < size_; ++to) {
        const bool is_used = kind_ == gather ? to == root_ : kind_ != scatter || from == root_;
        const int count = is_used && shared_() % one_in == 0 ? longest - (to % 2) : 0;
        if (from == rank_) given_[to] = count;
        if (to == rank_) taken_[from] = count;
      }
      offsets_[from] = from * longest;
    }
    // In place, what a pair gives each other must be equally long.
    for (int peer = 0; peer < size_ && is_in_place_; ++peer)
      given_[peer] = taken_[peer] = std::min(given_[peer], taken_[peer]) != 0 ? longest : 0;
    values_.resize(std::size_t{2} * size_ * longest);
    std::ranges::generate(values_, own_);
  }

  /// Ranks use one of two types, whose extents differ.
  void compare(MPI_Comm hosts, MPI_Comm ours, MPI_Datatype spaced) {
    MPI_Datatype type = own_() % 3 == 0 ? spaced : MPI_UNSIGNED;
    const auto is_empty = [](const std::vector<int>& counts) {
      return std::ranges::max(counts) == 0;
    };
    if (is_empty(given_) && is_empty(taken_) && own_() % 3 != 0 &&
        (kind_ != all_to_all || (may_skip_all_to_all && !is_in_place_))) {
      return;
    }
    const auto expected = make(PMPI_Gatherv, PMPI_Scatterv, PMPI_Alltoallv, type, hosts);
    expect(expected == make(MPI_Gatherv, MPI_Scatterv, MPI_Alltoallv, type, ours),
           "a sparse call with seed " + std::to_string(seed_));
  }

 private:
  enum Kind { gather, scatter, all_to_all };

  std::vector<unsigned> make(decltype(MPI_Gatherv) gather_v, decltype(MPI_Scatterv) scatter_v,
                             decltype(MPI_Alltoallv) all_to_all_v, MPI_Datatype type,
                             MPI_Comm comm) const {
    const void* in = is_in_place_ ? MPI_IN_PLACE : values_.data();
    std::vector<unsigned> out(values_.rbegin(), values_.rend());
    const int* offsets = offsets_.data();
    if (kind_ == gather) {
      gather_v(in, given_[root_], type, out.data(), taken_.data(), offsets, type, root_, comm);
    } else if (kind_ == scatter) {
      scatter_v(in, given_.data(), offsets, type, out.data(), taken_[root_], type, root_, comm);
    } else {
      all_to_all_v(in, given_.data(), offsets, type, out.data(), taken_.data(), offsets, type,
                   comm);
    }
    return out;
  }

  unsigned seed_;
  std::mt19937 shared_;
  std::minstd_rand own_;
  int rank_ = rank_in();
  int size_ = size_of();
  Kind kind_ = static_cast<Kind>(shared_() % 3);
  int root_ = static_cast<int>(shared_() % size_);
  bool is_in_place_ = kind_ == all_to_all && shared_() % 4 == 0;
  std::vector<int> given_ = std::vector<int>(size_);
  std::vector<int> taken_ = given_;
  std::vector<int> offsets_ = given_;
  std::vector<unsigned> values_;
};

/// Other collectives come between them, and some are in flight meanwhile.
void sparse_calls_that_idle_ranks_skip() {
  MPI_Datatype spaced = MPI_DATATYPE_NULL;
  MPI_Type_create_resized(MPI_UNSIGNED, 0, 2 * sizeof(unsigned), &spaced);
  MPI_Type_commit(&spaced);
  std::mt19937 seeds(7);
  MPI_Comm hosts = MPI_COMM_NULL;
  PMPI_Comm_dup(MPI_COMM_WORLD, &hosts);
  for (int life = 0; life < 4; ++life) {
    MPI_Comm ours = MPI_COMM_NULL;
    MPI_Comm_dup(MPI_COMM_WORLD, &ours);
    for (int run = 0; run < 10; ++run) {
      const auto before = seeds() % 4;
      int word = rank_in() + 1;
      MPI_Request request = MPI_REQUEST_NULL;
      if (before == 0) expect(sum_of_ones(ours) == size_of(), "a sum between sparse calls");
      if (before == 1) MPI_Bcast(&word, 1, MPI_INT, 0, ours);
      if (before == 2) MPI_Iallreduce(MPI_IN_PLACE, &word, 1, MPI_INT, MPI_MIN, ours, &request);
      for (int call = 0; call < 4; ++call) SparseCall(seeds()).compare(hosts, ours, spaced);
      MPI_Wait(&request, MPI_STATUS_IGNORE);
      expect(word == (before == 1 || before == 2 ? 1 : rank_in() + 1), "a call before sparse ones");
    }
    MPI_Comm_free(&ours);
  }
  PMPI_Comm_free(&hosts);
  MPI_Type_free(&spaced);
}

/// Calls with one int for every pair.
struct DenseCalls {
  MPI_Comm comm = forgiving_world();
  int rank = rank_in();
  std::vector<int> ones = std::vector<int>(size_of(), 1);
  std::vector<int> offsets = std::vector<int>(size_of());
  std::vector<int> values = offsets;

  DenseCalls() { std::iota(offsets.begin(), offsets.end(), 0); }

  int gather(int root) {
    return MPI_Gatherv(&rank, 1, MPI_INT, values.data(), ones.data(), offsets.data(), MPI_INT, root,
                       comm);
  }
  int scatter(int root) {
    return MPI_Scatterv(offsets.data(), ones.data(), offsets.data(), MPI_INT, values.data(), 1,
                        MPI_INT, root, comm);
  }
};

/// Every rank gets the error, in the call or in one of the next two barriers. Needs 3 ranks.
template <class Call>
void expect_disagreement(const std::string& words, Call call) {
  DenseCalls calls;
  int code = call(calls);
  for (int i = 0; i < 2 && code == MPI_SUCCESS; ++i) code = MPI_Barrier(calls.comm);
  const std::string message = text_of(code);
  expect(class_of(code) == MPI_ERR_ARG && message.find(words) != message.npos,
         "'" + words + "' in '" + message + "'");
  MPI_Comm_free(&calls.comm);
}

void disagreements() {
  const int rank = rank_in();
  const int next = (rank + 1) % size_of();
  expect_disagreement("in Gatherv with root", [&](auto& calls) { return calls.gather(rank); });
  expect_disagreement("is held up because", [&](auto& calls) { return calls.scatter(next); });
  expect_disagreement("expected none in Gatherv", [&](auto& calls) { return calls.gather(next); });
  expect_disagreement(
      "rank 0 waits for rank 2 in Gatherv with root 0, but that rank has gone on to Barrier after "
      "Gatherv with root 1",
      [&](auto& calls) { return calls.gather(rank == 2 ? 1 : 0); });
  expect_disagreement("gone on to Allreduce", [&](auto& calls) {
    return rank == 0 ? calls.gather(0)
                     : MPI_Allreduce(&rank, calls.values.data(), 1, MPI_INT, MPI_SUM, calls.comm);
  });
  expect_disagreement("rank 0 has sent it a block of Scatterv with root 0",
                      [&](auto& calls) { return rank == 0 ? calls.scatter(0) : calls.gather(1); });

  DenseCalls calls;
  expect(rank != 0 || calls.gather(0) != MPI_SUCCESS, "a call for which the others never come");
  MPI_Comm_free(&calls.comm);
  MPI_Barrier(MPI_COMM_WORLD);
}

/// Ranks 0 and 1 wait for long enough to inquire, in different calls, and nothing is wrong.
void a_late_giver() {
  DenseCalls calls;
  if (calls.rank == 2) std::this_thread::sleep_for(std::chrono::milliseconds(350));
  expect(calls.gather(1) == MPI_SUCCESS && (calls.rank != 1 || calls.values == calls.offsets),
         "a gather from a late rank");
  expect(calls.scatter(1) == MPI_SUCCESS && calls.values[0] == calls.rank, "the call after it");
  expect(sum_of_ones(calls.comm) == size_of(), "the ranks are in step");
  MPI_Comm_free(&calls.comm);
}

void faults_of_the_root_alone() {
  DenseCalls calls;
  const auto gather_into = [&](int room) {
    std::ranges::fill(calls.ones, room);
    const int code = calls.gather(0);
    std::ranges::fill(calls.ones, 1);
    return class_of(code);
  };
  expect(gather_into(-1) == (calls.rank == 0 ? MPI_ERR_COUNT : MPI_SUCCESS), "a bad count");
  expect(calls.rank != 0 || (gather_into(1) == MPI_SUCCESS && calls.values == calls.offsets),
         "a second try");
  gather_into(-1);
  expect(MPI_Barrier(calls.comm) == MPI_SUCCESS, "no second try");
  for (const int n : {2, 300'000}) {
    const std::vector<int> in(n, calls.rank + 1);
    const int code = MPI_Gatherv(in.data(), n, MPI_INT, calls.values.data(), calls.ones.data(),
                                 calls.offsets.data(), MPI_INT, 0, calls.comm);
    expect(
        calls.rank != 0 || (class_of(code) == MPI_ERR_TRUNCATE && calls.values.back() == size_of()),
        "too little room");
  }
  expect(sum_of_ones(calls.comm) == size_of(), "the ranks are in step");
  MPI_Comm_free(&calls.comm);
}

/// Whichever way the host MPI has it, one of these two passes.
void an_all_to_all_that_moves_nothing() {
  DenseCalls calls;
  const std::vector<int> zeros(size_of());
  std::vector<int> rooms(size_of(), may_skip_all_to_all ? 0 : 1);
  rooms[calls.rank] = 0;
  const bool skips = may_skip_all_to_all && calls.rank != 0;
  expect(skips || MPI_Alltoallv(calls.ones.data(), zeros.data(), zeros.data(), MPI_INT,
                                calls.values.data(), rooms.data(), calls.offsets.data(), MPI_INT,
                                calls.comm) == MPI_SUCCESS,
         "an empty all-to-all");
  expect(sum_of_ones(calls.comm) == size_of() && calls.values == zeros, "the next call");
  MPI_Comm_free(&calls.comm);
}

}  // namespace

Situations skipping_situations() {
  return {
      {"sparse", sparse_calls_that_idle_ranks_skip},
      {"disagreements", disagreements},
      {"late-giver", a_late_giver},
      {"root-alone", faults_of_the_root_alone},
      {"nothing-to-all", an_all_to_all_that_moves_nothing},
  };
}
