#include <algorithm>
#include <array>
#include <complex>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

#include "program.hpp"

namespace {

/// One way to describe ints. Every count in a call is a multiple of four ints.
struct Description {
  MPI_Datatype type;
  int ints;
  int extent;  // in ints
};

std::vector<Description> make_descriptions() {
  std::vector<Description> all{{MPI_INT, 1, 1}, {MPI_2INT, 2, 2}};
  MPI_Datatype type = MPI_DATATYPE_NULL;
  const auto add = [&](int ints, int extent) {
    MPI_Type_commit(&type);
    all.push_back({type, ints, extent});
  };
  MPI_Type_contiguous(4, MPI_INT, &type);
  add(4, 4);
  MPI_Type_vector(2, 1, 2, MPI_INT, &type);
  add(2, 3);
  MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &type);
  add(1, 2);
  const std::array swapped{1, 0};  // no gaps, but not in order
  MPI_Type_create_indexed_block(2, 1, swapped.data(), MPI_INT, &type);
  add(2, 2);
  MPI_Type_contiguous(2, all.back().type, &type);
  add(4, 4);
  return all;
}

/// A collective's name, its three forms, and the host MPI's own blocking form.
#define FORMS(name, started) #name, MPI_##name, MPI_##started, PERSISTENT(name), PMPI_##name

/// One seeded call, made first through the host MPI and then through whatever serves MPI_ names.
class Trial {
 public:
  Trial(MPI_Comm comm, unsigned seed)
      : comm_(comm), seed_(seed), shared_(seed), own_(seed * 1000 + rank_in(comm)) {}

  void move_data(const std::vector<Description>& descriptions) {
    const Description send = descriptions[own_() % descriptions.size()];
    const Description receive = descriptions[own_() % descriptions.size()];
    const int n = 4 * length();
    const int sent = n / send.ints;
    const int received = n / receive.ints;
    std::vector<int> ints(size_ * size_);  // from each rank to each
    for (int& entry : ints)
      entry = shared_() % 3 == 0 ? 0 : 4 * static_cast<int>(shared_() % (n / 4 + 1));
    const auto between = [&](int from, int to) { return ints[from * size_ + to]; };
    const auto place = [&](const Description& as, auto ints_of) {
      return scatter_blocks(as, ints_of);
    };
    fill<int>(std::size_t{4} * (n + 8) * (size_ + 1), [&] { return own_(); });
    MPI_Datatype s = send.type;
    MPI_Datatype r = receive.type;

    const auto kind = shared_() % 9;
    if (kind == 0) {
      compare(FORMS(Bcast, Ibcast),
              [&](auto call, void*, void* out) { call(out, received, r, root_, comm_); });
    } else if (kind == 1) {
      compare(FORMS(Scatter, Iscatter), [&](auto call, void* in, void* out) {
        call(in, sent, at_root(s), root_in_place(out), received, r, root_, comm_);
      });
    } else if (kind == 2) {
      compare(FORMS(Gather, Igather), [&](auto call, void* in, void* out) {
        call(root_in_place(in), sent, s, out, received, at_root(r), root_, comm_);
      });
    } else if (kind == 3) {
      compare(FORMS(Allgather, Iallgather), [&](auto call, void* in, void* out) {
        call(in_place(in), sent, s, out, received, r, comm_);
      });
    } else if (kind == 4) {
      compare(FORMS(Alltoall, Ialltoall), [&](auto call, void* in, void* out) {
        call(in_place(in), sent, s, out, received, r, comm_);
      });
    } else if (kind == 5) {
      const Blocks from = place(send, [&](int to) { return between(root_, to); });
      compare(FORMS(Scatterv, Iscatterv), [&](auto call, void* in, void* out) {
        call(from.base(in), from.counts.data(), from.offsets.data(), at_root(s), root_in_place(out),
             between(root_, rank_) / receive.ints, r, root_, comm_);
      });
    } else if (kind == 6) {
      const Blocks to = place(receive, [&](int from) { return between(from, root_); });
      compare(FORMS(Gatherv, Igatherv), [&](auto call, void* in, void* out) {
        call(root_in_place(in), between(rank_, root_) / send.ints, s, to.base(out),
             to.counts.data(), to.offsets.data(), at_root(r), root_, comm_);
      });
    } else if (kind == 7) {
      const Blocks to = place(receive, [&](int from) { return between(from, 0); });
      compare(FORMS(Allgatherv, Iallgatherv), [&](auto call, void* in, void* out) {
        call(in_place(in), between(rank_, 0) / send.ints, s, to.base(out), to.counts.data(),
             to.offsets.data(), r, comm_);
      });
    } else {
      const auto pair = [&](int a, int b) {
        return is_in_place_ ? between(std::min(a, b), std::max(a, b)) : between(a, b);
      };
      const Blocks from = place(send, [&](int to) { return pair(rank_, to); });
      const Blocks to = place(receive, [&](int from) { return pair(from, rank_); });
      compare(FORMS(Alltoallv, Ialltoallv), [&](auto call, void* in, void* out) {
        call(in_place(from.base(in)), from.counts.data(), from.offsets.data(), s, to.base(out),
             to.counts.data(), to.offsets.data(), r, comm_);
      });
    }
  }

