mpfr = dependency('mpfr', required: false, include_type: 'system')
exact_test = executable(
  'exact-test',
  mpfr.found() ? files('accumulator_test.cpp', 'ranks_test.cpp') : files('without_mpfr.cpp'),
  dependencies: [support_dep, highway, mpfr],
  override_options: one_unit,
)
runs += [
  ['exact sums', ['quick', 'address'], [exact_test], 'threads', '-OnGpu.*'],
  ['exact sums on shm', ['quick'], [exact_test], 'shm', 'Ranks.*'],
  ['exact sums on a fake GPU', ['quick', 'address'], [exact_test], 'hip', 'OnGpu.*'],
]
if 'cclo' in transport_modules
  runs += [['exact sums on cclo', ['quick'], [exact_test], 'cclo', 'Ranks.*']]
endif
if mpi.found() and mpirun.found()
  executable('with-mpi', 'with_mpi.c', dependencies: [stretto_dep, mpi])
  foreach transport : ['mpi'] + (ucx.found() ? ['ucx'] : [])
    runs += [['exact sums on ' + transport, ['quick'], [mpirun, '-n', '5', exact_test], transport, 'Ranks.*']]
  endforeach
endif
