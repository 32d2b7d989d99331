#include "collectives/call/descriptions.hpp"

#include <fmt/format.h>

#include <bit>
#include <cstdio>

#include "support/codes/kinds.hpp"
#include "support/codes/operators.hpp"
#include "support/codes/types.hpp"
#include "support/float_mode.hpp"
#include "support/signature.hpp"

namespace stretto::detail {

std::string describe_call(const stretto_signature& signature) {
  if (signature.call > first_start_up_call) return "the communicator's start-up";
  return fmt::format("call {} ({})", signature.call, kind_of(as_called(signature).kind).name);
}

std::string describe_mismatch(int rank, const stretto_signature& sent, int peer,
                              const stretto_signature& received) {
  if (peer < rank) return describe_mismatch(peer, received, rank, sent);
  const stretto_signature ours = as_called(sent);
  const stretto_signature theirs = as_called(received);
  if (ours.call == 0 || theirs.call == 0) {
    return fmt::format("mismatch in the number of calls: rank {} made {}, but rank {} did not",
                       ours.call == 0 ? peer : rank, describe_call(ours.call == 0 ? theirs : ours),
                       ours.call == 0 ? rank : peer);
  }
  if (ours.call != theirs.call) {
    return fmt::format("mismatch in the order of calls: rank {} is in {} but rank {} is in {}",
                       rank, describe_call(ours), peer, describe_call(theirs));
  }
  const auto differ = [&](std::string_view field, const auto& first, const auto& second) {
    return fmt::format(
        "mismatch in {}: {} is {} on rank {} but {} on rank {}",
        ours.kind == theirs.kind ? describe_call(ours) : fmt::format("call {}", ours.call), field,
        first, rank, second, peer);
  };
  const auto named = [&](std::string_view field, auto row_for, auto member) {
    return differ(field, row_for(ours.*member).name, row_for(theirs.*member).name);
  };
  if (ours.kind != theirs.kind) return named("operation", kind_of, &stretto_signature::kind);
  if (ours.type != theirs.type) return named("type", type_of, &stretto_signature::type);
  if (ours.op != theirs.op) return named("operator", operator_of, &stretto_signature::op);
  if (ours.wire != theirs.wire) return named("wire type", type_of, &stretto_signature::wire);
  if (ours.root != theirs.root) return differ("root", ours.root, theirs.root);
  if (ours.detail == theirs.detail) return differ("count", ours.count, theirs.count);
  if (!operator_of(ours.op).has(OperatorRow::has_factor))
    return differ("element size", ours.detail, theirs.detail);
  const DefaultFloatMode mode;
  return differ("factor", std::bit_cast<float>(ours.detail), std::bit_cast<float>(theirs.detail));
}

std::string describe_earlier_mismatch(const stretto_signature& call, int rank, int peer) {
  return fmt::format("mismatch in {} or before it: ranks {} and {} have made different calls",
                     describe_call(call), rank, peer);
}

void warn_of_unreported(const std::string& mismatch) {
  std::fprintf(stderr, "stretto: warning: no call was left to report a %s\n", mismatch.c_str());
}

}  // namespace stretto::detail
