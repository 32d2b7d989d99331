// Signatures move a word at a time. A load that spans several fresh stores has to wait until they
// reach the cache, which would add a fifth to a small collective.
#pragma once

#include <array>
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

inline void store(const SignatureWords& words, stretto_signature& signature) {
  for (std::size_t i = 0; i < words.size(); ++i) {
    std::memcpy(reinterpret_cast<char*>(&signature) + i * sizeof words[i], &words[i],
                sizeof words[i]);
  }
}

inline bool are_equal(const stretto_signature& a, const stretto_signature& b) {
  const SignatureWords x = words_of(a);
  const SignatureWords y = words_of(b);
  return ((x[0] ^ y[0]) | (x[1] ^ y[1]) | (x[2] ^ y[2])) == 0;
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
