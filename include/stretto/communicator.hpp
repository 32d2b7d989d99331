#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "stretto/buffer.hpp"
#include "stretto/device.hpp"
#include "stretto/exact.hpp"
#include "stretto/operations.hpp"
#include "stretto/options.hpp"
#include "stretto/request.hpp"

namespace stretto {

/// How ranks find each other. It is used only while the communicator is being created.
struct Bootstrap {
  int rank = 0;
  int size = 1;
  /// Fills `all` with every rank's `mine`, in rank order. It reports a failure by throwing.
  std::function<void(std::span<const std::byte> mine, std::span<std::byte> all)> all_gather;
  /// MPI_Comm_c2f of an MPI communicator with the same ranks, which the mpi transport needs.
  std::optional<int> mpi_communicator = {};
};

namespace detail {

struct Access;

/// What a view of a communicator adds to its calls.
struct Additions {
  std::optional<stretto_type> wire = {};
  void* stream = nullptr;

  void add_to(Call& call) const {
    if (wire) call.wire = *wire;
    call.stream = stream;
    call.may_use_gpu |= stream != nullptr;
  }
};

class View {
 public:
  View(const std::shared_ptr<Group>& group, int rank) : group_(&group), rank_(rank) {}

  [[nodiscard]] int rank() const noexcept { return rank_; }

 protected:
  [[nodiscard]] Call adapt(Call call) const {
    additions_.add_to(call);
    return call;
  }

  const std::shared_ptr<Group>* group_;
  Additions additions_;

 private:
  int rank_;
};

class STRETTO_EXPORT NonBlocking : public View, public Operations<NonBlocking> {
 public:
  explicit NonBlocking(const View& view) : View(view) {}

 private:
  friend class Operations<NonBlocking>;
  friend struct Access;

  Request run(const Call& call);
  Request run_with_status(const Call& call) { return run(call); }
};

class STRETTO_EXPORT Persistent : public View, public Operations<Persistent> {
 public:
  explicit Persistent(const View& view) : View(view) {}

 private:
  friend class Operations<Persistent>;
  friend struct Access;

  PersistentRequest run(const Call& call);
  PersistentRequest run_with_status(const Call& call) { return run(call); }
};

class STRETTO_EXPORT Blocking : public View, public Operations<Blocking> {
 public:
  explicit Blocking(const View& view) : View(view) {}

  template <class Wire>
    requires std::is_same_v<Wire, f16> || std::is_same_v<Wire, bf16>
  [[nodiscard]] Blocking compressed() const {
    Blocking view = *this;
    view.additions_.wire = type_code<Wire>();
    return view;
  }
  [[nodiscard]] Blocking on(void* stream) const {
    Blocking view = *this;
    view.additions_.stream = stream;
    return view;
  }
  [[nodiscard]] Blocking on(const DeviceStream& stream) const { return on(stream.native()); }
  [[nodiscard]] NonBlocking async() const { return NonBlocking(*this); }
  [[nodiscard]] Persistent persistent() const { return Persistent(*this); }

  template <Reals Range>
  [[nodiscard]] auto exact_sum(const Range& terms) {
    Element<const Range> result;
    sum_exactly(terms_of(terms), &result);
    return result;
  }
  template <Reals X, RealsLike<X> Y>
  [[nodiscard]] auto exact_dot(const X& x, const Y& y) {
    Element<const X> result;
    sum_exactly(products_of(x, y), &result);
    return result;
  }

 private:
  friend class Operations<Blocking>;

  void sum_exactly(const Terms& terms, void* result);

  void run(const Call& call) { run_with_status(call); }
  Status run_with_status(const Call& call);
};

}  // namespace detail

/// A group of ranks. One thread at a time starts its collectives; its messages and waits, and other
/// communicators, may be used at once. Creating one is collective, and destroying it is local.
class STRETTO_EXPORT Communicator : public detail::Operations<Communicator> {
 public:
  /// A new communicator of all the ranks that mpirun started, or of one rank without a launcher.
  static Communicator world(const Options& options = {});

  explicit Communicator(const Bootstrap& bootstrap, const Options& options = {});

  [[nodiscard]] int rank() const noexcept { return rank_; }
  [[nodiscard]] int size() const noexcept { return size_; }

  Communicator(Communicator&&) noexcept = default;
  Communicator& operator=(Communicator&&) noexcept = default;
  ~Communicator() = default;

  /// The same operations, each returning a Request: `auto r = comm.async().all_reduce(x, sum);`
  [[nodiscard]] detail::NonBlocking async() { return detail::NonBlocking({group_, rank_}); }

  /// The same operations, each returning a PersistentRequest that has not been started.
  [[nodiscard]] detail::Persistent persistent() { return detail::Persistent({group_, rank_}); }

  /// The same operations on floats, which travel as `Wire`. Both ends must ask for it.
  template <class Wire>
  [[nodiscard]] detail::Blocking compressed() {
    return detail::Blocking({group_, rank_}).compressed<Wire>();
  }

