# The hooks are those that GCC calls, and would clash with a real sanitizer's.
if not cpp.has_header('relacy/relacy.hpp') or cpp.get_id() != 'gcc' or get_option('b_sanitize') != 'none'
  reason = 'needs Relacy, GCC and a build without sanitizers'
  test('model checks', find_program('sh'), args: ['-c', f'echo @reason@; exit 77'], suite: 'quick')
  subdir_done()
endif

checker = static_library(
  'checker',
  files('checker.cpp', 'hooks.cpp'),
  include_directories: all_headers,
  override_options: standard + ['optimization=1', 'unity=off'],
)
model_test = executable(
  'model-test',
  files(
    '../../transports/shared/control.cpp',
    '../../transports/shared/team/rounds.cpp',
    '../../transports/shared/team/tree.cpp',
    'doorbell_test.cpp',
    'inbox_test.cpp',
    'rounds_test.cpp',
  ),
  # Short rings wrap within a few steps.
  cpp_args: ['-fsanitize=thread', '-fno-builtin-memcpy', '-DSTRETTO_INBOX_CELLS=4', '-DSTRETTO_SLOTS_PER_SEAT=8'],
  link_args: '-Wl,--wrap=memcpy,--wrap=sched_yield,--wrap=syscall',
  include_directories: all_headers,
  link_with: [checker, arithmetic],
  dependencies: [dependency('gtest', main: true, include_type: 'system'), fmt],
  override_options: one_unit,
)
test('model checks', model_test, env: {'MALLOC_PERTURB_': '0'}, suite: 'quick', protocol: 'gtest', timeout: 900)
