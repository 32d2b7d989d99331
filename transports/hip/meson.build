# Each vendor's compiler, for a custom_target with a depfile, and the runtime that its objects need.
gpu_vendors = {}
source_root = '-I' + meson.project_source_root()
kernel_arguments = ['-c', '@INPUT@', '-o', '@OUTPUT@', '-MD', '-MF', '@DEPFILE@', '-O3', '-std=c++17']
kernel_arguments += [source_root, source_root / 'include']

nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: get_option('nvidia'))
if nvcc.found()
  toolkit = import('fs').parent(import('fs').parent(run_command('realpath', nvcc.full_path(), check: true).stdout().strip()))
  architectures = get_option('nvidia_architectures')
  if architectures == []
    known = run_command(nvcc, '--list-gpu-code', check: true).stdout().split()
    # Code for one of these also runs on the later GPUs of its family, as that for 80 does on 89.
    foreach architecture : ['75', '80', '90', '100', '120']
      architectures += 'sm_' + architecture in known ? [architecture] : []
    endforeach
  endif
  targets = ['-Xfatbin=-compress-all']
  foreach architecture : architectures
    targets += '-gencode=arch=compute_@0@,code=sm_@0@'.format(architecture)
  endforeach
  # PTX, which later GPUs compile for themselves.
  targets += '-gencode=arch=compute_@0@,code=compute_@0@'.format(architectures[-1])
  gpu_vendors += {
    'nvidia': {
      'env': {},
      'compile': [nvcc, '-x', 'cu', '-DSTRETTO_NVIDIA', '--fmad=false', '-Xcompiler=-fPIC', targets, kernel_arguments]
      + (get_option('werror') ? ['-Werror=all-warnings'] : []),
      'runtime': declare_dependency(
        compile_args: ['-DSTRETTO_NVIDIA', '-isystem' + toolkit / 'include'],
        link_args: ['-L' + toolkit / 'lib64', '-L' + toolkit / 'lib64/stubs', '-lcudart_static', '-lcuda', '-lrt'],
        dependencies: [dl, threads],
      ),
    },
  }
endif

# What libstretto must know of a module before it loads it.
hip_library = configuration_data()
hipcc = find_program('hipcc', '/opt/rocm/bin/hipcc', required: get_option('amd'))
if hipcc.found()
  rocm = import('fs').parent(import('fs').parent(hipcc.full_path()))
  hip_release = cpp.get_define('HIP_VERSION_MAJOR', prefix: '#include "@0@"'.format(rocm / 'include/hip/hip_version.h'))
  hip_library.set_quoted('STRETTO_HIP_LIBRARY', 'libamdhip64.so.' + hip_release)
  architectures = get_option('amd_architectures')
  if architectures == []
    architectures = ['gfx90a', 'gfx1030'] + (hip_release.to_int() >= 6 ? ['gfx942', 'gfx1100', 'gfx1101', 'gfx1102'] : [])
  endif
  targets = []
  processors = []
  foreach architecture : architectures
    targets += '--offload-arch=' + architecture
    processors += architecture.split(':')[0]
  endforeach
  gpu_vendors += {
    'amd': {
      # Where it finds nvcc too, hipcc would otherwise call that.
      'env': {'HIP_PLATFORM': 'amd'},
      'compile': [hipcc, '-x', 'hip', '-ffp-contract=off', '-fPIC', targets, kernel_arguments]
      + (get_option('werror') ? ['-Wall', '-Werror', '-Wno-unused-command-line-argument'] : []),
      'runtime': declare_dependency(
        compile_args: ['-D__HIP_PLATFORM_AMD__', '-DSTRETTO_AMD_ARCHITECTURES="@0@"'.format(','.join(processors)), '-idirafter', rocm / 'include'],
        dependencies: cpp.find_library('amdhip64', dirs: rocm / 'lib'),
      ),
    },
  }
endif

# One module for each vendor, from the same sources.
gpu_modules = {}
gpu_runtime = files('context.cpp', 'exchange_runtime.cpp', 'program.cpp', 'runtime.cpp')
gpu_kernels = files('exact_kernel.cpp', 'exchange_kernel.cpp', 'kernels.cpp', 'layer_kernel.cpp', 'move_kernel.cpp')
foreach name, vendor : gpu_vendors
  kernels = []
  foreach source : gpu_kernels
    kernels += custom_target(
      input: source,
      output: '@BASENAME@-@0@.o'.format(name),
      depfile: '@BASENAME@-@0@.d'.format(name),
      env: vendor['env'],
      command: vendor['compile'],
    )
  endforeach
  gpu_modules += {name: {'kernels': kernels, 'dependency': vendor['runtime']}}
endforeach
