#include "emit/c_kernel.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <set>
#include <sstream>

#include "ir/instruction.h"
#include "ir/print.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "support/error.h"
#include "support/text.h"

namespace convmill {
namespace {

using namespace ir;

/// Each register is a variable of its own, since C compilers keep those in registers more reliably than arrays.
std::string register_name(const Ref& ref, int64_t further = 0) {
  const Linear offset = flat_offset(ref, {});
  if (!offset.terms.empty()) throw InternalError{"{} is a register, but its loops are not unrolled", to_string(ref)};
  return fmt::format("{}{}", ref.buffer->name, (offset.constant + further) / ref.buffer->shape.back());
}

class KernelPrinter : public IndentedText {
 public:
  KernelPrinter(int64_t alignment, Prelude& prelude, Scope scope = {})
      : alignment_{alignment}, prelude_{prelude}, scope_{std::move(scope)} {}

  void braced(const std::string& head, const Block& body, bool closes = true) {
    braces(head, [&] { block(body); }, closes);
  }

 private:
  std::string value(const Expr& expr) { return c_expr(expr, scope_, prelude_); }
  std::string element(const Ref& ref) { return c_element(ref, scope_, prelude_); }

  void block(const Block& body) {
    for (const Stmt& stmt : body) {
      if (stmt.as<Alloc>() != nullptr && &stmt != &body.back())
        braced("", {stmt});
      else if (const auto* loop = stmt.as<For>(); loop != nullptr && !loop->marks.bound_to.empty() && !prelude_.is_cuda)
        print_shared(*loop, body);
      else
        std::visit([&](const auto& node) { print(node); }, stmt.kind);
    }
  }

  /// The pieces that `partition` made of a loop are shared out as the one range that they were.
  void print_shared(const For& loop, const Block& siblings) {
    if (loop.marks.bound_to != cpu_threads)
      throw InternalError{"plain C has no workers called {}", loop.marks.bound_to};
    Expr before = 0, all = 0;
    for (const Stmt& sibling : siblings) {
      const auto* piece = sibling.as<For>();
      if (piece == &loop) before = all;
      if (piece != nullptr && piece->var == loop.var) all = all + piece->extent;
    }
    const std::string total = value(simplify(all)), skipped = value(simplify(before)), extent = value(loop.extent);
    const auto edge = [&](std::string_view part) {
      return fmt::format("@within({} * ({}) / parts - {}, {})", part, total, skipped, extent);
    };
    prelude_.add(
        "static inline ptrdiff_t @within(ptrdiff_t a, ptrdiff_t most) {\n  return a < 0 ? 0 : a < most ? a : most;\n}");
    print_loop(loop, edge("part"), edge("(part + 1)"));
  }

  void print(const For& loop) { print_loop(loop, "0", value(loop.extent)); }

  void print_loop(const For& loop, const std::string& first, const std::string& end) {
    const std::string& workers = loop.marks.bound_to;
    const std::string head =
        prelude_.is_cuda && !workers.empty()
            ? fmt::format("for (int {0} = {1}; (unsigned){0} < {2}; {0} += {1}_step)", loop.var.name, workers, end)
            : fmt::format("for ({3} {0} = {1}; {0} < {2}; ++{0})", loop.var.name, first, end,
                          prelude_.is_cuda ? "int" : "ptrdiff_t");
    const Scope outer = std::exchange(scope_, scope_.inside(loop));
    braced(head, loop.body);
    scope_ = outer;
  }

  void print(const If& branch) {
    braced(fmt::format("if ({})", value(branch.condition)), branch.body, branch.otherwise.empty());
    if (!branch.otherwise.empty()) braced("} else", branch.otherwise);
  }

  void print(const Alloc& alloc) {
    const BufferInfo& buffer = *alloc.buffer;
    const int64_t outer_offset = scratch_offset_;
    if (buffer.memory.is_register()) {
      std::set<std::string> names, read;
      for (const Access& access : accesses(alloc.body)) {
        if (access.ref.buffer->name != buffer.name) continue;
        names.insert(register_name(access.ref));
        if (!access.writes) read.insert(register_name(access.ref));
      }
      line(fmt::format("{} {};", is_float(buffer.dtype) ? buffer.memory.float_register : buffer.memory.integer_register,
                       fmt::join(names, ", ")));
      for (const std::string& name : names)
        if (!read.contains(name)) line(fmt::format("(void){};", name));  // as where a tile overhangs the image
    } else if (buffer.memory == arena_memory) {
      line(fmt::format("{0} *const {1} = ({0} *)(void *)(scratch + {2});", c_type(buffer.dtype), buffer.name,
                       scratch_offset_));
      scratch_offset_ += round_up(buffer.bytes(), alignment_);
    } else {
      const std::string extent = buffer.shape.empty() ? "" : fmt::format("[{}]", element_count(buffer.shape));
      line(fmt::format("{} {}{};", c_type(buffer.dtype), buffer.name, extent));
    }
    block(alloc.body);
    scratch_offset_ = outer_offset;
  }

  /// Either side may define helpers, whose order must not be left to the compiler of this code.
  void assign(const Ref& target, std::string_view sign, const Expr& assigned) {
    const std::string left = element(target);
    line(fmt::format("{} {} {};", left, sign, value(assigned)));
  }

  void print(const Store& store) { assign(store.target, "=", store.value); }

