#include "graph/bilinear.h"

#include <algorithm>
#include <cmath>

namespace convmill::graph {
namespace {

struct Neighbour {
  int64_t position;
  float weight;
};

/// Signed integers are weighted in steps of 1/1024.
std::array<Neighbour, 2> neighbours(float place, int64_t extent, DType dtype) {
  const auto inside = [&](float whole) { return std::clamp<int64_t>(std::llround(whole), 0, extent - 1); };
  const int64_t low = inside(std::floor(place));
  float share = place - static_cast<float>(low);
  if (dtype == DType::int8 || dtype == DType::int16) share = std::round(share * 1024) / 1024;
  return {{{low, 1 - share}, {inside(std::ceil(place)), share}}};
}

}  // namespace

Array interpolated(const Array& image, const Bilinear& places) {
  const Shape& shape = image.shape();
  const DType dtype = image.dtype();
  const int64_t rows = std::ssize(places.rows), columns = std::ssize(places.columns);
  Array result{dtype, {shape[0], rows, columns, shape[3]}};
  // In uint8 each step is rounded to float32. For the signed integers, double is exact.
  const auto step = [&](double value) { return dtype == DType::uint8 ? round_to(DType::float32, value) : value; };
  for (int64_t at = 0, count = result.size(); at < count; ++at) {
    const int64_t pixel = at / shape[3], batch = pixel / columns / rows;
    double sum = 0;
    for (const Neighbour& x : neighbours(places.columns[pixel % columns], shape[2], dtype)) {
      for (const Neighbour& y : neighbours(places.rows[pixel / columns % rows], shape[1], dtype)) {
        const int64_t source = ((batch * shape[1] + y.position) * shape[2] + x.position) * shape[3] + at % shape[3];
        sum = step(sum + step(step(image.real(source) * y.weight) * x.weight));
      }
    }
    result.set_real(at, is_float(dtype) ? sum : dtype == DType::uint8 ? std::trunc(step(sum + 0.5)) : std::round(sum));
  }
  return result;
}

}  // namespace convmill::graph
