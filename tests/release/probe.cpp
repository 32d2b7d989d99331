// A library that does nothing but name every public type, result and constant, so that abidiff can
// compare two sets of headers. It is compiled with -fno-access-control.
#include <stretto/stretto.h>
#include <stretto/transport.h>

#include <stretto/cclo.hpp>
#include <stretto/detail/mpi_calls.hpp>
#include <stretto/stretto.hpp>

using namespace stretto;
using namespace stretto::detail;

// Values that are compiled into programs.
enum Constant {
  any_source_value = any_source,
  any_tag_value = any_tag,
  c_any_source = STRETTO_ANY_SOURCE,
  c_any_tag = STRETTO_ANY_TAG,
  note_bytes = STRETTO_NOTE_BYTES,
  three_bytes = STRETTO_BYTES(3),
};

struct Types {
  Constant constant;
  stretto_code code;
  stretto_type type;
  stretto_op op;
  stretto_kind kind;
  stretto_transport transport;
  ErrorCode error_code;
  Error error;
  Options options;
  Bootstrap bootstrap;
  Communicator communicator;
  PersistentRequest request;
  Blocking blocking;
  NonBlocking non_blocking;
  Persistent persistent;
  Verb verb;
  Call call;
  Status status;
  f16 half;
  bf16 brain_float;
  Device device;
  DeviceStream stream;
  cclo::Card card;
  cclo::Opcode opcode;
  cclo::EngineCall engine_call;
  cclo::Loan loan;
  cclo::Ports ports;
  cclo::ControlWord control_word;
  cclo::DataWord data_word;
};

// A C++ symbol spells out its parameters, but not its result.
extern "C" void results(
    Types& t, decltype(Communicator::world())*, decltype(t.communicator.split(0))*,
    decltype(t.communicator.split_by_host())*, decltype(t.communicator.duplicate())*,
    decltype(t.communicator.shrink())*, decltype(t.communicator.transport())*,
    decltype(t.communicator.last_algorithm())*, decltype(t.communicator.run(t.call))*,
    decltype(t.communicator.run_with_status(t.call))*,
    decltype(t.communicator.find_message(0, 0, 0, false))*,
    decltype(t.communicator.allocate_bytes(0, 0))*, decltype(t.blocking.run_with_status(t.call))*,
    decltype(t.non_blocking.run(t.call))*, decltype(t.persistent.run(t.call))*,
    decltype(t.request.test())*, decltype(t.request.wait())*, decltype(&t.request.start()),
    decltype(&t.request.then({})), decltype(t.card.simulated_ports())*,
    decltype(t.card.allocate_bytes(0, 0, std::declval<std::uint64_t&>()))*, decltype(devices())*,
    decltype(allocate_on_device(0, 0, 0))*, decltype(make_thread_communicators(0))*,
    decltype(&mpi_mutex())) {}
