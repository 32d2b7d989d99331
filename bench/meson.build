# A loop that straddles two lines runs at half speed, so contenders would pay differently to rewrite.
aligned_loops = ['-falign-loops=64']

# Nothing here is timed, and optimising CLI11 and the JSON library takes long.
bench_front = static_library(
  'bench-front',
  files('main.cpp', 'report.cpp') + (mpi.found() ? files('survey.cpp', 'topology.cpp') : []),
  include_directories: all_headers,
  dependencies: [cli11, json, fmt, hwloc, mpi],
  override_options: standard + ['optimization=0'],
)

bench_exact = static_library(
  'bench-exact',
  files('exact.cpp', 'plain_sum.cpp'),
  include_directories: all_headers,
  dependencies: highway,
  # Highway includes a source once for each instruction set.
  override_options: standard + ['unity=off'],
)

stretto_bench = executable(
  'stretto-bench',
  files('simulator.cpp', 'sweep.cpp', 'tune.cpp'),
  include_directories: all_headers,
  cpp_args: aligned_loops + (mpi.found() ? ['-DSTRETTO_HAS_MPI'] : []),
  link_with: [bench_exact, bench_front, schedules],
  dependencies: [stretto_dep, fmt, mpi],
  override_options: standard,
  install: true,
  install_rpath: program_rpath,
)

stretto_info = executable(
  'stretto-info',
  'info.cpp',
  include_directories: all_headers,
  link_with: schedules,
  dependencies: [stretto_dep, cli11, dl, fmt],
  override_options: standard + ['optimization=1'],
  install: true,
  install_rpath: program_rpath,
)

executable(
  'worker',
  files('floor_copy.cpp', 'worker.cpp'),
  cpp_args: aligned_loops,
  include_directories: all_headers,
  dependencies: [stretto_dep, fmt, highway],
  override_options: standard,
)

executable(
  'growth',
  'growth.cpp',
  include_directories: all_headers,
  dependencies: [stretto_dep, fmt],
  override_options: standard + ['optimization=1'],
)

executable(
  'against-nccl',
  'against_nccl.cpp',
  include_directories: all_headers,
  dependencies: [stretto_dep, dl, fmt],
  override_options: standard + ['optimization=1'],
)

if cpp.has_header('valgrind/callgrind.h')
  executable('short-calls', 'short_calls.cpp', dependencies: stretto_dep, override_options: standard)
endif

if mpi.found()
  executable(
    'preload-cost',
    'preload_cost.cpp',
    include_directories: all_headers,
    dependencies: [stretto_dep, mpi],
    override_options: standard,
  )
  executable('preload-calls', 'preload_calls.cpp', dependencies: mpi, override_options: standard)
  shared_module('collective-timer', 'collective_timer.cpp', dependencies: [mpi, dl], override_options: standard)
  executable(
    'creation',
    'creation.cpp',
    include_directories: all_headers,
    dependencies: [stretto_dep, mpi, fmt],
    override_options: standard + ['optimization=1'],
  )
endif

simgrid = dependency('simgrid', method: 'pkg-config', required: false, include_type: 'system')
if simgrid.found()
  shared_module(
    'fat-tree',
    'fat_tree.cpp',
    include_directories: all_headers,
    dependencies: simgrid,
    override_options: standard + ['optimization=0'],
  )
  shared_module(
    'replay',
    'replay.cpp',
    include_directories: all_headers,
    cpp_args: '-isystem' + simgrid.get_variable('includedir') / 'smpi',
    link_with: schedules,
    dependencies: simgrid,
    override_options: standard + ['optimization=1'],
  )
endif

foreach name, vendor : gpu_vendors
  executable(
    'gpu-allocators-' + name,
    'gpu_allocators.cpp',
    include_directories: all_headers,
    dependencies: [stretto_dep, fmt, vendor['runtime']],
    override_options: standard + ['optimization=1'],
  )
endforeach

if 'cclo' in transport_modules
  executable(
    'cclo-driver-cost',
    'cclo_driver_cost.cpp',
    include_directories: all_headers,
    dependencies: [stretto_dep, cclo_driver],
    override_options: standard + ['optimization=1'],
  )
endif

custom_target(
  output: 'stretto-report',
  command: [
    find_program('python3'),
    ['-m', 'zipapp', meson.current_source_dir() / 'report'],
    ['--python', '/usr/bin/env python3', '--output', '@OUTPUT@'],
  ],
  depend_files: files(
    'report/__main__.py',
    'report/bars.py',
    'report/cluster.py',
    'report/fields.py',
    'report/lines.py',
    'report/output.py',
    'report/pages.py',
    'report/plot.py',
    'report/runs.py',
  ),
  install: true,
  install_dir: get_option('bindir'),
  install_mode: 'rwxr-xr-x',
)
