// Calls and ranks, as errors describe them.
#pragma once

#include <cstdint>
#include <string>

#include "stretto/transport.h"

namespace stretto::detail {

/// The library's own calls at a communicator's creation are numbered from here, so that users count
/// only theirs.
inline constexpr std::uint32_t first_start_up_call = 0xffffff00;

/// For example "call 7 (all_reduce)".
std::string describe_call(const stretto_signature& signature);

/// Names the first field that differs, with both values. The number 0 stands for no call.
std::string describe_mismatch(int rank, const stretto_signature& ours, int peer,
                              const stretto_signature& theirs);

/// For ranks whose calls up to this one differ, where it is not known how.
std::string describe_earlier_mismatch(const stretto_signature& call, int rank, int peer);

/// On standard error, for a mismatch that no call is left to report.
void warn_of_unreported(const std::string& mismatch);

}  // namespace stretto::detail
