morton_test = executable(
  'morton-test',
  'tree_test.cpp',
  dependencies: [morton_dep, dependency('gtest', main: true, include_type: 'system')],
  override_options: unoptimised,
  build_rpath: morton_rpath,
)
test(
  'Morton tree',
  morton_test,
  env: {'MALLOC_PERTURB_': '85'},
  depends: [modules, morton_modules],
  suite: 'workloads',
  protocol: 'gtest',
  timeout: 900,
)
