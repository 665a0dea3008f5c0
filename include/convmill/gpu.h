#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>

/// CUDA's own name for a stream, so that a `cudaStream_t` can be passed as it is.
struct CUstream_st;

/// Convolutions on NVIDIA GPUs, compiled when they are first called. Nothing here needs CUDA to build or link: the
/// driver and NVRTC are loaded on first use. Calls act on the thread's current context, or else on the first GPU; a
/// plan and a `Memory` keep to the context in which they were made.
namespace convmill::gpu {

using Stream = CUstream_st*;

class Error : public std::runtime_error {
 public:
  enum class Kind : uint8_t {
    unsupported,  ///< Types that do not go together, or that this GPU lacks.
    mismatch,     ///< Shapes or arguments that do not fit.
    missing,      ///< No driver, no GPU or no NVRTC.
    compilation,  ///< NVRTC refused the epilogue.
    device        ///< A launch, or another call of the driver, failed.
  };
  Error(Kind kind, const std::string& message) : std::runtime_error{message}, kind_{kind} {}
  Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

/// Memory on the GPU, for programs that have no other use for CUDA.
class Memory {
 public:
  explicit Memory(size_t bytes);
  void* data() const { return data_.get(); }
  /// Both copy all the bytes, after the work in the default stream, and return when they have arrived.
  void write(const void* from);
  void read(void* to) const;

 private:
  size_t bytes_;
  void* context_;
  std::shared_ptr<void> data_;
};

/// While one exists, every call goes to the CUDA emulator instead of the driver. It must outlive what is made on it.
/// It is in a library of its own, convmill::emulator.
class Emulator {
 public:
  /// The compute capability to emulate: 75, 80, 90 or 100.
  explicit Emulator(int architecture);

 private:
  std::shared_ptr<void> device_;
};

}  // namespace convmill::gpu
