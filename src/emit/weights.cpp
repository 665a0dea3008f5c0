#include "emit/weights.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <ostream>

#include "emit/c_kernel.h"

namespace convmill {
namespace {

constexpr int64_t most_bytes_as_arrays = 1'000'000;
/// A cache line, and the widest vector.
constexpr int64_t binary_alignment = 64;

/// The assembler looks for a file from the folder that it runs in, as the compiler did for `__FILE__`.
constexpr std::string_view including_text = R"c({banner}
/* The assembler includes them from the binary file beside this one. If it cannot find that, as under
   -ffile-prefix-map, define this macro as the file's path. */
#ifndef @WEIGHTS_FILE
#define @WEIGHTS_FILE __FILE__ ".bin"
#endif

#if defined(__APPLE__)
#define @SECTION ".const"
#elif defined(_WIN32)
#define @SECTION ".section .rdata, \"dr\""
#else
#define @SECTION ".section .rodata"
#endif
#define @QUOTED(word) #word
#define @LABEL(prefix) @QUOTED(prefix) "@weights"

__asm__(@SECTION "\n"
        ".balign {alignment}\n"
        ".globl " @LABEL(__USER_LABEL_PREFIX__) "\n"
        @LABEL(__USER_LABEL_PREFIX__) ":\n"
        ".incbin \"" @WEIGHTS_FILE "\", 0, {bytes}\n"
#ifdef __ELF__
        ".type @weights, %object\n"
        ".size @weights, {bytes}\n"
#endif
        ".text");

#undef @LABEL
#undef @QUOTED
#undef @SECTION
#undef @WEIGHTS_FILE
)c";

void write_string(std::ostream& out, std::string_view bytes) {
  constexpr size_t bytes_per_line = 1000;
  std::string line;
  for (size_t first = 0; first < bytes.size(); first += bytes_per_line) {
    line = '"';
    for (const char c : bytes.substr(first, bytes_per_line)) {
      const auto byte = static_cast<unsigned char>(c);
      if (byte >= ' ' && byte <= '~' && c != '"' && c != '\\' && c != '?') {
        line += c;
        continue;
      }
      line += '\\';
      for (const int shift : {6, 3, 0}) line += static_cast<char>('0' + (byte >> shift & 7));
    }
    out << line << "\"\n";
  }
}

bool is_finite(const Array& data) {
  for (int64_t at = 0, size = is_float(data.dtype()) ? data.size() : 0; at < size; ++at)
    if (!std::isfinite(data.real(at))) return false;
  return true;
}

}  // namespace

void write_numbers(std::ostream& out, const Array& data, Prelude& prelude) {
  constexpr size_t line_length = 100;
  std::string line = " ";
  for (int64_t at = 0, size = data.size(); at < size; ++at) {
    const bool is_double = data.dtype() == DType::float64 && std::isfinite(data.real(at));
    line += ' ';
    line += !is_float(data.dtype())      ? c_literal(data.dtype(), data.integer(at))
            : size_of(data.dtype()) == 2 ? fmt::format("{:#x}", data.elements<uint16_t>()[at])
            : is_double                  ? fmt::format("{:a}", data.real(at))
                                         : c_literal(data.real(at), prelude);
    line += ',';
    if (line.size() > line_length || at + 1 == size) out << std::exchange(line, " ") << '\n';
  }
}

Weights::Weights(const Program& program) : program_{program}, form_{program.dialect.large_weights} {
  if (form_ != WeightForm::table && program.weight_bytes() < most_bytes_as_arrays) form_ = WeightForm::arrays;
  binary_bytes_ = std::ssize(banner());
  for (size_t step = 0; step < program.steps.size(); ++step) {
    for (const ir::Buffer& parameter : program.steps[step].kernel.parameters) {
      if (!parameter->data) continue;
      by_symbol_.emplace(symbol(step, *parameter), constants_.size());
      constants_.push_back({symbol(step, *parameter), *parameter->data, round_up(binary_bytes_, binary_alignment)});
      binary_bytes_ = constants_.back().offset + parameter->bytes();
    }
  }
}

std::string Weights::symbol(size_t step, const ir::BufferInfo& parameter) const {
  return fmt::format("{}_{}_{}", program_.name, parameter.name, step);
}

