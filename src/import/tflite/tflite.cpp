#include "import/tflite/tflite.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "import/common/inputs.h"
#include "import/tflite/operators.h"

namespace convmill::importer::tflite {
namespace {

/// Pools and operators that only move data keep their input's type, whatever the model declares for their result.
/// TFLite lets the two scales differ by a rounding error.
void check_result(const graph::TensorType& result, const graph::Element& declared) {
  const bool same_scale =
      result.zero_point() == declared.zero_point() && std::abs(result.scale() - declared.scale()) <= 1e-6;
  if (result.dtype != declared.dtype || (declared.quantization && !same_scale))
    throw refusal("the result is {}, but the model declares {}", to_string(result),
                  to_string(graph::TensorType{declared, result.shape}));
}

template <class Map>
void rename_entry(Map& entries, const std::string& from, const std::string& to) {
  if (!entries.contains(from) || entries.contains(to)) return;
  entries.emplace(to, std::move(entries.extract(from).mapped()));
}

class Translation {
 public:
  Translation(std::string_view bytes, std::string_view signature, Budget& budget)
      : file_{bytes, signature}, subgraph_{file_.subgraph()}, budget_{budget} {}

  graph::Graph run(const ImportOptions& options) && {
    check_operators();
    add_inputs(options);
    for (int64_t k = 0; k < length(subgraph_.operators()); ++k) add_operator(operator_at(k));
    PortNames names = port_names(&schema::Signature::outputs);
    for (int64_t k = 0; k < length(subgraph_.outputs()); ++k) {
      const int32_t index = element_at(subgraph_.outputs(), k, "output");
      graph_.add_output(take_name(names, index), value_of(index));
    }
    return std::move(graph_);
  }

 private:
  const schema::Operator& operator_at(int64_t k) const { return *element_at(subgraph_.operators(), k, "operator"); }

  /// Many tensors can share one long name, so each copy is paid for.
  std::string name_of(int32_t tensor) {
    std::string name = file_.tensor_name(tensor);
    budget_.spend(static_cast<int64_t>(sizeof(DeclaredInput) + name.size()));
    return name;
  }

  using PortNames = std::multimap<int64_t, std::string_view>;

  /// What the signature calls its inputs or outputs, by tensor.
  template <class Ports>
  PortNames port_names(Ports ports) const {
    PortNames names;
    const auto* list = file_.signature() == nullptr ? nullptr : (file_.signature()->*ports)();
    for (int64_t k = 0; k < length(list); ++k) {
      const schema::TensorName& port = *element_at(list, k, "name");
      if (length(port.name()) > 0) names.emplace(port.tensor(), flatbuffers::GetStringView(port.name()));
    }
    return names;
  }

  /// The signature's next name for a tensor, or else the tensor's own.
  std::string take_name(PortNames& names, int32_t tensor) {
    if (!names.contains(tensor)) return name_of(tensor);
    const std::string_view name = names.extract(names.lower_bound(tensor)).mapped();
    budget_.spend(std::ssize(name));
    return std::string{name};
  }

  void check_operators() {
    check_operator_count(length(subgraph_.operators()));
    UnsupportedOperators unsupported;
    for (int64_t k = 0; k < length(subgraph_.operators()); ++k) {
      const schema::Operator& op = operator_at(k);
      const std::string kind = blame(fmt::format("operator {}", k), [&] { return file_.kind_of(op); });
      if (find_translator(kind) != nullptr) continue;
      const bool named = length(op.outputs()) > 0;
      unsupported.add(kind, "node " + (named ? quote(name_of(op.outputs()->Get(0))) : std::to_string(k)));
    }
    unsupported.refuse();
  }

  DeclaredInput declared_input(int32_t index, const std::string& name) {
    const schema::Tensor& tensor = file_.tensor(index);
    return blame("input " + quote(name), [&] {
      const auto* signature = length(tensor.shape_signature()) > 0 ? tensor.shape_signature() : tensor.shape();
      const Shape open = short_list(signature), usual = short_list(tensor.shape());
      DeclaredInput input{name, open, element_of(tensor), usual};
      // For an open extent the converter writes 1 into the shape, which is of use only as a batch.
      for (size_t axis = 1; axis < std::min(open.size(), usual.size()); ++axis)
        if (open[axis] == dynamic_extent && usual[axis] == 1) input.usual_shape.reset();
      return input;
    });
  }

