#include "lower/nibbles.h"

#include <array>
#include <optional>

namespace convmill {
namespace {

using namespace ir;

int64_t low_bits(int64_t value, int64_t bits) { return value & ((int64_t{1} << bits) - 1); }

int64_t word_of_row(const NibbleTable& form, int64_t index, const std::function<int64_t(int64_t)>& element) {
  const int64_t bits = 8 * size_of(form.dtype), first = index * 32 / bits;
  int64_t word = 0;
  for (int64_t k = 0; k < 32 / bits && first + k < form.length; ++k)
    word |= low_bits(element(first + k), bits) << k * bits;
  return word;
}

/// The word less the bias, if nothing but nibbles is left.
std::optional<int64_t> nibbles_of(const NibbleTable& form, int64_t word) {
  int64_t rest = 0;
  for (int at = 0; at < 32; at += form.lane_bits) rest |= low_bits((word >> at) - form.bias, form.lane_bits) << at;
  return (rest & ~form.mask()) == 0 ? std::optional{rest} : std::nullopt;
}

/// For each word of a row, whether it has only weights in every row.
std::vector<bool> words_of_weights(const NibbleTable& form, const Array& table) {
  const int64_t bytes = form.length * size_of(form.dtype);
  std::vector<bool> fits(ceil_div(bytes, 4));
  for (int64_t index = 0; index < bytes / 4; ++index) {
    fits[index] = true;
    for (int64_t row = 0; row < table.size() && fits[index]; row += form.length) {
      const int64_t word = word_of_row(form, index, [&](int64_t at) { return table.integer(row + at); });
      fits[index] = nibbles_of(form, word).has_value();
    }
  }
  return fits;
}

/// The same form, around the longest run of words that fit in every one of its tiles.
NibbleTable with_longest_run(NibbleTable form, const std::vector<bool>& fits) {
  const int64_t words = std::ssize(fits) / form.tiles;
  for (int64_t index = 0, start = 0; index < words; ++index) {
    for (int64_t tile = 0; tile < form.tiles && start <= index; ++tile)
      if (!fits[tile * words + index]) start = index + 1;
    if (const int64_t count = (index + 1 - start) / form.width * form.width; count > form.count) {
      form.before = start;
      form.count = count;
    }
  }
  form.after = words - form.before - form.count;
  return form;
}

}  // namespace

NibbleTable NibbleTable::of(const Array& table, int64_t least_weight, int64_t width) {
  const NibbleTable plain{.dtype = table.dtype(), .length = table.shape().back(), .width = width};
  const int64_t bytes = plain.length * size_of(plain.dtype), words = ceil_div(bytes, 4);
  NibbleTable best = plain;
  best.after = words;
  // Signed bytes, unsigned bytes, halves that hold 256 * b + a, and halves.
  const std::array<std::array<int64_t, 3>, 4> forms{
      {{8, 8, least_weight}, {8, 8, least_weight + 128}, {8, 16, 257 * least_weight}, {16, 16, least_weight}}};
  for (const auto& [field_bits, lane_bits, bias] : forms) {
    NibbleTable form = plain;
    form.field_bits = static_cast<int>(field_bits);
    form.lane_bits = static_cast<int>(lane_bits);
    form.bias = low_bits(bias, lane_bits);
    const std::vector<bool> fits = words_of_weights(form, table);
    for (; form.tiles <= (bytes % 4 == 0 ? words : 1); ++form.tiles) {
      if (words % form.tiles != 0) continue;
      const NibbleTable tried = with_longest_run(form, fits);
      if (tried.tiles * tried.stored_words() < best.tiles * best.stored_words()) best = tried;
    }
  }
  return best;
}

std::vector<int64_t> NibbleTable::packed(const std::function<int64_t(int64_t)>& element) const {
  const int64_t words = before + count + after;
  std::vector<int64_t> stored(tiles * stored_words());
  for (int64_t index = 0; index < tiles * words; ++index) {
    const int64_t word = word_of_row(*this, index, element), first = index / words * stored_words();
    const int64_t own = index % words, k = own - before;
    if (k >= 0 && k < count)
      stored[first + before + k / (width * expansion()) * width + k % width] |= nibbles_of(*this, word).value()
                                                                                << 4 * (k / width % expansion());
    else
      stored[first + (k < 0 ? own : own - words + stored_words())] = word;
  }
  return stored;
}

Expr NibbleTable::unpacked(const Expr& index, const std::function<Expr(const Expr&)>& stored) const {
  const auto down = [](const Expr& value, const Expr& bits) { return apply(Op::shift_right, {value, bits}); };
  const int64_t words = before + count + after, size = size_of(dtype);
  const Expr word = index / (4 / size), first = word / words * stored_words(), own = word % words;
  const Expr place = index % (4 / size) * (8 * size), k = own - before;
  const Expr plain = down(stored(first + select(less(k, 0), own, own - words + stored_words())), place);
  if (count == 0) return cast(dtype, plain);

  const Expr nibbles = stored(first + before + k / (width * expansion()) * width + k % width);
  const auto lane = [&](const Expr& at) {
    const auto nibble = [&](int further) { return down(nibbles, k / width % expansion() * 4 + at + further) % 16; };
    return ((lane_bits > field_bits ? nibble(0) + nibble(8) * 256 : nibble(0)) + bias) % (1 << lane_bits);
  };
  Expr weights = down(lane(place / lane_bits * lane_bits), place % lane_bits);
  for (int at = lane_bits; at < 8 * size; at += lane_bits) weights = weights + lane(place + at) * (1 << at);
  return cast(dtype, select(both(less_equal(0, k), less(k, count)), weights, plain));
}

}  // namespace convmill
