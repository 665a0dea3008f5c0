#include "api/convolution.h"

#include "support/shape.h"

namespace convmill::gpu {

Convolution::Convolution(const Problem& problem, int64_t most_bytes) {
  constexpr int64_t alignment = 256;
  for (const Piece& piece : pieces_of(problem, most_bytes)) {
    const Kernels& kernels = Kernels::of(piece.problem);
    parts_.push_back({&kernels, piece.first_input * pixel_bytes(problem.input),
                      piece.first_output * pixel_bytes(problem.output), static_cast<int>(piece.first_output)});
    if (packed_offsets_.try_emplace(&kernels, packed_bytes_).second)
      packed_bytes_ += round_up(std::max<int64_t>(kernels.packed_bytes(), 1), alignment);
    scratch_bytes_ = std::max<size_t>(scratch_bytes_, kernels.scratch_bytes());
  }
}

void Convolution::pack(const void* filter, std::byte* packed, Stream stream) const {
  for (const auto& [kernels, offset] : packed_offsets_)
    kernels->pack({.filter = filter, .packed = packed + offset}, stream);
}

void Convolution::run(const void* input, void* output, const Extras& extras, const std::byte* packed,
                      std::byte* scratch, Stream stream) const {
  const auto at = [](const void* tensor, int64_t offset) { return static_cast<const std::byte*>(tensor) + offset; };
  for (const Part& part : parts_)
    part.kernels->run({.input = at(input, part.input_offset),
                       .packed = packed + packed_offsets_.at(part.kernels),
                       .bias = extras.bias,
                       .residual = extras.beta != 0 ? at(extras.residual, part.output_offset) : nullptr,
                       .output = at(output, part.output_offset),
                       .scratch = scratch,
                       .beta = extras.beta,
                       .epilogue = {extras.epilogue_argument, part.first_pixel}},
                      stream);
}

}  // namespace convmill::gpu