  /// The options may call an input by its tensor's name too.
  void add_inputs(ImportOptions options) {
    PortNames names = port_names(&schema::Signature::inputs);
    std::set<std::string_view> taken;
    for (const auto& [tensor, name] : names) taken.insert(name);
    std::vector<DeclaredInput> inputs;
    for (int64_t k = 0; k < length(subgraph_.inputs()); ++k) {
      const int32_t index = subgraph_.inputs()->Get(k);
      inputs.push_back(declared_input(index, take_name(names, index)));
      if (const std::string own = name_of(index); !taken.contains(own)) {
        rename_entry(options.input_types, own, inputs.back().name);
        rename_entry(options.params, own, inputs.back().name);
      }
    }
    apply_options(inputs, options);
    for (size_t k = 0; k < inputs.size(); ++k)
      define(subgraph_.inputs()->Get(k), add_input(graph_, inputs[k], options));
  }

  void add_operator(const schema::Operator& stored) {
    const std::string kind = file_.kind_of(stored);
    const int32_t output = blame(kind, [&] { return element_at(stored.outputs(), 0, "output"); });
    const std::string name = blame(kind, [&] { return name_of(output); });
    blame(fmt::format("{} {}", kind, quote(name)), [&] {
      file_.check_options(stored);
      Operator op{{Builder{graph_, budget_, name}}, stored, file_.tensor(output), dilations_};
      budget_.spend(length(stored.inputs()) * static_cast<int64_t>(sizeof(ValueId)));
      for (int64_t k = 0; k < length(stored.inputs()); ++k) {
        const int32_t input = stored.inputs()->Get(k);
        op.inputs.push_back(is_left_out(input) ? std::nullopt : std::optional{value_of(input)});
      }
      op.output_count = length(stored.outputs());
      std::vector<ValueId> results{find_translator(kind)(op)};
      results.insert(results.end(), op.further_results.begin(), op.further_results.end());
      for (int64_t k = 0; k < std::ssize(results); ++k) {
        const int32_t index = stored.outputs()->Get(k);
        check_result(graph_.type(results[k]), element_of(file_.tensor(index)));
        define(index, results[k]);
      }
    });
  }

  /// An optional input is -1, or a tensor without elements such as the shape of a scalar.
  bool is_left_out(int32_t index) const {
    return index == -1 || (!values_.contains(index) && short_list(file_.tensor(index).shape()) == Shape{0});
  }

  void define(int32_t index, ValueId value) {
    if (!values_.emplace(index, value).second) throw refusal("tensor {} is defined twice", quote(name_of(index)));
  }

  /// A constant enters the graph when it is first used.
  ValueId value_of(int32_t index) {
    if (const auto found = values_.find(index); found != values_.end()) return found->second;
    const std::string name = name_of(index);
    return values_[index] = blame("tensor " + quote(name), [&] {
             const schema::Tensor& tensor = file_.tensor(index);
             if (tensor.sparsity() != nullptr) throw refusal("sparse tensors are not supported");
             const std::string_view data = file_.data_of(tensor);
             if (data.empty()) throw refusal("it has no data, and no earlier operator computes it");
             const graph::Element element = element_of(tensor);
             return Builder{graph_, budget_, name}.add_constant(
                 budget_.copy(element.dtype, short_list(tensor.shape()), data), element.quantization);
           });
  }

  File file_;
  const schema::Subgraph& subgraph_;
  Budget& budget_;
  graph::Graph graph_;
  Dilations dilations_{graph_};
  std::map<int32_t, ValueId> values_;
};

}  // namespace

graph::Graph translate(std::string_view bytes, const ImportOptions& options, Budget& budget) {
  return Translation{bytes, options.signature, budget}.run(options);
}

}  // namespace convmill::importer::tflite