  /// Small whole numbers, so that the order of a reduction cannot matter.
  template <class T>
  void reduce(MPI_Datatype type, const std::vector<MPI_Op>& ops) {
    MPI_Op op = ops[shared_() % ops.size()];
    const int n = length();
    const std::size_t all = std::size_t{1} * n * size_;
    fill<T>(all + 1, [&] { return own_() % 3; });
    std::vector<int> counts(size_);
    for (int& count : counts) count = static_cast<int>(shared_() % (n + 1));
    const auto plain = [&](auto call, void* in, void* out) {
      call(in_place(in), out, n, type, op, comm_);
    };
    const auto kind = shared_() % 6;
    if (kind == 0) compare(FORMS(Allreduce, Iallreduce), plain);
    // Whether a logical operator turns a lone operand into 0 or 1 is not specified.
    if (kind == 1) compare(FORMS(Scan, Iscan), plain, rank_ < 1 ? 0 : SIZE_MAX);
    if (kind == 2) compare(FORMS(Exscan, Iexscan), plain, rank_ < 2 ? 0 : SIZE_MAX);
    if (kind == 3) {
      compare(FORMS(Reduce_scatter_block, Ireduce_scatter_block), plain,
              is_in_place_ ? n * sizeof(T) : SIZE_MAX);
    }
    if (kind == 4) {
      const auto call_with = [&](auto call, void* in, void* out) {
        call(in_place(in), out, counts.data(), type, op, comm_);
      };
      compare(FORMS(Reduce_scatter, Ireduce_scatter), call_with,
              is_in_place_ ? counts[rank_] * sizeof(T) : SIZE_MAX);
    }
    if (kind == 5) {
      // MPICH's own reduce in place fails at other roots.
      compare(FORMS(Reduce, Ireduce), [&](auto call, void* in, void* out) {
        call(root_ == 0 ? root_in_place(in) : in, rank_ == root_ ? out : nullptr, n, type, op,
             root_, comm_);
      });
    }
  }

 private:
  struct Blocks {
    std::vector<int> counts;
    std::vector<int> offsets;
    int origin;  // in ints, so that some offsets are negative

    [[nodiscard]] void* base(void* memory) const { return static_cast<int*>(memory) + origin; }
  };

  /// With gaps, and perhaps in random order.
  template <class IntsOf>
  Blocks scatter_blocks(const Description& as, IntsOf ints_of) {
    std::vector<int> order(size_);
    std::iota(order.begin(), order.end(), 0);
    if (own_() % 2 == 0) std::shuffle(order.begin(), order.end(), own_);
    const int before = static_cast<int>(own_() % 3);
    Blocks blocks{order, order, before * as.extent};
    int next = -before;
    for (const int rank : order) {
      blocks.counts[rank] = ints_of(rank) / as.ints;
      blocks.offsets[rank] = next;
      next += blocks.counts[rank] + static_cast<int>(own_() % 2);
    }
    return blocks;
  }

  int length() {
    constexpr std::array longest{1, 3, 3, 40, 40, 1000, 20000};
    // Rarely, long enough to be cut into pieces.
    if (shared_() % 64 == 0) return 90'000;
    return static_cast<int>(shared_() % (longest[shared_() % longest.size()] + 1));
  }

  template <class T, class Next>
  void fill(std::size_t count, Next next) {
    for (std::vector<char>* memory : {&input_, &output_}) {
      memory->resize(count * sizeof(T));
      for (std::size_t i = 0; i < count; ++i) {
        const auto value = static_cast<T>(next());
        std::memcpy(memory->data() + i * sizeof(T), &value, sizeof(T));
      }
    }
  }

