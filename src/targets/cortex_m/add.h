#pragma once

#include "targets/cortex_m/kernels/table_add.h"
#include "targets/cortex_m/kernels/wide_add.h"
#include "targets/cortex_m/scaler.h"

namespace convmill::cortex_m {

/// The sum or difference of two quantised tensors of one shape, with its activation.
class Addition {
 public:
  /// Whether the nodes are just that, and the core has a micro-kernel for their type.
  static bool suits(Isa isa, const graph::Graph& graph, std::span<const graph::Node> nodes);
  Addition(KernelBuilder& builder, const Machine& machine, std::span<const graph::Node> nodes);

  /// The scratch for so many elements.
  int64_t bytes(int64_t count) const { return scaler_ ? 4 * count : 0; }
  /// On `count` elements from each of the references, which are in the order of the node's inputs.
  ir::Block operator()(const std::array<ir::Ref, 2>& inputs, const Rows& out, int64_t count) const;

 private:
  std::variant<TableAdd, WideAdd> add_;
  /// Which input is shifted.
  size_t shifted_;
  Rows table_;
  std::optional<Scaler> scaler_;
};

}  // namespace convmill::cortex_m
