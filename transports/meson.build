built_in_transport_sources = files(
  'common/control.cpp',
  'common/direct.cpp',
  'common/eager.cpp',
  'common/endpoint.cpp',
  'common/rendezvous.cpp',
  'common/rounds.cpp',
  'common/staged.cpp',
  'common/team.cpp',
  'shm/handover.cpp',
  'shm/shm.cpp',
  'threads/threads.cpp',
)

packets = files('packets/endpoint.cpp', 'packets/long_messages.cpp', 'packets/outbox.cpp')
transport_modules = {}
if mpi.found()
  transport_modules += {'mpi': {'sources': packets + files('mpi/endpoint.cpp', 'mpi/world.cpp'), 'dependency': mpi}}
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