  [[nodiscard]] void* in_place(void* buffer) const { return is_in_place_ ? MPI_IN_PLACE : buffer; }
  [[nodiscard]] void* root_in_place(void* buffer) const {
    return rank_ == root_ ? in_place(buffer) : buffer;
  }
  [[nodiscard]] MPI_Datatype at_root(MPI_Datatype type) const {
    return rank_ == root_ ? type : MPI_DATATYPE_NULL;
  }

  template <class... Parameters, class Start, class Make, class Call>
  void compare(const char* name, int (*blocking)(Parameters...), Start start, Make make,
               int (*host)(Parameters...), Call call, std::size_t defined_bytes = SIZE_MAX) {
    const auto served = [&, form = shared_() % 4](Parameters... arguments) {
      if (form < 2) return blocking(arguments...);
      MPI_Request request = MPI_REQUEST_NULL;
      form == 2 ? start(arguments..., &request) : make(arguments..., MPI_INFO_NULL, &request);
      if (form == 3) MPI_Start(&request);
      MPI_Wait(&request, MPI_STATUS_IGNORE);
      return form == 3 ? MPI_Request_free(&request) : 0;
    };
    std::vector<char> input = input_;
    const std::vector<char> before = output_;
    std::vector<char> expected = output_;
    call(host, input_.data(), expected.data());
    call(served, input.data(), output_.data());
    // The host MPI may use the rest of an in-place buffer, but programs count on Stretto not to.
    if (defined_bytes < expected.size()) {
      const std::vector<char>& rest = defined_bytes == 0 ? output_ : before;
      std::copy(rest.data() + defined_bytes, rest.data() + rest.size(), &expected[defined_bytes]);
    }
    expect(input == input_ && expected == output_,
           name + std::string(" with seed ") + std::to_string(seed_));
  }

  MPI_Comm comm_;
  unsigned seed_;
  std::minstd_rand shared_;
  std::minstd_rand own_;
  int rank_ = rank_in(comm_);
  int size_ = size_of(comm_);
  int root_ = static_cast<int>(shared_() % size_);
  bool is_in_place_ = shared_() % 3 == 0;
  std::vector<char> input_;
  std::vector<char> output_;
};

}  // namespace

void run_random_calls(MPI_Comm comm, unsigned seed, int calls) {
  static const std::vector<Description> descriptions = make_descriptions();
  const std::vector<MPI_Op> on_floats{MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX};
  const std::vector<MPI_Op> on_integers{MPI_SUM, MPI_PROD, MPI_MIN,  MPI_MAX, MPI_BAND,
                                        MPI_BOR, MPI_BXOR, MPI_LAND, MPI_LOR, MPI_LXOR};
  MPI_Op users_sum = MPI_OP_NULL;
  MPI_Op_create(
      [](void* left, void* right, int* count, MPI_Datatype* /*type*/) {
        for (int i = 0; i < *count; ++i) static_cast<int*>(right)[i] += static_cast<int*>(left)[i];
      },
      1, &users_sum);
  std::mt19937 seeds(seed);
  for (int call = 0; call < calls; ++call) {
    Trial trial(comm, seeds());
    switch (call % 18) {
      case 0: trial.reduce<int>(MPI_INT, on_integers); break;
      case 1: trial.reduce<std::uint64_t>(MPI_UINT64_T, on_integers); break;
      case 2: trial.reduce<short>(MPI_SHORT, on_integers); break;
      case 3: trial.reduce<float>(MPI_FLOAT, on_floats); break;
      case 4: trial.reduce<double>(MPI_DOUBLE, on_floats); break;
      case 5: trial.reduce<std::complex<double>>(MPI_C_DOUBLE_COMPLEX, {MPI_SUM, MPI_PROD}); break;
      case 6: trial.reduce<bool>(MPI_C_BOOL, {MPI_LAND, MPI_LOR, MPI_LXOR}); break;
      case 7: trial.reduce<unsigned char>(MPI_UNSIGNED_CHAR, {MPI_MIN, MPI_MAX}); break;
      case 8: trial.reduce<int>(MPI_INT, {users_sum}); break;
      default: trial.move_data(descriptions);
    }
  }
  MPI_Op_free(&users_sum);
  MPI_Barrier(comm);
}
