#include <stdio.h>

#include "scaled.h"
#include "shapes.h"

static _Alignas(SHAPES_ARENA_ALIGN) unsigned char arena[SHAPES_ARENA_SIZE];

int main(void) {
  static const float picture[SHAPES_INPUT0_SIZE], pair[] = {1, 2};
  float scores[SHAPES_OUTPUT0_SIZE], products[SCALED_OUTPUT0_SIZE];
  if (shapes_run(picture, scores, arena) != 0 || scaled_run(pair, products, arena) != 0) return 1;
  printf("%g %g\n", products[0], products[1]);
  return 0;
}
