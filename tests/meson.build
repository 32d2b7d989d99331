# Tests spend their time in the library and in support/, and compile much faster unoptimised.
unoptimised = standard + ['optimization=0']
one_unit = unoptimised + unity

# Apart from the rest, so that a test which has the library's own objects does not get it twice.
topology = static_library(
  'topology',
  '../transports/shared/topology.cpp',
  include_directories: all_headers,
  dependencies: [fmt, hwloc_headers, dl],
  override_options: standard + ['optimization=1'],
)
support = static_library(
  'support',
  files(
    'support/main.cpp',
    'support/processes.cpp',
    'support/ranks.cpp',
    'support/reference.cpp',
    'support/trial.cpp',
  ),
  include_directories: all_headers,
  link_with: topology,
  dependencies: [gtest, stretto_dep],
  override_options: standard + ['optimization=1'],
)
support_dep = declare_dependency(
  link_with: support,
  compile_args: in_units,
  include_directories: all_headers,
  dependencies: [gtest, stretto_dep, fmt],
)

fake_gpu = shared_library(
  'fake-gpu',
  [gpu_runtime, gpu_kernels, 'support/fake_hip/fake_hip.cpp', 'support/fake_hip/streams.cpp'],
  include_directories: [all_headers, include_directories('support/fake_hip')],
  cpp_args: ['-fno-strict-aliasing', '-Wno-unknown-pragmas'],
  dependencies: [fmt, threads],
  gnu_symbol_visibility: 'hidden',
  override_options: standard + unity + ['optimization=1'],
)

subdir('support/fake_hip')

conformance = executable(
  'stretto-conformance',
  files(
    'conformance/arguments_test.cpp',
    'conformance/arithmetic_test.cpp',
    'conformance/buckets_test.cpp',
    'conformance/collectives_test.cpp',
    'conformance/communicators_test.cpp',
    'conformance/compression_test.cpp',
    'conformance/devices_test.cpp',
    'conformance/failures_test.cpp',
    'conformance/large_test.cpp',
    'conformance/messages_test.cpp',
    'conformance/requests_test.cpp',
    'conformance/solvers_test.cpp',
    'conformance/streams_test.cpp',
    'conformance/weights_test.cpp',
  ),
  dependencies: support_dep,
  override_options: one_unit,
  install: true,
  install_rpath: program_rpath,
)

verifier = static_library(
  'verifier',
  'collectives/verifier.cpp',
  dependencies: support_dep,
  override_options: standard + ['optimization=1'],
)
collectives_test = executable(
  'collectives-test',
  files(
    'collectives/kernels_test.cpp',
    'collectives/schedules_test.cpp',
    'collectives/settings_test.cpp',
    'collectives/threads_test.cpp',
    'collectives/tuning_test.cpp',
  ),
  link_with: [verifier, schedules],
  dependencies: [support_dep, highway],
  override_options: one_unit,
)

# These fork, so their main process must never have started a thread.
faults_test = executable(
  'faults-test',
  files(
    '../collectives/setup/cpus.cpp',
    '../transports/shared/control.cpp',
    'transports/chaos_test.cpp',
    'transports/containers_test.cpp',
    'transports/damage_test.cpp',
    'transports/faults_test.cpp',
    'transports/gpu_runtime_test.cpp',
    'transports/gpu_test.cpp',
    'transports/guest_test.cpp',
    'transports/messages_test.cpp',
    'transports/quiet_mismatch_test.cpp',
    'transports/start_up_test.cpp',
  ),
  cpp_args: '-DOTHER_RUNTIMES="@0@"'.format(meson.current_build_dir() / 'support/fake_hip'),
  link_depends: other_runtimes,
  link_with: arithmetic,
  dependencies: support_dep,
  override_options: one_unit,
)
enqueued_test = executable(
  'enqueued-test',
  files('enqueued/ahead_test.cpp', 'enqueued/calls_test.cpp', 'enqueued/failures_test.cpp', 'enqueued/graphs_test.cpp'),
  dependencies: [support_dep, dl],
  override_options: one_unit,
)
resources_test = executable(
  'resources-test',
  'transports/resources_test.cpp',
  dependencies: support_dep,
  override_options: unoptimised,
)

loopback = {}
foreach line : import('fs').read('loopback.env').split()
  loopback += {line.split('=')[0]: line.split('=')[1]}
endforeach
quick = '-Slow*'
on_gpu = 'Devices.*:Weights.*:*Arithmetic*:*RandomCalls/auto:*RandomCalls/schedule:*ShortLength/auto:*Segment/auto:Failures*'
faults = 'Death.*:Leaving.*:Recovery.*:Fork.*:Load.*:Chaos.*'

# Name, suites, command, transport, GoogleTest filter, and perhaps the order.
# Sanitized builds run the suites named for them.
runs = [
  ['collectives', ['quick'], [collectives_test], 'auto', quick],
  ['collectives on few ranks', ['address'], [collectives_test], 'auto', quick + ':*UpTo130Ranks'],
  ['threads', ['thread'], [collectives_test], 'auto', 'Threads.*'],
  ['conformance on threads', ['quick', 'address', 'thread'], [conformance], 'threads', quick],
  ['conformance on shm', ['quick', 'address'], [conformance], 'shm', quick],
  ['faults on shm', ['quick'], [faults_test], 'auto', quick],
  ['chaos on shm', ['address'], [faults_test], 'auto', 'Chaos.*:Damage.*:Recovery.*'],
  ['conformance on a fake GPU', ['quick', 'address'], [conformance], 'hip', on_gpu],
  ['faults on a fake GPU', ['quick'], [faults_test], 'hip', 'Gpu*:Chaos.*'],
  ['devices on a fake GPU', ['thread'], [conformance], 'hip', 'Devices.*'],
  ['enqueued calls on a fake GPU', ['quick', 'address'], [enqueued_test], 'hip', '*'],
  ['resources', ['quick'], [resources_test], 'auto', quick],
  ['refusals of the real GPU modules', ['slow'], [faults_test], 'auto', 'NoGpu.*'],
  ['many splits', ['slow'], [resources_test], 'auto', 'Slow*'],
  ['large counts on threads', ['slow'], [conformance], 'threads', 'Slow*'],
  ['large counts on shm', ['slow'], [conformance], 'shm', 'Slow*'],
]
if serves_nccl
  subdir('bindings/nccl')
  runs += [['NCCL library on a fake GPU', ['quick', 'address'], [nccl_test], 'hip', '*']]
