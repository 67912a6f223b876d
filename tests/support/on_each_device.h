#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <memory>
#include <string>

#include "base/error.h"
#include "base/process.h"
#include "device/open_device.h"

namespace convtune::test {

// Test programs are built in a folder beside it.
inline std::string convtune_program() {
  return std::filesystem::path(own_executable()).parent_path().parent_path() / "convtune";
}

// Opens the named device, or skips the test if it is a GPU and there is none.
class DeviceTest : public testing::Test {
 protected:
  void open(const std::string& name) {
    try {
      // One for the whole program: closing a GPU's context and opening it again is slow.
      static const auto host = open_device("host");
      if (name == "host") {
        device = host.get();
      } else {
        static Device* const gpu = open_device(name).release();
        device = gpu;
      }
      device->bind_thread();
    } catch (const InputError& error) {
      GTEST_SKIP() << error.what();
    }
  }

  Device* device = nullptr;
};

class OnEachDevice : public DeviceTest, public testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override { open(GetParam()); }
};

#define INSTANTIATE_ON_EACH_DEVICE(suite)                            \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Values("host", "cuda"), \
                           [](const auto& test) { return test.param; })

}  // namespace convtune::test
