built_in_transport_sources = files(
  'common/control.cpp',
  'common/direct.cpp',
  'common/endpoint.cpp',
  'common/rendezvous.cpp',
  'common/rounds.cpp',
  'common/staged.cpp',
  'common/team.cpp',
  'shm/handover.cpp',
  'shm/shm.cpp',
  'threads/threads.cpp',
)

transport_modules = {}
if mpi.found()
  transport_modules += {'mpi': {'sources': files('mpi/world.cpp'), 'dependency': mpi}}
endif
