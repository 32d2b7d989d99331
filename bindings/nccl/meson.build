nccl_objects = static_library(
  'nccl-objects',
  files(
    'communicators.cpp',
    'creation.cpp',
    'errors.cpp',
    'group.cpp',
    'handles.cpp',
    'interfaces.cpp',
    'invitation.cpp',
    'joining.cpp',
    'listener.cpp',
    'memory.cpp',
    'operations.cpp',
    'operators.cpp',
    'rank.cpp',
    'refusals.cpp',
    'sockets.cpp',
    'start_up.cpp',
  ),
  cpp_args: in_units,
  include_directories: all_headers,
  dependencies: fmt,
  gnu_symbol_visibility: 'inlineshidden',
  override_options: library_options + ['optimization=2', 'unity=on', 'unity_size=16'],
)

# They have the real libraries' names, so they lie in a folder that no search path holds.
nccl_libraries = {}
foreach name, suffix : {'nccl': 'so.2', 'rccl': 'so.1'}
  nccl_libraries += {
    name: shared_library(
      name,
      name_suffix: suffix,
      link_whole: nccl_objects,
      dependencies: [stretto_dep, fmt],
      link_args: preload_link_args + [
        '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
        # Our calls of our own functions stay ours, even if the real library was loaded first.
        '-Wl,-Bsymbolic-functions',
        # A listener's thread may outlive a dlclose.
        '-Wl,-z,nodelete',
      ],
      link_depends: 'exports.map',
      install_rpath: '$ORIGIN/..',
      install: true,
      install_dir: library_dir / 'stretto',
    ),
  }
endforeach
