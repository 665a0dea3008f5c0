/* What a vendor's start-up file would do. The console is the debugger's, through semihosting. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define CCR (*(volatile uint32_t*)0xe000ed14)
#define CPACR (*(volatile uint32_t*)0xe000ed88)

extern char data_image[], data_start[], data_end[], bss_start[], end[], stack_top[];
void initialise_monitor_handles(void);
int main(void);

void _fini(void) {}

void reset(void) {
  CPACR |= 0xfU << 20; /* Turns on the FPU. */
#ifdef __ARM_FEATURE_MVE
  CCR |= 1U << 19; /* LOB: without it, an M55 or M85 pays for a branch in each pass of a kernel's loop. */
#endif
  __asm__ volatile("dsb\n isb" ::: "memory");
  memcpy(data_start, data_image, (size_t)(data_end - data_start));
  memset(bss_start, 0, (size_t)(end - bss_start));
  initialise_monitor_handles();
  exit(main());
}

__attribute__((section(".vectors"), used)) static void* const vectors[] = {stack_top, reset, abort, abort};
