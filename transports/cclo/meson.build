cclo_sources = files(
  'card.cpp',
  'devices/model.cpp',
  'devices/model_board.cpp',
  'devices/model_firmware.cpp',
  'devices/open.cpp',
  'driver.cpp',
  'engine.cpp',
  'offload.cpp',
  'offload_rule.cpp',
  'tagged_messages.cpp',
  'team.cpp',
)
cclo_dependencies = [fmt]

zeromq = dependency('libzmq', required: get_option('emulator'), include_type: 'system')
has_emulator = get_option('emulator').require(
  zeromq.found() and cpp.has_header('zmq.hpp', dependencies: zeromq) and json.found(),
  error_message: 'the emulator device needs ZeroMQ, cppzmq and nlohmann-json',
).allowed()
if has_emulator
  cclo_sources += files('devices/emulator.cpp')
  cclo_dependencies += declare_dependency(compile_args: '-DSTRETTO_HAS_ZEROMQ', dependencies: [zeromq, json])
endif

# Debian's xrt.pc has a wrong prefix, and adds xrt_core, with which XRT's emulation modes fail.
xrt_headers = ''
foreach folder : ['/usr/include/xrt', '/opt/xilinx/xrt/include']
  if import('fs').exists(folder / 'experimental/xrt_ip.h')
    xrt_headers = folder
  endif
endforeach
has_xrt = get_option('xrt').require(
  xrt_headers != '' and cpp.has_header('uuid/uuid.h'),
  error_message: 'the xrt device needs the headers of XRT and libuuid',
).allowed()
if has_xrt
  cclo_sources += files('devices/xrt.cpp', 'devices/xrt_network.cpp')
  cclo_dependencies += declare_dependency(
    compile_args: ['-DSTRETTO_HAS_XRT', '-isystem' + xrt_headers],
    dependencies: [cpp.find_library('xrt_coreutil', dirs: xrt_headers / '../lib'), dependency('uuid')],
  )
endif

# The tests and a benchmark use it too.
cclo_driver = declare_dependency(
  link_with: static_library(
    'cclo-driver',
    cclo_sources,
    include_directories: all_headers,
    dependencies: cclo_dependencies,
    gnu_symbol_visibility: 'inlineshidden',
    override_options: standard + unity + ['optimization=2'],
  ),
  dependencies: cclo_dependencies,
)
transport_modules += {'cclo': {'sources': packets + files('endpoint.cpp'), 'dependency': cclo_driver}}
