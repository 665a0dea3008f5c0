#pragma once

#include <type_traits>
#include <utility>

#include "cuda/machine.h"

/// Turns a function of one lane's values into an action whose loop over the lanes the compiler can vectorise.
namespace cudasim {

/// Has the compiler build a function twice, and choose by the processor.
#if defined(__x86_64__) && !defined(__clang_analyzer__)
#define CUDASIM_ALSO_FOR(feature) __attribute__((target_clones(feature, "default")))
#else
#define CUDASIM_ALSO_FOR(feature)
#endif

template <class T>
using Word = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

template <class T>
constexpr Type type_of{std::is_same_v<T, float>    ? Kind::f32
                       : std::is_same_v<T, double> ? Kind::f64
                                                   : Kind::bits,
                       sizeof(T)};

template <class T>
T lane_of(const uint32_t* row, ptrdiff_t lane) {
  Word<T> word;
  std::memcpy(&word, row + lane * (sizeof word / 4), sizeof word);
  if constexpr (std::is_floating_point_v<T>)
    return std::bit_cast<T>(word);
  else
    return static_cast<T>(word);
}

template <class T>
Word<T> word_of(T value) {
  if constexpr (std::is_same_v<T, bool>)
    return 0 - static_cast<uint32_t>(value);
  else if constexpr (std::is_floating_point_v<T>)
    return std::bit_cast<Word<T>>(value);
  else
    return static_cast<Word<T>>(value);
}

template <class Function, class Result, class... Arguments, size_t... k>
Action lanewise(Site& site, Function function, Result (Function::*)(Arguments...) const, std::index_sequence<k...>) {
  if (site.count() != sizeof...(k) + 1)
    fail("the emulator does not know this instruction with ", site.count(), " operands");
  const std::array<Row, sizeof...(k)> sources{site.source_row(site[k + 1], type_of<Arguments>)...};
  const Row target = site.target_row(site[0], type_of<Result>);
  return [=](Warp& warp, Mask mask) {
    const Function local = function;
    const std::array<const uint32_t*, sizeof...(k)> rows{warp.row(sources[k])...};
    std::array<Word<Result>, lanes> result;
    for (int lane = 0; lane < lanes; ++lane) result[lane] = word_of(local(lane_of<Arguments>(rows[k], lane)...));
    if (mask == all_lanes)
      std::memcpy(warp.row(target), &result, sizeof result);
    else
      warp.write({target, sizeof(Result) == 8}, &result, mask);
  };
}

template <class Function, class Result, class... Arguments>
Action lanewise(Site& site, Function function, Result (Function::*call)(Arguments...) const) {
  return lanewise(site, function, call, std::index_sequence_for<Arguments...>{});
}

/// Operand 0 takes the result, and the others are the arguments. `function` also gets the junk of idle lanes.
template <class Function>
Action lanewise(Site& site, Function function) {
  return lanewise(site, function, &Function::operator());
}

/// The same for instructions that are rare: a function of up to four operands' bits, called for active lanes alone.
using Scalar = std::function<uint64_t(uint64_t, uint64_t, uint64_t, uint64_t)>;
Action lane_by_lane(Site& site, Type source, Scalar function);

inline Action do_nothing() {
  return [](Warp&, Mask) {};
}

}  // namespace cudasim
