/* Draws two shapes, has the network name them, and times its layers. */
#include <stdio.h>
#include <stdlib.h>

#include "shapes.h"
#include "timing.h"

#define SYSTICK_CONTROL (*(volatile uint32_t*)0xe000e010)
#define SYSTICK_RELOAD (*(volatile uint32_t*)0xe000e014)
#define SYSTICK_VALUE (*(volatile uint32_t*)0xe000e018)
enum { SIDE = 24, TICK_MASK = 0xffffff };

static const char* const labels[SHAPES_OUTPUT0_SIZE] = {"circle", "square", "triangle", "cross"};
static unsigned char arena[SHAPES_ARENA_SIZE] __attribute__((aligned(SHAPES_ARENA_ALIGN)));
static float picture[SHAPES_INPUT0_SIZE];
static uint32_t ticks[SHAPES_LAYER_COUNT], last;

/* SysTick counts the core's cycles, downwards. */
void after_layer(int index) {
  ticks[index] = (last - SYSTICK_VALUE) & TICK_MASK;
  last = SYSTICK_VALUE;
}

static int in_square(int y, int x) { return (abs(y) > abs(x) ? abs(y) : abs(x)) == 6; }
static int in_cross(int y, int x) { return abs(y) == abs(x) && abs(x) <= 6; }

static void name_shape(const char* drawn, int (*is_inked)(int, int)) {
  float shares[SHAPES_OUTPUT0_SIZE];
  for (int at = 0; at < SHAPES_INPUT0_SIZE; ++at)
    picture[at] = (float)is_inked(at / SIDE - SIDE / 2, at % SIDE - SIDE / 2);

  last = SYSTICK_VALUE;
  shapes_run(picture, shares, arena);

  int best = 0;
  for (int k = 1; k < SHAPES_OUTPUT0_SIZE; ++k) best = shares[k] > shares[best] ? k : best;
  printf("drew a %s, saw a %s (%d%%)\n", drawn, labels[best], (int)(100 * shares[best]));
}

int main(void) {
  SYSTICK_RELOAD = TICK_MASK;
  SYSTICK_VALUE = 0;
  SYSTICK_CONTROL = 5; /* Counts at the core's clock, with no interrupt. */
  name_shape("square", in_square);
  name_shape("cross", in_cross);
  for (int k = 0; k < SHAPES_LAYER_COUNT; ++k) printf("layer %2d: %6lu ticks\n", k, (unsigned long)ticks[k]);
  return 0;
}
