#include "cuda/access.h"
#include "cuda/instructions/lanewise.h"

/// Loads, stores, atomics, `cp.async` and the conversion of addresses.
namespace cudasim {
namespace {

/// Takes the modifiers for caches and ordering. Gives whether the access is one with which threads synchronise.
bool is_strong(Site& site) {
  site.ignore(
      {"nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "weak", "cta", "cluster", "gpu", "sys", "v2", "v4", "v8"});
  while (site.after("L1::") || site.after("L2::")) continue;
  return !site.choice({"volatile", "relaxed", "acquire", "release", "acq_rel"}).empty();
}

/// Which blocks an atomic or a flag stands for is not followed: all that have ended count as seen.
void acquire_earlier_blocks(Warp& warp, const WarpAccess& access) {
  if (access.space() == Space::global) warp.view.horizon = warp.cluster().started;
}

template <class T>
void load_elements(Warp& warp, const WarpAccess& access, Mask mask, const std::vector<Register>& targets,
                   Extension extend) {
  for (size_t k = 0; k < targets.size(); ++k) {
    const Register target = targets[k];
    for (const int lane : EachLane{mask}) {
      T value;
      std::memcpy(&value, access[lane] + k * sizeof value, sizeof value);
      warp.set(target, lane, extend(value));
    }
  }
}

Action decode_load(Site& site) {
  const Type type = site.type();
  const Use use = is_strong(site) ? Use::atomic : Use::read;
  const Address address = site.address(site[1], site.space());
  std::vector<Register> targets;
  for (const Operand& element : Site::elements(site[0])) targets.push_back(site.target(element));
  const auto load = std::array{load_elements<uint8_t>, load_elements<uint16_t>, load_elements<uint32_t>,
                               load_elements<uint64_t>}[std::countr_zero(static_cast<unsigned>(type.size()))];
  const int size = type.size() * targets.size();
  return [=, extend = Extension{type}](Warp& warp, Mask mask) {
    const WarpAccess access{warp, address, mask, size, use};
    load(warp, access, mask, targets, extend);
    if (use == Use::atomic) acquire_earlier_blocks(warp, access);
  };
}

Action decode_store(Site& site) {
  const Type type = site.type();
  const Use use = is_strong(site) ? Use::atomic : Use::write;
  const Address address = site.address(site[0], site.space());
  std::vector<Register> sources;
  for (const Operand& element : Site::elements(site[1])) sources.push_back(site.source(element, type));
  const size_t size = type.size();
  if (size * sources.size() > 32) fail("a store has at most 32 bytes");
  return [=](Warp& warp, Mask mask) {
    const WarpAccess access{warp, address, mask, static_cast<int>(size * sources.size()), use};
    for (const int lane : EachLane{mask}) {
      std::array<uint8_t, 40> bytes;
      for (size_t k = 0; k < sources.size(); ++k) {
        const uint64_t value = warp.get(sources[k], lane);
        std::memcpy(&bytes[k * size], &value, sizeof value);
      }
      access.store(lane, &bytes);
    }
  };
}

uint64_t combined(std::string_view how, Type type, uint64_t old, uint64_t b, uint64_t c) {
  if (type.is_real()) return bits_of(type.kind, real_of(type.kind, old) + real_of(type.kind, b));
  const Extension extend{type};
  const bool is_less = ((old ^ extend.sign) & extend.mask) < ((b ^ extend.sign) & extend.mask);
  if (how == "add") return old + b;
  if (how == "and") return old & b;
  if (how == "or") return old | b;
  if (how == "xor") return old ^ b;
  if (how == "inc") return is_less ? old + 1 : 0;
  if (how == "min") return is_less ? old : b;
  if (how == "max") return is_less ? b : old;
  if (how == "cas") return extend(old) == extend(b) ? c : old;
  return b;
}

Action decode_atomic(Site& site) {
  const Type type = site.type();
  const std::string_view how = site.choice({"add", "and", "or", "xor", "inc", "min", "max", "cas", "exch"});
  if (type.parts > 1 || (type.is_real() && how != "add")) fail("the emulator does not know this atomic");
  is_strong(site);
  const size_t first = site.opcode() == "atom" ? 1 : 0;
  const Address address = site.address(site[first], site.space());
  const Register b = site.source(site[first + 1], type), c = how == "cas" ? site.source(site[first + 2], type) : b;
  const std::optional<Register> target = first == 1 ? std::optional{site.target(site[0])} : std::nullopt;
  return [=](Warp& warp, Mask mask) {
    const WarpAccess access{warp, address, mask, type.bytes, Use::atomic};
    for (const int lane : EachLane{mask}) {
      uint64_t old = 0;
      std::memcpy(&old, access[lane], type.bytes);
      const uint64_t result = combined(how, type, old, warp.get(b, lane), warp.get(c, lane));
      access.store(lane, &result);
      if (target) warp.set(*target, lane, old);
    }
    if (target) acquire_earlier_blocks(warp, access);
  };
}

/// The bytes move at once, but count as unwritten until their group has been waited for. That stands for both the
/// earliest and the latest completion.
Action decode_async_copy(Site& site) {
  const int size = site.literal(2);
  const bool bypasses_l1 = site.choice({"cg", "ca"}) == "cg", has_hint = site.has("L2::cache_hint");
  if (size != 16 && (bypasses_l1 || (size != 4 && size != 8))) fail("cp.async cannot copy ", size, " bytes");
  site.ignore({"shared", "shared::cta", "global"});
  site.after("L2::");
  const Address to = site.address(site[0], Space::shared), from = site.address(site[1], Space::global);
  const Register length = site.count() > (has_hint ? 4 : 3) ? site.source(site[3]) : site.constant(size);
  return [=, use = bypasses_l1 ? Use::stream : Use::read](Warp& warp, Mask mask) {
    const Stamp stamp = warp.stamp(warp.copies, "a cp.async, not yet waited for, of warp", false);
    const WarpAccess::Addresses sources = WarpAccess::addresses_of(warp, from);
    Mask whole = 0;
    for (const int lane : EachLane{mask}) {
      if (warp.get(length, lane) > static_cast<uint64_t>(size))
        fail("the source's size is above ", size, " in lane ", lane);
      whole |= static_cast<Mask>(warp.get(length, lane) == static_cast<uint64_t>(size)) << lane;
    }
    const WarpAccess source{warp, Space::global, sources, whole, size, use, warp.stamp()};
    const WarpAccess target{warp, to.space, WarpAccess::addresses_of(warp, to), mask, size, Use::write, stamp};
    for (const int lane : EachLane{whole}) target.store(lane, source[lane]);
    for (const int lane : EachLane{mask & ~whole}) {
      std::array<uint8_t, 16> bytes{};
      if (const uint64_t count = warp.get(length, lane); count > 0) {
        if (sources[lane] % size != 0) fail("misaligned: the source of lane ", lane);
        const Region region = region_of(warp, Space::global, sources[lane], count, false);
        std::memcpy(&bytes,
                    Accessor{warp.cluster(), warp.view, warp.stamp(), false}.reach(region, sources[lane], count),
                    count);
        count_sectors(warp, *region.allocation, sources[lane], count, use);
      }
      target.store(lane, &bytes);
    }
  };
}

Action decode_copy_groups(Site& site, std::string_view what) {
  const int64_t pending = what == "wait_group" ? site.literal(0) : 0;
  return [=, commits = what != "wait_group", waits = what != "commit_group"](Warp& warp, Mask mask) {
    if (commits) warp.copies.commit(mask, warp.cluster().gpu.tick());
    if (waits) warp.view.seen.raise(warp.copies.agent, warp.copies.wait(mask, pending));
  };
}

uint64_t window_of(Space space) {
  return (space == Space::global  ? 0
          : space == Space::local ? local_window
          : space == Space::param ? param_window
                                  : shared_window)
         << window_bits;
}

}  // namespace

Action decode_access(Site& site) {
  using U = uint64_t;
  const std::string_view op = site.opcode();
  if (op == "ld" || op == "ldu") return decode_load(site);
  if (op == "st") return decode_store(site);
  if (op == "atom" || op == "red") return decode_atomic(site);
  if (op == "cp" && site.has("async")) {
    const std::string_view what = site.choice({"commit_group", "wait_group", "wait_all"});
    return what.empty() ? decode_async_copy(site) : decode_copy_groups(site, what);
  }
  if (op == "cvta") {
    site.set_move();
    const U window = window_of(site.space());
    return lanewise(site, [step = site.has("to") ? 0 - window : window](U a) { return a + step; });
  }
  if (op == "mapa") {
    site.space();
    return lane_by_lane(site, site.type(),
                        [](U a, U rank, U, U) { return (a & ~(U{0xff} << rank_shift)) | rank << rank_shift; });
  }
  if (op != "prefetch" && op != "prefetchu") return {};
  while (site.after("")) continue;
  return do_nothing();
}

}  // namespace cudasim
