// Holds the emulator's layouts against CuTe's. It is host code, which the C++ compiler builds.
#include <cute/arch/util.hpp>
#include <gtest/gtest.h>

#include "cuda/layouts.h"

// CuTe's descriptors take a shared address from a pointer, which it can do only on a device.
alignas(1024) static char fake_shared[65536];
namespace cute {
inline uint32_t fake_address(const void* pointer) { return static_cast<const char*>(pointer) - fake_shared; }
}  // namespace cute
#define cast_smem_ptr_to_uint fake_address

#include <cute/tensor.hpp>
// These need the header above.
#include <cute/atom/copy_traits_sm100.hpp>
#include <cute/atom/mma_traits_sm100.hpp>

namespace {

using namespace cute;
using namespace cudasim;

/// CuTe maps a thread and a value to an index that runs down the columns.
template <class Layout, class Place>
void expect_fragment(Layout layout, int rows, Place place) {
  for (int thread = 0; thread < size<0>(layout); ++thread) {
    for (int value = 0; value < size<1>(layout); ++value) {
      const Position ours = place(thread % 32, value);
      ASSERT_EQ(ours.row + thread / 32 * 16 + ours.column * rows, layout(thread, value)) << thread << ", " << value;
    }
  }
}

template <class Operation, int packed>
void expect_product() {
  using Traits = MMA_Traits<Operation>;
  constexpr int rows = size<0>(typename Traits::Shape_MNK{});
  expect_fragment(typename Traits::ALayout{}, rows, [](int lane, int i) { return fragment_a(packed, lane, i); });
  expect_fragment(typename Traits::CLayout{}, rows, fragment_c);
  if (rows == 16)
    expect_fragment(typename Traits::BLayout{}, 8, [](int lane, int i) { return fragment_b(packed, lane, i); });
}

TEST(CuTe, FragmentsOfProducts) {
  expect_product<SM80_16x8x16_F32F16F16F32_TN, 2>();
  expect_product<SM80_16x8x16_F32BF16BF16F32_TN, 2>();
  expect_product<SM80_16x8x8_F32TF32TF32F32_TN, 1>();
  expect_product<SM80_16x8x32_S32S8S8S32_TN, 4>();
  expect_product<SM90_64x256x16_F32F16F16_RS<GMMA::Major::K, GMMA::Major::K>, 2>();
  expect_product<SM90_64x32x8_F32TF32TF32_RS_TN<>, 1>();
  expect_product<SM90_64x64x32_S32S8S8_RS_TN, 4>();
}

template <class InMemory, class InRegisters>
void expect_matrices(InMemory memory, InRegisters registers, bool is_transposed) {
  for (int lane = 0; lane < 32; ++lane) {
    for (int bit = 0; bit < size<1>(registers); bit += 16) {
      const auto [addresser, element] = matrix_element(is_transposed, lane, bit / 32, bit / 16 % 2);
      ASSERT_EQ(memory(addresser, element * 16), registers(lane, bit));
    }
  }
}

TEST(CuTe, LdmatrixAndStmatrix) {
  expect_matrices(Copy_Traits<SM75_U32x4_LDSM_N>::SrcLayout{}, Copy_Traits<SM75_U32x4_LDSM_N>::DstLayout{}, false);
  expect_matrices(Copy_Traits<SM75_U16x8_LDSM_T>::SrcLayout{}, Copy_Traits<SM75_U16x8_LDSM_T>::DstLayout{}, true);
  expect_matrices(Copy_Traits<SM90_U32x2_STSM_N>::DstLayout{}, Copy_Traits<SM90_U32x2_STSM_N>::SrcLayout{}, false);
  expect_matrices(Copy_Traits<SM90_U16x4_STSM_T>::DstLayout{}, Copy_Traits<SM90_U16x4_STSM_T>::SrcLayout{}, true);
}

/// Decodes the descriptors that CuTe makes for each slice of K, and finds each element where CuTe put it.
template <class Atom, bool is_mn_major>
void expect_descriptors() {
  auto* start = reinterpret_cast<half_t*>(fake_shared + 3072);
  const auto tile = make_tensor(make_smem_ptr(start), tile_to_shape(Atom{}, Shape<_128, _128>{}));
  for (int slice = 0; slice < 8; ++slice) {
    const auto part = local_tile(tile, Shape<_128, _16>{}, make_coord(0, slice));
    const uint64_t hopper = GMMA::make_gmma_desc<is_mn_major ? GMMA::Major::MN : GMMA::Major::K>(part);
    const uint64_t blackwell = UMMA::make_umma_desc<is_mn_major ? UMMA::Major::MN : UMMA::Major::K>(part);
    ASSERT_EQ(blackwell, hopper | uint64_t{1} << 46);
    const MatrixDescriptor ours{blackwell};
    for (int at = 0; at < 128 * 16; ++at) {
      const int row = at / 16, k = at % 16;
      ASSERT_EQ(is_mn_major ? ours.mn_major(2 * row, k) : ours.k_major(row, 2 * k),
                fake_address(&tile(row, 16 * slice + k)));
    }
  }
}

TEST(CuTe, MatrixDescriptorsAndSwizzles) {
  expect_descriptors<GMMA::Layout_K_INTER_Atom<half_t>, false>();
  expect_descriptors<GMMA::Layout_K_SW32_Atom<half_t>, false>();
  expect_descriptors<GMMA::Layout_K_SW64_Atom<half_t>, false>();
  expect_descriptors<GMMA::Layout_K_SW128_Atom<half_t>, false>();
  expect_descriptors<GMMA::Layout_MN_INTER_Atom<half_t>, true>();
  expect_descriptors<GMMA::Layout_MN_SW128_Atom<half_t>, true>();
}

TEST(CuTe, InstructionDescriptors) {
  using UMMA::Major, UMMA::ScaleIn;
  const auto fields = [](UMMA::InstrDescriptor theirs) {
    const ProductDescriptor d{theirs.desc_};
    return std::vector<int>{d.format(0),     d.format(1),      d.sum_format(),    d.m(),
                            d.n(),           d.is_mn_major(0), d.is_mn_major(1),  d.is_negated(0),
                            d.is_negated(1), d.saturates(),    d.has_other_bits()};
  };
  EXPECT_EQ(fields(UMMA::make_instr_desc<half_t, bfloat16_t, float, 128, 256, Major::MN, Major::K, ScaleIn::One,
                                         ScaleIn::Neg>()),
            (std::vector{0, 1, 1, 128, 256, 1, 0, 0, 1, 0, 0}));
  EXPECT_EQ(fields(UMMA::make_instr_desc<tfloat32_t, tfloat32_t, float, 64, 24, Major::K, Major::MN, ScaleIn::Neg>()),
            (std::vector{2, 2, 1, 64, 24, 0, 1, 1, 0, 0, 0}));
  EXPECT_EQ(fields(UMMA::make_instr_desc<int8_t, uint8_t, int32_t, 256, 96, Major::K, Major::K, ScaleIn::One,
                                         ScaleIn::One, UMMA::Saturate::True>()),
            (std::vector{1, 0, 2, 256, 96, 0, 0, 0, 0, 1, 0}));
}

template <class Operation, int rows, bool is_pair>
void expect_accumulators() {
  const auto layout = MMA_Traits<Operation>::FrgTypeC::make(Shape<Shape<Int<rows>, _64>, _1, _1>{}).layout();
  for (int at = 0; at < rows * 64; ++at) {
    const auto [lane, column] = accumulator_place(is_pair, rows, 64, at / 64, at % 64);
    ASSERT_EQ(lane << 16 | column, layout(make_coord(at / 64, at % 64), 0, 0));
  }
}

template <class Operation>
void expect_tensor_load(int bits) {
  using Traits = Copy_Traits<Operation>;
  for (int lane = 0; lane < 32; ++lane) {
    for (int bit = 0; bit < size<1>(typename Traits::DstLayout{}); bit += 32) {
      const auto [row, column] = tensor_fragment(bits, lane, bit / 32);
      ASSERT_EQ((row << 16 | column) * 32, typename Traits::ValID{}(typename Traits::DstLayout{}(lane, bit)));
    }
  }
}

TEST(CuTe, TensorMemory) {
  constexpr auto k = UMMA::Major::K;
  expect_accumulators<SM100_MMA_F16BF16_SS<half_t, half_t, float, 64, 64, k, k>, 64, false>();
  expect_accumulators<SM100_MMA_F16BF16_SS<half_t, half_t, float, 128, 64, k, k>, 128, false>();
  expect_accumulators<SM100_MMA_F16BF16_2x1SM_SS<half_t, half_t, float, 128, 64, k, k>, 64, true>();
  expect_accumulators<SM100_MMA_F16BF16_2x1SM_SS<half_t, half_t, float, 256, 64, k, k>, 128, true>();
  expect_tensor_load<SM100_TMEM_LOAD_32dp32b16x>(32);
  expect_tensor_load<SM100_TMEM_LOAD_16dp64b4x>(64);
  expect_tensor_load<SM100_TMEM_LOAD_16dp128b4x>(128);
  expect_tensor_load<SM100_TMEM_LOAD_16dp256b4x>(256);
}

}  // namespace
