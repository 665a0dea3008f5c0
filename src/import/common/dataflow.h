#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace convmill::importer {

/// Which tensors a model's operators take and give, before any is translated. Tensors are numbered in any way.
struct Dataflow {
  using Tensors = std::vector<int64_t>;
  struct Step {
    Tensors inputs, outputs;
    /// Whether it looks at nothing but its inputs' shapes.
    bool takes_shapes = false;
  };

  std::vector<size_t> all_steps() const;
  /// The steps that these tensors depend on, in the model's own order.
  std::vector<size_t> steps_for(const Tensors& wanted) const;

  /// These steps, with each moved after those that give its inputs. Steps that wait for each other come last.
  std::vector<size_t> sorted(const std::vector<size_t>& chosen) const;

  /// The last tensors on the way from the model's `inputs` to its `outputs` that depend on no step that is `avoided`.
  /// `order` has the steps as they can run.
  Tensors cut_before(const std::vector<size_t>& order, const std::function<bool(size_t)>& avoided,
                     const Tensors& inputs, const Tensors& outputs) const;

  std::vector<Step> steps;
};

}  // namespace convmill::importer
