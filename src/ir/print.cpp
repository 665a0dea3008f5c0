#include "ir/print.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/instruction.h"
#include "support/overloaded.h"
#include "support/text.h"

namespace convmill::ir {
namespace {

template <class Items, class Show>
std::string list(const Items& items, const Show& show) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ", ") + show(item);
  return text;
}

std::string element(const Ref& ref, const std::vector<int>& checked) {
  int axis = 0;
  const auto index = [&](const Expr& expr) {
    return to_string(expr) + (std::ranges::count(checked, axis++) > 0 ? "?" : "");
  };
  return fmt::format("{}[{}]", ref.buffer->name, list(ref.indices, index));
}

/// In parentheses if it binds less tightly than `least`.
std::string show(const Expr& expr, int least) {
  const auto typed = [&](const std::string& text, DType plain) {
    return expr.dtype() == plain ? text : fmt::format("{}({})", name_of(expr.dtype()), text);
  };
  const auto show_load = [&](const Load& node) {
    const std::string text = element(node.ref, node.checked);
    return node.fill ? fmt::format(fmt::runtime(least > 0 ? "({} else {})" : "{} else {}"), text, show(*node.fill, 0))
                     : text;
  };
  const auto show_apply = [&](const Apply& node) {
    const OpInfo& info = info_of(node.op);
    if (info.precedence == 0) {
      return fmt::format("{}({})", node.op == Op::cast ? name_of(expr.dtype()) : info.spelling,
                         list(node.args, [](const Expr& arg) { return show(arg, 0); }));
    }
    const std::string text = fmt::format("{} {} {}", show(node.args[0], info.precedence), info.spelling,
                                         show(node.args[1], info.precedence + 1));
    return info.precedence < least ? "(" + text + ")" : text;
  };
  return std::visit(Overloaded{[&](const Integer& node) { return typed(std::to_string(node.value), DType::int32); },
                               [&](const Real& node) { return typed(float_text(node.value), DType::float32); },
                               [](const Var& node) { return node.name; }, show_load, show_apply},
                    expr.node().kind);
}

std::string declaration(const Buffer& buffer) {
  return fmt::format("{}: {}[{}]", buffer->name, name_of(buffer->dtype), fmt::join(buffer->shape, ", "));
}

std::string argument_text(const Argument& argument) {
  const auto* view = std::get_if<View>(&argument);
  if (view == nullptr) return to_string(std::get<Expr>(argument));
  return fmt::format("&{}:({})", to_string(view->first), fmt::join(view->strides, ", "));
}

std::string marks_text(const LoopMarks& marks) {
  return (marks.unrolled ? " unrolled" : "") + (marks.bound_to.empty() ? "" : " on " + marks.bound_to) +
         (marks.stages == 1 ? "" : fmt::format(" stages {}", marks.stages));
}

class Printer : public IndentedText {
 public:
  void block(const Block& block) {
    for (const Stmt& stmt : block) {
      is_last_ = &stmt == &block.back();
      std::visit([&](const auto& node) { print(node); }, stmt.kind);
    }
  }

  void braced(const std::string& head, const Block& body, bool closes = true) {
    braces(head, [&] { block(body); }, closes);
  }

 private:
  void print(const For& loop) {
    braced(fmt::format("for {} < {}{}", loop.var.name, to_string(loop.extent), marks_text(loop.marks)), loop.body);
  }
  void print(const If& branch) {
    braced("if " + to_string(branch.condition), branch.body, branch.otherwise.empty());
    if (!branch.otherwise.empty()) braced("} else", branch.otherwise);
  }
  /// A buffer that lasts to the end of its block needs no braces.
  void print(const Alloc& alloc) {
    const std::string head = fmt::format("alloc {} in {}", declaration(alloc.buffer), alloc.buffer->memory.name);
    if (is_last_) {
      line(head);
      block(alloc.body);
    } else {
      braced(head, alloc.body);
    }
  }
  void print(const Store& store) { line(fmt::format("{} = {}", to_string(store.target), to_string(store.value))); }
  void print(const Reduce& step) {
    line(fmt::format("{} {}= {}", to_string(step.target), info_of(step.op).spelling, to_string(step.value)));
  }
  void print(const Call& call) {
    line(fmt::format("{}({})", call.instruction->name, list(call.arguments, argument_text)));
  }

  bool is_last_ = false;
};

}  // namespace

std::string float_text(double value) {
  const std::string text = fmt::format("{}", static_cast<float>(value));
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

std::string to_string(const Expr& expr) { return show(expr, 0); }

std::string to_string(const Ref& ref) { return element(ref, {}); }

std::string to_string(const Block& block) {
  Printer printer;
  printer.block(block);
  return printer.text;
}

std::string to_string(const Kernel& kernel) {
  Printer printer;
  printer.braced(fmt::format("kernel {}({})", kernel.name, list(kernel.parameters, declaration)), kernel.body);
  return printer.text;
}

}  // namespace convmill::ir
