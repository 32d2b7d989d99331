network_test = executable(
  'network-test',
  packets + files('promises_test.cpp', 'protocol_test.cpp', 'ucx_test.cpp'),
  dependencies: support_dep,
  override_options: one_unit,
)
if ucx.found()
  shared_module(
    'fake-efa',
    'fake_efa.cpp',
    dependencies: [ucx.partial_dependency(compile_args: true, includes: true), dl],
    override_options: unoptimised,
  )
  executable('link-cut', 'link_cut.cpp', dependencies: stretto_dep, override_options: unoptimised)
endif
