#include "import/tflite/signals.h"

#include "import/common/composites.h"
#include "import/common/fourier.h"
#include "import/common/functions.h"
#include "import/common/movement.h"
#include "import/common/shapes.h"

namespace convmill::importer::tflite {

ValueId rfft_2d(Operator& op) {
  const Shape lengths = op.integers(1, "the lengths");
  const int rank = op.rank(op.input(0));
  if (lengths.size() != 2 || rank < 2)
    throw refusal("the lengths {} do not fit the shape {}", to_string(lengths), to_string(op.shape(op.input(0))));
  ValueId data = op.reshape(unquantized(op), unsqueezed(op.shape(op.input(0)), {-1}));
  data = fourier_transform(op, data, rank - 1, {lengths[1], lengths[1] / 2 + 1});
  if (lengths[0] != 1 || op.shape(data)[rank - 2] != 1)
    data = fourier_transform(op, data, rank - 2, {lengths[0], lengths[0]});
  Shape shape = op.shape(data);
  shape.pop_back();
  const auto part = [&](int64_t k) { return op.reshape(slice_along(op, data, rank, k, 1), shape); };
  op.imaginary = part(1);
  return part(0);
}

ValueId real_part(Operator& op) { return op.input(0); }

ValueId imaginary_part(Operator& op) {
  if (!op.imaginary) throw refusal("the data must be complex");
  return *op.imaginary;
}

ValueId complex_abs(Operator& op) {
  const ValueId square = raised(op, imaginary_part(op), 2);
  return raised(op, binary_step(op, graph::Binary::Kind::add, raised(op, op.input(0), 2), square), 0.5);
}

ValueId phase(Operator& op) { return angle_of(op, unquantized(op), op.input(1)); }

}  // namespace convmill::importer::tflite
