// Signatures move a word at a time. A load that spans several fresh stores has to wait until they
// reach the cache, which would add a fifth to a small collective.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "stretto/transport.h"

namespace stretto::detail {

using SignatureWords = std::array<std::uint64_t, 3>;
static_assert(sizeof(SignatureWords) == sizeof(stretto_signature));

inline std::uint64_t word_at(const void* words, std::size_t index) {
  std::uint64_t word = 0;
  std::memcpy(&word, static_cast<const char*>(words) + index * sizeof word, sizeof word);
  asm("" : "+r"(word));  // keeps the compiler from merging the loads
  return word;
}

inline SignatureWords words_of(const stretto_signature& signature) {
  return {word_at(&signature, 0), word_at(&signature, 1), word_at(&signature, 2)};
}

inline void set_call(stretto_signature& signature, std::uint32_t call) {
  auto word = std::bit_cast<std::uint64_t>(std::array{call, signature.detail});
  asm("" : "+r"(word));  // keeps the compiler from storing only the half that changes
  std::memcpy(reinterpret_cast<char*>(&signature) + offsetof(stretto_signature, call), &word,
              sizeof word);
}

inline bool are_equal(const stretto_signature& a, const stretto_signature& b) {
  const SignatureWords x = words_of(a);
  const SignatureWords y = words_of(b);
  return ((x[0] ^ y[0]) | (x[1] ^ y[1]) | (x[2] ^ y[2])) == 0;
}

/// The hash of a series of signatures, given that of all but the last. Its high bits are the best.
inline std::uint64_t hash_onto(std::uint64_t hash, const SignatureWords& words) {
  constexpr std::uint64_t odd = 0x9e3779b97f4a7c15;
  for (const std::uint64_t word : words) hash = (std::rotl(hash, 29) + word) * odd;
  return hash;
}

/// Before a long call, ranks ask each other how to run it, and before a traced one when they came.
/// That is an all-gather, but its signature still holds the call's, with the kind in place of the
/// wire type.
inline constexpr std::uint8_t question_mark = 0x80;

inline stretto_signature as_question(stretto_signature call) {
  call.wire = call.kind | question_mark;
  call.kind = STRETTO_ALL_GATHER;
  return call;
}

inline bool is_question(const stretto_signature& signature) {
  return (signature.wire & question_mark) != 0;
}

inline stretto_signature as_called(stretto_signature signature) {
  if (!is_question(signature)) return signature;
  signature.kind = signature.wire & ~question_mark;
  signature.wire = signature.type;
  return signature;
}

}  // namespace stretto::detail
