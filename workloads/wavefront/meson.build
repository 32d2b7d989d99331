libelf = dependency('libelf', required: get_option('workloads'), include_type: 'system')
if not libelf.found()
  subdir_done()
endif

wavefront_needs = [stretto_dep, fmt, json, tbb, libelf]

# The loader and the program run once, so they are optimised little.
wavefront_loader = static_library(
  'wavefront-loader',
  files('loader/code_object.cpp', 'loader/launch.cpp', 'loader/metadata.cpp'),
  include_directories: all_headers,
  dependencies: wavefront_needs,
  override_options: standard + ['optimization=1'],
)

wavefront = static_library(
  'wavefront',
  files(
    'isa/compute.cpp',
    'isa/cross_lane.cpp',
    'isa/decoder.cpp',
    'isa/float_opcodes.cpp',
    'isa/integer_opcodes.cpp',
    'isa/memory_opcodes.cpp',
    'isa/scalar_opcodes.cpp',
    'model/compute_unit.cpp',
    'model/effects.cpp',
    'model/l2.cpp',
    'model/l2_link.cpp',
    'model/memory.cpp',
    'model/memory_port.cpp',
    'model/pipeline.cpp',
    'model/program.cpp',
    'simulation.cpp',
  ),
  include_directories: all_headers,
  # Nothing reads errno or the floating-point flags, and loops over lanes vectorise without them.
  cpp_args: ['-fno-math-errno', '-fno-trapping-math'],
  link_whole: wavefront_loader,
  dependencies: wavefront_needs,
  override_options: standard,
)
wavefront_dep = declare_dependency(
  link_with: wavefront,
  include_directories: all_headers,
  dependencies: wavefront_needs,
)

executable(
  'stretto-wavefront',
  files('cli/arguments.cpp', 'cli/formats.cpp', 'cli/main.cpp'),
  dependencies: [wavefront_dep, cli11],
  override_options: standard + ['optimization=1'],
  install: true,
  install_tag: 'workloads',
  install_rpath: program_rpath,
)
