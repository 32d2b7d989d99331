# It forks, so its main process must never have started a thread or touched a GPU.
nccl_test = executable(
  'nccl-test',
  files('communicators_test.cpp', 'failures_test.cpp', 'listener_test.cpp', 'operations_test.cpp'),
  cpp_args: in_units,
  link_with: nccl_libraries['nccl'],
  dependencies: [support_dep, dl],
  override_options: one_unit,
)
