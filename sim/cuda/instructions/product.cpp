#include "cuda/instructions/product.h"

#include <charconv>

#include "cuda/instructions/lanewise.h"

namespace cudasim {
namespace {

template <class T, class Convert>
void widen_as(const void* bytes, size_t count, float* __restrict to, Convert convert) {
  for (size_t k = 0; k < count; ++k) {
    T value;
    std::memcpy(&value, static_cast<const uint8_t*>(bytes) + k * sizeof value, sizeof value);
    to[k] = convert(value);
  }
}

/// 8 by 8 products of one instruction. Those of 8-bit integers are exact, since 32 of them stay below 2^24.
CUDASIM_ALSO_FOR("avx2")
void multiply_tile(const float* a, const float* b, ptrdiff_t n, ptrdiff_t k, float* tile) {
  using Eight = float __attribute__((vector_size(32)));
  Eight sums[8]{};  // NOLINT(modernize-avoid-c-arrays): a template argument loses the attribute
  for (ptrdiff_t step = 0; step < k; ++step) {
    Eight row;
    std::memcpy(&row, b + step * n, sizeof row);
#pragma GCC unroll 8
    for (ptrdiff_t y = 0; y < 8; ++y) sums[y] += a[y * k + step] * row;
  }
  std::memcpy(tile, &sums, sizeof sums);
}

}  // namespace

ProductShape product_shape(Site& site) {
  const std::string_view digits = site.after("m").value_or("");
  ProductShape shape;
  size_t at = 0;
  for (int* size : {&shape.m, &shape.n, &shape.k})
    if (at < digits.size())
      at = std::from_chars(&digits[at], digits.data() + digits.size(), *size).ptr - digits.data() + 1;
  if (shape.m <= 0 || shape.m % 8 != 0 || shape.n <= 0 || shape.n % 8 != 0)
    fail("the emulator does not know this shape");
  return shape;
}

void widen(Type type, const void* bytes, size_t count, float* to) {
  const auto same = [](auto value) { return static_cast<float>(value); };
  switch (type.kind) {
    case Kind::f16: widen_as<uint16_t>(bytes, count, to, [](uint32_t bits) { return from_half(bits); }); break;
    case Kind::bf16:
      widen_as<uint16_t>(bytes, count, to, [](uint32_t bits) { return std::bit_cast<float>(bits << 16); });
      break;
    case Kind::tf32:
      widen_as<uint32_t>(bytes, count, to, [](uint32_t bits) { return std::bit_cast<float>(bits & ~0x1fffU); });
      break;
    case Kind::integer: widen_as<int8_t>(bytes, count, to, same); break;
    case Kind::natural: widen_as<uint8_t>(bytes, count, to, same); break;
    default: fail("the emulator does not know products of this type");
  }
}

void multiply(ProductShape shape, const float* a, const float* b, uint32_t* sums, Type sum_type, bool saturates) {
  const ptrdiff_t n = shape.n, k = shape.k;
  for (ptrdiff_t top = 0; top < shape.m; top += 8) {
    for (ptrdiff_t left = 0; left < n; left += 8) {
      std::array<std::array<float, 8>, 8> tile;
      multiply_tile(a + top * k, b + left, n, k, tile[0].data());
      for (ptrdiff_t y = 0; y < 8; ++y) {
        uint32_t* to = sums + (top + y) * n + left;
        if (sum_type.is_real())
          for (int x = 0; x < 8; ++x) to[x] = word_of(std::bit_cast<float>(to[x]) + tile[y][x]);
        else if (!saturates)
          for (int x = 0; x < 8; ++x) to[x] += static_cast<int32_t>(tile[y][x]);
        else
          for (int x = 0; x < 8; ++x)
            to[x] = std::clamp<int64_t>(static_cast<int32_t>(to[x]) + static_cast<int64_t>(tile[y][x]), INT32_MIN,
                                        INT32_MAX);
      }
    }
  }
}

Fragment::Fragment(std::vector<Row> rows, Type type, const std::function<int(int, int)>& place)
    : rows_{std::move(rows)}, type_{type} {
  const int packed = 4 / type.bytes;
  places_.reserve(rows_.size() * lanes * packed);
  for (int reg = 0; reg < std::ssize(rows_); ++reg)
    for (int lane = 0; lane < lanes; ++lane)
      for (int part = 0; part < packed; ++part) places_.push_back(place(lane, reg * packed + part));
}

void Fragment::read(Warp& warp, float* matrix) const {
  const size_t count = 4 * lanes / type_.bytes;
  const uint16_t* place = places_.data();
  for (const Row row : rows_) {
    std::array<float, size_t{4} * lanes> values;
    widen(type_, warp.row(row), count, values.data());
    for (size_t k = 0; k < count; ++k) matrix[*place++] = values[k];
  }
}

void Fragment::read_sums(Warp& warp, uint32_t* matrix) const {
  const uint16_t* place = places_.data();
  for (const Row row : rows_) {
    for (const uint32_t word : std::span{warp.row(row), lanes}) {
      matrix[*place++] = type_.bytes == 4 ? word : word_of(from_half(word));
      if (type_.bytes == 2) matrix[*place++] = word_of(from_half(word >> 16));
    }
  }
}

void Fragment::write_sums(Warp& warp, const uint32_t* matrix) const {
  const uint16_t* place = places_.data();
  const auto half = [&] { return static_cast<uint32_t>(bits_of(Kind::f16, std::bit_cast<float>(matrix[*place++]))); };
  for (const Row row : rows_) {
    for (uint32_t& word : std::span{warp.row(row), lanes}) {
      word = type_.bytes == 4 ? matrix[*place++] : half();
      if (type_.bytes == 2) word |= half() << 16;
    }
  }
}

void Fragment::read_bytes(Warp& warp, uint8_t* matrix) const {
  const uint16_t* place = places_.data();
  const ptrdiff_t size = type_.bytes;
  for (const Row row : rows_)
    for (const uint32_t word : std::span{warp.row(row), lanes})
      for (ptrdiff_t byte = 0; byte < 4; ++byte) {
        matrix[*place * size + (byte & (size - 1))] = word >> 8 * byte;
        place += ((byte + 1) & (size - 1)) == 0 ? 1 : 0;
      }
}

void Fragment::write_bytes(Warp& warp, const uint8_t* matrix) const {
  const uint16_t* place = places_.data();
  const auto fill = [&]<class T>(T value) {
    for (const Row row : rows_) {
      for (size_t k = 0; k < size_t{4} * lanes / sizeof value; ++k) {
        std::memcpy(&value, matrix + *place++ * sizeof value, sizeof value);
        std::memcpy(reinterpret_cast<uint8_t*>(warp.row(row)) + k * sizeof value, &value, sizeof value);
      }
    }
  };
  type_.bytes == 4 ? fill(uint32_t{}) : type_.bytes == 2 ? fill(uint16_t{}) : fill(uint8_t{});
}

void SharedMatrix::read(Block& block, const View& view, Stamp stamp, float* to, ptrdiff_t row_step,
                        ptrdiff_t k_step) const {
  stamp.swizzle = std::countr_zero(descriptor.span) - 3;
  const Accessor accessor{*block.cluster, view, stamp, false};
  const Region region = shared_region(block);
  const int depth = 32 / type.bytes, lines = is_mn_major ? depth : rows, length = is_mn_major ? rows : depth;
  if (length * type.bytes % 16 != 0) fail("the emulator does not know an MN-major operand of ", rows, " bytes");
  std::array<uint8_t, size_t{256} * 32> bytes;
  std::array<float, size_t{256} * 32> values;
  uint8_t* end = bytes.data();
  for (int line = 0; line < lines; ++line) {
    for (int byte = 0; byte < length * type.bytes; byte += 16, end += 16) {
      const uint32_t address = is_mn_major ? descriptor.mn_major(byte, line) : descriptor.k_major(line, byte);
      std::memcpy(end, accessor.reach(region, address, 16), 16);
    }
  }
  widen(type, bytes.data(), static_cast<size_t>(rows) * depth, values.data());
  if (is_mn_major) std::swap(row_step, k_step);
  const float sign = is_negated ? -1 : 1;
  for (ptrdiff_t line = 0; line < lines; ++line)
    for (ptrdiff_t k = 0; k < length; ++k) to[line * row_step + k * k_step] = sign * values[line * length + k];
}

}  // namespace cudasim
