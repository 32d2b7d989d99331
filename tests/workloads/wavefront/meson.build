# What the Python tests need of the library itself.
if libelf.found()
  executable(
    'wavefront-probe',
    files('disassembly.cpp', 'fuzzing.cpp', 'probe.cpp'),
    dependencies: wavefront_dep,
    override_options: one_unit,
  )
endif