endif
subdir('transports/network')
runs += [['packet protocol', ['quick', 'address'], [network_test], 'auto', 'Protocol.*']]
if ucx.found()
  runs += [
    ['packets on ucx', ['quick'], [network_test], 'ucx', 'Packets.*'],
    ['stops and connections on ucx', ['quick'], [network_test], 'ucx', 'Ucx.*'],
    ['faults on ucx', ['quick'], [faults_test], 'ucx', faults],
    ['large counts on ucx', ['slow'], [conformance], 'ucx', 'Slow*'],
  ]
endif
if 'cclo' in transport_modules
  subdir('transports/cclo')
  runs += [
    ['cclo', ['quick', 'address'], [cclo_test], 'cclo', '*'],
    ['cclo under threads', ['thread'], [cclo_test], 'cclo', 'Engine.*'],
    ['packets on cclo', ['quick'], [network_test], 'cclo', 'Packets.*'],
    ['conformance on cclo', ['slow'], [conformance], 'cclo', quick],
    ['conformance on cclo in any order', ['slow'], [conformance], 'cclo', quick, 'any'],
    ['large counts on cclo', ['slow'], [conformance], 'cclo', 'Slow*'],
  ]
endif
mpirun = find_program(get_option('mpi_pkg') == 'mpich' ? 'mpirun.mpich' : 'mpirun', 'mpirun', required: false)
if mpi.found() and mpirun.found()
  foreach transport : ['shm', 'mpi'] + (ucx.found() ? ['ucx'] : [])
    runs += [
      [
        'conformance on @0@ under mpirun'.format(transport),
        [transport == 'shm' ? 'quick' : 'slow'],
        [mpirun, '-n', '9', conformance],
        transport,
        quick,
      ],
    ]
  endforeach
  runs += [['conformance on a fake GPU under mpirun', ['slow'], [mpirun, '-n', '5', conformance], 'hip', on_gpu]]
  if 'cclo' in transport_modules
    runs += [['conformance on cclo under mpirun', ['slow'], [mpirun, '-n', '3', conformance], 'cclo', quick]]
  endif
  runs += [['packets on mpi', ['quick'], [mpirun, '-n', '2', network_test], 'mpi', 'Packets.*']]
  runs += [['large counts on mpi', ['slow'], [mpirun, '-n', '4', conformance], 'mpi', 'Slow*']]
endif

subdir('exact')

# The verifier only computes, on one core, so two halves of its tests run side by side.
foreach half : ['0', '1']
  test(
    'schedules at scale, half ' + half,
    collectives_test,
    args: '--gtest_filter=Slow*',
    env: {'GTEST_TOTAL_SHARDS': '2', 'GTEST_SHARD_INDEX': half, 'MALLOC_PERTURB_': '0'},
    suite: 'slow',
    protocol: 'gtest',
    timeout: 900,
  )
endforeach

foreach run : runs
  arguments = []
  foreach index : range(1, run[2].length())
    arguments += run[2][index]
  endforeach
  test(
    run[0],
    run[2][0],
    args: arguments + ['--gtest_filter=' + run[4]],
    # Meson's own value would fill gigabyte buffers twice.
    env: loopback + {'STRETTO_TRANSPORT': run[3], 'MALLOC_PERTURB_': '0'}
    + {'STRETTO_ORDER': run.get(5, 'fixed')}
    # Open MPI's jobs would share a folder, which one that ends may remove under one that starts.
    + {'OMPI_MCA_orte_tmpdir_base': meson.current_build_dir() / 'mpi-sessions' / run[0].underscorify()}
    + (ucx.found() ? {'TEST_UCX': '1'} : {})
    + (run[3] == 'hip' ? {'STRETTO_GPU': fake_gpu.full_path()} : {}),
    depends: [modules, fake_gpu],
    suite: run[1],
    protocol: 'gtest',
    # Some of the slow ones take most of the memory.
    is_parallel: 'quick' in run[1],
    timeout: 900,
  )
endforeach

test(
  'C API',
  executable('c-api-test', 'collectives/c_api_test.c', dependencies: stretto_dep),
  suite: ['quick', 'address', 'thread'],
)
subdir('model')
subdir('traffic')
subdir('parts')
add_test_setup('quick', exclude_suites: ['slow'], is_default: true)
add_test_setup('all')

if mpi.found()
  # A plain MPI program: it knows nothing of Stretto.
  executable(
    'mpi-program',
    files(
      'bindings/mpi/bending.cpp',
      'bindings/mpi/main.cpp',
      'bindings/mpi/random_calls.cpp',
      'bindings/mpi/requests.cpp',
      'bindings/mpi/situations.cpp',
      'bindings/mpi/skipping.cpp',
      'bindings/mpi/types.cpp',
    ),
    dependencies: [mpi, threads],
    override_options: one_unit,
  )
endif
executable('launch', 'programs/launch.cpp', dependencies: [stretto_dep, dl], override_options: unoptimised)

if has_workloads
  subdir('workloads')
endif
