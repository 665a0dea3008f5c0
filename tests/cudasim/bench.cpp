#include "cudasim/bench.h"

#include <map>
#include <random>

namespace convmill {
namespace {

const std::string& ptx_of(const std::string& file, const std::string& architecture) {
  static std::map<std::string, std::string> compiled;
  std::string& ptx = compiled[file + architecture];
  if (ptx.empty()) {
    const TemporaryFolder folder;
    run_nvcc(
        {"--ptx", "-arch=compute_" + architecture, CONVMILL_ROOT "/tests/cudasim/kernels/" + file, "-o", "out.ptx"},
        folder.path());
    ptx = read_file(folder.path() / "out.ptx");
  }
  return ptx;
}

cudasim::Options for_architecture(cudasim::Options options, const std::string& architecture) {
  options.architecture = std::stoi(architecture);
  return options;
}

}  // namespace

Bench::Bench(const std::string& file, const std::string& architecture, cudasim::Options options)
    : device{for_architecture(options, architecture)} {
  EXPECT_EQ(call("cuModuleLoadData", &module_, ptx_of(file, architecture).c_str()), 0) << device.report();
}

uint64_t Bench::upload(const Array& array) {
  uint64_t address = 0;
  EXPECT_EQ(call("cuMemAlloc", &address, array.bytes().size()), 0);
  EXPECT_EQ(call("cuMemcpyHtoD", address, array.bytes().data(), array.bytes().size()),
            0);  // NOLINT(bugprone-suspicious-stringview-data-usage)
  return address;
}

Array Bench::download(uint64_t address, DType dtype, const Shape& shape) {
  Array array{dtype, shape};
  EXPECT_EQ(call("cuMemcpyDtoH", array.elements<char>().data(), address, array.bytes().size()), 0);
  return array;
}

void* Bench::function(const char* kernel) const {
  void* handle = nullptr;
  EXPECT_EQ(call("cuModuleGetFunction", &handle, module_, kernel), 0);
  return handle;
}

std::string Bench::launch_with(const char* kernel, Geometry geometry, void** arguments) const {
  std::array<uint32_t, 18> attribute{6, 0, geometry.is_programmatic ? 1U : 0U};
  const struct {
    std::array<uint32_t, 7> sizes;
    void *stream, *attributes;
    uint32_t count;
  } configuration{
      {geometry.blocks, 1, 1, geometry.threads, 1, 1, geometry.shared_bytes}, geometry.stream, &attribute, 1};
  return call("cuLaunchKernelEx", &configuration, function(kernel), arguments, static_cast<void**>(nullptr)) == 0
             ? ""
             : device.report();
}

Array small_numbers(Element element, const Shape& shape, int seed) {
  Array numbers{std::array{DType::float16, DType::bfloat16, DType::float32, DType::int8}[static_cast<int>(element)],
                shape};
  std::minstd_rand bits(seed + 1);
  for (int64_t at = 0; at < numbers.size(); ++at) numbers.set_real(at, static_cast<double>(bits() / 16 % 9) - 4);
  return numbers;
}

}  // namespace convmill
