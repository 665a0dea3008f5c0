#include <algorithm>

#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/applying.h"
#include "schedule/known.h"
#include "schedule/window.h"

namespace convmill::ir {
namespace {

/// The new buffer, with the extents that `axes` leaves open filled in.
Buffer laid_out(const BufferInfo& old, std::vector<AxisPart>& axes) {
  for (AxisPart& part : axes)
    if (part.extent == 0) part.extent = old.shape.at(part.axis);
  std::vector<AxisPart> ascending = axes;
  std::ranges::sort(ascending, {}, [](const AxisPart& part) { return std::pair{part.stride, part.extent}; });
  Shape covered(old.shape.size(), 1), shape;
  for (const AxisPart& part : ascending) {
    covered.resize(std::max(covered.size(), part.axis + 1));
    covered[part.axis] *= covered[part.axis] == part.stride ? part.extent : 0;
  }
  if (!std::ranges::equal(covered, old.shape, std::greater_equal{}))
    throw ScheduleError{"lay_out", "the parts do not make up the axes of {}", old.name};
  for (const AxisPart& part : axes) shape.push_back(part.extent);
  return make_buffer(old.name, old.dtype, shape, old.memory);
}

void require_plain_accesses(const Alloc& alloc) {
  const std::string& name = alloc.buffer->name;
  const auto is_view = [&](const Access& access) { return access.is_view && access.ref.buffer->name == name; };
  if (padding_of(alloc.body, name) || std::ranges::any_of(accesses(alloc.body), is_view))
    throw ScheduleError{"lay_out", "{} is read with padding, or by an instruction", name};
}

}  // namespace

Schedule& Schedule::lay_out(const std::string& buffer, const std::vector<AxisPart>& parts) {
  const Applying applying{*this, "lay_out", buffer, parts};
  if (this->buffer(buffer)->memory == main_memory) throw ScheduleError{"lay_out", "{} is a parameter", buffer};
  kernel_.body = simplify(rewrite_allocs(kernel_.body, buffer, [&](const Alloc& alloc, const Scope&) {
    std::vector<AxisPart> axes = parts;
    const Buffer laid = laid_out(*alloc.buffer, axes);
    require_plain_accesses(alloc);
    return Alloc{laid, map_refs(alloc.body, buffer, [&](const Ref& ref) {
                   Ref moved{laid};
                   for (const AxisPart& part : axes)
                     moved.indices.push_back(ref.indices[part.axis] / part.stride % part.extent);
                   return moved;
                 })};
  }));
  return *this;
}

Schedule& Schedule::lay_out(const std::string& buffer, int64_t size,
                            const std::function<Expr(const std::vector<Expr>&)>& place) {
  const Applying applying{*this, "lay_out", buffer, size};
  if (this->buffer(buffer)->memory == main_memory) throw ScheduleError{"lay_out", "{} is a parameter", buffer};
  kernel_.body = simplify(rewrite_allocs(kernel_.body, buffer, [&](const Alloc& alloc, const Scope&) {
    require_plain_accesses(alloc);
    const BufferInfo& old = *alloc.buffer;
    const std::vector<Var> axes = numbered("i", old.shape.size());
    Scope all;
    for (size_t axis = 0; axis < axes.size(); ++axis) all = all.with(axes[axis], {0, old.shape[axis] - 1});
    const Array places = values_of(place(as_indices(axes)), axes, all);
    std::vector<bool> is_taken(size);
    for (int64_t k = 0, count = places.size(); k < count; ++k) {
      const int64_t at = places.integer(k);
      if (at < 0 || at >= size || is_taken[at])
        throw ScheduleError{"lay_out", "an element of {} has no place of its own", buffer};
      is_taken[at] = true;
    }
    const Buffer laid = make_buffer(buffer, old.dtype, {size}, old.memory);
    return Alloc{laid, map_refs(alloc.body, buffer, [&](const Ref& ref) { return Ref{laid, {place(ref.indices)}}; })};
  }));
  return *this;
}

Schedule& Schedule::place(const std::string& buffer, Memory memory) {
  const Applying applying{*this, "place", buffer, memory.name};
  if (this->buffer(buffer)->memory == main_memory || memory == main_memory)
    throw ScheduleError{"place", "only parameters lie in main memory, and they stay there"};
  kernel_.body = rewrite_allocs(kernel_.body, buffer, [&](const Alloc& alloc, const Scope&) {
    const Buffer moved = make_buffer(buffer, alloc.buffer->dtype, alloc.buffer->shape, memory);
    for (const Access& access : accesses(alloc.body))
      if (access.is_view && access.ref.buffer->name == buffer)
        throw ScheduleError{"place", "{} is an instruction's operand already", buffer};
    return Alloc{moved, map_refs(alloc.body, buffer, [&](const Ref& ref) { return Ref{moved, ref.indices}; })};
  });
  return *this;
}

}  // namespace convmill::ir
