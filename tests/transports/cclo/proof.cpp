#include "tests/transports/cclo/proof.hpp"

#include <numeric>
#include <set>

#include "docs/examples/cclo/sum_kernel.hpp"

namespace test {
namespace {

using namespace stretto::cclo;
using Ints = std::vector<int>;
using Floats = std::vector<float>;

constexpr std::array engine_kinds{STRETTO_BCAST,      STRETTO_SCATTER, STRETTO_GATHER,
                                  STRETTO_ALL_GATHER, STRETTO_REDUCE,  STRETTO_REDUCE_SCATTER,
                                  STRETTO_ALL_REDUCE};

/// `count` values from `first`, `step` apart.
template <class T = int>
std::vector<T> series(std::size_t count, int first, int step = 1) {
  std::vector<T> values(count);
  for (std::size_t i = 0; i < count; ++i)
    values[i] = static_cast<T>(first + step * static_cast<int>(i));
  return values;
}

class OnCard {
 public:
  explicit OnCard(Communicator& comm) : comm_(comm), card(comm) {}

  template <class T>
  Buffer<T> put(const std::vector<T>& values) {
    Buffer<T> buffer = card.allocate<T>(values.size());
    comm_.copy(values, buffer);
    return buffer;
  }

  template <class T>
  std::vector<T> get(const Buffer<T>& buffer) {
    std::vector<T> values(buffer.size());
    comm_.copy(buffer, values);
    return values;
  }

 private:
  Communicator& comm_;

