// What the driver assumes of an engine, in few enough calls for the real emulator.
#pragma once

#include "tests/transports/cclo/support.hpp"

namespace test {

/// Every collective from every root, with counts round 1, the ranks and a receive buffer.
void prove_collectives(Communicator& comm, std::size_t buffer_bytes);
/// Messages, the engine's types, sub-communicators, and a mismatch.
void prove_the_rest(Communicator& comm, std::size_t buffer_bytes);
/// Card buffers and compression. It needs Order::any.
void prove_card_memory(Communicator& comm, std::size_t buffer_bytes);
/// Kernel streams, each call of the kernel's header, and the example.
void prove_kernels(Communicator& comm);

}  // namespace test
