#include <random>

#include "tests/bindings/nccl/peer.hpp"

namespace test {
namespace {

// In NCCL's order.
constexpr std::array nccl_types{STRETTO_I8,  STRETTO_U8,   STRETTO_I32,     STRETTO_U32,
                                STRETTO_I64, STRETTO_U64,  STRETTO_F16,     STRETTO_F32,
                                STRETTO_F64, STRETTO_BF16, STRETTO_F8_E4M3, STRETTO_F8_E5M2};
constexpr std::array nccl_operators{stretto::sum, stretto::product, stretto::max, stretto::min,
                                    stretto::average};
constexpr std::array nccl_kinds{STRETTO_ALL_REDUCE, STRETTO_REDUCE,     STRETTO_REDUCE_SCATTER,
                                STRETTO_BCAST,      STRETTO_ALL_GATHER, STRETTO_ALL_TO_ALL,
                                STRETTO_GATHER,     STRETTO_SCATTER};

/// One collective on seeded data, whose result is then compared with the serial reference.
struct Collective {
  stretto_kind kind;
  ncclDataType_t type;
  ncclRedOp_t op;
  std::size_t count;
  int root = 0;
  bool is_in_place = false;
  bool has_config = false;
  std::uint64_t seed = 0;
  std::byte* in = nullptr;
  std::byte* out = nullptr;

  [[nodiscard]] std::size_t element() const { return size_of(nccl_types[type]); }
  [[nodiscard]] bool has_blocks_in() const {
    return kind == STRETTO_REDUCE_SCATTER || kind == STRETTO_SCATTER || kind == STRETTO_ALL_TO_ALL;
  }
  [[nodiscard]] bool has_blocks_out() const {
    return kind == STRETTO_ALL_GATHER || kind == STRETTO_GATHER || kind == STRETTO_ALL_TO_ALL;
  }
  [[nodiscard]] Bytes block(int giver, int taker) const {
    const std::uint64_t own = mix(seed) + giver * 64UL + (has_blocks_in() ? taker : 0);
    return random_elements(nccl_types[type], count, own);
  }

  void prepare(Peer& peer) {
    const std::size_t length = count * element();
    std::byte* whole = peer.upload(Bytes(length * peer.size), element());
    in = is_in_place && has_blocks_out() && !has_blocks_in() ? whole + peer.rank * length : whole;
    out = is_in_place && has_blocks_in() && !has_blocks_out() ? whole + peer.rank * length : whole;
    if (!is_in_place) out = peer.upload(Bytes(length * peer.size), element());
    for (int taker = 0; taker < (has_blocks_in() ? peer.size : 1); ++taker)
      peer.store(in + taker * length, block(peer.rank, taker));
    // NCCL lets a rank give null for a buffer that it does not use.
    if (peer.rank == root) return;
    if (kind == STRETTO_BCAST || kind == STRETTO_SCATTER) in = nullptr;
    if (kind == STRETTO_REDUCE || kind == STRETTO_GATHER) out = nullptr;
  }

  [[nodiscard]] ncclResult_t enqueue(const Peer& peer) const {
    const ncclCollConfig_t config{sizeof config, NCCL_API_MAGIC, NCCL_VERSION_CODE, {}, nullptr};
    const auto call = [&](auto plain, auto configured, auto... middle) {
      return has_config
                 ? configured(in, out, count, type, middle..., peer.comm, peer.stream(), &config)
                 : plain(in, out, count, type, middle..., peer.comm, peer.stream());
    };
    switch (kind) {
      case STRETTO_ALL_REDUCE: return call(ncclAllReduce, ncclAllReduceConfig, op);
      case STRETTO_REDUCE: return call(ncclReduce, ncclReduceConfig, op, root);
      case STRETTO_REDUCE_SCATTER: return call(ncclReduceScatter, ncclReduceScatterConfig, op);
      case STRETTO_ALL_GATHER: return call(ncclAllGather, ncclAllGatherConfig);
      case STRETTO_ALL_TO_ALL: return call(ncclAlltoAll, ncclAlltoAllConfig);
      case STRETTO_GATHER: return call(ncclGather, ncclGatherConfig, root);
      case STRETTO_SCATTER: return call(ncclScatter, ncclScatterConfig, root);
      default:
        if (is_in_place && !has_config)
          return ncclBcast(out, count, type, root, peer.comm, peer.stream());
        return call(ncclBroadcast, ncclBroadcastConfig, root);
    }
  }