  /// The same operations, each after the work that a DeviceStream, hipStream_t or cudaStream_t
  /// holds when it starts. Without this, device buffers follow their device's default stream.
  template <class Stream>
  [[nodiscard]] detail::Blocking on(const Stream& stream) {
    return detail::Blocking({group_, rank_}).on(stream);
  }

  /// The true sum of all ranks' doubles or floats, rounded once to their type. Neither the number
  /// of ranks nor the share and order of the terms can change it.
  template <detail::Reals Range>
  [[nodiscard]] auto exact_sum(const Range& terms) {
    return detail::Blocking({group_, rank_}).exact_sum(terms);
  }

  /// The exact_sum of each x[i] * y[i]. The products are not rounded either.
  template <detail::Reals X, detail::RealsLike<X> Y>
  [[nodiscard]] auto exact_dot(const X& x, const Y& y) {
    return detail::Blocking({group_, rank_}).exact_dot(x, y);
  }

  // These take one value in place of buffers, and return the result.
  using Operations::all_reduce;
  using Operations::bcast;
  using Operations::exclusive_scan;
  using Operations::reduce;
  using Operations::scan;

  template <detail::Value T>
  [[nodiscard]] T bcast(T value, int root) {
    bcast(std::span(&value, 1), root);
    return value;
  }

  template <detail::Value T, detail::OperatorFor<std::span<T>> Op>
  [[nodiscard]] T all_reduce(T value, Op op) {
    all_reduce(std::span(&value, 1), std::move(op));
    return value;
  }

  /// Empty on all ranks but the root.
  template <detail::Value T, detail::OperatorFor<std::span<T>> Op>
  [[nodiscard]] std::optional<T> reduce(T value, Op op, int root) {
    reduce(std::span(&value, 1), std::span(&value, 1), std::move(op), root);
    return rank_ == root ? std::optional<T>(value) : std::nullopt;
  }

  template <detail::Value T, detail::OperatorFor<std::span<T>> Op>
  [[nodiscard]] T scan(T value, Op op) {
    scan(std::span(&value, 1), std::span(&value, 1), std::move(op));
    return value;
  }

  /// Rank 0 gets T{}, which for a sum is 0.
  template <detail::Value T, detail::OperatorFor<std::span<T>> Op>
  [[nodiscard]] T exclusive_scan(T value, Op op) {
    T result{};
    exclusive_scan(std::span(&value, 1), std::span(&result, 1), std::move(op));
    return result;
  }

  /// Waits for a message and describes it, in elements of T, without receiving it.
  template <class T = std::byte>
  Status probe(int peer = any_source, int tag = any_tag) {
    return find_message(peer, tag, sizeof(T), true).value_or(Status{});
  }

  template <class T = std::byte>
  std::optional<Status> try_probe(int peer = any_source, int tag = any_tag) {
    return find_message(peer, tag, sizeof(T), false);
  }

  /// Zeroed memory that ranks on this host read and write without a copy. Not collective.
  template <class T>
    requires std::is_trivially_copyable_v<T>
  [[nodiscard]] Buffer<T> allocate(std::size_t count) {
    return {allocate_bytes(count, sizeof(T)), count};
  }

  /// Joins the ranks that pass the same color, ordered by key and then by rank. A negative color
  /// gives no communicator.
  [[nodiscard]] std::optional<Communicator> split(int color, int key = 0);
  /// Joins the ranks that share memory.
  [[nodiscard]] Communicator split_by_host();
  [[nodiscard]] Communicator duplicate();

  /// Replaces Options::timeout for this rank's later waits.
  void set_timeout(std::chrono::duration<double> timeout);

  /// Fails this communicator on all ranks. Any thread may call it; it waits for no peer.
  void abort(std::string_view reason = {}) noexcept;

  /// A working communicator of the ranks that are left, in their old order. Every survivor calls
  /// it; this communicator is failed afterwards.
  [[nodiscard]] Communicator shrink();
  /// False if a shrink that led to this communicator kept half of the ranks or fewer. The others
  /// may then be alive behind a broken link, and going on without these.
  [[nodiscard]] bool is_majority() const;

  /// For example "shm", or "shm+ucx" across hosts.
  [[nodiscard]] std::string_view transport() const;
  /// The algorithm of the last collective to finish.
  [[nodiscard]] std::string_view last_algorithm() const;

 private:
  friend class detail::Operations<Communicator>;
  friend struct detail::Access;

  explicit Communicator(std::shared_ptr<detail::Group> group);

  void run(const detail::Call& call);
  Status run_with_status(const detail::Call& call);
  std::optional<Status> find_message(int peer, int tag, std::size_t element_bytes, bool wait);
  std::shared_ptr<void> allocate_bytes(std::size_t count, std::size_t element_bytes);

  std::shared_ptr<detail::Group> group_;
  int rank_;
  int size_;
};

}  // namespace stretto
