#pragma once

#include <string>

#include "import/tflite/operators.h"

/// The operators that call subgraphs, and those of resource variables.
namespace convmill::importer::tflite {

ValueId while_loop(Operator& op);
ValueId if_then(Operator& op);
ValueId composite(Operator& op);
ValueId call_once(Operator& op);
ValueId var_handle(Operator& op);
ValueId read_variable(Operator& op);
ValueId assign_variable(Operator& op);

/// The name of the variable that a VAR_HANDLE stands for.
std::string variable_name(const schema::Operator& stored, Budget& budget);
/// A value's stored numbers, with the scale that a tensor declares.
ValueId as_declared(Builder& builder, ValueId value, const schema::Tensor& tensor);

}  // namespace convmill::importer::tflite
