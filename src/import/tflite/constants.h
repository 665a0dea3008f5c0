#pragma once

#include "import/common/builder.h"
#include "import/tflite/file.h"

namespace convmill::importer::tflite {

/// The constant that a tensor holds, made dense and with whole bytes for its elements.
ValueId add_stored_constant(Builder& builder, const File& file, const schema::Tensor& tensor);

}  // namespace convmill::importer::tflite
