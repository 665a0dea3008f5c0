#include "import/tflite/file.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <utility>

namespace convmill::importer::tflite {
namespace {

DType dtype_of(schema::TensorType type) {
  switch (type) {
    case schema::TensorType::BOOL: return DType::boolean;
    case schema::TensorType::INT8: return DType::int8;
    case schema::TensorType::UINT8: return DType::uint8;
    case schema::TensorType::INT16: return DType::int16;
    case schema::TensorType::INT32: return DType::int32;
    case schema::TensorType::INT64: return DType::int64;
    case schema::TensorType::FLOAT16: return DType::float16;
    case schema::TensorType::BFLOAT16: return DType::bfloat16;
    case schema::TensorType::COMPLEX64:
    case schema::TensorType::FLOAT32: return DType::float32;
    case schema::TensorType::FLOAT64: return DType::float64;
    default: throw refusal("element type {} {} is not supported", static_cast<int>(type), EnumNameTensorType(type));
  }
}

/// The verifier lets a list of int64 pass that is aligned to only four bytes, so it is read as bytes.
int32_t zero_point_at(const flatbuffers::Vector<int64_t>& list, size_t index) {
  int64_t value = 0;
  std::memcpy(&value, list.Data() + index * sizeof value, sizeof value);
  if (!std::in_range<int32_t>(value)) throw refusal("the zero point {} is out of range", value);
  return static_cast<int32_t>(value);
}

flatbuffers::Verifier verifier_of(std::string_view bytes) {
  return flatbuffers::Verifier{reinterpret_cast<const uint8_t*>(bytes.data()),
                               std::min<size_t>(bytes.size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1)};
}

const schema::Model& verified_model(std::string_view bytes) {
  if (bytes.size() < 8 || !schema::ModelBufferHasIdentifier(bytes.data()))
    throw refusal("this is not a TFLite model: it lacks the mark TFL3");
  flatbuffers::Verifier whole = verifier_of(bytes);
  if (!schema::VerifyModelBuffer(whole)) throw refusal("the TFLite model is damaged or cut short");
  const schema::Model& model = *schema::GetModel(bytes.data());
  if (model.version() != 3) throw refusal("the TFLite format has version {}, but must be 3", model.version());
  return model;
}

const schema::Signature* chosen_signature(const schema::Model& model, std::string_view key) {
  constexpr size_t most_listed = 20;
  const int64_t count = length(model.signatures());
  if (key.empty() && count <= 1) return count == 0 ? nullptr : model.signatures()->Get(0);
  std::vector<std::string> keys;
  for (int64_t k = 0; k < count; ++k) {
    const schema::Signature* signature = element_at(model.signatures(), k, "signature");
    const std::string_view own = flatbuffers::GetStringView(signature->key());
    if (!key.empty() && own == key) return signature;
    if (keys.size() < most_listed) keys.push_back(quote(own));
  }
  if (count == 0) throw refusal("the model has no signatures");
  throw(key.empty() ? refusal("the model has {} signatures, and only one can be compiled", count)
                    : refusal("the model has no signature {}", quote(key)))
      .hint("name one with --signature; its signatures are: {}", fmt::join(keys, ", "));
}

/// How many fields LiteRT 2.4 has in each table of options that our operators take. Those that we do not read repeat
/// what the tensors say, or tell how a float layer with int8 weights quantises its data, which ours do not.
int known_option_count(schema::Options kind) {
  // Our schema lacks these tables.
  constexpr schema::Options split{35}, cast{37}, arg_max{40}, shape{55}, arg_min{57}, split_v{79};
  using enum schema::Options;
  const auto is = [&](auto... kinds) { return ((kind == kinds) || ...); };
  if (is(Conv3dOptions)) return 8;
  if (is(ConvOptions, DepthwiseOptions)) return 7;
  if (is(PoolOptions, FullyConnectedOptions, StridedSliceOptions, SequenceLstmOptions, BidirectionalLstmOptions))
    return 6;
  if (is(TransposeConvOptions, LstmOptions)) return 5;
  if (is(LocalNormOptions, BilinearOptions, BidirectionalRnnOptions)) return 4;
  if (is(BatchMatMulOptions, SvdfOptions, SequenceRnnOptions)) return 3;
  if (is(ConcatOptions, AddOptions, SubOptions, GatherOptions, PackOptions, UnpackOptions, NearestOptions, cast,
         RnnOptions, CumsumOptions, IfOptions, WhileOptions, VarHandleOptions))
    return 2;
  return is(SoftmaxOptions, L2NormOptions, ReshapeOptions, SpaceToDepthOptions, MulOptions, ReducerOptions, DivOptions,
            SqueezeOptions, LeakyReluOptions, MirrorPadOptions, DepthToSpaceOptions, GeluOptions, OneHotOptions,
            CallOnceOptions, split, arg_max, shape, arg_min, split_v)
             ? 1
             : 0;
}

}  // namespace

std::vector<int64_t> short_list(const flatbuffers::Vector<int32_t>* list) {
  if (length(list) > max_rank) throw refusal("the rank is {}, over the limit of {}", length(list), max_rank);
  return list == nullptr ? std::vector<int64_t>{} : std::vector<int64_t>(list->begin(), list->end());
}

graph::Element element_of(const schema::Tensor& tensor, bool is_constant) {
  const DType dtype = is_constant && tensor.type() == schema::TensorType::INT4 ? DType::int8 : dtype_of(tensor.type());
  const schema::Quantization* stored = tensor.quantization();
  const bool narrow = dtype == DType::int8 || dtype == DType::uint8 || dtype == DType::int16;
  if (!narrow || stored == nullptr) return {dtype};
  if (stored->details_type() != 0) throw refusal("custom and blockwise quantisation are not supported");
  const int64_t scales = length(stored->scales()), zero_points = length(stored->zero_points());
  if (scales == 0) return {dtype};
  if (zero_points != scales && zero_points != 1)
    throw refusal("there are {} scales, but {} zero points", scales, zero_points);

  graph::Quantization quantization{.scales{stored->scales()->begin(), stored->scales()->end()},
                                   .axis = scales == 1 ? 0 : stored->axis()};
  for (int64_t k = 0; k < scales; ++k)
    quantization.zero_points.push_back(zero_point_at(*stored->zero_points(), zero_points == 1 ? 0 : k));
  return {dtype, std::move(quantization)};
}

File::File(std::string_view bytes, std::string_view signature_key)
    : bytes_{bytes}, model_{&verified_model(bytes)}, signature_{chosen_signature(*model_, signature_key)} {
  if (signature_ != nullptr) subgraph_ = signature_->subgraph();
}

File File::at_subgraph(int64_t index) const {
  File other = *this;
  other.subgraph_ = index;
  return other;
}

std::vector<std::string> File::signature_keys(std::string_view bytes) {
  const auto* signatures = verified_model(bytes).signatures();
  std::vector<std::string> keys(std::max<int64_t>(length(signatures), 1));
  for (int64_t k = 0; k < length(signatures); ++k) keys[k] = flatbuffers::GetString(signatures->Get(k)->key());
  return keys;
}

void File::check_options(const schema::Operator& op) const {
  const auto* table = static_cast<const flatbuffers::Table*>(op.options());
  if (table == nullptr || op.options_type() == schema::Options::NONE) return;
  flatbuffers::Verifier of_table = verifier_of(bytes_);
  if (!table->VerifyTableStart(of_table)) throw refusal("its options are damaged");
  const int fields = flatbuffers::ReadScalar<flatbuffers::voffset_t>(table->GetVTable()) / 2 - 2;
  for (int field = known_option_count(op.options_type()); field < fields; ++field) {
    if (table->CheckField(static_cast<flatbuffers::voffset_t>(2 * (field + 2))))
      throw refusal("it sets field {} of its options, which is newer than those that we know", field);
  }
}

std::string File::tensor_name(int64_t index) const {
  const flatbuffers::String* name = tensor(index).name();
  return length(name) == 0 ? fmt::format("tensor{}", index) : name->str();
}

std::string_view File::data_of(const schema::Tensor& tensor) const {
  if (tensor.buffer() == 0) return {};
  const schema::Buffer& buffer = *element_at(model_->buffers(), tensor.buffer(), "buffer");
  if (buffer.data() != nullptr) return {reinterpret_cast<const char*>(buffer.data()->data()), buffer.data()->size()};
  if (buffer.offset() > bytes_.size() || buffer.size() > bytes_.size() - buffer.offset())
    throw refusal("its data lies past the end of the file");
  return bytes_.substr(buffer.offset(), buffer.size());
}

std::string File::kind_of(const schema::Operator& op) const {
  const schema::OperatorCode& code = *element_at(model_->codes(), op.code(), "operator code");
  // Older files fill only the old field, and newer ones cap it at 127.
  const auto builtin = std::max(code.builtin(), static_cast<schema::Builtin>(code.old_builtin()));
  if (builtin == schema::Builtin::CUSTOM) return "CUSTOM " + quote(flatbuffers::GetStringView(code.custom()));
  const std::string_view name = EnumNameBuiltin(builtin);
  return name.empty() ? fmt::format("builtin operator {}", static_cast<int>(builtin)) : std::string{name};
}

}  // namespace convmill::importer::tflite