std::string Weights::declarator(const Constant& constant) const {
  if (form_ == WeightForm::strings) return fmt::format("const union {0}_data {0}", constant.symbol);
  return fmt::format("const {} {}[{}]", c_type(constant.data.dtype()), constant.symbol, constant.data.size());
}

std::string Weights::banner() const {
  return fmt::format("/* The constants of {}, written by convmill. */\n", program_.name);
}

std::string Weights::pointer(size_t step, const ir::BufferInfo& parameter) const {
  const size_t index = by_symbol_.at(symbol(step, parameter));
  const Constant& constant = constants_[index];
  const std::string_view type = c_type(constant.data.dtype());
  switch (form_) {
    case WeightForm::arrays: return constant.symbol;
    case WeightForm::strings: return constant.symbol + ".values";
    case WeightForm::binary:
      return fmt::format("(const {} *)(const void *)({}_weights + {})", type, program_.name, constant.offset);
    case WeightForm::table: break;
  }
  return fmt::format("(const {} *){}_weights[{}]", type, program_.name, index);
}

std::string Weights::declarations() const {
  if (form_ == WeightForm::table) return fmt::format("extern const void *const *{}_weights;\n", program_.name);
  if (form_ == WeightForm::binary)
    return fmt::format("#ifdef __cplusplus\nextern \"C\"\n#else\nextern\n#endif\nconst unsigned char {}_weights[{}];\n",
                       program_.name, binary_bytes_);
  std::string text;
  for (const Constant& constant : constants_) {
    const Array& data = constant.data;
    if (form_ == WeightForm::strings) {
      text += fmt::format("union {}_data {{ unsigned char bytes[{}]; {} values[{}]; }};\n", constant.symbol,
                          data.bytes().size() + 1, c_type(data.dtype()), data.size());
    }
    text += fmt::format("extern {};\n", declarator(constant));
  }
  return text;
}

std::vector<OutputFile> Weights::files() const {
  if (form_ == WeightForm::table || constants_.empty()) return {};
  const std::string source = program_.name + "_weights.c";
  if (form_ != WeightForm::binary) return {{source, std::bind_front(&Weights::write_initializers, *this)}};
  const std::string text = fmt::format(including_text, fmt::arg("banner", banner()),
                                       fmt::arg("alignment", binary_alignment), fmt::arg("bytes", binary_bytes_));
  return {{source, with_prefix(text, program_.name)},
          {source + ".bin", std::bind_front(&Weights::write_binary, *this)}};
}

std::vector<Array> Weights::arrays() const {
  std::vector<Array> all;
  std::ranges::transform(constants_, std::back_inserter(all), &Constant::data);
  return all;
}

void Weights::write_initializers(std::ostream& out) const {
  const bool as_strings = form_ == WeightForm::strings;
  out << banner() << "#include <stdint.h>\n";
  if (as_strings) {
    out << "\n#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__\n"
           "#error \"These weights are little-endian.\"\n#endif\n"
           "#ifdef __GNUC__\n#pragma GCC diagnostic ignored \"-Woverlength-strings\"\n#endif\n";
  } else if (!std::ranges::all_of(constants_, is_finite, &Constant::data)) {
    out << "#include <math.h>\n";
  }
  Prelude unused;
  const auto prefixed = [&](const std::string& text) { return with_prefix(text, program_.name); };
  out << prefixed(program_.dialect.constants_prologue) << '\n' << declarations();
  for (const Constant& constant : constants_) {
    out << '\n' << prefixed(program_.dialect.constant_attributes) << declarator(constant) << " = {\n";
    if (as_strings)
      write_string(out, constant.data.bytes());
    else
      write_numbers(out, constant.data, unused);
    out << "};\n";
  }
  out << prefixed(program_.dialect.constants_epilogue);
}

/// It starts with the banner, by which a later compile knows it for ours.
void Weights::write_binary(std::ostream& out) const {
  out << banner();
  int64_t written = std::ssize(banner());
  for (const Constant& constant : constants_) {
    out << std::string(constant.offset - written, '\0') << constant.data.bytes();
    written = constant.offset + std::ssize(constant.data.bytes());
  }
}

}  // namespace convmill
