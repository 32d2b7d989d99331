foreach name : ['all_reduce', 'recovery', 'threads'] + (mpi.found() ? ['with_mpi'] : [])
  executable(
    name,
    name + '.cpp',
    dependencies: [stretto_dep, name == 'with_mpi' ? mpi : []],
    override_options: unoptimised,
  )
endforeach

executable('poisson', 'poisson.cpp', dependencies: stretto_dep, override_options: standard)

executable('card', 'cclo/card.cpp', dependencies: stretto_dep, override_options: unoptimised)

shared_module('stretto-transport-socket', 'transport/socket.c', include_directories: public_headers)

zlib = dependency('zlib', required: false, include_type: 'system')
if zlib.found()
  executable('train', 'train.cpp', dependencies: [stretto_dep, zlib], override_options: standard)
endif
