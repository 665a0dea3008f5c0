#include "ir/interpret.h"

#include <algorithm>
#include <bit>
#include <deque>
#include <functional>

#include "ir/arithmetic.h"
#include "ir/instruction.h"
#include "ir/linear.h"
#include "ir/print.h"
#include "support/overloaded.h"

namespace convmill::ir {
namespace {

// Weights are packed by the interpreter, tens of millions at a time, so it turns the IR into closures once, with
// names resolved, and then runs those.
using Action = std::function<void()>;
template <class Number>
using Value = std::function<Number()>;

template <class Number>
Number read(const Array& array, int64_t at) {
  if constexpr (std::is_integral_v<Number>)
    return array.integer(at);
  else
    return array.real(at);
}

void write(Array& array, int64_t at, int64_t value) { array.set_integer(at, value); }
void write(Array& array, int64_t at, double value) { array.set_real(at, value); }
int64_t fit(DType dtype, int64_t value) { return wrap_to(dtype, value); }
double fit(DType dtype, double value) { return round_to(dtype, value); }

/// An index along one axis: multiples of loop variables, and whatever else it holds.
struct Index {
  int64_t extent;
  bool checked;
  int64_t constant = 0;
  std::vector<std::pair<const int64_t*, int64_t>> variables;
  Value<int64_t> rest;

  int64_t operator()() const {
    int64_t sum = rest ? constant + rest() : constant;
    for (const auto& [variable, factor] : variables) sum += *variable * factor;
    return sum;
  }
};

struct Element {
  Ref ref;
  Array array;
  std::vector<Index> indices;

  /// The flat offset, or -1 if a checked index lies outside.
  int64_t offset() const {
    int64_t flat = 0;
    for (const Index& index : indices) {
      const int64_t at = index();
      if (at < 0 || at >= index.extent) return outside(index, at);
      flat = flat * index.extent + at;
    }
    return flat;
  }

  int64_t outside(const Index& culprit, int64_t at) const {
    const auto excuses = [](const Index& index) { return index.checked && (index() < 0 || index() >= index.extent); };
    if (std::ranges::any_of(indices, excuses)) return -1;
    throw InternalError{"{}: index {} is outside an axis of extent {}", to_string(ref), at, culprit.extent};
  }
};

class Translator {
 public:
  explicit Translator(std::map<std::string, Array> arrays) : arrays_{std::move(arrays)} {}

  Action translate(const Block& block) {
    std::vector<Action> actions;
    for (const Stmt& stmt : block)
      actions.push_back(std::visit([&](const auto& node) { return this->translate(node); }, stmt.kind));
    if (actions.size() == 1) return std::move(actions.front());
    return [actions = std::move(actions)] {
      for (const Action& action : actions) action();
    };
  }

 private:
  Action translate(const For& loop) {
    Value<int64_t> extent = value<int64_t>(loop.extent);
    int64_t* counter = &counters_.emplace_back();
    int64_t* shadowed = std::exchange(variables_[loop.var.name], counter);
    Action body = translate(loop.body);
    variables_[loop.var.name] = shadowed;
    return [counter, extent = std::move(extent), body = std::move(body)] {
      const int64_t end = extent();
      for (*counter = 0; *counter < end; ++*counter) body();
    };
  }

  Action translate(const If& branch) {
    return [condition = value<int64_t>(branch.condition), body = translate(branch.body),
            otherwise = translate(branch.otherwise)] { (condition() != 0 ? body : otherwise)(); };
  }

  Action translate(const Alloc& alloc) {
    const std::map<std::string, Array> outer = arrays_;
    Array array{alloc.buffer->dtype, alloc.buffer->shape};
    arrays_.insert_or_assign(alloc.buffer->name, array);
    Action body = translate(alloc.body);
    arrays_ = outer;
    return [array, body = std::move(body)]() mutable {
      std::ranges::fill(array.elements<uint8_t>(), is_float(array.dtype()) ? 0xff : 0x5a);
      body();
    };
  }

  Action translate(const Store& store) {
    return is_float(store.value.dtype()) ? assignment<double>(store) : assignment<int64_t>(store);
  }

  Action translate(const Reduce& step) {
    return translate(Store{step.target, apply(step.op, {load(step.target), step.value})});
  }

  Action translate(const Call& call) { return translate(meaning_of(call, {})); }

  template <class Number>
  Action assignment(const Store& store) {
    return [target = element(store.target, {}), source = value<Number>(store.value)]() mutable {
      write(target.array, target.offset(), source());
    };
  }

  const int64_t* variable(const Var& var) {
    if (variables_[var.name] == nullptr) throw InternalError{"the variable {} is not in scope", var.name};
    return variables_[var.name];
  }

