#include HEADER

int main(void) {
  static float pair[2], product[2];
  return RUN(pair, product, 0);
}
