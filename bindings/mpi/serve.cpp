#include "bindings/mpi/serve.hpp"

#include "bindings/mpi/pairwise.hpp"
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
  if (is_pairwise(name) && comm.channel.size > 2) {
    comm.ledger.may_have_strays = comm.ledger.has_refused = true;
    return;
  }
  const PerRank counts = call.receive.counts;
  if (is_pairwise(name) && counts.address() != nullptr && counts[1 - call.root] == 0) return;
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

/// Says whether a call that has been described is served. Only one that may wait for all ranks sets
/// the communicator up.
Fate admit(Fate fate, const Transfer& transfer, Name name, const Call& call, Communicator& comm) {
  if (fate == Fate::served && transfer.is_empty()) return fate;
  if (comm.owed != nullptr) {
    const bool is_made_again = name.kind == comm.owed->kind && call.root == comm.owed->root;
    is_made_again ? comm.owed.reset() : catch_up(comm);
  }
  if (fate == Fate::bad_arguments) note_refusal(comm, name, call);
  if (fate != Fate::served) return fate;
  if (comm.fate == Fate::not_set_up && name.form != non_blocking) comm.set_up();
  if (comm.fate != Fate::served) return comm.fate;
  comm.keep_house();
  comm.ledger.count_joint(name.kind);
  return Fate::served;
}

/// Runs a call that has been described, unless it is a joint one: then it returns false.
bool run_if_pairwise(Transfer& transfer, Name name, Communicator& comm) {
  if (!is_pairwise(name)) return false;
  if (comm.channel.size == 2) {
    if (has_partners(transfer)) return false;
    transfer.move_own_block(transfer.source());
    return true;
  }
  if ((has_running_requests() || comm.owed != nullptr) && has_partners(transfer)) catch_up(comm);
  comm.keep_house();
  run_pairwise(transfer, comm);
  return true;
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
  Fate fate = transfer.describe(static_cast<stretto_kind>(name.kind), call, request.comm->channel);
  fate = admit(fate, transfer, name, call, *request.comm);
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

/// Returns its error code, and may change `fate` as `serve` does.
int run_blocking(Name name, const Call& call, Communicator& comm, Fate& fate) {
  Transfer& transfer = detail::per_thread<Transfer, Call>();
  fate = transfer.describe(static_cast<stretto_kind>(name.kind), call, comm.channel);
  if (fate != Fate::served || !run_if_pairwise(transfer, name, comm)) {
    if (has_running_requests()) {
      // The call takes its turn as a request, and its wait advances the others.
      transfer.finish();
      Request* made = make_request(name, call, comm, fate);
      if (made == nullptr) return MPI_SUCCESS;
      advance_until([made] { return made->has_ended(); });
      MPI_Request unused{};
      return complete(*made, &unused);
    }
    fate = admit(fate, transfer, name, call, comm);
    if (fate == Fate::served && !transfer.is_empty()) {
      run_to_end(transfer);
      end_joint_call(comm, name.kind);
    }
  }
  transfer.finish();
  if (transfer.failure) throw Failure(*transfer.failure);
  return MPI_SUCCESS;
}

Fate fate_on(const Communicator* comm, Name name, const MPI_Request* request) {
  if (process.skipped.contains(name)) return Fate::skipped;
  if (comm == nullptr || (name.form != blocking && request == nullptr)) return Fate::bad_arguments;
  if (comm->fate != Fate::served && comm->fate != Fate::not_set_up) return comm->fate;
  // Setting up takes all ranks, and some may skip this call.
  if (comm->fate == Fate::not_set_up && is_pairwise(name)) return Fate::not_set_up;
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
  if (const std::shared_ptr<Transfer> owed = std::move(comm.owed)) {
    comm.ledger.count_joint(owed->kind);
    run_to_end(*owed);
  }
}

int serve(Name name, const Call& call, MPI_Comm handle, MPI_Request* request, Fate& fate) noexcept
    try {
  Communicator* comm = find(handle);
  fate = fate_on(comm, name, request);
  if (fate != Fate::served) return MPI_SUCCESS;
  if (name.form == blocking) return run_blocking(name, call, *comm, fate);
  if (const Request* made = make_request(name, call, *comm, fate)) made->handle.store(request);
  return MPI_SUCCESS;
} catch (...) {
  fate = Fate::served;
  return report(handle, current_failure(), name);
}

}  // namespace stretto::preload
