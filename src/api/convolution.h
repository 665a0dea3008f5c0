#pragma once

#include "api/kernels.h"
#include "api/pieces.h"

namespace convmill::gpu {

/// A problem of any size, as the kernels of its pieces, in the context that was current when it was made.
class Convolution {
 public:
  explicit Convolution(const Problem& problem, int64_t most_bytes = max_tensor_bytes);

  /// Pieces of each shape have a packed filter of their own; one scratch serves all.
  size_t packed_bytes() const { return packed_bytes_; }
  size_t scratch_bytes() const { return scratch_bytes_; }
  const Choice& choice() const { return parts_.front().kernels->choice; }
  const Device& device() const { return parts_.front().kernels->device; }

  void pack(const void* filter, std::byte* packed, Stream stream) const;
  void run(const void* input, void* output, const Extras& extras, const std::byte* packed, std::byte* scratch,
           Stream stream) const;

 private:
  struct Part {
    const Kernels* kernels;
    int64_t input_offset, output_offset;
    int first_pixel;
  };
  std::vector<Part> parts_;
  std::map<const Kernels*, size_t> packed_offsets_;
  size_t packed_bytes_ = 0, scratch_bytes_ = 0;
};

}  // namespace convmill::gpu
