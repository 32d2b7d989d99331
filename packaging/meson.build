install_subdir('../include/stretto', install_dir: get_option('includedir'))
install_data('../bindings/fortran/stretto_exact.f90', install_dir: get_option('includedir') / 'stretto')

# The run path lets a program find a library that was installed outside the loader's directories.
import('pkgconfig').generate(
  name: 'stretto',
  description: 'MPI-style collectives with pluggable transports',
  libraries: ['-L${libdir}', '-lstretto', '-Wl,-rpath,${libdir}', '-pthread'],
)

cmake_dir = get_option('libdir') / 'cmake' / 'stretto'
to_prefix = ''
foreach part : cmake_dir.split('/')
  to_prefix += '/..'
endforeach
foreach name : ['strettoConfig.cmake', 'strettoConfigVersion.cmake']
  configure_file(
    input: name + '.in',
    output: name,
    format: 'cmake@',
    configuration: {
      'VERSION': meson.project_version(),
      'TO_PREFIX': to_prefix,
      'INCLUDEDIR': get_option('includedir'),
    },
    install_dir: cmake_dir,
    install_tag: 'devel',
  )
endforeach
