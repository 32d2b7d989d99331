// Marks a function of which kernels and the host each compile their own copy.
#pragma once

#if defined(__CUDACC__) || defined(__HIP__)
#define STRETTO_ON_HOST_OR_GPU __attribute__((device)) inline
#else
#define STRETTO_ON_HOST_OR_GPU inline
#endif
