#include "cuda/instructions/product.h"

/// `mma.sync`, `ldmatrix`, `stmatrix` and `wmma`.
namespace cudasim {
namespace {

constexpr size_t most_elements = 512;

void require_whole_warp(Mask mask) {
  if (mask != all_lanes) fail("a matrix instruction needs all 32 lanes, but the warp has only ", std::popcount(mask));
}

void require_registers(const std::vector<Row>& rows, Type type, int elements) {
  if (std::ssize(rows) * 4 * lanes != elements * type.bytes || elements > int{most_elements})
    fail("a fragment has the wrong number of registers for this shape");
}

Action warp_product(ProductShape shape, std::array<Fragment, 4> fragments, Type sum_type, bool saturates) {
  return [=, fragments = std::move(fragments)](Warp& warp, Mask mask) {
    require_whole_warp(mask);
    std::array<float, most_elements> a, b;
    std::array<uint32_t, most_elements> sums;
    fragments[1].read(warp, a.data());
    fragments[2].read(warp, b.data());
    fragments[3].read_sums(warp, sums.data());
    multiply(shape, a.data(), b.data(), sums.data(), sum_type, saturates);
    fragments[0].write_sums(warp, sums.data());
    ++warp.tally().mmas;
    warp.tally().macs += shape.m * shape.n * shape.k;
  };
}

Action decode_mma(Site& site) {
  const ProductShape shape = product_shape(site);
  if (site.choice({"row", "col"}) != "row" || !site.has("col") || shape.n != 8)
    fail("mma.sync must be .row.col, with n8");
  const auto fragment = [&](size_t operand, int elements, const std::function<int(int, int)>& place) {
    std::vector<Row> rows = operand == 0 ? site.target_rows(site[0]) : site.source_rows(site[operand]);
    require_registers(rows, site.type(operand), elements);
    return Fragment{std::move(rows), site.type(operand), place};
  };
  const int packed = 4 / site.type(1).bytes;
  const auto of_a = [&](int lane, int i) {
    const auto [m, k] = (shape.m == 8 ? fragment_b : fragment_a)(packed, lane, i);
    return m * shape.k + k;
  };
  const auto of_b = [&](int lane, int i) {
    return fragment_b(packed, lane, i).column * 8 + fragment_b(packed, lane, i).row;
  };
  const auto of_c = [](int lane, int i) { return fragment_c(lane, i).row * 8 + fragment_c(lane, i).column; };
  return warp_product(shape,
                      {fragment(0, shape.m * 8, of_c), fragment(1, shape.m * shape.k, of_a),
                       fragment(2, shape.k * 8, of_b), fragment(3, shape.m * 8, of_c)},
                      site.type(), site.has("satfinite"));
}

Action decode_matrix_move(Site& site, bool loads) {
  site.ignore({"m8n8", "x1", "x2", "x4"});
  const Address address = site.address(site[loads ? 1 : 0], site.space());
  std::vector<Row> rows = loads ? site.target_rows(site[0]) : site.source_rows(site[1]);
  if (rows.empty() || rows.size() > 4 || site.type().bytes != 2) fail("the emulator knows 1, 2 or 4 matrices of b16");
  const Mask addressers = all_lanes >> (lanes - 8 * rows.size());
  const Fragment fragment{std::move(rows), site.type(), [is_transposed = site.has("trans")](int lane, int i) {
                            const auto [line, element] = matrix_element(is_transposed, lane, i / 2, i % 2);
                            return line * 8 + element;
                          }};
  return [=](Warp& warp, Mask mask) {
    require_whole_warp(mask);
    const WarpAccess access{warp, address, addressers, 16, loads ? Use::read : Use::write};
    std::array<uint8_t, size_t{16} * lanes> lines;
    if (loads) {
      for (const size_t lane : EachLane{addressers}) std::memcpy(&lines[16 * lane], access[lane], 16);
      fragment.write_bytes(warp, lines.data());
    } else {
      fragment.read_bytes(warp, lines.data());
      for (const size_t lane : EachLane{addressers}) access.store(lane, &lines[16 * lane]);
    }
  };
}

/// Which lane holds which element is unspecified, so the order is one that no code would guess.
int scrambled(int lane, int i, int elements) { return ((i * lanes + lane) * 37 + 11) % elements; }

Action decode_wmma_move(Site& site, bool loads) {
  const std::string_view which = site.choice({"a", "b", "c", "d"});
  const ProductShape shape = product_shape(site);
  const Type type = site.type();
  const int height = which == "b" ? shape.k : shape.m, width = which == "a" ? shape.k : shape.n;
  if (height * width * type.bytes > 1024 || type.bytes > 4 || shape.k == 0)
    fail("the emulator does not know this fragment");
  const bool by_columns = site.choice({"row", "col"}) == "col";
  const int lines = by_columns ? width : height, line_bytes = (by_columns ? height : width) * type.bytes;
  const Fragment fragment{loads ? site.target_rows(site[0]) : site.source_rows(site[1]), type, [&](int lane, int i) {
                            const int index = scrambled(lane, i, height * width);
                            return by_columns ? index % width * height + index / width : index;
                          }};
  const Address address = site.address(site[loads ? 1 : 0], site.space());
  const Register stride = site.count() > 2 ? site.source(site[2]) : site.constant(line_bytes / type.bytes);
  const int chunk = std::min(line_bytes, 16), chunks = lines * line_bytes / chunk;
  return [=](Warp& warp, Mask mask) {
    require_whole_warp(mask);
    const uint64_t start = warp.uniform(address.base, mask) + address.offset,
                   pitch = warp.uniform(stride, mask) * type.bytes;
    if (start % 32 != 0 || pitch % 16 != 0)
      fail("misaligned: wmma needs an address aligned to 32 bytes, and a pitch to 16");
    std::array<uint8_t, 1024> matrix;
    if (!loads) fragment.read_bytes(warp, matrix.data());
    // As for ldmatrix, eight lines go through the banks together.
    for (int first = 0; first < chunks; first += lanes) {
      const Mask movers = all_lanes >> std::max(0, first + lanes - chunks);
      WarpAccess::Addresses addresses;
      std::array<uint8_t*, lanes> places;
      for (const int lane : EachLane{movers}) {
        const ptrdiff_t line = (first + lane) % lines, byte = (first + lane) / lines * chunk;
        addresses[lane] = start + line * pitch + byte;
        places[lane] = &matrix[line * line_bytes + byte];
      }
      const WarpAccess access{warp,        address.space, addresses, movers, chunk, loads ? Use::read : Use::write,
                              warp.stamp()};
      for (const int lane : EachLane{movers}) {
        if (loads)
          std::memcpy(places[lane], access[lane], chunk);
        else
          access.store(lane, places[lane]);
      }
    }
    if (loads) fragment.write_bytes(warp, matrix.data());
  };
}

Action decode_wmma_product(Site& site) {
  site.ignore({"row", "col"});
  const ProductShape shape = product_shape(site);
  const Type half{Kind::f16, 2};
  const std::vector<Type> types =
      site.types().size() == 2 ? std::vector{site.type(0), half, half, site.type(1)} : site.types();
  const auto fragment = [&](size_t operand, int elements) {
    if (types.size() != 4 || types[operand].bytes > 4 || elements == 0 || elements > int{most_elements})
      fail("the emulator does not know this wmma");
    return Fragment{operand == 0 ? site.target_rows(site[0]) : site.source_rows(site[operand]), types[operand],
                    [&](int lane, int i) { return scrambled(lane, i, elements); }};
  };
  return warp_product(shape,
                      {fragment(0, shape.m * shape.n), fragment(1, shape.m * shape.k), fragment(2, shape.k * shape.n),
                       fragment(3, shape.m * shape.n)},
                      site.type(), site.has("satfinite"));
}

}  // namespace

Action decode_warp_matrix(Site& site) {
  const std::string_view op = site.opcode();
  if (op != "mma" && op != "wmma" && op != "ldmatrix" && op != "stmatrix") return {};
  site.ignore({"sync", "aligned"});
  site.set_aligned();
  if (op == "mma") return decode_mma(site);
  if (op != "wmma") return decode_matrix_move(site, op == "ldmatrix");
  const std::string_view what = site.choice({"load", "store", "mma"});
  return what == "mma" ? decode_wmma_product(site) : decode_wmma_move(site, what == "load");
}

}  // namespace cudasim
