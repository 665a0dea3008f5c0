#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "import/common/builder.h"

namespace convmill::importer::tflite {

/// What a model keeps between calls, by name: resource variables, and the variable tensors of recurrent layers.
class Variables {
 public:
  /// What an assignment does at present.
  enum class Mode : uint8_t { initializes, updates, fails };

  /// The variable's present value. If nothing has been assigned in this call, that is a state. A variable that was
  /// initialised keeps the shape that it got then.
  ValueId read(Builder& builder, const std::string& name, graph::TensorType type);
  void assign(Builder& builder, const std::string& name, ValueId value);

  template <class Step>
  auto in_mode(Mode mode, const Step& step) {
    const ModeChange change{mode_, std::exchange(mode_, mode_ == Mode::updates ? mode : mode_)};
    return step();
  }

  /// Ties the states to their last values, in a graph that has its outputs. One that never changes becomes a constant.
  graph::Graph with_states(graph::Graph graph) const;

 private:
  struct Variable {
    std::optional<Array> initial;
    std::optional<ValueId> state, value;
  };
  /// Puts a mode back.
  struct ModeChange {
    Mode& mode;
    Mode before;
    ~ModeChange() { mode = before; }
  };

  std::map<std::string, Variable> variables_;
  Mode mode_ = Mode::updates;
};

}  // namespace convmill::importer::tflite
