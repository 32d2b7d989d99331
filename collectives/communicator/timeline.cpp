#include "collectives/communicator/timeline.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <memory>
#include <mutex>
#include <set>

#include "support/bytes.hpp"
#include "support/file_descriptor.hpp"
#include "support/output_file.hpp"
#include "support/raise.hpp"

namespace stretto::detail {
namespace {

// The file is Chrome's trace format, and whole JSON after every write.
constexpr std::string_view trace_head =
    R"([{"ph":"M","name":"stretto-trace","pid":0,"args":{"version":1}})";
constexpr std::string_view trace_tail = "\n]\n";

/// The clock that hosts share best.
std::int64_t wall_nanoseconds() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// Whole weeks are dropped, so that a double keeps nanoseconds. They are those before the first
/// `shared_time` that is given, so that ranks which start on either side of midnight agree.
std::int64_t origin(std::int64_t shared_time) {
  constexpr std::int64_t week = std::chrono::nanoseconds(std::chrono::weeks(1)).count();
  static const std::int64_t start = shared_time / week * week;
  return start;
}

/// Those that this process has taken part in.
struct Traces {
  std::mutex mutex;
  std::set<std::string> paths;
};

Traces& traces() {
  static auto* const all = new Traces;
  return *all;
}

void append_events(const std::string& path, std::string events) {
  const FileDescriptor file(
      checked(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666), "open"));
  checked(flock(file.get(), LOCK_EX), "flock");
  // Closing would not unlock it if another thread had forked meanwhile.
  const auto unlock = [](const FileDescriptor* locked) { flock(locked->get(), LOCK_UN); };
  const std::unique_ptr<const FileDescriptor, decltype(unlock)> lock(&file, unlock);
  const off_t length = checked(lseek(file.get(), 0, SEEK_END), "lseek");
  // It is new on a host that does not share rank 0's file system.
  const bool is_new = length < std::ssize(trace_head);
  if (is_new) events.insert(0, trace_head);
  events += trace_tail;
  const off_t start = is_new ? 0 : length - std::ssize(trace_tail);
  for (std::size_t done = 0; done < events.size();) {
    const ssize_t written =
        pwrite(file.get(), &events[done], events.size() - done, start + static_cast<off_t>(done));
    if (written < 0 && !is_new && ftruncate(file.get(), length) == 0) {
      checked(pwrite(file.get(), trace_tail.data(), trace_tail.size(), start), "write");
    }
    done += checked(written, "write");
  }
}

}  // namespace

void begin_trace(const std::string& path) {
  const std::scoped_lock lock(traces().mutex);
  if (traces().paths.contains(path)) return;
  try {
    if (OutputFile::is_stream(path)) reject("STRETTO_TRACE: {} is not a regular file", path);
    OutputFile file(path);
    file.stream() << trace_head << trace_tail;
    file.commit();
  } catch (const std::system_error& error) {
    reject("STRETTO_TRACE: {}", error.what());
  }
}

Timeline::Timeline(std::string path, int rank, int size, int job_rank, std::uint32_t id)
    : path_(std::move(path)),
      rank_(rank),
      track_(fmt::format(R"("pid":{},"tid":{})", job_rank + 1, id)),
      arrivals_(size),
      lateness_(size) {
  const std::scoped_lock lock(traces().mutex);
  traces().paths.insert(path_);
  const auto name = [&](std::string_view what, const std::string& text) {
    events_ += fmt::format(R"(,{}{{"ph":"M","name":"{}",{},"args":{{"name":"{}"}}}})", '\n', what,
                           track_, text);
  };
  name("process_name", fmt::format("rank {}", job_rank));
  name("thread_name", fmt::format("communicator {}, as {} of {}", id, rank, size));
}

std::span<std::int64_t> Timeline::arrive() {
  arrivals_[rank_] = wall_nanoseconds();
  return arrivals_;
}

void Timeline::all_have_arrived() {
  last_arrival_ = wall_nanoseconds();
  const auto last = std::ranges::max_element(arrivals_);
  last_rank_ = static_cast<int>(last - arrivals_.begin());
  std::int64_t last_but_one = *std::ranges::min_element(arrivals_);
  for (const std::int64_t& arrival : arrivals_) {
    if (&arrival != &*last) last_but_one = std::max(last_but_one, arrival);
  }
  ++calls_;
  ++lateness_[last_rank_].times;
  lateness_[last_rank_].nanoseconds += *last - last_but_one;
}

void Timeline::add_slice(std::string_view name, std::int64_t begin, std::int64_t end,
                         std::string_view arguments) {
  const std::int64_t length = std::max<std::int64_t>(end - begin, 0);
  begin -= origin(std::ranges::min(arrivals_));
  fmt::format_to(std::back_inserter(events_),
                 R"(,{}{{"ph":"X","name":"{}",{},"ts":{}.{:03},"dur":{}.{:03},"args":{{{}}}}})",
                 '\n', name, track_, begin / 1000, begin % 1000, length / 1000, length % 1000,
                 arguments);
}

void Timeline::leave(const Collective& collective, std::size_t bytes, const char* algorithm) {
  if (path_.empty()) return;
  const stretto_signature& signature = collective.signature;
  // A plugin's name for it is not trusted to be JSON.
  std::string name = algorithm;
  std::ranges::replace_if(name, [](char c) { return c < ' ' || c == '"' || c == '\\'; }, '?');
  add_slice(collective.kind().name, arrivals_[rank_], wall_nanoseconds(),
            fmt::format(R"("call":{},"bytes":{},"type":"{}","algorithm":"{}")", signature.call,
                        bytes, type_of(signature.type).name, name));
  if (last_rank_ != rank_) {
    add_slice("wait", arrivals_[rank_], last_arrival_,
              fmt::format(R"("last_rank":{})", last_rank_));
  }
  if (events_.size() > mib) flush();
}

void Timeline::flush() noexcept try {
  if (!path_.empty() && calls_ != 0 && !events_.empty())
    append_events(path_, std::exchange(events_, {}));
} catch (const std::exception& error) {
  std::fprintf(stderr, "stretto: warning: the trace %s lacks some calls: %s\n", path_.c_str(),
               error.what());
  path_.clear();
}

void Timeline::close() noexcept {
  flush();
  const auto calls = static_cast<unsigned long long>(std::exchange(calls_, 0));
  if (rank_ != 0 || calls == 0 || lateness_.size() == 1) return;
  const DefaultFloatMode mode;
  const auto worst = std::ranges::max_element(lateness_, {}, &Lateness::nanoseconds);
  std::fprintf(
      stderr,
      "stretto: the straggler of %zu ranks is rank %td: it came last to %llu of %llu collectives, "
      "and held up the rest for %.3g s\n",
      lateness_.size(), worst - lateness_.begin(), static_cast<unsigned long long>(worst->times),
      calls, static_cast<double>(worst->nanoseconds) / 1e9);
}

}  // namespace stretto::detail
