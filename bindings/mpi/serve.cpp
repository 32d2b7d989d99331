#include "bindings/mpi/serve.hpp"

#include "bindings/mpi/requests.hpp"
#include "support/per_thread.hpp"

namespace stretto::preload {
namespace {

void run_to_end(Transfer& transfer) {
  choose_task(transfer, [](auto task) {
    while (task.step(nullptr)) {
    }
  });
}

/// If only the root's receive buffer is bad, the other ranks have made the call and gone on. The
/// root may now make it again, and otherwise takes part, for nothing, before its next call.
void note_refusal(Communicator& comm, Name name, Call call) {
  const bool gathers = name.kind == STRETTO_GATHER || name.kind == STRETTO_GATHER_V;
  if (name.form == persistent || comm.fate != Fate::served || call.root != comm.channel.rank ||
      (!gathers && name.kind != STRETTO_REDUCE)) {
    return;
  }
  const bool is_in_place = gathers && call.send.address == MPI_IN_PLACE;
  if (is_in_place) call.send = {};
  call.receive = {};
  auto owed = std::make_shared<Transfer>();
  if (owed->describe(gathers ? STRETTO_GATHER : STRETTO_REDUCE, call, comm.channel) != Fate::served)
    return;
  owed->kind = static_cast<stretto_kind>(name.kind);
  if (owed->is_empty() && !is_in_place) return;
  owed->in = owed->copy_in();
  comm.owed = std::move(owed);
}

/// Reads the call, and says whether it is served. Only one that may wait sets the communicator up.
Fate admit(Transfer& transfer, Name name, const Call& call, Communicator& comm) {
  const Fate fate = transfer.describe(static_cast<stretto_kind>(name.kind), call, comm.channel);
  if (fate == Fate::served && transfer.is_empty()) return fate;
  if (comm.owed != nullptr) {
    const bool is_made_again = name.kind == comm.owed->kind && call.root == comm.owed->root;
    is_made_again ? comm.owed.reset() : catch_up(comm);
  }
  if (fate == Fate::bad_arguments) note_refusal(comm, name, call);
  if (fate != Fate::served) return fate;
  if (comm.fate == Fate::not_set_up && name.form != non_blocking) comm.set_up();
  if (comm.fate == Fate::served) comm.keep_house();
  return comm.fate;
}

Fate run_blocking(Name name, const Call& call, Communicator& comm) {
  Transfer& transfer = detail::per_thread<Transfer, Call>();
  const Fate fate = admit(transfer, name, call, comm);
  if (fate == Fate::served && !transfer.is_empty()) run_to_end(transfer);
  transfer.finish();
  if (transfer.failure) throw Failure(*transfer.failure);
  return fate;
}

/// False if the ranks lack what a new channel takes.
bool give_own_channel(Request& request) {
  const Channel& parent = request.comm->channel;
  await_requests_on(parent);
  stretto_comm* copy = nullptr;
  const int status = stretto_duplicate(parent.comm.get(), &copy);
  if (status == STRETTO_SYSTEM) return false;
  check(status);
  request.own_channel.comm.reset(copy);
  request.own_channel.rank = parent.rank;
  request.own_channel.size = parent.size;
  request.transfer.channel = &request.own_channel;
  return true;
}

Fate prepare(Request& request, const Call& call) {
  Transfer& transfer = request.transfer;
  const Name name = request.name;
  const Fate fate = admit(transfer, name, call, *request.comm);
  if (fate != Fate::served || transfer.is_empty()) return fate;
  if (name.form == persistent && !give_own_channel(request)) return Fate::no_resources;
  if (transfer.reduction.user != nullptr && predefined(call.send.type).layout == nullptr) {
    MPI_Datatype holder{};
    check(PMPI_Type_contiguous(1, call.send.type, &holder), "MPI_Type_contiguous");
    request.type_holder = holder;
  }
  return fate;
}

/// Null if the call is to be passed on.
Request* make_request(Name name, const Call& call, Communicator& comm, Fate& fate) {
  const auto take_back = [](Request* unused) { release(*unused); };
  std::unique_ptr<Request, decltype(take_back)> request(&lend_request(name, comm), take_back);
  fate = prepare(*request, call);
  if (fate != Fate::served) return nullptr;
  if (name.form != persistent) start(*request);
  return request.release();
}

Fate fate_on(const Communicator* comm, Name name, const MPI_Request* request) {
  if (process.skipped.contains(name)) return Fate::skipped;
  if (comm == nullptr || (name.form != blocking && request == nullptr)) return Fate::bad_arguments;
  if (comm->fate != Fate::served && comm->fate != Fate::not_set_up) return comm->fate;
  return name.form == blocking || process.may_use_thread ? Fate::served : Fate::needs_threads;
}

}  // namespace

void finish_framed(Kind kind, const Call& call, Channel& channel, const std::byte* frames,
                   std::uint16_t longest_given) {
  Transfer& transfer = detail::per_thread<Transfer, Call>();
  transfer.describe(static_cast<stretto_kind>(kind), call, channel);
  Framed task(transfer, frames, longest_given);
  while (task.step(nullptr)) {
  }
  transfer.finish();
  if (transfer.failure) throw Failure(*transfer.failure);
}

void catch_up(Communicator& comm) {
  await_requests_on(comm.channel);
  if (const std::shared_ptr<Transfer> owed = std::move(comm.owed)) run_to_end(*owed);
}

int serve(Name name, const Call& call, MPI_Comm handle, MPI_Request* request, Fate& fate) noexcept
    try {
  Communicator* comm = find(handle);
  fate = fate_on(comm, name, request);
  if (fate != Fate::served) return MPI_SUCCESS;
  if (name.form == blocking && !has_running_requests()) {
    fate = run_blocking(name, call, *comm);
    return MPI_SUCCESS;
  }
  // A blocking call then takes its turn as a request, and its wait advances the others.
  Request* made = make_request(name, call, *comm, fate);
  if (made == nullptr) return MPI_SUCCESS;
  if (name.form != blocking) {
    made->handle.store(request);
    return MPI_SUCCESS;
  }
  advance_until([made] { return made->has_ended(); });
  MPI_Request unused{};
  return complete(*made, &unused);
} catch (...) {
  fate = Fate::served;
  return report(handle, current_failure(), name);
}

}  // namespace stretto::preload
