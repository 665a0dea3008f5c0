#include "api/pieces.h"

#include <algorithm>
#include <climits>

#include "api/cuda_driver.h"
#include "support/shape.h"

namespace convmill::gpu {
namespace {

/// Whether the numbers are in a range where nothing below can overflow.
bool is_divisible(const Problem& problem) {
  constexpr double most_bytes = 0x1p40;
  const auto within = [](int64_t least, const auto& numbers) {
    return std::ranges::all_of(numbers, [&](int64_t number) { return least <= number && number <= max_tensor_bytes; });
  };
  const auto is_possible = [&](const Layout& layout) {
    auto bytes = static_cast<double>(size_of(dtype_of(layout.type)));
    for (const int64_t extent : layout.shape) bytes *= static_cast<double>(extent);
    return within(1, layout.shape) && bytes <= most_bytes;
  };
  const auto& [top, bottom, left, right] = problem.conv.padding;
  return is_possible(problem.input) && is_possible(problem.filter) && is_possible(problem.output) &&
         within(1, problem.conv.stride) && within(1, problem.conv.dilation) &&
         within(0, std::array{top, bottom, left, right});
}

/// The size of the fewest parts of at most `most`, as equal as can be.
int64_t even_size(int64_t whole, int64_t most) { return ceil_div(whole, ceil_div(whole, most)); }

}  // namespace

int64_t pixel_bytes(const Layout& image) { return image.shape[3] * size_of(dtype_of(image.type)); }

std::vector<Piece> pieces_of(const Problem& problem, int64_t most_bytes) {
  constexpr int64_t most_pieces = 4096, sum_bytes = 4;
  if (!is_divisible(problem)) return {{problem}};
  const Conv2d& conv = problem.conv;
  const auto [images, height, width, channels] = problem.input.shape;
  const auto [out_images, rows, columns, filters] = problem.output.shape;
  const int64_t stride = conv.stride[0], padded = conv.padding.top + height + conv.padding.bottom;
  const int64_t span =
      (problem.filter.shape[conv.filter_order == FilterOrder::fcrs ? 2 : 0] - 1) * conv.dilation[0] + 1;
  const int64_t most_rows_in =
                    most_bytes / pixel_bytes(problem.input) / (conv.padding.left + width + conv.padding.right),
                most_rows_out = most_bytes / sum_bytes / filters / columns;
  const int64_t most_images = std::min(most_rows_in / padded, most_rows_out / rows);
  if (most_images >= images || most_rows_in < span || most_rows_out == 0 || padded < span) return {{problem}};
  if (out_images != images || rows != (padded - span) / stride + 1)
    throw error(Error::Kind::mismatch, "the output has {} images of {} rows, but the convolution gives {} of {}",
                out_images, rows, images, (padded - span) / stride + 1);
  if (!conv.epilogue.empty() && images * rows * columns > INT_MAX)
    throw error(Error::Kind::unsupported, "the output has {} pixels, too many for an epilogue's int",
                images * rows * columns);

  std::vector<Piece> pieces;
  const int64_t together = even_size(images, std::max<int64_t>(most_images, 1));
  const int64_t band =
      most_images > 0 ? rows : even_size(rows, std::min((most_rows_in - span) / stride + 1, most_rows_out));
  if (ceil_div(images, together) * ceil_div(rows, band) > most_pieces) return {{problem}};
  for (int64_t image = 0; image < images; image += together) {
    for (int64_t row = 0; row < rows; row += band) {
      const int64_t count = std::min(band, rows - row), first = row * stride - conv.padding.top;
      const int64_t end = first + (most_images > 0 ? padded : (count - 1) * stride + span),
                    top = std::max<int64_t>(first, 0);
      Piece& piece =
          pieces.emplace_back(Piece{problem, (image * height + top) * width, (image * rows + row) * columns});
      piece.problem.input.shape = {std::min(together, images - image), std::min(end, height) - top, width, channels};
      piece.problem.output.shape = {piece.problem.input.shape[0], count, columns, filters};
      piece.problem.conv.padding.top = top - first;
      piece.problem.conv.padding.bottom = std::max<int64_t>(end - height, 0);
    }
  }
  return pieces;
}

}  // namespace convmill::gpu
