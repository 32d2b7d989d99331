project(
  'stretto',
  'c',
  'cpp',
  version: '0.2.0',
  license: 'Apache-2.0',
  meson_version: '>=1.0',
  default_options: ['cpp_std=c++20', 'c_std=c11', 'buildtype=release', 'warning_level=2'],
)

cpp = meson.get_compiler('cpp')
add_project_arguments(
  # A fused multiply-add rounds once instead of twice, so it would change results.
  '-ffp-contract=off',
  '-fno-fast-math',
  '-DSTRETTO_VERSION="@0@"'.format(meson.project_version()),
  language: 'cpp',
)
# Small sources spend most of their time on the headers that they share, which a unit reads once.
unity = ['unity=on', 'unity_size=16']
# In a unit of several sources, GCC takes each for a header.
in_units = cpp.get_supported_arguments('-Wno-subobject-linkage')
if get_option('unity') == 'on'
  add_project_arguments(in_units, language: 'cpp')
endif
# A parent project's standard and build type override ours, and its default is unoptimised.
standard = ['cpp_std=c++20']
library_options = standard + (meson.is_subproject() ? ['optimization=3'] : [])

threads = dependency('threads')
dl = dependency('dl')
fmt = dependency('fmt', include_type: 'system')
highway = dependency('libhwy', include_type: 'system')
hwloc = dependency('hwloc', version: ['>=2.1', '<3'], include_type: 'system')
# libstretto opens it at run time, in one rank of each host.
hwloc_headers = hwloc.partial_dependency(compile_args: true, includes: true)
json = dependency('nlohmann_json', required: false, include_type: 'system')
tbb = dependency('tbb', required: get_option('tbb'), include_type: 'system')
mpi = dependency(get_option('mpi_pkg'), method: 'pkg-config', required: false, include_type: 'system')
if not mpi.found() or get_option('mpi').disabled()
  mpi = dependency('mpi', language: 'c', required: get_option('mpi').disabled() ? get_option('mpi') : false, include_type: 'system')
endif
mpi_folder = ''
if mpi.found()
  mpi_folder = mpi.get_variable(pkgconfig: 'libdir', default_value: '')
  mpi = declare_dependency(
    dependencies: mpi,
    compile_args: ['-DOMPI_SKIP_MPICXX', '-DMPICH_SKIP_MPICXX'],
  )
endif

public_headers = include_directories('include')
all_headers = include_directories('include', '.')

# The libraries find their MPI at run time. Only tests and benchmarks are built against one.
serves_mpi = get_option('mpi').require(
  host_machine.cpu_family() in ['x86_64', 'aarch64'],
  error_message: 'MPI is supported on x86-64 and AArch64',
).allowed()
any_mpi = declare_dependency(
  sources: files('support/any_mpi/mpi.cpp'),
  include_directories: include_directories('support/any_mpi'),
  dependencies: dl,
)

# A wheel keeps the libraries inside its package, where there can be no symbolic links.
is_wheel = get_option('wheel')
library_dir = get_option('libdir')
library_version = {'version': meson.project_version()}
if is_wheel
  python = import('python').find_installation(pure: false)
  library_dir = python.get_install_dir() / 'stretto'
  library_version = {}
endif

# GCC clears a struct with `rep stos`, which costs a short message a twentieth of its time.
quick_clearing = cpp.get_supported_arguments('-mmemset-strategy=libcall:-1:noalign')

subdir('collectives')
subdir('transports')
# As a header, so that installing HIP later does not compile the whole library again.
configure_file(output: 'hip_library.h', configuration: hip_library)

