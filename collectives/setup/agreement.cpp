#include "collectives/setup/agreement.hpp"

#include <algorithm>
#include <array>

#include "support/describe_ranks.hpp"
#include "support/exceptions.hpp"
#include "support/raise.hpp"

namespace stretto::detail {
namespace {

using Reason = std::array<char, 512>;

template <std::size_t Length>
std::array<char, Length> to_field(std::string_view text) {
  std::array<char, Length> field{};
  text.copy(field.data(), Length - 1);
  return field;
}

template <std::size_t Length>
std::string_view from_field(const std::array<char, Length>& field) {
  return {field.data(), strnlen(field.data(), Length)};
}

void check_attendance(const std::vector<Agreement::Status>& all, std::string_view bootstrap_error) {
  const int size = static_cast<int>(all.size());
  const auto is_as_expected = [&](const Agreement::Status& one) {
    return from_field(one.version) == STRETTO_VERSION && one.size == size &&
           one.rank == &one - all.data();
  };
  // It allocates nothing when all is well, since a failure here would be this rank's alone.
  if (std::ranges::all_of(all, is_as_expected)) return;
  std::vector<int> seen(size);
  for (const Agreement::Status& one : all) {
    if (one.version[0] == '\0') continue;
    if (from_field(one.version) != STRETTO_VERSION) {
      raise(ErrorCode::mismatch, "rank {} runs Stretto {}, but this rank runs {}", one.rank,
            from_field(one.version), STRETTO_VERSION);
    }
    if (one.size != size || one.rank < 0 || one.rank >= size) {
      raise(ErrorCode::mismatch, "rank {} expects {} ranks, but this rank {}", one.rank, one.size,
            size);
    }
    if (++seen[one.rank] > 1) raise(ErrorCode::mismatch, "two ranks claim to be rank {}", one.rank);
  }
  std::vector<int> missing;
  for (int rank = 0; rank < size; ++rank) {
    if (seen[rank] == 0) missing.push_back(rank);
  }
  const bool has_answers = static_cast<int>(missing.size()) < size;
  if (!missing.empty() && (has_answers || bootstrap_error.empty())) {
    raise(ErrorCode::timeout, "{} did not arrive at start-up{}{}", describe_ranks(missing),
          bootstrap_error.empty() ? "" : ": ", bootstrap_error);
  }
  for (int rank = 0; rank < size && bootstrap_error.empty(); ++rank) {
    if (all[rank].rank != rank) {
      raise(ErrorCode::mismatch, "the bootstrap put rank {} in place {}", all[rank].rank, rank);
    }
  }
}

}  // namespace

Agreement::Agreement(const Bootstrap& bootstrap) : bootstrap_(bootstrap) {
  if (size() < 1 || rank() < 0 || rank() >= size()) {
    reject("bootstrap: rank {} is not in 0..{}", rank(), size() - 1);
  }
  if (!bootstrap_.all_gather && size() > 1) reject("bootstrap: all_gather is empty");
  roster_ = {rank(),
             size(),
             this,
             [](void* context, const void* mine, void* all, std::size_t bytes) {
               auto& agreement = *static_cast<Agreement*>(context);
               return agreement.exchange({static_cast<const std::byte*>(mine), bytes},
                                         {static_cast<std::byte*>(all), bytes * agreement.size()})
                          ? STRETTO_DONE
                          : STRETTO_FAILED;
             },
             bootstrap_.mpi_communicator ? &*bootstrap_.mpi_communicator : nullptr,
             0,
             0};
}

void Agreement::gather(std::span<const std::byte> mine, std::span<std::byte> all) const {
  if (bootstrap_.all_gather) return bootstrap_.all_gather(mine, all);
  std::ranges::copy(mine, all.begin());
}

bool Agreement::exchange(std::span<const std::byte> mine, std::span<std::byte> all) noexcept {
  if (!failure_) compare_statuses(nullptr);
  try {
    if (!failure_) gather(mine, all);
  } catch (...) {
    failure_ = std::current_exception();
  }
  return !failure_;
}

void Agreement::compare_statuses(std::exception_ptr own) noexcept try {
  try {
    statuses_.assign(size(), {});
  } catch (const std::bad_alloc&) {
    // The others can only be told if a second try succeeds.
    own = std::current_exception();
    statuses_.assign(size(), {});
  }
  const std::optional<Error> error = own ? std::optional(as_error(own)) : std::nullopt;
  const Status mine{to_field<20>(STRETTO_VERSION), rank(), size(),
                    error ? static_cast<std::int32_t>(error->code()) : 0};
  try {
    gather(std::as_bytes(std::span(&mine, 1)), std::as_writable_bytes(std::span(statuses_)));
  } catch (const Error&) {
    throw;
  } catch (const std::exception& cause) {
    check_attendance(statuses_, cause.what());  // it may have filled in those that came
    throw;
  }
  check_attendance(statuses_, {});

  const auto failed =
      std::ranges::find_if(statuses_, [](const Status& one) { return one.code != 0; });
  if (failed == statuses_.end()) return;
  const Reason reason = to_field<sizeof(Reason)>(error ? error->what() : "");
  std::vector<Reason> reasons(size());
  gather(std::as_bytes(std::span(reason)), std::as_writable_bytes(std::span(reasons)));
  const std::string_view text = from_field(reasons[failed->rank]);
  // The first rank to have failed may only have heard why another did.
  const bool names_rank = text.starts_with("on rank ");
  const bool is_unanimous = std::ranges::count(reasons, reason) == size();
  throw Error(static_cast<ErrorCode>(failed->code),
              is_unanimous || names_rank ? std::string(text)
                                         : fmt::format("on rank {}: {}", failed->rank, text));
} catch (...) {
  failure_ = std::current_exception();
}

}  // namespace stretto::detail
