#include <gtest/gtest.h>

TEST(Ranks, MatchMpfr) { GTEST_SKIP() << "MPFR is not installed"; }
TEST(OnGpu, MatchMpfr) { GTEST_SKIP() << "MPFR is not installed"; }
