#include "convmill/conv2d.h"

#include "api/kernels.h"

namespace convmill::gpu {
namespace {

void check_pointer(std::string_view what, const void* pointer) {
  if (pointer == nullptr) throw error(Error::Kind::mismatch, "the {} is null", what);
  if (reinterpret_cast<uintptr_t>(pointer) % 16 != 0)
    throw error(Error::Kind::mismatch, "the {} does not lie at a multiple of 16 bytes", what);
}

Addresses addresses_of(const Conv2d& conv, const void* input, const void* output, const Extras& extras) {
  check_pointer("input", input);
  check_pointer("output", output);
  if (input == output) throw error(Error::Kind::mismatch, "the output may not be the input");
  if (extras.beta != 0) check_pointer("residual", extras.residual);
  if (conv.bias_type) check_pointer("bias", extras.bias);
  if (!conv.bias_type && extras.bias != nullptr)
    throw error(Error::Kind::mismatch, "there is a bias, but no bias_type");
  return {{"input", input},       {"output", output},
          {"bias", extras.bias},  {"residual", extras.residual},
          {"beta", &extras.beta}, {"argument", static_cast<const void*>(&extras.epilogue_argument)}};
}

}  // namespace

/// The kernels with a residual and without have the same tiles, and so read the same packed filter.
struct Conv2dPlan::State {
  Problem problem;
  const Kernels& plain;
  std::shared_ptr<void> packed;
};

Conv2dPlan::Conv2dPlan(const Layout& input, const Input& filter, const Layout& output, const Conv2d& conv,
                       Stream stream) {
  check_pointer("filter", filter.data);
  const Problem problem{input, filter.layout, output, conv};
  const Kernels& kernels = Kernels::of(problem);
  state_ = std::make_shared<const State>(State{problem, kernels, allocate(kernels.packed_bytes())});
  kernels.pack(filter.data, state_->packed.get(), stream);
}

void Conv2dPlan::run(const void* input, void* output, const Extras& extras, Stream stream) const {
  Problem problem = state_->problem;
  problem.has_residual = extras.beta != 0;
  Addresses addresses = addresses_of(problem.conv, input, output, extras);
  addresses["weights"] = state_->packed.get();
  Kernels::of(problem).run(std::move(addresses), stream);
}

const Choice& Conv2dPlan::choice() const { return state_->plain.choice; }

Choice conv2d(const Input& input, const Input& filter, const Output& output, const Conv2d& conv, const Extras& extras,
              Stream stream) {
  check_pointer("filter", filter.data);
  Addresses addresses = addresses_of(conv, input.data, output.data, extras);
  const Kernels& kernels = Kernels::of({input.layout, filter.layout, output.layout, conv, extras.beta != 0});
  const std::shared_ptr<void> packed = allocate_in(stream, kernels.packed_bytes());
  kernels.pack(filter.data, packed.get(), stream);
  addresses["weights"] = packed.get();
  kernels.run(std::move(addresses), stream);
  return kernels.choice;
}

}  // namespace convmill::gpu
