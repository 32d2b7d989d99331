nanobind = run_command(python, '-c', 'import nanobind; print(nanobind.__path__[0])', check: true).stdout().strip()
nanobind_headers = declare_dependency(
  compile_args: ['-isystem' + nanobind / 'include', '-isystem' + nanobind / 'ext/robin_map/include'],
  dependencies: python.dependency(include_type: 'system'),
)
nanobind_library = static_library(
  'nanobind',
  nanobind / 'src/nb_combined.cpp',
  cpp_args: ['-fno-strict-aliasing', '-w'],
  dependencies: nanobind_headers,
  gnu_symbol_visibility: 'hidden',
  override_options: ['optimization=2'],
)

python.extension_module(
  '_native',
  files('native/communicator.cpp', 'native/module.cpp', 'native/operations.cpp'),
  link_with: nanobind_library,
  dependencies: [stretto_dep, nanobind_headers, fmt],
  # clang-tidy needs a command for each source.
  override_options: ['optimization=2', 'unity=off'],
  install: true,
  install_rpath: '$ORIGIN',
  subdir: 'stretto',
)

install_subdir('stretto', install_dir: python.get_install_dir(), exclude_directories: ['__pycache__', 'torch/__pycache__'])
# The PyTorch backend is compiled where it is used.
install_subdir('torch', install_dir: library_dir / 'torch/source', strip_directory: true)
install_data(
  '../../include/stretto/codes.h',
  '../../include/stretto/stretto.h',
  install_dir: library_dir / 'torch/source/stretto',
)
