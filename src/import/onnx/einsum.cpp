#include "import/onnx/einsum.h"

#include <algorithm>
#include <cctype>

#include "import/common/composites.h"
#include "import/common/movement.h"
#include "import/common/refusal.h"
#include "import/common/shapes.h"
#include "import/common/windows.h"

namespace convmill::importer::onnx {
namespace {

/// A tensor with a letter for each axis. The axes of an ellipsis have digits.
struct Labelled {
  ValueId value = 0;
  std::string letters;
};

bool has_letter(std::string_view letters, char letter) { return letters.find(letter) != std::string_view::npos; }

/// Those of the letters that are among `others`, or those that are not.
std::string letters_among(std::string letters, std::string_view others, bool are_among = true) {
  std::erase_if(letters, [&](char letter) { return has_letter(others, letter) != are_among; });
  return letters;
}

/// The term with digits for an ellipsis of so many axes.
std::string spelt_out(std::string term, int64_t axes) {
  constexpr std::string_view digits = "76543210";
  const size_t at = term.find("...");
  if (at != std::string::npos) term.erase(at, 3);
  if (!std::ranges::all_of(term, [](unsigned char c) { return std::isalpha(c) != 0; }))
    throw refusal("cannot read the term {}", quote(term));
  return at == std::string::npos || axes < 0 ? term : term.insert(at, digits.substr(digits.size() - axes));
}

class Contraction {
 public:
  explicit Contraction(Node& node) : node_{node} {}

  /// Drops the axes of extent 1, which broadcast, and takes the diagonal where a letter repeats.
  Labelled operand(ValueId value, const std::string& letters) {
    const Shape shape = node_.shape(value);
    if (letters.size() != shape.size())
      throw refusal("the term {} does not fit the shape {}", quote(letters), to_string(shape));
    std::string own;
    for (size_t k = 0; k < shape.size(); ++k) {
      int64_t& extent = extents_.try_emplace(letters[k], 1).first->second;
      if (shape[k] == 1) continue;
      if (extent != 1 && extent != shape[k])
        throw refusal("the axis {} has the extents {} and {}", letters[k], extent, shape[k]);
      extent = shape[k];
      own += letters[k];
    }
    for (size_t k = 0; k < own.size();) {
      const size_t twin = own.find(own[k], k + 1);
      if (twin == std::string::npos) {
        ++k;
        continue;
      }
      const int64_t extent = extents_.at(own[k]);
      value = move_axis(node_, node_.reshape(value, shape_for(own)), static_cast<int>(twin), static_cast<int>(k));
      Shape square = shape_for(own.erase(twin, 1));
      square[k] *= extent;
      value = take(node_, node_.reshape(value, square),
                   {{static_cast<int>(k), slice_of(node_, square[k], 0, square[k], extent + 1)}});
    }
    return {node_.reshape(value, shape_for(own)), own};
  }

  /// Sums over the axes that are not `needed`.
  Labelled summed(const Labelled& tensor, std::string_view needed) {
    std::vector<int64_t> axes;
    for (int64_t k = 0; k < std::ssize(tensor.letters); ++k)
      if (!has_letter(needed, tensor.letters[k])) axes.push_back(k);
    return {reduce(node_, graph::Reduction::Kind::sum, tensor.value, axes, false),
            letters_among(tensor.letters, needed)};
  }

  Labelled product(Labelled a, Labelled b, const std::string& needed) {
    a = summed(a, needed + b.letters);
    b = summed(b, needed + a.letters);
    const std::string shared = letters_among(a.letters, b.letters), batch = letters_among(shared, needed),
                      inner = letters_among(shared, needed, false);
    const std::string rows = letters_among(a.letters, shared, false), columns = letters_among(b.letters, shared, false);
    const auto matrices = [&](const Labelled& tensor, const std::string& down, const std::string& across) {
      Shape shape{element_count(shape_for(down)), element_count(shape_for(across))};
      if (!batch.empty()) shape.insert(shape.begin(), element_count(shape_for(batch)));
      return node_.reshape(node_.transpose(tensor.value, axes_between(tensor.letters, batch + down + across)), shape);
    };
    const ValueId left = matrices(a, rows, inner), right = matrices(b, inner, columns);
    const ValueId result =
        inner.empty() ? binary(node_, graph::Binary::Kind::multiply, left, right) : matrix_product(node_, left, right);
    return {node_.reshape(result, shape_for(batch + rows + columns)), batch + rows + columns};
  }

  Shape shape_for(std::string_view letters) const {
    Shape shape;
    for (const char letter : letters) {
      if (!extents_.contains(letter)) throw refusal("the result's axis {} is in no operand", letter);
      shape.push_back(extents_.at(letter));
    }
    return shape;
  }

 private:
  Node& node_;
  std::map<char, int64_t> extents_;
};

}  // namespace

/// Operands are multiplied from left to right, each pair as one matrix product.
ValueId einsum(Node& node) {
  constexpr size_t most_operands = 32;
  std::string equation = node.attributes.text("equation");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::string terms = equation.substr(0, arrow) + ',';
  if (std::ranges::count(terms, ',') != std::ssize(node.inputs) || node.inputs.size() > most_operands)
    throw refusal("the equation {} does not fit {} inputs", quote(equation), node.inputs.size());
  Contraction contraction{node};
  std::vector<Labelled> operands;
  std::map<char, int> counts;
  for (size_t start = 0, end = 0; start < terms.size(); start = end + 1) {
    end = terms.find(',', start);
    const ValueId value = node.input(operands.size());
    const std::string term = terms.substr(start, end - start),
                      letters = spelt_out(term, node.rank(value) - std::ssize(spelt_out(term, 0)));
    for (const char letter : letters) ++counts[letter];
    operands.push_back(contraction.operand(value, letters));
  }
  std::string result = "...";
  for (const auto& [letter, count] : counts)
    if (count == 1 && letter > '9') result += letter;
  result = spelt_out(arrow == std::string::npos ? result : equation.substr(arrow + 2),
                     std::distance(counts.begin(), counts.upper_bound('9')));
  Labelled whole = operands[0];
  for (size_t k = 1; k < operands.size(); ++k) {
    std::string needed = result;
    for (size_t later = k + 1; later < operands.size(); ++later) needed += operands[later].letters;
    whole = contraction.product(whole, operands[k], needed);
  }
  whole = contraction.summed(whole, result);
  return node.reshape(node.transpose(whole.value, axes_between(whole.letters, letters_among(result, whole.letters))),
                      contraction.shape_for(result));
}

}  // namespace convmill::importer::onnx
