#pragma once

#include "import/tflite/operators.h"

/// The Fourier transform, and what takes its complex result apart.
namespace convmill::importer::tflite {

ValueId rfft_2d(Operator& op);
ValueId real_part(Operator& op);
ValueId imaginary_part(Operator& op);
ValueId complex_abs(Operator& op);
/// The angle of an imaginary part and a real one.
ValueId phase(Operator& op);

}  // namespace convmill::importer::tflite
