#include "lower/selection.h"

#include <bit>

namespace convmill {
namespace {

using namespace ir;

/// A heap sort within each row of the result. The heap holds the best positions so far, with the last of them on top.
class HeapSort {
 public:
  HeapSort(KernelBuilder& builder, const graph::TopK& op) : op_{op}, data_{builder.data()}, out_{builder.out()} {}

  Block rows() const {
    const Var k{"k"};
    const int64_t count = op_.count;
    Block steps{For{k, count, {Store{slot(k), k}}}, For{k, count / 2, sift(count / 2 - 1 - k, count)}};
    Block enter{Store{slot(0), k + count}}, leave = exchange(0, count - 1 - k);
    append(enter, sift(0, count));
    append(leave, sift(0, count - 1 - k));
    steps.emplace_back(For{k, data_->shape[1] - count, {If{precedes(k + count, load(slot(0))), enter}}});
    steps.emplace_back(For{k, count - 1, leave});
    return {For{row_, data_->shape[0], count > 1 ? with_scalars({parent_, child_, held_}, steps) : steps}};
  }

 private:
  Ref slot(const Expr& at) const { return {out_, {row_, at}}; }

  Expr precedes(const Expr& a, const Expr& b) const {
    const auto value = [&](const Expr& at) { return cast(working_type(data_->dtype), load({data_, {row_, at}})); };
    const Expr high = value(op_.smallest ? b : a), low = value(op_.smallest ? a : b);
    const Expr yes = integer(DType::boolean, 1), no = integer(DType::boolean, 0);
    if (!is_float(data_->dtype)) return select(less(a, b), less_equal(low, high), less(low, high));
    return select(less(a, b), select(less_equal(high, high), less_equal(low, high), yes),
                  select(less_equal(high, low), no, less_equal(low, low)));
  }

  Block exchange(const Expr& a, const Expr& b) const {
    return {Store{held_, load(slot(a))}, Store{slot(a), load(slot(b))}, Store{slot(b), load(held_)}};
  }

  /// Moves an entry down to its place in a heap of this size.
  Block sift(const Expr& from, const Expr& size) const {
    if (op_.count == 1) return {};
    const Expr parent = load(parent_), child = load(child_);
    Block descend = exchange(parent, child);
    descend.emplace_back(Store{parent_, child});
    const Block level{
        If{less(child + 1, size), {If{precedes(load(slot(child)), load(slot(child + 1))), {Store{child_, child + 1}}}}},
        If{precedes(load(slot(parent)), load(slot(child))), descend, {Store{parent_, size}}}};
    const int64_t levels = std::bit_width(static_cast<uint64_t>(op_.count)) - 1;
    return {Store{parent_, from},
            For{{"level"}, levels, {Store{child_, parent * 2 + 1}, If{less(child, size), level}}}};
  }

  const graph::TopK& op_;
  Buffer data_, out_;
  Var row_{"i0"};
  Ref parent_ = scalar("parent", DType::int32), child_ = scalar("child", DType::int32),
      held_ = scalar("held", DType::int32);
};

}  // namespace

Block lower_top_k(KernelBuilder& builder, const graph::TopK& op) { return HeapSort{builder, op}.rows(); }

/// A list holds the boxes that may still be chosen, in their own order. Each choice takes one pass to find the best
/// of them, and one to drop those that it hides.
Block lower_suppress(KernelBuilder& builder, const graph::Suppress& op) {
  const Buffer boxes = builder.data(), scores = builder.input(1, "scores"), out = builder.out();
  const Buffer list = make_buffer("list", DType::int32, {scores->shape[2]}, arena_memory);
  const Var batch{"i0"}, kind{"i1"}, choice{"i2"}, k{"k"};
  const Ref size = scalar("size", DType::int32), kept = scalar("kept", DType::int32),
            best = scalar("best", DType::int32), box = scalar("box", DType::int32),
            height = scalar("height", DType::float32), width = scalar("width", DType::float32);
  const auto score = [&](const Ref& of) { return cast(DType::float32, load({scores, {batch, kind, load(of)}})); };
  const auto corner = [&](const Ref& of, int at) { return cast(DType::float32, load({boxes, {batch, load(of), at}})); };
  const auto area = [&](const Ref& of) { return (corner(of, 2) - corner(of, 0)) * (corner(of, 3) - corner(of, 1)); };
  const auto shared = [&](int at) {
    return min(corner(best, at + 2), corner(box, at + 2)) - max(corner(best, at), corner(box, at));
  };
  const Expr common = load(height) * load(width);
  const Expr overlap = select(both(less(0, load(height)), less(0, load(width))),
                              common / (area(best) + area(box) - common), real(DType::float32, 0));
  const Expr is_dropped = select(both(less_equal(load(box), load(best)), less_equal(load(best), load(box))),
                                 integer(DType::boolean, 1), less(real(DType::float32, op.overlap), overlap));
  const Block keep{Store{{list, {load(kept)}}, load(box)}, Store{kept, load(kept) + 1}};
  const Store fetch{box, load({list, {k}})};

  const Block choose{Store{size, load(kept)},
                     Store{kept, 0},
                     Store{best, select(less(0, load(size)), load({list, {0}}), -1)},
                     For{k, load(size), {fetch, If{less(score(best), score(box)), {Store{best, load(box)}}}}},
                     Store{{out, {batch, kind, choice}}, load(best)},
                     For{k,
                         load(size),
                         {fetch, Store{height, shared(0)}, Store{width, shared(1)},
                          If{select(is_dropped, integer(DType::boolean, 0), integer(DType::boolean, 1)), keep}}}};
  const Block row{
      Store{kept, 0},
      For{k, scores->shape[2], {Store{box, k}, If{less_equal(real(DType::float32, op.least_score), score(box)), keep}}},
      For{choice, op.count, choose}};
  return {Alloc{list, with_scalars({size, kept, best, box, height, width},
                                   nest({{batch, kind}}, {out->shape[0], out->shape[1]}, row))}};
}

}  // namespace convmill
