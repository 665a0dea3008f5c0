#include "import/tflite/tflite.h"

#include <set>

#include "import/common/inputs.h"
#include "import/common/outputs.h"
#include "import/tflite/subgraph.h"

namespace convmill::importer::tflite {
namespace {

template <class Map>
void rename_entry(Map& entries, const std::string& from, const std::string& to) {
  if (!entries.contains(from) || entries.contains(to)) return;
  entries.emplace(to, std::move(entries.extract(from).mapped()));
}

/// Translates the main subgraph, whose inputs and outputs are the model's.
class Translation {
 public:
  Translation(std::string_view bytes, std::string_view signature, Budget& budget)
      : file_{bytes, signature}, budget_{budget}, model_{budget}, main_{model_, file_} {}

  graph::Graph run(ImportOptions options) && {
    add_inputs(options);
    PortNames names = port_names(&schema::Signature::outputs);
    const Dataflow::Tensors own = tensors_in(file_.subgraph().outputs(), budget_);
    std::vector<std::string> all;
    std::multimap<std::string, int64_t> tensors;
    const auto know = [&](const std::string& name, int64_t tensor) { tensors.emplace(all.emplace_back(name), tensor); };
    for (const int64_t tensor : own) know(take_name(names, tensor), tensor);
    const std::vector<std::string> own_names = all;
    const bool names_tensors = !options.outputs.empty() || !options.states.empty();
    for (int64_t k = 0; names_tensors && k < length(file_.subgraph().tensors()); ++k) know(main_.name_of(k), k);

    std::vector<graph::Port> ports;
    Dataflow::Tensors wanted;
    for (const std::string& name : wanted_tensors(own_names, all, options)) {
      wanted.push_back(names_tensors ? tensors.lower_bound(name)->second : own[ports.size()]);
      ports.push_back({name});
    }
    main_.add_operators(wanted, !options.outputs.empty());
    for (size_t k = 0; k < ports.size(); ++k) ports[k].value = main_.result(wanted[k]);
    add_outputs(model_.graph, budget_, ports, options);
    return model_.variables.with_states(std::move(model_.graph));
  }

 private:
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
  std::string take_name(PortNames& names, int64_t tensor) {
    if (!names.contains(tensor)) return main_.name_of(tensor);
    const std::string_view name = names.extract(names.lower_bound(tensor)).mapped();
    budget_.spend(std::ssize(name));
    return std::string{name};
  }

  DeclaredInput declared_input(int32_t index, const std::string& name) {
    const schema::Tensor& tensor = file_.tensor(index);
    return blame("input " + quote(name), [&] {
      if (tensor.type() == schema::TensorType::COMPLEX64) throw refusal("a complex input is not supported");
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
  void add_inputs(ImportOptions& options) {
    PortNames names = port_names(&schema::Signature::inputs);
    std::set<std::string_view> taken;
    for (const auto& [tensor, name] : names) taken.insert(name);
    std::vector<DeclaredInput> inputs;
    for (int64_t k = 0; k < length(file_.subgraph().inputs()); ++k) {
      const int32_t index = file_.subgraph().inputs()->Get(k);
      inputs.push_back(declared_input(index, take_name(names, index)));
      if (const std::string own = main_.name_of(index); !taken.contains(own)) {
        rename_entry(options.input_types, own, inputs.back().name);
        rename_entry(options.params, own, inputs.back().name);
        for (StatePorts& state : options.states)
          if (state.input == own) state.input = inputs.back().name;
      }
    }
    apply_options(inputs, options);
    for (size_t k = 0; k < inputs.size(); ++k)
      main_.define(file_.subgraph().inputs()->Get(k), add_input(model_.graph, inputs[k], options));
  }

  File file_;
  Budget& budget_;
  Model model_;
  Subgraph main_;
};

}  // namespace

graph::Graph translate(std::string_view bytes, const ImportOptions& options, Budget& budget) {
  return Translation{bytes, options.signature, budget}.run(options);
}

}  // namespace convmill::importer::tflite