 public:
  Card card;
};

void prove_command_class(Communicator& comm, OnCard& memory, Ports& ports, const Loan& loan) {
  constexpr std::uint32_t n = 48;  // whole words, and a multiple of 2, 3 and 4 ranks
  const int rank = comm.rank();
  const int size = comm.size();
  const int root = size - 1;
  const int next = (rank + 1) % size;
  const int previous = (rank + size - 1) % size;
  const int ranks_sum = size * (size - 1) / 2;
  Command<Port<ControlWord>, ControlWord> engine(ports.control, ports.control, loan.communicator,
                                                 loan.arithmetic.i32);
  Data<Port<DataWord>, DataWord> data(ports.data, ports.data);
  const Buffer<int> in = memory.put(series(n * size, 1000 * rank));
  const Buffer<int> own_block = memory.put(series(n, static_cast<int>(n) * rank));
  const Buffer<int> out = memory.card.allocate<int>(n * size);
  const auto expect = [&](std::uint32_t code, const Ints& expected, bool has_result = true) {
    EXPECT_EQ(code, 0U);
    if (!has_result) return;
    EXPECT_EQ(memory.get(out.subspan(0, expected.size())), expected) << "rank " << rank;
  };
  const auto push = [&](const Ints& values) {
    for (std::size_t i = 0; i < values.size(); i += 16) {
      std::array<std::byte, word_bytes> payload{};
      std::memcpy(payload.data(), &values[i], word_bytes);
      data.push(payload);
    }
  };
  const auto pull = [&](unsigned stream) {
    Ints values(n);
    for (std::size_t i = 0; i < n; i += 16) {
      const DataWord word = data.pull();
      EXPECT_EQ(word.dest, stream);
      std::memcpy(&values[i], word.data.data(), word_bytes);
    }
    return values;
  };
  const std::uint64_t a = in.address();
  const std::uint64_t c = out.address();
  const Ints sums = series(n, 1000 * ranks_sum, size);

  expect(engine.copy(n, a, c), series(n, 1000 * rank));
  expect(engine.combine(n, a, a, c, Function::sum), series(n, 2000 * rank, 2));
  expect(engine.combine(n, a, a + 4, c, Function::max), series(n, 1000 * rank + 1));
  EXPECT_EQ(engine.send(n, a, next, 7), 0U);
  expect(engine.recv(n, c, previous, 7), series(n, 1000 * previous));
  comm.copy(series(n, rank), out.subspan(0, n));
  expect(engine.bcast(n, c, root), series(n, root));
  expect(engine.scatter(n, a, c, root), series(n, 1000 * root + static_cast<int>(n) * rank));
  expect(engine.gather(n, own_block.address(), c, root), series(n * size, 0), rank == root);
  expect(engine.all_reduce(n, a, c, Function::sum), sums);
  expect(engine.all_gather(n, own_block.address(), c), series(n * size, 0));
  expect(engine.reduce(n, a, c, Function::max, root), series(n, 1000 * root), rank == root);
  expect(engine.reduce_scatter(n, a, c, Function::sum),
         series(n, 1000 * ranks_sum + size * static_cast<int>(n) * rank, size));
  push(series(n, 1000 * rank));
  expect(engine.reduce(n, c, Function::sum, root), sums, rank == root);
  push(series(n, 1000 * rank));
  EXPECT_EQ(engine.reduce(n, Function::sum, root), 0U);
  EXPECT_TRUE(rank != root || pull(0) == sums);
  // The puts must not overtake the root's own words.
  expect(engine.all_reduce(n, a, c, Function::sum), sums);
  EXPECT_EQ(engine.stream_put(n, a, next, 247), refused);
  EXPECT_EQ(engine.stream_put(n, a, next, 246), 0U);
  EXPECT_EQ(pull(246), series(n, 1000 * previous));
  engine.start_call({static_cast<Opcode>(99), 0, loan.communicator});
  EXPECT_EQ(engine.finalize_call(), 1U << 14);
}

}  // namespace

void prove_collectives(Communicator& comm, std::size_t buffer_bytes) {
  const auto size = static_cast<std::size_t>(comm.size());
  const std::size_t full = buffer_bytes / sizeof(int);
  std::uint64_t seed = 0;
  for (const stretto_kind kind : engine_kinds) {
    for (int root = 0; root < (has_root(kind) ? comm.size() : 1); ++root) {
      for (const std::size_t count :
           std::set<std::size_t>{1, size - 1, size, size + 1, full - 1, full, full + 1}) {
        EXPECT_TRUE(passes(comm, {kind, count, STRETTO_I32, stretto::sum, root, Placing::mixed,
                                  Memory::ordinary, Mode::blocking, ++seed}));
        EXPECT_EQ(comm.last_algorithm(), "engine");
      }
    }
    // More than one round holds.
    const std::size_t rounds = kind == STRETTO_ALL_REDUCE ? 64 : has_root(kind) ? 8 : 64 / size;
    EXPECT_TRUE(
        passes(comm, {kind, rounds * full + 1, STRETTO_I32, stretto::sum, comm.size() - 1}));
  }
}

void prove_the_rest(Communicator& comm, std::size_t buffer_bytes) {
  const int next = (comm.rank() + 1) % comm.size();
  const int previous = (comm.rank() + comm.size() - 1) % comm.size();
  for (const std::size_t bytes :
       {std::size_t{0}, std::size_t{1}, buffer_bytes - 88, buffer_bytes - 87, 6 * buffer_bytes}) {
    const Bytes first = random_elements(STRETTO_U8, bytes, comm.rank());
    stretto::Request early = comm.async().send(first, next, 1);
    Bytes got(bytes);
    comm.send_recv(random_elements(STRETTO_U8, bytes, 99), next, got, previous, 2, 2);
    EXPECT_TRUE(got == random_elements(STRETTO_U8, bytes, 99));
    comm.recv(got, previous, 1);
    EXPECT_TRUE(got == random_elements(STRETTO_U8, bytes, previous));
  }
  EXPECT_TRUE(passes(comm, {STRETTO_ALL_GATHER, 67, STRETTO_U8}));
  EXPECT_TRUE(passes(comm, {STRETTO_ALL_REDUCE, 9, STRETTO_I64, stretto::max}));
  EXPECT_TRUE(passes(comm, {STRETTO_ALL_REDUCE, 9, STRETTO_U64}));
  std::vector<double> doubles = series<double>(5, comm.rank());
  comm.all_reduce(doubles, stretto::max);
  EXPECT_EQ(doubles, series<double>(5, comm.size() - 1));
  EXPECT_EQ(comm.last_algorithm(), "engine");
  EXPECT_TRUE(passes(comm, {STRETTO_ALL_REDUCE, 9, STRETTO_BF16}));
  EXPECT_NE(comm.last_algorithm(), "engine");

  // Its ranks are not the engine's, and an unread message lies ahead of its collective.
  Communicator reversed = comm.split(comm.rank() == 1 && comm.size() > 2, -comm.rank()).value();
  comm.send(std::array{5}, next);
  EXPECT_TRUE(passes(reversed, {STRETTO_ALL_REDUCE, 5, STRETTO_I32}));
  EXPECT_TRUE(passes(comm, {STRETTO_ALL_REDUCE, 5, STRETTO_I32}));
  std::array value{0};
  comm.recv(value, previous);
  EXPECT_EQ(value[0], 5);

  Communicator doomed = comm.duplicate();
  EXPECT_TRUE(fails_with(ErrorCode::mismatch, {"count is 4 on rank 0"},
                         [&] { doomed.all_reduce(Ints(comm.rank() == 0 ? 4 : 8), stretto::sum); }));
  comm.barrier();
  EXPECT_TRUE(passes(comm, {STRETTO_ALL_REDUCE, 5, STRETTO_I32}));
}

void prove_card_memory(Communicator& comm, std::size_t buffer_bytes) {
  OnCard memory(comm);
  const int rank = comm.rank();
  const int size = comm.size();
  const int ranks_sum = size * (size - 1) / 2;
  for (const std::size_t count : {std::size_t{16} * size, buffer_bytes / sizeof(int) + 1}) {
    const int n = static_cast<int>(count);
    const Buffer<int> in = memory.put(series(count * size, rank));
    const Buffer<int> all = memory.card.allocate<int>(count * size);
    const Buffer<int> block = memory.card.allocate<int>(count);
    comm.reduce_scatter(in, block, stretto::sum);
    comm.all_gather(block, all);
    EXPECT_EQ(memory.get(all), series(count * size, ranks_sum, size));
    comm.scatter(in, block, 0);
    comm.all_reduce(block, stretto::max);
    EXPECT_EQ(comm.last_algorithm(), "engine");
    comm.copy(block, all.subspan(1, count));
    comm.combine(block, all.subspan(1, count), block, stretto::sum);
    EXPECT_EQ(memory.get(block), series(count, 2 * n * (size - 1), 2));
  }

  // The fractions are too fine for f16, however it is rounded.
  auto narrow = comm.compressed<stretto::f16>();
  const auto rough = [&](std::size_t count) {
    Floats values = series<float>(count, 1 + rank);
    for (float& value : values) value *= 1.0001F;
    return values;
  };
  const Buffer<float> floats = memory.put(rough(50));
  narrow.all_reduce(floats, stretto::sum);
  EXPECT_EQ(comm.last_algorithm(), "engine");
  EXPECT_EQ(memory.get(floats), series<float>(50, size + ranks_sum, size));
  Floats out(7);
  narrow.reduce_scatter(rough(7UL * size), out, stretto::max);
  EXPECT_EQ(out, series<float>(7, size + 7 * rank));
  narrow.reduce(rough(7), out, stretto::sum, 0);
  EXPECT_TRUE(rank != 0 || out == series<float>(7, size + ranks_sum, size));
  out = rough(33);
  narrow.bcast(out, 0);
  EXPECT_EQ(out, rank == 0 ? rough(33) : series<float>(33, 1));
  std::vector<stretto::f16> halves(3, stretto::f16(1.5F));
  comm.all_reduce(halves, stretto::sum);
  EXPECT_EQ(static_cast<float>(halves[2]), 1.5F * static_cast<float>(size));
  EXPECT_EQ(comm.last_algorithm(), "engine");
}

void prove_kernels(Communicator& comm) {
  OnCard memory(comm);
  Ports ports = memory.card.simulated_ports();
  comm.barrier();
  const int previous = (comm.rank() + comm.size() - 1) % comm.size();
  for (const int peer : {comm.rank(), (comm.rank() + 1) % comm.size()}) {
    memory.card.stream_put(memory.put(series(16, comm.rank())), peer, 9);
    const DataWord word = ports.data.read();
    EXPECT_EQ(word.dest, 9);
    Data<Port<DataWord>, DataWord>(ports.data, ports.data).push(word.data);
    const Buffer<int> echo = memory.card.allocate<int>(16);
    memory.card.pull(echo);
    EXPECT_EQ(memory.get(echo), series(16, peer == comm.rank() ? peer : previous));
    comm.barrier();
  }

  memory.card.lend([&](const Loan& loan) { prove_command_class(comm, memory, ports, loan); });
  float total = 0;
  memory.card.lend([&](const Loan& loan) {
    EXPECT_EQ((sum_kernel<ControlWord, DataWord>(ports.control, ports.control, ports.data,
                                                 ports.data, loan.communicator, loan.arithmetic.f32,
                                                 comm.rank(), total)),
              0U);
  });
  const int expected = 511 * 256 * comm.size() * (comm.size() + 1) / 2;
  EXPECT_EQ(total, comm.rank() == 0 ? static_cast<float>(expected) : 0);
  EXPECT_TRUE(passes(comm, {STRETTO_ALL_REDUCE, 5, STRETTO_I32}));
}

}  // namespace test