  Array array_of(const BufferInfo& buffer) const {
    if (buffer.data) return *buffer.data;
    const auto found = arrays_.find(buffer.name);
    if (found == arrays_.end() || found->second.dtype() != buffer.dtype ||
        found->second.size() != element_count(buffer.shape))
      throw InternalError{"no array of the right type and size for {}", buffer.name};
    return found->second;
  }

  Element element(const Ref& ref, const std::vector<int>& checked) {
    Element result{ref, array_of(*ref.buffer)};
    for (int axis = 0; axis < std::ssize(ref.indices); ++axis) {
      Linear sum = Linear::of(ref.indices[axis]);
      Index index{ref.buffer->shape[axis], std::ranges::count(checked, axis) > 0, std::exchange(sum.constant, 0)};
      for (const auto& [atom, factor] :
           sum.take([](const Linear::Term& term) { return term.atom.as<Var>() != nullptr; }).terms)
        index.variables.emplace_back(variable(*atom.as<Var>()), factor);
      if (!sum.terms.empty()) index.rest = value<int64_t>(sum.to_expr({}));
      result.indices.push_back(std::move(index));
    }
    return result;
  }

  /// Most of the work is the arithmetic of indices and sums, which these closures do without a dispatch in each call.
  Value<int64_t> int32_operation(const Apply& node) {
    const auto of = [&](auto combine) -> Value<int64_t> {
      if (const std::optional<int64_t> b = as_integer(node.args[1]))
        return [=, a = value<int64_t>(node.args[0]), b = *b] { return static_cast<int32_t>(combine(a(), b)); };
      return [=, a = value<int64_t>(node.args[0]), b = value<int64_t>(node.args[1])] {
        return static_cast<int32_t>(combine(a(), b()));
      };
    };
    if (node.op == Op::add) return of(std::plus{});
    if (node.op == Op::subtract) return of(std::minus{});
    if (node.op == Op::multiply) return of(std::multiplies{});
    const auto divisor = static_cast<uint64_t>(std::max<int64_t>(as_integer(node.args.back()).value_or(0), 0));
    if (node.op == Op::divide && std::has_single_bit(divisor))
      return of([shift = std::countr_zero(divisor)](int64_t a, int64_t) { return a >> shift; });
    if (node.op == Op::remainder && std::has_single_bit(divisor))
      return of([](int64_t a, int64_t b) { return a & (b - 1); });
    return operation<int64_t, int64_t>(DType::int32, node);
  }

  /// An operation whose operands are computed as `Operands`.
  template <class Number, class Operands>
  Value<Number> operation(DType dtype, const Apply& node) {
    Value<Operands> a = value<Operands>(node.args[0]);
    if (node.op == Op::cast) return [dtype, a = std::move(a)] { return fit(dtype, static_cast<Number>(a())); };
    Value<Operands> b = node.args.size() > 1 ? value<Operands>(node.args[1]) : [] { return Operands{}; };
    return [dtype, op = node.op, a = std::move(a), b = std::move(b)] {
      return fit(dtype, static_cast<Number>(compute(op, a(), b())));
    };
  }

  /// Integers and booleans are computed as int64_t, and floats as double.
  template <class Number>
  Value<Number> value(const Expr& expr) {
    const auto of_load = [&](const Load& node) -> Value<Number> {
      return [source = element(node.ref, node.checked), fill = node.fill ? value<Number>(*node.fill)() : Number{}] {
        const int64_t at = source.offset();
        return at < 0 ? fill : read<Number>(source.array, at);
      };
    };
    const auto of_apply = [&](const Apply& node) -> Value<Number> {
      if (node.op == Op::select) {
        return [condition = value<int64_t>(node.args[0]), a = value<Number>(node.args[1]),
                b = value<Number>(node.args[2])] { return condition() != 0 ? a() : b(); };
      }
      if constexpr (std::is_integral_v<Number>)
        if (expr.dtype() == DType::int32 && node.args[0].dtype() == DType::int32) return int32_operation(node);
      return is_float(node.args[0].dtype()) ? operation<Number, double>(expr.dtype(), node)
                                            : operation<Number, int64_t>(expr.dtype(), node);
    };
    const auto of_var = [&](const Var& var) -> Value<Number> {
      return [counter = variable(var)] { return static_cast<Number>(*counter); };
    };
    const auto of_constant = [](const auto& node) -> Value<Number> {
      return [number = static_cast<Number>(node.value)] { return number; };
    };
    return std::visit(Overloaded{of_load, of_apply, of_var, of_constant}, expr.node().kind);
  }

  std::map<std::string, Array> arrays_;
  std::map<std::string, int64_t*> variables_;
  std::deque<int64_t> counters_;
};

}  // namespace

void interpret(const Block& block, const std::map<std::string, Array>& arrays) {
  Translator translator{arrays};
  translator.translate(block)();
}

}  // namespace convmill::ir