library_sources = core_sources + built_in_transport_sources
# If the last unit is full, Meson 1.0 hands the tests an object that does not exist.
unit_size = library_sources.length() % 12 == 0 ? 13 : 12
libstretto = shared_library(
  'stretto',
  library_sources,
  include_directories: all_headers,
  # Calls within the library then go straight to their functions.
  link_args: '-Wl,-Bsymbolic-functions',
  cpp_args: quick_clearing + ['-fno-semantic-interposition'] + in_units + (tbb.found() ? ['-DSTRETTO_HAS_TBB'] : []),
  link_whole: [arithmetic, schedules, team],
  dependencies: [threads, dl, fmt, highway, hwloc_headers, tbb],
  gnu_symbol_visibility: 'inlineshidden',
  # Its many small files share their headers, which take most of the time to compile.
  override_options: library_options + ['unity=on', f'unity_size=@unit_size@'],
  kwargs: library_version,
  install: true,
  install_dir: library_dir,
)
stretto_dep = declare_dependency(
  link_with: libstretto,
  include_directories: public_headers,
  dependencies: threads,
)
meson.override_dependency('stretto', stretto_dep)

# libstretto looks for its modules beside itself, so they are built and installed there.
modules = []
foreach name, module : transport_modules
  modules += shared_module(
    'stretto-transport-' + name,
    module['sources'],
    include_directories: all_headers,
    dependencies: [module['dependency'], stretto_dep, fmt],
    install_rpath: '$ORIGIN',
    gnu_symbol_visibility: 'inlineshidden',
    override_options: library_options,
    install: true,
    install_dir: library_dir,
  )
endforeach
foreach name, module : gpu_modules
  modules += shared_module(
    'stretto-gpu-' + name,
    [gpu_runtime, module['kernels']],
    include_directories: all_headers,
    dependencies: [module['dependency'], fmt],
    # The program may have a CUDA runtime of its own, of another version.
    link_args: '-Wl,--exclude-libs,ALL',
    gnu_symbol_visibility: 'inlineshidden',
    override_options: library_options,
    install: true,
    install_dir: library_dir,
    install_tag: 'gpu',
  )
endforeach

# With the newer tag, the loader would ignore the program's run path in finding our libstdc++,
# and the program would have to make do with that one instead of its own.
preload_link_args = ['-Wl,--disable-new-dtags']
if serves_mpi
  # Here, so that it lies beside libstretto.
  subdir('bindings/mpi')
  modules += shared_library(
    'stretto-mpi',
    preload_sources,
    cpp_args: '-fno-plt',
    include_directories: all_headers,
    dependencies: [stretto_dep, any_mpi],
    link_args: preload_link_args,
    install_rpath: '$ORIGIN',
    gnu_symbol_visibility: 'inlineshidden',
    override_options: library_options + ['optimization=2'],
    install: true,
    install_dir: library_dir,
  )
endif
serves_nccl = get_option('nccl').disable_auto_if(meson.is_subproject()).allowed()
if serves_nccl
  subdir('bindings/nccl')
endif
executable(
  'stretto-run',
  'bindings/run/main.cpp',
  cpp_args: [
    '-DSTRETTO_BINDIR="@0@"'.format(get_option('prefix') / get_option('bindir')),
    '-DSTRETTO_LIBDIR="@0@"'.format(get_option('prefix') / get_option('libdir')),
  ],
  include_directories: all_headers,
  override_options: standard + ['optimization=0'],
  install: true,
  install_dir: is_wheel ? library_dir : get_option('bindir'),
)

if is_wheel
  subdir('bindings/python')
  subdir_done()
endif

subdir('packaging')

# A parent project gets the library alone, unless it asks for more.
programs = get_option('programs').disable_auto_if(meson.is_subproject())
programs = programs.require(json.found(), error_message: 'the programs need nlohmann-json')
cli11 = dependency('CLI11', required: programs, include_type: 'system')
program_rpath = get_option('prefix') / get_option('libdir')
if cli11.found()
  subdir('bench')
endif
has_workloads = get_option('workloads').disable_auto_if(meson.is_subproject()).require(
  cli11.found() and json.found() and tbb.found(),
  error_message: 'the workloads need CLI11, nlohmann-json and oneTBB',
).allowed()
if has_workloads
  subdir('workloads')
endif

tests = get_option('tests').disable_auto_if(meson.is_subproject())
gtest = dependency('gtest', required: tests, include_type: 'system')
if gtest.found()
  subdir('tests')
  subdir('docs/examples')
endif
