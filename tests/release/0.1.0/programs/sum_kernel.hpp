// An FPGA kernel that makes its own data and sums it over the ranks, from stream to stream. The
// host passes it two numbers, and makes no call to the engine.
#pragma once

#include <cstring>
#include <stretto/cclo_kernel.hpp>

/// Rank r's i-th value is (r + 1) * i. Rank 0 adds the sums up in `total`. Returns the engine's
/// code.
template <class ControlWord, class DataWord, class ControlStream, class DataStream>
std::uint32_t sum_kernel(ControlStream& commands, ControlStream& statuses, DataStream& to_engine,
                         DataStream& from_engine, std::uint32_t communicator,
                         std::uint32_t f32_arithmetic, std::uint32_t rank, float& total) {
  using namespace stretto::cclo;
  constexpr std::uint32_t lanes = word_bytes / sizeof(float);
  constexpr std::uint32_t words = 8;  // a piece must fit the queue to the engine
  constexpr std::uint32_t pieces = 4;

  Command<ControlStream, ControlWord> engine(commands, statuses, communicator, f32_arithmetic, 0,
                                             a_is_stream | c_is_stream);
  Data<DataStream, DataWord> data(to_engine, from_engine);
  float values[lanes];
  std::uint32_t next = 0;
  for (std::uint32_t piece = 0; piece < pieces; ++piece) {
    for (std::uint32_t word = 0; word < words; ++word) {
      for (float& value : values) value = static_cast<float>((rank + 1) * next++);
      decltype(DataWord::data) payload;
      std::memcpy(&payload, values, word_bytes);
      data.push(payload);
    }
    engine.start_call(engine.make_call(Opcode::reduce, words * lanes));
    for (std::uint32_t word = 0; rank == 0 && word < words; ++word) {
      const DataWord sums = data.pull();
      std::memcpy(values, &sums.data, word_bytes);
      for (const float value : values) total += value;
    }
    const std::uint32_t code = engine.finalize_call();
    if (code != 0) return code;
  }
  return 0;
}
