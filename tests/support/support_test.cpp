#include <gmock/gmock.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <future>
#include <stdexcept>

#include "support/array.h"
#include "support/error.h"
#include "support/files.h"
#include "support/text.h"

namespace convmill {
namespace {

using enum DType;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(DType, NamesAreNumPys) {
  EXPECT_EQ(dtype_named("uint8"), uint8);
  EXPECT_EQ(name_of(boolean), "bool");
  EXPECT_EQ(dtype_named("float"), std::nullopt);
}

TEST(DType, HalfFloatsHaveTheStandardBits) {
  EXPECT_EQ(to_bits16(float16, 1), 0x3c00);
  EXPECT_EQ(to_bits16(float16, -0.0), 0x8000);
  EXPECT_EQ(to_bits16(float16, 65519), 0x7bff);
  EXPECT_EQ(to_bits16(float16, 65520), 0x7c00);
  EXPECT_EQ(to_bits16(float16, std::ldexp(1, -24)), 1);
  EXPECT_EQ(to_bits16(bfloat16, -2.5), 0xc020);
  EXPECT_TRUE(std::isnan(round_to(bfloat16, NAN)));
}

TEST(DType, EveryHalfFloatSurvivesARoundTrip) {
  for (const DType dtype : {float16, bfloat16}) {
    for (int bits = 0; bits <= UINT16_MAX; ++bits) {
      const double value = from_bits16(dtype, bits);
      ASSERT_TRUE(std::isnan(value) || to_bits16(dtype, value) == bits) << bits;
    }
  }
}

TEST(DType, FloatsRoundTiesToEvenAndIntegersWrap) {
  EXPECT_EQ(round_to(float16, 2049), 2048);
  EXPECT_EQ(round_to(float16, 2051), 2052);
  EXPECT_EQ(round_to(bfloat16, 257), 256);
  EXPECT_EQ(wrap_to(int8, 200), -56);
  EXPECT_EQ(wrap_to(uint8, -1), 255);
}

TEST(Shape, IsCheckedWithoutOverflow) {
  EXPECT_NO_THROW(check_shape("x", {1 << 14, 1 << 14}, float32));
  EXPECT_NO_THROW(check_shape("x", {0}, int64, 0));
  for (const Shape& shape :
       {Shape{1 << 14, (1 << 14) + 1}, Shape{INT64_MAX, INT64_MAX}, Shape{0}, Shape{-1}, Shape(9, 1)})
    EXPECT_THROW(check_shape("x", shape, float32), ModelError) << to_string(shape);
}

TEST(Shape, Arithmetic) {
  EXPECT_THAT(strides_of({2, 3, 4}), ElementsAre(12, 4, 1));
  EXPECT_EQ(element_count({}), 1);
  EXPECT_EQ(floor_div(-7, 2), -4);
  EXPECT_EQ(ceil_div(-7, 2), -3);
  EXPECT_EQ(round_up(17, 16), 32);
}

TEST(Array, IsLittleEndianAndSharesItsElements) {
  const Array array = Array::of(int16, {2}, {-2, 0x0102});
  EXPECT_EQ(array.bytes(), "\xfe\xff\x02\x01");
  EXPECT_EQ(array.reshaped({1, 2}).elements<int16_t>().data(), array.elements<int16_t>().data());
  EXPECT_THROW(array.reshaped({3}), InternalError);
}

TEST(Error, SaysWhereWhatAndWhatToTry) {
  EXPECT_STREQ((ModelError{"net", "{} is odd", 3}.hint("try {}", 4).what()), "net: error: 3 is odd\n  hint: try 4");
}

TEST(Files, AreWrittenAllOrNotAtAll) {
  const TemporaryFolder temporary;
  const std::filesystem::path folder = temporary.path() / "new folder";
  write_files(folder, {{"a", "old"}});
  const OutputFile failing{"b", [](std::ostream&) { throw std::runtime_error{"failed"}; }};
  EXPECT_THROW(write_files(folder, {{"a", "new"}, failing}), std::runtime_error);
  EXPECT_EQ(read_file(folder / "a"), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator{folder}, {}), 1);
}

TEST(Files, OfTwoWritersAreNeverMixed) {
  const TemporaryFolder folder;
  constexpr int count = 12;
  const auto write_all = [&](const std::string& content) {
    std::vector<OutputFile> files;
    for (int k = 0; k < count; ++k) files.emplace_back(std::to_string(k), content);
    write_files(folder.path(), files);
  };
  for (int round = 0; round < 25; ++round) {
    // Processes, since the threads of one take turns anyway.
    const pid_t child = fork();
    write_all(child == 0 ? "child" : "parent");
    if (child == 0) _exit(0);
    waitpid(child, nullptr, 0);
    for (int k = 1; k < count; ++k)
      ASSERT_EQ(read_file(folder.path() / std::to_string(k)), read_file(folder.path() / "0"));
  }
}

TEST(Files, AreWrittenThroughLinks) {
  const TemporaryFolder folder;
  const std::filesystem::path link = folder.path() / "link";
  create_directory(folder.path() / "elsewhere");
  create_symlink("elsewhere/page", link);
  for (const std::string content : {"first", "second"}) {
    write_file(link, content);
    EXPECT_TRUE(is_symlink(link));
    EXPECT_EQ(read_file(folder.path() / "elsewhere/page"), content);
  }
  create_symlink("loop", folder.path() / "loop");
  EXPECT_THROW(write_file(folder.path() / "loop", ""), UsageError);
}

TEST(Files, MayBePipes) {
  const TemporaryFolder folder;
  const std::filesystem::path pipe = folder.path() / "pipe";
  ASSERT_EQ(mkfifo(pipe.c_str(), S_IRUSR | S_IWUSR), 0);
  const std::string content(200'000, 'x');
  std::future<std::string> received = std::async(std::launch::async, read_file, pipe);
  write_file(pipe, content);
  EXPECT_TRUE(received.get() == content);
  EXPECT_TRUE(is_fifo(pipe));
}

TEST(Files, ThatCannotBeReadAreNamed) {
  const TemporaryFolder folder;
  EXPECT_THAT([&] { read_file(folder.path() / "absent"); }, ThrowsMessage<UsageError>(HasSubstr("absent")));
  EXPECT_THROW(read_file(folder.path()), UsageError);
}

TEST(Text, FromModelsIsMadeSafe) {
  EXPECT_EQ(printable("a\n\x1b[0m"), "a\\x0a\\x1b[0m");
  EXPECT_EQ(identifier("1 modèle--v2."), "model_1_mod_le_v2");
  EXPECT_EQ(identifier("__"), "model");
  EXPECT_EQ(upper_case("kws_é1"), "KWS_é1");
  EXPECT_EQ(lower_case(".ONNX"), ".onnx");
}

}  // namespace
}  // namespace convmill
