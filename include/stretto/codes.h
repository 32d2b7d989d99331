/* Numbers shared by the C++ API, the C API and the transport table. They never change meaning. */
#ifndef STRETTO_CODES_H
#define STRETTO_CODES_H

#ifdef __cplusplus
#define STRETTO_EXPORT [[gnu::visibility("default")]]
#else
#define STRETTO_EXPORT __attribute__((visibility("default")))
#endif

enum stretto_code {
  STRETTO_OK = 0,
  STRETTO_INVALID_ARGUMENT = 1,
  STRETTO_UNAVAILABLE = 2,
  STRETTO_MISMATCH = 3,
  STRETTO_TIMEOUT = 4,
  STRETTO_PEER_LOST = 5,
  STRETTO_ABORTED = 6,
  STRETTO_SYSTEM = 7
};

enum stretto_type {
  STRETTO_I8 = 0,
  STRETTO_U8 = 1,
  STRETTO_I16 = 2,
  STRETTO_U16 = 3,
  STRETTO_I32 = 4,
  STRETTO_U32 = 5,
  STRETTO_I64 = 6,
  STRETTO_U64 = 7,
  STRETTO_BOOL = 8,
  STRETTO_F16 = 9,
  STRETTO_BF16 = 10,
  STRETTO_F32 = 11,
  STRETTO_F64 = 12,
  STRETTO_OPAQUE = 13,
  STRETTO_F8_E4M3 = 14,
  STRETTO_F8_E5M2 = 15,
  /* A real and an imaginary part, each of that type. */
  STRETTO_COMPLEX_F32 = 16,
  STRETTO_COMPLEX_F64 = 17,
  /* struct { T value; int64_t place; } */
  STRETTO_I32_WITH_PLACE = 18,
  STRETTO_I64_WITH_PLACE = 19,
  STRETTO_F32_WITH_PLACE = 20,
  STRETTO_F64_WITH_PLACE = 21,
  STRETTO_EXACT_ACCUMULATOR = 22
};

/* The size of an exact accumulator, in words of 64 bits. */
#define STRETTO_EXACT_WORDS 72

/* Far from -1, so that no slip in a program's arithmetic gives it. */
#define STRETTO_NULL_RANK (-1000000000)

enum stretto_op {
  STRETTO_NO_OP = 0,
  STRETTO_SUM = 1,
  STRETTO_PRODUCT = 2,
  STRETTO_MIN = 3,
  STRETTO_MAX = 4,
  STRETTO_AVERAGE = 5,
  STRETTO_SCALED_SUM = 6,
  STRETTO_BIT_AND = 7,
  STRETTO_BIT_OR = 8,
  STRETTO_BIT_XOR = 9,
  STRETTO_LOGICAL_AND = 10,
  STRETTO_LOGICAL_OR = 11,
  STRETTO_LOGICAL_XOR = 12,
  STRETTO_USER_OP = 13,
  STRETTO_WEIGHTED_SUM = 14,
  STRETTO_WEIGHTED_SUM_AT = 15
};

enum stretto_kind {
  STRETTO_BARRIER = 0,
  STRETTO_BCAST = 1,
  STRETTO_SCATTER = 2,
  STRETTO_GATHER = 3,
  STRETTO_ALL_GATHER = 4,
  STRETTO_ALL_TO_ALL = 5,
  STRETTO_REDUCE = 6,
  STRETTO_REDUCE_SCATTER = 7,
  STRETTO_ALL_REDUCE = 8,
  STRETTO_SCAN = 9,
  STRETTO_EXCLUSIVE_SCAN = 10,
  STRETTO_SCATTER_V = 11,
  STRETTO_GATHER_V = 12,
  STRETTO_ALL_GATHER_V = 13,
  STRETTO_ALL_TO_ALL_V = 14,
  STRETTO_REDUCE_SCATTER_V = 15
};

#endif
