#include "targets/cuda/moves.h"

#include <algorithm>

#include "emit/c_expr.h"
#include "ir/walk.h"

namespace convmill::cuda {

const char* const shared_address_helper = R"(static __device__ inline uint32_t @shared_address(const void *pointer) {
  return (uint32_t)__cvta_generic_to_shared(pointer);
})";

const char* const in_block_helper = R"(static __device__ inline uint32_t @in_block(const void *pointer, int rank) {
  uint32_t address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(@shared_address(pointer)), "r"(rank));
  return address;
})";

namespace {

using namespace ir;

constexpr const char* words_helper = R"(/* A run of elements, as the widest words that its alignment allows. */
template <int bytes> struct @words { uint4 word[bytes / 16]; };
template <> struct @words<8> { uint2 word; };
template <> struct @words<4> { uint32_t word; };
template <> struct @words<2> { uint16_t word; };

template <int count, class Element>
static __device__ inline void @read(Element *local, const Element *memory) {
  const auto words = *(const @words<count * sizeof(Element)> *)memory;
  memcpy(local, &words, sizeof words);
}

/* From global memory, under a predicate (\100): a branch would keep later loads from starting early. */
template <int count, class Element>
static __device__ inline void @read(Element *local, const Element *memory, bool is_there, Element fill) {
  constexpr int bytes = count * sizeof(Element);
  uint32_t w[(bytes + 15) / 16 * 4] = {};
  for (int k = 0; k < count; ++k) memcpy((Element *)w + k, &fill, sizeof fill);
#define @READ(load) asm volatile("{ .reg .pred p; setp.ne.s32 p, %5, 0; \100p " @LD_GLOBAL "." load ", [%4]; }" \
    : "+r"(w[k]), "+r"(w[k + 1]), "+r"(w[k + 2]), "+r"(w[k + 3]) : "l"(__cvta_generic_to_global(memory) + 4 * k), "r"((int)is_there))
  for (int k = 0; 4 * k < bytes; k += 4) {
    if (bytes == 2) @READ("u16 %0");
    if (bytes == 4) @READ("u32 %0");
    if (bytes == 8) @READ("v2.u32 {%0, %1}");
    if (bytes >= 16) @READ("v4.u32 {%0, %1, %2, %3}");
  }
#undef @READ
  memcpy(local, w, bytes);
}

/* Left to itself, nvcc splits some wide stores. */
template <int count, class Element>
static __device__ inline void @write(Element *memory, const Element *local) {
  constexpr int bytes = count * sizeof(Element);
  uint32_t w[(bytes + 15) / 16 * 4] = {};
  memcpy(w, local, bytes);
#define @WRITE(type, value)                                                                                        \
  if (__isShared(memory))                                                                                          \
    asm volatile("st.shared." type " [%4], " value ";" ::"r"(w[k]), "r"(w[k + 1]), "r"(w[k + 2]), "r"(w[k + 3]), \
                 "r"((uint32_t)__cvta_generic_to_shared(memory) + 4 * k));                                         \
  else                                                                                                             \
    asm volatile("st.global." type " [%4], " value ";" ::"r"(w[k]), "r"(w[k + 1]), "r"(w[k + 2]), "r"(w[k + 3]), \
                 "l"(__cvta_generic_to_global(memory) + 4 * k))
  for (int k = 0; 4 * k < bytes; k += 4) {
    if (bytes == 2) { @WRITE("u16", "%0"); }
    if (bytes == 4) { @WRITE("u32", "%0"); }
    if (bytes == 8) { @WRITE("v2.u32", "{%0, %1}"); }
    if (bytes >= 16) { @WRITE("v4.u32", "{%0, %1, %2, %3}"); }
  }
#undef @WRITE
}

template <int count, class Element, class... Condition>
static __device__ inline void @copy(Element *to, const Element *from, Condition... condition) {
  Element local[count];
  @read<count, Element>(local, from, condition...);
  @write<count>(to, local);
})";