  void print(const Reduce& step) {
    if (step.op == Op::add)
      assign(step.target, "+=", step.value);
    else
      print(Store{step.target, apply(step.op, {load(step.target), step.value})});
  }

  void print(const Call& call) {
    for (const std::string& helper : call.instruction->helpers) prelude_.add(helper);
    std::string result;
    std::string_view rest = call.instruction->text;
    for (size_t mark = 0; (mark = rest.find('$')) != std::string_view::npos;) {
      size_t end = std::min(rest.find_first_not_of("abcdefghijklmnopqrstuvwxyz_.0123456789", mark + 1), rest.size());
      if (end + 1 < rest.size() && rest[end] == ':' && std::isdigit(rest[end + 1]) != 0) end += 2;
      result += std::string{rest.substr(0, mark)} + placeholder(call, rest.substr(mark + 1, end - mark - 1));
      rest.remove_prefix(end);
    }
    result += rest;
    std::istringstream lines{result};
    const auto write = [&] {
      for (std::string each; std::getline(lines, each);) line(each);
    };
    if (result.find('\n') == std::string::npos)
      line(result);
    else
      braces("", write);
  }

  /// The text for `$name`, `$name.axis` or `$name:row`.
  std::string placeholder(const Call& call, std::string_view word) {
    const std::vector<Operand>& operands = call.instruction->operands;
    const std::string_view name = word.substr(0, word.find_first_of(".:"));
    const auto operand =
        std::ranges::find(operands, name, [](const Operand& each) -> std::string_view { return each.buffer->name; });
    const Argument& argument = call.arguments.at(operand - operands.begin());
    const auto* view = std::get_if<View>(&argument);
    if (view == nullptr) return value(std::get<Expr>(argument));
    if (word.find(':') != std::string_view::npos)
      return register_name(view->first, view->strides[0] * (word.back() - '0'));
    if (name != word) return std::to_string(view->strides.at(word.back() - '0'));
    return view->first.buffer->memory.is_register() ? register_name(view->first) : "&" + element(view->first);
  }

  int64_t alignment_;
  Prelude& prelude_;
  Scope scope_;
  int64_t scratch_offset_ = 0;
};

}  // namespace

bool is_threaded(const Kernel& kernel) {
  bool found = false;
  visit_stmts(kernel.body, [&](const Stmt& stmt) {
    found |= stmt.as<For>() != nullptr && stmt.as<For>()->marks.bound_to == cpu_threads;
  });
  return found;
}

int64_t scratch_bytes(const Block& block, int64_t alignment) {
  int64_t most = 0;
  for (const Stmt& stmt : block) {
    const auto* alloc = stmt.as<Alloc>();
    const int64_t own =
        alloc != nullptr && alloc->buffer->memory == arena_memory ? round_up(alloc->buffer->bytes(), alignment) : 0;
    for (const Block* inner : blocks_of(stmt)) most = std::max(most, own + scratch_bytes(*inner, alignment));
  }
  return most;
}

std::string c_kernel(const Kernel& kernel, int64_t alignment, Prelude& prelude) {
  const Block body = expand_unrolled(kernel.body);
  const std::set<std::string> written = written_buffers(kernel.body);
  std::set<std::string> used;
  for (const Access& access : accesses(body)) used.insert(access.ref.buffer->name);

  std::vector<std::string> parameters;
  std::string unused;
  for (const Buffer& buffer : kernel.parameters) {
    parameters.push_back(fmt::format("{}{} *@RESTRICT {}", written.contains(buffer->name) ? "" : "const ",
                                     c_type(buffer->dtype), buffer->name));
    if (!used.contains(buffer->name)) unused += fmt::format("  (void){};\n", buffer->name);
  }
  if (scratch_bytes(kernel.body, alignment) > 0) {
    parameters.emplace_back("unsigned char *@RESTRICT scratch");
    if (scratch_bytes(body, alignment) == 0) unused += "  (void)scratch;\n";
  }
  if (is_threaded(kernel)) parameters.emplace_back("ptrdiff_t part, ptrdiff_t parts");
  KernelPrinter printer{alignment, prelude};
  printer.braced(fmt::format("({})", fmt::join(parameters, ", ")), body);
  return printer.text.insert(printer.text.find('\n') + 1, unused);
}

std::string c_block(const Block& block, Prelude& prelude) {
  KernelPrinter printer{1, prelude};
  printer.braced("", block);
  std::string text;
  std::istringstream lines{printer.text};
  for (std::string line; std::getline(lines, line);) text += "  " + line + '\n';
  return text;
}

std::string cuda_body(const Launch& launch, Prelude& prelude) {
  KernelPrinter printer{Launch::shared_alignment, prelude, launch.scope};
  printer.braced("", expand_unrolled(launch.kernel.body, launch.scope));
  return printer.text;
}

std::string with_prefix(std::string_view text, const std::string& name) {
  std::string result;
  for (size_t mark = 0; (mark = text.find('@')) != std::string_view::npos; text.remove_prefix(mark + 1)) {
    const bool is_macro = mark + 1 < text.size() && std::isupper(static_cast<unsigned char>(text[mark + 1])) != 0;
    result += std::string{text.substr(0, mark)} + (is_macro ? upper_case(name) : name) + "_";
  }
  return result + std::string{text};
}

}  // namespace convmill
