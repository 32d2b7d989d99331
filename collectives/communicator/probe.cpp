#include "collectives/communicator/probe.hpp"

#include "collectives/call/checks.hpp"
#include "collectives/communicator/message_operation.hpp"

namespace stretto::detail {
namespace {

class Probe final : public Wait, Watched {
 public:
  Probe(Messenger& messenger, Lifecycle& lifecycle, const Extras& wanted)
      : messenger_(messenger), lifecycle_(lifecycle), wanted_(wanted) {}

  const Arrival* find() { return messenger_.find(wanted_.source, wanted_.source_tag); }
  bool is_over() override { return messenger_.monitor().has_failed() || find() != nullptr; }
  void supervise(Clock::time_point now) override {
    messenger_.fabric().check_peers(now);
    watchdog_.look(messenger_.monitor(), *this, now, true);
    messenger_.fabric().settle();
  }
  bool tend(Lock& lock) override { return lifecycle_.tend_caller(lock); }

 private:
  [[nodiscard]] std::uint64_t progress_count() const override { return 0; }
  [[nodiscard]] std::optional<Awaited> awaited() const override {
    Awaited awaited{.name = "probe", .is_any_rank = wanted_.source == any_source};
    if (!awaited.is_any_rank) awaited.ranks.push_back(wanted_.source);
    return awaited;
  }

  Messenger& messenger_;
  Lifecycle& lifecycle_;
  const Extras& wanted_;
  Watchdog watchdog_;
};

}  // namespace

std::optional<Status> probe(Messenger& messenger, Lifecycle& lifecycle, const Call& call,
                            bool waits) {
  Monitor& monitor = messenger.monitor();
  check_message(call, monitor.members().size());
  Fabric& fabric = messenger.fabric();
  Probe search(messenger, lifecycle, *call.extras);
  Lock lock = fabric.lock();
  if (call.extras->source == null_rank && !monitor.has_failed()) return Status{.source = null_rank};
  if (waits) {
    drive(fabric, lock, search);
  } else if (!search.is_over()) {
    fabric.progress(lock);
    fabric.check_peers(Clock::now());
    fabric.settle();
  }
  if (monitor.has_failed()) std::rethrow_exception(monitor.hand_out_failure());
  const Arrival* found = search.find();
  if (found == nullptr) return std::nullopt;
  return Status{found->envelope.source, found->envelope.tag,
                message_bytes(*found) / call.element_bytes};
}

}  // namespace stretto::detail
