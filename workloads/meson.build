subdir('morton')
subdir('wavefront')
