# Only these link a GPU's runtime, so that the program starts on a machine without one.
morton_modules = []
foreach name, vendor : gpu_vendors
  if name == 'amd' and not import('fs').is_dir(rocm / 'include/rocprim')
    warning('stretto-morton needs rocPRIM to use AMD GPUs')
    continue
  endif
  morton_modules += shared_module(
    'stretto-morton-' + name,
    custom_target(
      input: 'gpu/engine.cpp',
      output: 'engine-@0@.o'.format(name),
      depfile: 'engine-@0@.d'.format(name),
      env: vendor['env'],
      command: [vendor['compile'], '-DSTRETTO_VERSION="@0@"'.format(meson.project_version())],
    ),
    dependencies: vendor['runtime'],
    link_args: '-Wl,--exclude-libs,ALL',
    link_language: 'cpp',
    install: true,
    install_tag: 'gpu',
  )
endforeach

morton_dep = declare_dependency(
  link_with: static_library(
    'morton',
    files(
      'build.cpp',
      'context.cpp',
      'cpu_engine.cpp',
      'cpu_sort.cpp',
      'generate.cpp',
      'host_memory.cpp',
      'leaves.cpp',
      'neighbours.cpp',
      'nodes.cpp',
      'reduce.cpp',
      'sort.cpp',
    ),
    include_directories: all_headers,
    dependencies: [stretto_dep, dl, fmt, tbb],
    override_options: standard,
  ),
  include_directories: all_headers,
  dependencies: [stretto_dep, fmt, tbb],
)
# A program finds the modules by its run path.
morton_rpath = meson.current_build_dir()

executable(
  'morton-bench',
  'bench.cpp',
  dependencies: morton_dep,
  override_options: standard,
  build_rpath: morton_rpath,
)

stretto_morton = executable(
  'stretto-morton',
  files(
    'program/columns.cpp',
    'program/fields.cpp',
    'program/head.cpp',
    'program/input.cpp',
    'program/job.cpp',
    'program/lammps.cpp',
    'program/layout.cpp',
    'program/main.cpp',
    'program/npy.cpp',
    'program/other_formats.cpp',
    'program/output.cpp',
    'program/pcd.cpp',
    'program/ply.cpp',
    'program/records.cpp',
    'program/rows.cpp',
    'program/table.cpp',
  ),
  dependencies: [morton_dep, cli11],
  override_options: standard + ['optimization=2'],
  build_rpath: morton_rpath,
  install: true,
  install_tag: 'workloads',
  install_rpath: program_rpath,
)
