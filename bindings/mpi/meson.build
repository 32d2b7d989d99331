preload_sources = files(
  'communicators.cpp',
  'datatypes.cpp',
  'entry_points.cpp',
  'errors.cpp',
  'fortran.cpp',
  'summary.cpp',
)