constexpr const char* asynchronous_helper =
    R"(/* Reads nothing, and writes zeros, unless the source is there. */
static __device__ inline void @start_copy(void *shared, const void *global, bool is_there = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(@shared_address(shared)),
               "l"(__cvta_generic_to_global(global)), "r"(is_there ? 16 : 0) : "memory");
})";

constexpr const char* sending_helper =
    R"(/* Stores 16 bytes in a block of the cluster, where the barrier counts them. */
static __device__ inline void @send(void *to, const void *from, int rank, const void *barrier) {
  uint32_t w[4];
  memcpy(w, from, sizeof w);
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];"
               ::"r"(@in_block(to, rank)), "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]), "r"(@in_block(barrier, rank)));
})";

/// One instruction rectifies, converts and packs two floats. sm_75 cannot, and has no bfloat16.
std::string narrowing_helper(DType dtype) {
  return fmt::format(R"(template <int count, bool rectifies>
static __device__ inline void @write_{0}(uint16_t *memory, const float *local) {{
  uint32_t pairs[count / 2];
  for (int k = 0; k < count / 2; ++k) {{
    const float a = local[2 * k], b = local[2 * k + 1];
#if __CUDA_ARCH__ >= 800
    if (rectifies) asm("cvt.rn.relu.{1}x2.f32 %0, %2, %1;" : "=r"(pairs[k]) : "f"(a), "f"(b));
    else asm("cvt.rn.{1}x2.f32 %0, %2, %1;" : "=r"(pairs[k]) : "f"(a), "f"(b));
#else
    asm("{{ .reg .b16 a, b; cvt.rn.{1}.f32 a, %1; cvt.rn.{1}.f32 b, %2; mov.b32 %0, {{a, b}}; }}"
        : "=r"(pairs[k]) : "f"(rectifies && a < 0 ? 0 : a), "f"(rectifies && b < 0 ? 0 : b));
#endif
  }}
  @write<count / 2>((uint32_t *)memory, pairs);
}})",
                     name_of(dtype), dtype == DType::float16 ? "f16" : "bf16");
}

struct Moves {
  std::vector<Instruction> reads, writes, copies, asynchronous;

  Moves() {
    for (const DType dtype : {DType::boolean, DType::int8, DType::uint8, DType::int16, DType::int32, DType::int64,
                              DType::float16, DType::bfloat16, DType::float32, DType::float64})
      for (const int64_t count : {2, 4, 8, 16}) add(dtype, count);
  }

  void add(DType dtype, int64_t count) {
    const Var i{"i"};
    const Operand to = operand(Role::out, "to", dtype, {count}), from = operand(Role::in, "from", dtype, {count});
    const Operand is_there = operand(Role::in, "is_there", DType::boolean, {}),
                  fill = operand(Role::in, "fill", dtype, {});
    const auto make = [&](const std::string& name, const std::vector<Operand>& operands, const Expr& value,
                          const std::string& function, const std::vector<std::string>& helpers) {
      std::string arguments;
      for (const Operand& each : operands) arguments += (arguments.empty() ? "$" : ", $") + each.buffer->name;
      return Instruction{.name = fmt::format("cuda.{}_{}x{}", name, name_of(dtype), count),
                         .operands = operands,
                         .meaning = {For{i, count, {Store{to.at(i), value}}}},
                         .text = fmt::format("@{}({});", function, arguments),
                         .helpers = helpers};
    };
    const auto plain = [&](const std::string& name) {
      return make(name, {to, from}, from(i), fmt::format("{}<{}>", name, count), {words_helper});
    };
    const auto padded = [&](const std::string& name) {
      return make(name + "_if", {to, from, is_there, fill}, select(is_there(), from(i), fill()),
                  fmt::format("{}<{}, {}>", name, count, c_type(dtype)), {words_helper});
    };
    reads.insert(reads.end(), {plain("read"), padded("read")});
    copies.insert(copies.end(), {plain("copy"), padded("copy")});
    writes.push_back(plain("write"));
    if (is_float(dtype) && size_of(dtype) == 2) {
      const Operand wide = operand(Role::in, "from", DType::float32, {count});
      for (const bool rectifies : {false, true})
        writes.push_back(make(rectifies ? "narrow_relu" : "narrow", {to, wide},
                              cast(dtype, rectifies ? max(0, wide(i)) : wide(i)),
                              fmt::format("write_{}<{}, {}>", name_of(dtype), count, rectifies),
                              {words_helper, narrowing_helper(dtype)}));
    }
    if (count * size_of(dtype) != widest_move) return;
    const std::vector<std::string> helpers{shared_address_helper, asynchronous_helper};
    asynchronous.push_back(make("cp_async", {to, from}, from(i), "start_copy", helpers));
    asynchronous.push_back(
        make("cp_async_if", {to, from, is_there}, select(is_there(), from(i), 0), "start_copy", helpers));
  }
};

