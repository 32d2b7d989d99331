// The HIP runtime, whoever makes the GPU.
#pragma once

#ifdef STRETTO_NVIDIA
#include "support/hip_on_cuda.hpp"
#elif defined(__HIP__)
#include <hip/hip_fp16.h>
#include <hip/hip_runtime.h>
#else
#include <hip/hip_runtime_api.h>
#endif
