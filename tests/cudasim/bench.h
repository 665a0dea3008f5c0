#pragma once

#include <gmock/gmock.h>

#include <span>

#include "cuda/emulator.h"
#include "cudasim/kernels/plant.h"
#include "driver/nvcc.h"
#include "support/array.h"

namespace convmill {

class WithNvcc : public testing::Test {
 protected:
  void SetUp() override {
    static const bool is_installed = has_nvcc();
    if (!is_installed) GTEST_SKIP() << "the CUDA toolkit is not installed";
  }
};

/// An emulated device with one file of tests/cudasim/kernels on it, driven through the driver API.
class Bench {
 public:
  /// Each file is compiled once for each architecture.
  Bench(const std::string& file, const std::string& architecture, cudasim::Options options = {});

  template <class... Arguments>
  static int call(const char* name, Arguments... arguments) {
    void* function = nullptr;
    EXPECT_EQ(cudasim::get_proc_address(name, &function, 13000, 0, nullptr), 0) << name;
    return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
  }

  static uint64_t upload(const Array& array);
  static Array download(uint64_t address, DType dtype, const Shape& shape);

  struct Geometry {
    uint32_t blocks = 1, threads = 32, shared_bytes = 0;
    bool is_programmatic = false;
    void* stream = nullptr;
  };
  /// Gives the emulator's report, which is empty if all went well.
  template <class... Arguments>
  std::string launch(const char* kernel, Geometry geometry, Arguments... arguments) {
    std::array<void*, sizeof...(Arguments)> addresses{&arguments...};
    return launch_with(kernel, geometry, addresses.data());
  }
  void* function(const char* kernel) const;

  cudasim::Device device;

 private:
  std::string launch_with(const char* kernel, Geometry geometry, void** arguments) const;

  void* module_ = nullptr;
};

/// Whole numbers from -4 to 4, whose products sum exactly in every type.
Array small_numbers(Element element, const Shape& shape, int seed);
/// The type in which their products are summed.
inline DType sum_type(Element element) { return element == Element::s8 ? DType::int32 : DType::float32; }

constexpr std::array all_elements{Element::f16, Element::bf16, Element::tf32, Element::s8};

}  // namespace convmill
