# The hooks are those that GCC calls, and would clash with a real sanitizer's.
if cpp.get_id() != 'gcc' or get_option('b_sanitize') != 'none'
  reason = 'needs GCC and a build without sanitizers'
  test('cache traffic', find_program('sh'), args: ['-c', f'echo @reason@; exit 77'], suite: 'quick')
  subdir_done()
endif

recorded_team = static_library(
  'recorded-team',
  team_sources,
  cpp_args: in_units + ['-fsanitize=thread', '--param=tsan-instrument-func-entry-exit=0', '-fno-builtin-memcpy'],
  include_directories: all_headers,
  dependencies: fmt,
  override_options: one_unit,
)
synthetic_host = static_library(
  'synthetic-host',
  files('../../transports/shared/topology.cpp', 'calls.cpp', 'hooks.cpp', 'host.cpp', 'recorder.cpp'),
  cpp_args: in_units,
  include_directories: all_headers,
  dependencies: [fmt, hwloc_headers],
  override_options: one_unit + ['optimization=1'],
)
# The team comes first, so that the linker keeps its copies of inline functions.
counting = declare_dependency(
  link_whole: [recorded_team, synthetic_host],
  link_args: '-Wl,--wrap=memcpy',
  include_directories: all_headers,
  dependencies: [fmt, threads, dl],
)
executable('count-traffic', 'count_traffic.cpp', dependencies: counting, override_options: unoptimised)
traffic_test = executable(
  'traffic-test',
  'traffic_test.cpp',
  dependencies: [counting, dependency('gtest', main: true, include_type: 'system')],
  override_options: unoptimised,
)
test('cache traffic', traffic_test, env: {'MALLOC_PERTURB_': '0'}, suite: 'quick', protocol: 'gtest', timeout: 900)