  [[nodiscard]] Bytes expected(const Peer& peer) const {
    if (kind == STRETTO_BCAST || kind == STRETTO_SCATTER) return block(root, peer.rank);
    std::vector<Bytes> blocks;
    Bytes joined;
    for (int giver = 0; giver < peer.size; ++giver) {
      blocks.push_back(block(giver, peer.rank));
      joined.insert(joined.end(), blocks.back().begin(), blocks.back().end());
    }
    return has_blocks_out() ? joined
                            : reference_reduce(nccl_types[type], nccl_operators[op], blocks);
  }

  void check(Peer& peer) const {
    if (out == nullptr) return;
    const Bytes wanted = expected(peer);
    EXPECT_TRUE(peer.download(out, wanted.size()) == wanted)
        << "rank " << peer.rank << ", kind " << kind << ", type " << type << ", operator " << op
        << ", count " << count << ", seed " << seed;
  }
};

/// A small whole number, in each of three elements.
Bytes whole_numbers(ncclDataType_t type, int value) {
  const auto three = [](auto one) {
    const std::array all{one, one, one};
    const auto bytes = std::as_bytes(std::span(all));
    return Bytes(bytes.begin(), bytes.end());
  };
  const auto real = static_cast<float>(value);
  switch (type) {
    case ncclInt8:
    case ncclUint8: return three(static_cast<std::int8_t>(value));
    case ncclInt32:
    case ncclUint32: return three(value);
    case ncclFloat16: return three(stretto::f16(real));
    case ncclFloat32: return three(real);
    case ncclFloat64: return three(static_cast<double>(value));
    case ncclBfloat16: return three(stretto::bf16(real));
    case ncclFloat8e4m3: return three(stretto::f8_e4m3(real));
    case ncclFloat8e5m2: return three(stretto::f8_e5m2(real));
    default: return three(static_cast<std::int64_t>(value));
  }
}

class Operations : public NcclTest, public testing::WithParamInterface<bool> {
 protected:
  static void on_peers(int size, const PeerBody& body) {
    GetParam() ? on_threads(size, body) : on_processes(size, body);
  }
};

INSTANTIATE_TEST_SUITE_P(Nccl, Operations, testing::Bool(),
                         [](const auto& info) { return info.param ? "threads" : "processes"; });

TEST_P(Operations, EveryTypeAndOperatorGivesThePromisedBits) {
  on_peers(3, [](Peer& peer) {
    for (int type = 0; type < ncclNumTypes; ++type) {
      for (int op = 0; op < ncclNumOps; ++op) {
        Collective call{STRETTO_ALL_REDUCE, ncclDataType_t{type}, ncclRedOp_t{op}, 37};
        call.prepare(peer);
        ok(call.enqueue(peer));
        call.check(peer);
      }
    }
  });
}

TEST_P(Operations, RandomCallsAloneAndInGroups) {
  for (const int size : {1, 4}) {
    on_peers(size, [](Peer& peer) {
      std::mt19937_64 random(peer.size);
      const auto below = [&](std::size_t end) { return static_cast<int>(random() % end); };
      for (int round = 0; round < 40; ++round) {
        std::vector<Collective> calls(1 + below(4));
        for (Collective& call : calls) {
          call = {nccl_kinds[below(nccl_kinds.size())],
                  ncclDataType_t{below(ncclNumTypes)},
                  ncclRedOp_t{below(ncclNumOps)},
                  random() % (below(3) == 0 ? 3 : 2000),
                  below(peer.size),
                  below(2) == 0,
                  below(2) == 0,
                  random()};
          call.prepare(peer);
        }
        const int depth = below(3);
        for (int level = 0; level < depth; ++level) ok(ncclGroupStart());
        for (const Collective& call : calls) ok(call.enqueue(peer));
        for (int level = 0; level < depth; ++level) ok(ncclGroupEnd());
        for (const Collective& call : calls) call.check(peer);
      }
    });
  }
}

TEST_P(Operations, EachRankHasItsOwnWeight) {
  on_peers(3, [](Peer& peer) {
    for (int code = 0; code < ncclNumTypes; ++code) {
      for (const auto residence : {ncclScalarDevice, ncclScalarHostImmediate}) {
        const ncclDataType_t type{code};
        const Bytes own = whole_numbers(type, std::array{-1, 1, 2}[peer.rank]);
        std::byte* data = peer.upload(whole_numbers(type, peer.rank + 1));
        // One on the host is read at once, and one on the device only when the call runs.
        Bytes on_host = own;
        std::byte* on_device = peer.upload(whole_numbers(type, 0));
        ncclRedOp_t op{};
        ok(ncclRedOpCreatePreMulSum(&op, residence == ncclScalarDevice ? on_device : on_host.data(),
                                    type, residence, peer.comm));
        std::ranges::fill(on_host, std::byte{});
        peer.store(on_device, own);
        ok(ncclGroupStart());
        ok(ncclAllReduce(data, data, 3, type, op, peer.comm, peer.stream()));
        ok(ncclRedOpDestroy(op, peer.comm));
        ok(ncclGroupEnd());
        EXPECT_EQ(peer.download(data, own.size()), whole_numbers(type, -1 + 2 + 6)) << type;
      }
    }
  });
}

TEST_P(Operations, MessagesOfAGroupGoTogetherAndInOrderForEachPeer) {
  on_peers(3, [](Peer& peer) {
    const auto message = [](int from, int to, int number) {
      return random_elements(STRETTO_U8, number == 0 ? 300'000 + from : to,
                             from * 9 + to * 3 + number);
    };
    std::vector<std::pair<std::byte*, Bytes>> receives;
    ok(ncclGroupStart());
    for (const bool is_sending : {true, false}) {
      ok(ncclGroupStart());
      for (int other = 0; other < peer.size; ++other) {
        for (const int number : {0, 1}) {
          if (is_sending) {
            const Bytes sent = message(peer.rank, other, number);
            ok(ncclSend(peer.upload(sent), sent.size(), ncclUint8, other, peer.comm,
                        peer.stream()));
          } else {
            const Bytes wanted = message(other, peer.rank, number);
            receives.emplace_back(peer.upload(Bytes(wanted.size())), wanted);
            ok(ncclRecv(receives.back().first, wanted.size(), ncclUint8, other, peer.comm,
                        peer.stream()));
          }
        }
      }
      ok(ncclGroupEnd());
    }
    ok(ncclGroupEnd());
    for (const auto& [address, wanted] : receives)
      EXPECT_TRUE(peer.download(address, wanted.size()) == wanted);
  });
}

TEST_P(Operations, ACapturedGroupRunsAtEachReplay) {
  on_peers(2, [](Peer& peer) {
    std::byte* data = peer.upload_int(1 + peer.rank);
    std::byte* received = peer.upload_int(0);
    const auto replay = peer.capture([&] {
      ok(ncclGroupStart());
      ok(ncclSend(data, 1, ncclInt32, 1 - peer.rank, peer.comm, peer.stream()));
      ok(ncclRecv(received, 1, ncclInt32, 1 - peer.rank, peer.comm, peer.stream()));
      ok(ncclGroupEnd());
      ok(peer.enqueue_sum(peer.comm, data));
    });
    EXPECT_EQ(peer.download_int(received), 0);
    replay();
    EXPECT_EQ(peer.download_int(received), 2 - peer.rank);
    ok(peer.enqueue_sum(peer.comm, data));
    replay();
    EXPECT_EQ(peer.download_int(received), 6);
    EXPECT_EQ(peer.download_int(data), 12);
  });
}

TEST_P(Operations, RcclsFormsOfAllToAll) {
  on_peers(2, [](Peer& peer) {
    std::byte* in = peer.upload(Bytes(8));
    std::byte* out = peer.upload(Bytes(12));
    for (const int to : {0, 1}) peer.store(in + 4 * to, Peer::bytes_of(10 * peer.rank + to));
    ok(ncclAllToAll(in, out, 1, ncclInt32, peer.comm, peer.stream()));
    EXPECT_EQ(peer.download_int(out + 4), 10 + peer.rank);
    const std::array<std::size_t, 2> counts{1, 1}, in_offsets{1, 0}, out_offsets{2, 0};
    ok(ncclAllToAllv(in, counts.data(), in_offsets.data(), out, counts.data(), out_offsets.data(),
                     ncclInt32, peer.comm, peer.stream()));
    EXPECT_EQ(peer.download_int(out), 11 - peer.rank);
    EXPECT_EQ(peer.download_int(out + 8), 1 - peer.rank);
  });
}

using Allocation = NcclTest;

TEST_F(Allocation, WhatIsAllocatedAndRegisteredCanBeUsed) {
  on_processes(2, [](Peer& peer) {
    void* memory = nullptr;
    void* registration = nullptr;
    ok(ncclMemAlloc(&memory, 4));
    ok(ncclCommRegister(peer.comm, memory, 4, &registration));
    auto* data = static_cast<std::byte*>(memory);
    peer.store(data, Peer::bytes_of(21));
    ok(peer.enqueue_sum(peer.comm, data));
    EXPECT_EQ(peer.download_int(data), 42);
    ok(ncclCommDeregister(peer.comm, registration));
    ok(ncclMemFree(memory));
    EXPECT_TRUE(is_error(ncclMemFree(memory), ncclInvalidArgument, "not from ncclMemAlloc"));
    EXPECT_EQ(ncclMemAlloc(&memory, std::size_t{1} << 50U), ncclSystemError);
    EXPECT_EQ(memory, nullptr);
  });
}

}  // namespace
}  // namespace test
