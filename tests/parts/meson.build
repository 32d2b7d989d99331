# The library hides its parts, so these tests link its objects.
parts_test = executable(
  'parts-test',
  files('bookkeeping_test.cpp', 'codes_test.cpp', 'mailbox_test.cpp', 'messenger_test.cpp', 'plugin_test.cpp'),
  objects: libstretto.extract_all_objects(recursive: false),
  include_directories: all_headers,
  cpp_args: 'cclo' in transport_modules ? ['-DSTRETTO_HAS_CCLO'] : [],
  link_with: [support, arithmetic, schedules],
  dependencies: [gtest, threads, dl, fmt, highway, tbb] + ('cclo' in transport_modules ? [cclo_driver] : []),
  override_options: one_unit,
)

# They lie beside the test, which finds them by name.
plugins = []
foreach name, flags : {'quads': [], 'short': ['-DTABLE_ENDS_BEFORE=team_prepare']}
  plugins += shared_module(
    'stretto-transport-' + name,
    '../support/quads_plugin.c',
    c_args: flags,
    include_directories: public_headers,
    dependencies: threads,
  )
endforeach

test('parts', parts_test, depends: plugins, suite: 'quick', protocol: 'gtest', timeout: 900)
