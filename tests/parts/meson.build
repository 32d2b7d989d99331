# The library hides its parts, so these tests link its objects.
with_parts = {
  'objects': libstretto.extract_all_objects(recursive: false),
  'include_directories': all_headers,
  'link_with': [support, arithmetic, schedules, team],
  'dependencies': [gtest, threads, dl, fmt, highway, tbb] + ('cclo' in transport_modules ? [cclo_driver] : []),
  'override_options': one_unit,
}
parts_test = executable(
  'parts-test',
  files('bookkeeping_test.cpp', 'codes_test.cpp', 'mailbox_test.cpp', 'messenger_test.cpp', 'plugin_test.cpp', 'tally_test.cpp'),
  cpp_args: 'cclo' in transport_modules ? ['-DSTRETTO_HAS_CCLO'] : [],
  kwargs: with_parts,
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
foreach name : ['hosts', 'wire', 'switch', 'old-switch']
  plugins += shared_module('stretto-transport-' + name, '../support/blank_plugin.c', include_directories: public_headers)
endforeach

levels_test = executable('levels-test', files('levels_test.cpp', 'switch_test.cpp'), link_depends: plugins, kwargs: with_parts)

test('levels', levels_test, suite: ['quick', 'address'], protocol: 'gtest', timeout: 900)
test('parts', parts_test, depends: plugins, suite: 'quick', protocol: 'gtest', timeout: 900)
