/* AMX's intrinsics in portable C. Whatever would fault on the hardware, by Intel's manual, ends the program; so does a
   thread that configures its tiles twice or leaves them configured. */
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static __thread struct {
  int is_configured, rows[8], bytes[8];
  uint8_t data[8][16][64];
} tiles;
static int threads_with_tiles;

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "AMX needs %s\n", #condition), abort()))

__attribute__((destructor)) static void require_release(void) { REQUIRE(threads_with_tiles == 0); }

static void _tile_loadconfig(const void *configuration) {
  const uint8_t *byte = (const uint8_t *)configuration;
  REQUIRE(!tiles.is_configured);
  REQUIRE(byte[0] == 1);
  for (int k = 1; k < 64; ++k) REQUIRE(byte[k] == 0 || (k >= 16 && k < 32) || (k >= 48 && k < 56));
  memset(&tiles, 0, sizeof tiles);
  for (int t = 0; t < 8; ++t) {
    tiles.bytes[t] = byte[16 + 2 * t] + 256 * byte[17 + 2 * t];
    tiles.rows[t] = byte[48 + t];
    REQUIRE(tiles.bytes[t] <= 64 && tiles.rows[t] <= 16 && (tiles.bytes[t] == 0) == (tiles.rows[t] == 0));
  }
  tiles.is_configured = 1;
  __atomic_add_fetch(&threads_with_tiles, 1, __ATOMIC_SEQ_CST);
}

static void _tile_release(void) {
  __atomic_sub_fetch(&threads_with_tiles, tiles.is_configured, __ATOMIC_SEQ_CST);
  memset(&tiles, 0, sizeof tiles);
}

static void require_tile(int t) {
  REQUIRE(tiles.is_configured);
  REQUIRE(t >= 0 && t < 8 && tiles.rows[t] > 0 && tiles.bytes[t] % 4 == 0);
}

static void _tile_zero(int t) {
  require_tile(t);
  memset(tiles.data[t], 0, sizeof tiles.data[t]);
}

static void _tile_loadd(int t, const void *from, long stride) {
  _tile_zero(t);
  for (int row = 0; row < tiles.rows[t]; ++row) memcpy(tiles.data[t][row], (const char *)from + row * stride, tiles.bytes[t]);
}
#define _tile_stream_loadd _tile_loadd

static void _tile_stored(int t, void *to, long stride) {
  require_tile(t);
  for (int row = 0; row < tiles.rows[t]; ++row) memcpy((char *)to + row * stride, tiles.data[t][row], tiles.bytes[t]);
}

static void require_product(int sum, int a, int b) {
  require_tile(sum), require_tile(a), require_tile(b);
  REQUIRE(sum != a && sum != b && a != b);
  REQUIRE(tiles.rows[sum] == tiles.rows[a] && tiles.bytes[sum] == tiles.bytes[b] && tiles.bytes[a] == 4 * tiles.rows[b]);
}

static void multiply_bytes(int sum, int a, int b, int is_signed) {
  require_product(sum, a, b);
  for (int m = 0; m < tiles.rows[sum]; ++m) {
    for (int n = 0; n < tiles.bytes[sum]; n += 4) {
      uint32_t total;
      memcpy(&total, &tiles.data[sum][m][n], 4);
      for (int k = 0; k < tiles.bytes[a]; ++k) {
        const int pixel = is_signed ? (int8_t)tiles.data[a][m][k] : tiles.data[a][m][k];
        total += (uint32_t)(pixel * (int8_t)tiles.data[b][k / 4][n + k % 4]);
      }
      memcpy(&tiles.data[sum][m][n], &total, 4);
    }
  }
}
#define _tile_dpbssd(sum, a, b) multiply_bytes(sum, a, b, 1)
#define _tile_dpbusd(sum, a, b) multiply_bytes(sum, a, b, 0)

static float flushed(double value) { return fabs(value) < 0x1p-126 ? 0 : (float)value; }
static float widened(const uint8_t *bytes) {
  const uint32_t bits = (uint32_t)bytes[0] << 16 | (uint32_t)bytes[1] << 24;
  float value;
  memcpy(&value, &bits, 4);
  return flushed(value);
}

/* The even and the odd products are summed apart, then together, and only then added to the tile. */
static void _tile_dpbf16ps(int sum, int a, int b) {
  require_product(sum, a, b);
  for (int m = 0; m < tiles.rows[sum]; ++m) {
    for (int n = 0; n < tiles.bytes[sum]; n += 4) {
      float total, sides[2] = {0, 0};
      for (int k = 0; k < tiles.bytes[a]; k += 2) {
        const double product = (double)widened(&tiles.data[a][m][k]) * widened(&tiles.data[b][k / 4][n + k % 4]);
        sides[k / 2 % 2] = flushed(sides[k / 2 % 2] + product);
      }
      memcpy(&total, &tiles.data[sum][m][n], 4);
      total = flushed(total + flushed(sides[0] + sides[1]));
      memcpy(&tiles.data[sum][m][n], &total, 4);
    }
  }
}