void find_stores(Block& block, std::vector<Store*>& found) {
  for (Stmt& stmt : block) {
    if (auto* store = stmt.as<Store>()) found.push_back(store);
    for (Block* inner : blocks_of(stmt)) find_stores(*inner, found);
  }
}

/// Where `widen` has left `run[v] = max(0, x)` and then `out[...] = float16(run[wide_write])`, moves the maximum into
/// the second, whose instruction has it for nothing.
void rectify_while_narrowing(Block& block) {
  for (Stmt& stmt : block) {
    for (Block* inner : blocks_of(stmt)) rectify_while_narrowing(*inner);
    auto* alloc = stmt.as<Alloc>();
    std::vector<Store*> stores;
    if (alloc != nullptr && alloc->buffer->dtype == DType::float32) find_stores(alloc->body, stores);
    if (stores.size() != 2 || stores[0]->target.buffer->name != alloc->buffer->name) continue;
    const Apply *larger = as_op(stores[0]->value, Op::max), *narrowed = as_op(stores[1]->value, Op::cast);
    const Ref run{alloc->buffer, {WideLoops{}.write}};
    if (larger == nullptr || narrowed == nullptr || !is_constant(larger->args[0], 0) ||
        narrowed->args[0].as<Load>() == nullptr || narrowed->args[0].as<Load>()->ref != run)
      continue;
    stores[0]->value = Expr{larger->args[1]};
    stores[1]->value = cast(stores[1]->value.dtype(), max(0, load(run)));
  }
}

}  // namespace

std::shared_ptr<const Instruction> send_to_block(DType dtype) {
  const Shape run{widest_move / size_of(dtype)};
  const Operand to = operand(Role::out, "to", dtype, run), from = operand(Role::in, "from", dtype, run);
  return std::make_shared<const Instruction>(
      Instruction{.name = "cuda.st_async",
                  .operands = {to, from, number("block"), number("barrier")},
                  .meaning = copying(to, from),
                  .text = "@send($to, $from, $block, $barrier);",
                  .helpers = {shared_address_helper, in_block_helper, sending_helper}});
}

void tensorize_moves(Schedule& schedule, bool copies_asynchronously) {
  static const Moves moves;
  Kernel kernel = schedule.kernel();
  rectify_while_narrowing(kernel.body);
  schedule = Schedule{std::move(kernel)};
  const std::vector<Var> present = loop_vars(schedule.kernel().body);
  const auto cover = [&](const Var& loop, const std::vector<Instruction>& instructions) {
    if (std::ranges::count(present, loop) > 0) schedule.tensorize(loop, instructions);
  };
  cover(WideLoops{}.read, moves.reads);
  cover(WideLoops{}.write, moves.writes);
  cover(WideLoops{}.copy, copies_asynchronously ? moves.asynchronous : moves.copies);
}

}  // namespace convmill::cuda
