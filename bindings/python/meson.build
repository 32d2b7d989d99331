nanobind = run_command(python, '-c', 'import nanobind; print(nanobind.__path__[0])', check: true).stdout().strip()
# nanobind's own code comes from the package nanobind-backend, which is built for each Python. So
# this module needs only the stable ABI.
nanobind_headers = declare_dependency(
  compile_args: [
    '-isystem' + nanobind / 'include',
    '-DNB_BACKEND_MODULE=nanobind_backend',
  ],
  dependencies: python.dependency(include_type: 'system'),
)

if meson.version().version_compare('>=1.3')
  python.extension_module(
    '_native',
    files(
      'native/communicator.cpp',
      'native/device_communicator.cpp',
      'native/exact.cpp',
      'native/module.cpp',
      'native/operations.cpp',
      'native/values.cpp',
      'native/waits.cpp',
    ),
    dependencies: [stretto_dep, nanobind_headers, fmt],
    limited_api: '3.11',
    # clang-tidy needs a command for each source.
    override_options: ['optimization=2', 'unity=off'],
    install: true,
    install_rpath: '$ORIGIN',
    subdir: 'stretto',
  )
else
  error('the Python package needs Meson 1.3')
endif

foreach package : ['stretto', '_stretto_torch']
  install_subdir(package, install_dir: python.get_install_dir(), exclude_directories: ['__pycache__', 'torch/__pycache__'])
endforeach
# For a release of torch that the package holds no backend for, it is compiled where it is used.
backend_source_dir = python.get_install_dir() / '_stretto_torch/source'
install_subdir('torch', install_dir: backend_source_dir, strip_directory: true)
install_data(
  '../../include/stretto/codes.h',
  '../../include/stretto/stretto.h',
  install_dir: backend_source_dir / 'stretto',
)
