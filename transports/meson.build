# The tests compile these once more, with every access recorded.
team_sources = files(
  'shared/control.cpp',
  'shared/team/block.cpp',
  'shared/team/direct.cpp',
  'shared/team/duties.cpp',
  'shared/team/eager_ring.cpp',
  'shared/team/eager_tree.cpp',
  'shared/team/pair_exchange.cpp',
  'shared/team/piped_tree.cpp',
  'shared/team/rounds.cpp',
  'shared/team/staged.cpp',
  'shared/team/team.cpp',
  'shared/team/tree.cpp',
  'shared/team/workspace.cpp',
)
# A unit of its own, so that what is inlined in a short call does not depend on unrelated sources.
team = static_library(
  'team',
  team_sources,
  cpp_args: in_units + quick_clearing + cpp.get_supported_arguments('--param=inline-unit-growth=200'),
  include_directories: all_headers,
  dependencies: fmt,
  gnu_symbol_visibility: 'inlineshidden',
  override_options: library_options + ['unity=on', 'unity_size=16'],
)
built_in_transport_sources = files(
  'catalog.cpp',
  'shared/endpoint.cpp',
  'shared/messages/rendezvous.cpp',
  'shared/messages/spill.cpp',
  'shared/topology.cpp',
  'shm/handover.cpp',
  'shm/shm.cpp',
  'threads/threads.cpp',
)

packets = files('packets/endpoint.cpp', 'packets/long_messages.cpp', 'packets/outbox.cpp')
transport_modules = {}
if serves_mpi
  # Which MPI world() loads when neither the program nor its launcher says.
  prefers_open_mpi = not mpi.found() or cpp.has_header_symbol('mpi.h', 'OPEN_MPI', dependencies: mpi)
  preferred_mpi = declare_dependency(
    dependencies: any_mpi,
    compile_args: [
      '-DSTRETTO_PREFERS_OPEN_MPI=' + prefers_open_mpi.to_string(),
      '-DSTRETTO_PREFERRED_MPI_FOLDER="@0@"'.format(mpi_folder),
    ],
  )
  mpi_sources = files('mpi/endpoint.cpp', 'mpi/host.cpp', 'mpi/world.cpp')
  transport_modules += {'mpi': {'sources': packets + mpi_sources, 'dependency': preferred_mpi}}
endif
ucx = dependency('ucx', version: '>=1.13', required: get_option('ucx'), include_type: 'system')
if ucx.found()
  ucx_sources = files(
    'ucx/context.cpp',
    'ucx/endpoint.cpp',
    'ucx/fork_guard.cpp',
    'ucx/lifelines.cpp',
    'ucx/log.cpp',
  )
  transport_modules += {'ucx': {'sources': packets + ucx_sources, 'dependency': ucx}}
endif

if get_option('cclo').allowed()
  subdir('cclo')
endif
subdir('hip')
