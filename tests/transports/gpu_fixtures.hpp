#pragma once

#include <dlfcn.h>

#include "tests/support/fake_hip/controls.hpp"
#include "tests/support/processes.hpp"
#include "tests/support/trial.hpp"

namespace test {

class Gpu : public testing::Test {
 protected:
  void SetUp() override {
    if (!is_gpu_run()) GTEST_SKIP() << "needs STRETTO_TRANSPORT=hip";
  }
};

class GpuFaults : public Gpu {
 protected:
  void SetUp() override {
    if (!is_gpu_run() || std::getenv("STRETTO_GPU") == nullptr)
      GTEST_SKIP() << "needs the fake GPU";
  }
};

inline FakeGpu& fake() {
  return *static_cast<FakeGpu*>(dlsym(dlopen(std::getenv("STRETTO_GPU"), RTLD_NOW), "fake_gpu"));
}

}  // namespace test
