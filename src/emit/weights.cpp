#include "emit/weights.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <ostream>

#include "emit/c_kernel.h"

namespace convmill {
namespace {

constexpr int64_t most_bytes_as_arrays = 1'000'000;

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

Weights::Weights(const Program& program)
    : program_{program}, as_strings_{program.weight_bytes() >= most_bytes_as_arrays} {
  for (size_t step = 0; step < program.steps.size(); ++step)
    for (const ir::Buffer& parameter : program.steps[step].kernel.parameters)
      if (parameter->data) arrays_.emplace_back(symbol(step, *parameter), *parameter->data);
}

std::string Weights::symbol(size_t step, const ir::BufferInfo& parameter) const {
  return fmt::format("{}_{}_{}", program_.name, parameter.name, step);
}

std::string Weights::declarator(const std::string& symbol, const Array& data) const {
  if (as_strings_) return fmt::format("const union {0}_data {0}", symbol);
  return fmt::format("const {} {}[{}]", c_type(data.dtype()), symbol, data.size());
}

std::string Weights::pointer(size_t step, const ir::BufferInfo& parameter) const {
  return symbol(step, parameter) + (as_strings_ ? ".values" : "");
}

std::string Weights::declarations() const {
  std::string text;
  for (const auto& [symbol, data] : arrays_) {
    if (as_strings_) {
      text += fmt::format("union {}_data {{ unsigned char bytes[{}]; {} values[{}]; }};\n", symbol,
                          data.bytes().size() + 1, c_type(data.dtype()), data.size());
    }
    text += fmt::format("extern {};\n", declarator(symbol, data));
  }
  return text;
}

void Weights::write(std::ostream& out) const {
  out << "/* The constants of " << program_.name << ", written by convmill. */\n#include <stdint.h>\n";
  if (as_strings_) {
    out << "\n#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__\n"
           "#error \"These weights are little-endian.\"\n#endif\n"
           "#ifdef __GNUC__\n#pragma GCC diagnostic ignored \"-Woverlength-strings\"\n#endif\n";
  } else if (!std::ranges::all_of(arrays_, [](const auto& array) { return is_finite(array.second); })) {
    out << "#include <math.h>\n";
  }
  Prelude unused;
  const auto prefixed = [&](const std::string& text) { return with_prefix(text, program_.name); };
  out << prefixed(program_.dialect.constants_prologue) << '\n' << declarations();
  for (const auto& [symbol, data] : arrays_) {
    out << '\n' << prefixed(program_.dialect.constant_attributes) << declarator(symbol, data) << " = {\n";
    if (as_strings_)
      write_string(out, data.bytes());
    else
      write_numbers(out, data, unused);
    out << "};\n";
  }
  out << prefixed(program_.dialect.constants_epilogue);
}

}  // namespace convmill
