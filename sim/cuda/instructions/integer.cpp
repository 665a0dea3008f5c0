#include "cuda/instructions/lanewise.h"

/// Integer arithmetic, logic, comparisons and moves.
namespace cudasim {
namespace {

__extension__ using Int128 = __int128;

/// Calls `make` with a zero of the C++ type that the PTX type is.
template <class Make>
Action with_integer(Type type, Make make) {
  if (type.bytes == 2) return type.is_signed() ? make(int16_t{}) : make(uint16_t{});
  if (type.bytes == 4) return type.is_signed() ? make(int32_t{}) : make(uint32_t{});
  return type.is_signed() ? make(int64_t{}) : make(uint64_t{});
}

uint64_t low_bits(uint64_t count) { return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1; }

/// What needs neither the sign nor the exact width.
template <class T>
Action decode_wrapping(Site& site) {
  const std::string_view op = site.opcode();
  if (op == "add") return lanewise(site, [](T a, T b) { return a + b; });
  if (op == "sub") return lanewise(site, [](T a, T b) { return a - b; });
  if (op == "neg") return lanewise(site, [](T a) { return 0 - a; });
  if (op == "mul" && site.has("lo")) return lanewise(site, [](T a, T b) { return a * b; });
  if (op == "mad" && site.has("lo")) return lanewise(site, [](T a, T b, T c) { return a * b + c; });
  if (op == "and") return lanewise(site, [](T a, T b) { return a & b; });
  if (op == "or") return lanewise(site, [](T a, T b) { return a | b; });
  if (op == "xor") return lanewise(site, [](T a, T b) { return a ^ b; });
  if (op == "not") return lanewise(site, [](T a) { return ~a; });
  if (op == "selp") return lanewise(site, [](T a, T b, uint32_t p) { return p != 0 ? a : b; });
  if (op == "mov") return lanewise(site, [](T a) { return a; });
  if (op != "shl") return {};
  if (site[2].form == Operand::Form::integer && site[2].value < int64_t{8 * sizeof(T)})
    return lanewise(site, [by = site[2].value](T a, uint32_t) { return a << by; });
  return lanewise(site, [](T a, uint32_t by) { return by < 8 * sizeof(T) ? a << by : 0; });
}

template <class T>
Action decode_comparison(Site& site) {
  const std::string_view how = site.choice({"eq", "ne", "lt", "le", "gt", "ge", "lo", "ls", "hi", "hs"});
  const bool above = how == "ne" || how[0] == 'g' || how[0] == 'h', below = how == "ne" || how[0] == 'l';
  const bool equal = how == "eq" || (how != "ne" && (how[1] == 'e' || how[1] == 's'));
  return lanewise(site, [less = word_of(below), same = word_of(equal), more = word_of(above)](T a, T b) {
    return a < b ? less : a == b ? same : more;
  });
}

template <class T>
Action decode_signed_or_not(Site& site) {
  constexpr uint32_t width = 8 * sizeof(T);
  const std::string_view op = site.opcode();
  if (op == "setp") return decode_comparison<T>(site);
  if (op == "min") return lanewise(site, [](T a, T b) { return a < b ? a : b; });
  if (op == "max") return lanewise(site, [](T a, T b) { return a < b ? b : a; });
  if (op == "shr" && site[2].form == Operand::Form::integer && site[2].value < width)
    return lanewise(site, [by = site[2].value](T a, uint32_t) { return static_cast<T>(a >> by); });
  if (op == "shr")
    return lanewise(site,
                    [](T a, uint32_t by) { return static_cast<T>(by < width ? a >> by : a >> (width - 1) >> 1); });
  if constexpr (sizeof(T) < 8) {
    using Long = std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>;
    using Wide = std::conditional_t<sizeof(T) == 4, uint64_t, uint32_t>;
    if (op == "mul" && site.has("hi"))
      return lanewise(site, [](T a, T b) { return static_cast<T>(Long{a} * b >> width); });
    if (op == "mul" && site.has("wide")) return lanewise(site, [](T a, T b) { return static_cast<Wide>(Long{a} * b); });
    if (op == "mad" && site.has("wide"))
      return lanewise(site, [](T a, T b, Wide c) { return static_cast<Wide>(Long{a} * b) + c; });
  }
  return {};
}

uint64_t permuted(uint64_t a, uint64_t b, uint64_t selectors, uint64_t) {
  const uint64_t bytes = b << 32 | (a & 0xffffffffU);
  uint64_t result = 0;
  for (int k = 0; k < 4; ++k, selectors >>= 4) {
    const uint64_t byte = bytes >> 8 * (selectors & 7) & 0xff;
    result |= ((selectors & 8) != 0 ? byte / 128 * 255 : byte) << 8 * k;
  }
  return result;
}

Scalar rare_arithmetic(Site& site, Type type) {
  using U = uint64_t;
  const std::string_view op = site.opcode();
  const Extension extend{type};
  const int width = 8 * type.bytes;
  const auto exact = [=](U bits) {
    return type.is_signed() ? Int128{static_cast<int64_t>(extend(bits))} : Int128{extend(bits)};
  };
  if (op == "abs") return [=](U a, U, U, U) -> U { return exact(a) < 0 ? 0 - a : a; };
  // Dividing by zero gives an unspecified value, and no trap.
  if (op == "div") return [=](U a, U b, U, U) -> U { return exact(b) == 0 ? -1 : exact(a) / exact(b); };
  if (op == "rem") return [=](U a, U b, U, U) -> U { return exact(b) == 0 ? -1 : exact(a) % exact(b); };
  if ((op == "mul" || op == "mad") && site.has("hi"))
    return [=](U a, U b, U c, U) -> U {
      __extension__ using Natural128 = unsigned __int128;
      return (static_cast<Natural128>(exact(a)) * static_cast<Natural128>(exact(b)) >> width) + c;
    };
  if ((op == "add" || op == "sub") && site.has("sat"))
    return [=, sign = op == "add" ? 1 : -1](U a, U b, U, U) -> U {
      return std::clamp<Int128>(exact(a) + sign * exact(b), INT32_MIN, INT32_MAX);
    };
  if (op == "dp4a" || op == "dp2a") {
    const int count = op == "dp4a" ? 4 : 2, skipped = site.choice({"lo", "hi"}) == "hi" ? 16 : 0;
    return [=, of_a = Extension{{type.kind, 4 / count}}, of_b = Extension{{site.type(1).kind, 1}}](U a, U b, U c, U) {
      for (int k = 0; k < count; ++k) c += of_a(a >> 32 / count * k) * of_b(b >> (skipped + 8 * k));
      return c;
    };
  }
  return {};
}

Scalar rare_logic(Site& site, Type type) {
  using U = uint64_t;
  const std::string_view op = site.opcode();
  const Extension extend{type};
  const U width = 8 * type.bytes;
  if (op == "prmt") return permuted;
  if (op == "cnot") return [=](U a, U, U, U) -> U { return extend(a) == 0 ? 1 : 0; };
  if (op == "popc") return [=](U a, U, U, U) -> U { return std::popcount(extend(a)); };
  if (op == "clz") return [=](U a, U, U, U) -> U { return width - std::bit_width(extend(a)); };
  if (op == "brev")
    return [=](U a, U, U, U) {
      U result = 0;
      for (U k = 0; k < width; ++k) result = result << 1 | (a >> k & 1);
      return result;
    };
  if (op == "bfind")
    return [=, counts_down = site.has("shiftamt")](U a, U, U, U) -> U {
      const U length = std::bit_width((a & extend.sign) != 0 ? ~extend(a) : extend(a));
      return counts_down && length > 0 ? width - length : length - 1;
    };
  if (op == "bfe")
    return [=](U a, U start, U length, U) -> U {
      start %= 256, length %= 256;
      const U inside = start < width ? std::min(length, width - start) : 0;
      const bool is_negative =
          type.is_signed() && length > 0 && (a >> std::min(start + length - 1, width - 1)) % 2 == 1;
      return (a >> start % width & low_bits(inside)) | (is_negative ? ~low_bits(inside) : 0);
    };
  if (op == "bfi")
    return [=](U a, U b, U start, U length) {
      const U field = start % 256 < width ? low_bits(length % 256) << start % 64 : 0;
      return (b & ~field) | (a << start % 64 & field);
    };
  if (op == "lop3")
    return [](U a, U b, U c, U table) {
      U result = 0;
      for (int k = 0; k < 8; ++k)
        if ((table >> k) % 2 == 1) result |= (k / 4 == 1 ? a : ~a) & (k / 2 % 2 == 1 ? b : ~b) & (k % 2 == 1 ? c : ~c);
      return result;
    };
  if (op == "shf")
    return [is_left = site.choice({"l", "r"}) == "l", wraps = site.choice({"wrap", "clamp"}) == "wrap"](U a, U b, U by,
                                                                                                        U) {
      const U both = b << 32 | (a & 0xffffffffU), count = wraps ? by % 32 : std::min<U>(by, 32);
      return is_left ? both << count >> 32 : both >> count;
    };
  return {};
}

/// `mov.b32 %r, {%h0, %h1}` and the reverse.
Action decode_packing(Site& site) {
  const bool packs = site[1].form == Operand::Form::list;
  const std::vector<Operand>& list = site[packs ? 1 : 0].parts;
  const Type part{Kind::bits, site.type().size() / static_cast<int>(list.size())};
  std::vector<Register> parts;
  for (const Operand& operand : list) parts.push_back(packs ? site.source(operand, part) : site.target(operand));
  const Register whole = packs ? site.target(site[0]) : site.source(site[1], site.type());
  return [=, bits = 8 * part.bytes, low = Extension{part}](Warp& warp, Mask mask) {
    std::array<uint64_t, lanes> values{};
    for (size_t k = 0; k < parts.size(); ++k) {
      const Register one = parts[k];
      if (packs)
        for (int lane = 0; lane < lanes; ++lane) values[lane] |= low(warp.get(one, lane)) << bits * k;
      else
        for (const int lane : EachLane{mask}) warp.set(one, lane, warp.get(whole, lane) >> bits * k);
    }
    if (packs)
      for (const int lane : EachLane{mask}) warp.set(whole, lane, values[lane]);
  };
}

}  // namespace

Action lane_by_lane(Site& site, Type source, Scalar function) {
  if (site.count() > 5) fail("the emulator does not know this instruction with ", site.count(), " operands");
  std::array<Register, 4> sources;
  for (size_t k = 0; k < sources.size(); ++k) {
    if (k + 1 < site.count() && site[k + 1].is_negated) fail("the emulator does not know a negated operand here");
    sources[k] = k + 1 < site.count() ? site.source(site[k + 1], source) : site.constant(0);
  }
  return [=, target = site.target(site[0]), function = std::move(function)](Warp& warp, Mask mask) {
    for (const int lane : EachLane{mask})
      warp.set(target, lane,
               function(warp.get(sources[0], lane), warp.get(sources[1], lane), warp.get(sources[2], lane),
                        warp.get(sources[3], lane)));
  };
}

Action decode_integer(Site& site) {
  const std::string_view op = site.opcode();
  if (site.types().empty() || op == "set") return {};
  const Type type = site.type();
  if (op == "mov") {
    site.set_move();
    if (site[0].form == Operand::Form::list || site[1].form == Operand::Form::list) return decode_packing(site);
    if (type.kind == Kind::predicate || type.is_real())
      if (site[1].form != Operand::Form::reg) {
        const Register from = site.source(site[1], type), to = site.target(site[0]);
        return [=](Warp& warp, Mask mask) { warp.write(to, warp.row(from.row), mask); };
      }
  }
  if (type.is_real() && op != "mov" && op != "selp") return {};
  Action action;
  if ((op != "add" && op != "sub") || !site.has("sat"))
    action = type.size() == 8 ? decode_wrapping<uint64_t>(site) : decode_wrapping<uint32_t>(site);
  if (!action) action = with_integer(type, [&]<class T>(T) { return decode_signed_or_not<T>(site); });
  if (action) return action;
  Scalar scalar = rare_arithmetic(site, type);
  if (!scalar) scalar = rare_logic(site, type);
  return scalar ? lane_by_lane(site, type, std::move(scalar)) : Action{};
}

}  // namespace cudasim
