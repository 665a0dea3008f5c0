#include "convmill/conv2d.h"

#include <mutex>

#include "api/convolution.h"
#include "api/workspace.h"

namespace convmill::gpu {
namespace {

void check_pointer(std::string_view what, const void* pointer) {
  if (pointer == nullptr) throw error(Error::Kind::mismatch, "the {} is null", what);
  if (reinterpret_cast<uintptr_t>(pointer) % 16 != 0)
    throw error(Error::Kind::mismatch, "the {} does not lie at a multiple of 16 bytes", what);
}

void check_pointers(const Conv2d& conv, const void* input, const void* output, const Extras& extras) {
  check_pointer("input", input);
  check_pointer("output", output);
  if (input == output) throw error(Error::Kind::mismatch, "the output may not be the input");
  if (extras.beta != 0) check_pointer("residual", extras.residual);
  if (conv.bias_type) check_pointer("bias", extras.bias);
  if (!conv.bias_type && extras.bias != nullptr)
    throw error(Error::Kind::mismatch, "there is a bias, but no bias_type");
}

}  // namespace

/// The kernels with a residual and without have the same tiles, and so read the same packed filter.
struct Conv2dPlan::State {
  explicit State(const Problem& given) : problem{given}, plain{given}, packed{allocate(plain.packed_bytes())} {}

  const Convolution& with_residual() const {
    const std::scoped_lock lock{making};
    if (!adding) adding.emplace(Problem{problem.input, problem.filter, problem.output, problem.conv, true});
    return *adding;
  }

  Problem problem;
  Convolution plain;
  std::shared_ptr<void> packed;
  mutable std::mutex making;
  mutable std::optional<Convolution> adding;
};

Conv2dPlan::Conv2dPlan(const Layout& input, const Input& filter, const Layout& output, const Conv2d& conv,
                       Stream stream) {
  check_pointer("filter", filter.data);
  state_ = std::make_shared<const State>(Problem{input, filter.layout, output, conv});
  state_->plain.pack(filter.data, static_cast<std::byte*>(state_->packed.get()), stream);
  const Workspace for_later{state_->plain.device(), stream, state_->plain.scratch_bytes()};
}

void Conv2dPlan::run(const void* input, void* output, const Extras& extras, Stream stream) const {
  check_pointers(state_->problem.conv, input, output, extras);
  const DeviceScope scope{state_->plain.device().context};
  const Convolution& convolution = extras.beta != 0 ? state_->with_residual() : state_->plain;
  const Workspace scratch{convolution.device(), stream, convolution.scratch_bytes()};
  convolution.run(input, output, extras, static_cast<std::byte*>(state_->packed.get()), scratch.data(), stream);
}

const Choice& Conv2dPlan::choice() const { return state_->plain.choice(); }

Choice conv2d(const Input& input, const Input& filter, const Output& output, const Conv2d& conv, const Extras& extras,
              Stream stream) {
  check_pointer("filter", filter.data);
  check_pointers(conv, input.data, output.data, extras);
  const Convolution convolution{{input.layout, filter.layout, output.layout, conv, extras.beta != 0}};
  const Workspace memory{convolution.device(), stream, convolution.packed_bytes() + convolution.scratch_bytes()};
  convolution.pack(filter.data, memory.data(), stream);
  convolution.run(input.data, output.data, extras, memory.data(), memory.data() + convolution.packed_bytes(), stream);
  return convolution.choice();
}

}  // namespace convmill::gpu
