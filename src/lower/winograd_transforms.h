#pragma once

#include <array>
#include <vector>

#include "ir/expr.h"

/// Winograd's transforms along one axis, for tiles whose side is 2 or 4. The smaller takes the points 0, 1, -1 and
/// infinity. In the larger, integers add 2 and -2. Floats take sqrt(1/2) and sqrt(2), with either sign, which cost no
/// more steps and lose a fifth as much to rounding.
namespace convmill::winograd {

using Line = std::vector<ir::Expr>;

/// The first `side + 2` values are the transform of three taps. For integers they are scaled to whole numbers.
std::array<double, 6> transform_filter(int64_t side, DType dtype, const std::array<double, 3>& taps);
/// The reverse, for floats.
Line recover_filter(const Line& points);

Line transform_input(const Line& pixels);
Line transform_output(const Line& products);
/// Takes from a result, once both axes are transformed, the gain of the filter's scaling.
ir::Expr without_gain(const ir::Expr& value, int64_t side);

}  // namespace convmill::winograd
