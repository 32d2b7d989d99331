# In a folder of their own, which is on no program's search path.
other_runtimes = []
foreach runtime : [['cuda', '1', 'cuPointerGetAttributes'], ['amdhip64', '99', 'hipDrvPointerGetAttributes']]
  other_runtimes += shared_library(runtime[0], 'other_runtime.c', soversion: runtime[1], c_args: '-DGET_ATTRIBUTES=' + runtime[2])
endforeach
