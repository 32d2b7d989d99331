#include "collectives/runtime/meeting.hpp"

#include <array>

#include "collectives/runtime/exceptions.hpp"
#include "collectives/runtime/names.hpp"
#include "support/raise.hpp"

namespace stretto::detail {
namespace {

/// The first thing that ranks exchange, so its layout is the same in every version.
struct Presence {
  std::array<char, 20> version;  // empty if the rank has not answered
  std::int32_t rank;
  std::int32_t size;
  std::int32_t code;
};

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

void check_attendance(const std::vector<Presence>& all, std::string_view bootstrap_error) {
  const int size = static_cast<int>(all.size());
  std::vector<int> seen(size);
  for (const Presence& one : all) {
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

Meeting::Meeting(Bootstrap bootstrap) : bootstrap_(std::move(bootstrap)) {
  if (size() < 1 || rank() < 0 || rank() >= size()) {
    reject("bootstrap: rank {} is not in 0..{}", rank(), size() - 1);
  }
  if (!bootstrap_.all_gather) {
    if (size() > 1) reject("bootstrap: all_gather is empty");
    bootstrap_.all_gather = [](std::span<const std::byte> mine, std::span<std::byte> all) {
      std::copy(mine.begin(), mine.end(), all.begin());
    };
  }
  roster_ = {rank(),
             size(),
             this,
             [](void* context, const void* mine, void* all, std::size_t bytes) {
               auto& meeting = *static_cast<Meeting*>(context);
               return meeting.exchange({static_cast<const std::byte*>(mine), bytes},
                                       {static_cast<std::byte*>(all), bytes * meeting.size()})
                          ? STRETTO_DONE
                          : STRETTO_FAILED;
             },
             bootstrap_.mpi_communicator ? &*bootstrap_.mpi_communicator : nullptr,
             0,
             0};
}

bool Meeting::exchange(std::span<const std::byte> mine, std::span<std::byte> all) noexcept {
  if (!failure_) compare_statuses(nullptr);
  try {
    if (!failure_) bootstrap_.all_gather(mine, all);
  } catch (...) {
    failure_ = std::current_exception();
  }
  return !failure_;
}

void Meeting::compare_statuses(const std::exception_ptr& own) noexcept try {
  const std::optional<Error> error = own ? std::optional(as_error(own)) : std::nullopt;
  const Presence mine{to_field<20>(STRETTO_VERSION), rank(), size(),
                      error ? static_cast<std::int32_t>(error->code()) : 0};
  std::vector<Presence> all(size());
  try {
    bootstrap_.all_gather(std::as_bytes(std::span(&mine, 1)),
                          std::as_writable_bytes(std::span(all)));
  } catch (const Error&) {
    throw;
  } catch (const std::exception& cause) {
    check_attendance(all, cause.what());  // it may have filled in those that came
    throw;
  }
  check_attendance(all, {});

  const auto failed =
      std::find_if(all.begin(), all.end(), [](const Presence& one) { return one.code != 0; });
  if (failed == all.end()) return;
  const Reason reason = to_field<sizeof(Reason)>(error ? error->what() : "");
  std::vector<Reason> reasons(size());
  bootstrap_.all_gather(std::as_bytes(std::span(reason)),
                        std::as_writable_bytes(std::span(reasons)));
  const std::string_view text = from_field(reasons[failed->rank]);
  const bool is_unanimous = std::count(reasons.begin(), reasons.end(), reason) == size();
  throw Error(static_cast<ErrorCode>(failed->code),
              is_unanimous ? std::string(text) : fmt::format("on rank {}: {}", failed->rank, text));
} catch (...) {
  failure_ = std::current_exception();
}

}  // namespace stretto::detail
