/* Start-up, fault reports and region marks. The assembly is Armv6-M, so that one copy serves every core. Files and the
   console are the host's, through semihosting. */
#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>

#define REGISTER(address) (*(volatile uint32_t*)(address))

extern uint32_t meter_stack_low[], meter_stack_high[], meter_handler_stack[];
int main(void);
void initialise_monitor_handles(void), meter_reset(void), meter_trap(void);

uint32_t meter_stack_bytes;

__attribute__((section(".vectors"), used)) static void* const vectors[16] = {meter_handler_stack, meter_reset,
                                                                             [2 ... 15] = meter_trap};

__asm__(
    ".syntax unified\n.text\n"
    ".macro function name\n.global \\name\n.type \\name, %function\n.thumb_func\n\\name:\n.endm\n"
    /* main() gets a stack of its own, so that the handler survives its overflow. */
    "function meter_reset\n"
    "ldr r0, =meter_stack_high\n msr psp, r0\n movs r0, #2\n msr control, r0\n isb\n bl meter_main\n"
    "function meter_trap\n"
    "mrs r0, psp\n bl meter_fault\n"
    /* Paints the free stack. Counting starts on the return from meter_on. */
    "function meter_begin\n"
    "ldr r0, =meter_stack_low\n ldr r1, =0xc5a3e197\n mov r3, sp\n"
    "1: stmia r0!, {r1}\n cmp r0, r3\n blo 1b\n b meter_on\n"
    "function meter_on\n"
    "bx lr\n"
    /* Counting stops on entry. Finds the lowest word that lost its paint. */
    "function meter_end\n"
    "ldr r0, =meter_stack_low\n ldr r1, =0xc5a3e197\n mov r3, sp\n"
    "1: ldr r2, [r0]\n cmp r2, r1\n bne 2f\n adds r0, #4\n cmp r0, r3\n blo 1b\n"
    "2: subs r3, r3, r0\n ldr r0, =meter_stack_bytes\n str r3, [r0]\n bx lr\n"
    ".ltorg\n");

static void semihost(uint32_t operation, const void* argument) {
  register uint32_t r0 __asm__("r0") = operation;
  register const void* r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

static void tell(const char* label, uint32_t value) {
  char digits[] = "0x00000000\n";
  for (int k = 0; k < 8; ++k) digits[2 + k] = "0123456789abcdef"[value >> (28 - 4 * k) & 15];
  semihost(0x04, label);
  semihost(0x04, digits);
}

void _exit(int status) {
  const uint32_t request[2] = {0x20026, (uint32_t)status};
  for (;;) semihost(0x20, request);
}

void meter_fault(const uint32_t* frame) {
  if (frame < meter_stack_low + 8 || frame > meter_stack_high)
    tell("stack overflow to ", (uint32_t)frame);
  else
    tell("fault at ", frame[6]);
  tell("CFSR ", REGISTER(0xe000ed28));
  _exit(126);
}

void* _sbrk(int bytes) {
  extern char end[], meter_heap_end[];
  static char* next = end;
  if (bytes > meter_heap_end - next) return (void*)-1;
  next += bytes;
  return next - bytes;
}

int posix_memalign(void** memory, size_t alignment, size_t bytes) {
  return (*memory = memalign(alignment, bytes)) == NULL;
}

void _fini(void) {}

void meter_main(void) {
#if __ARM_ARCH_ISA_THUMB == 1
  REGISTER(0xe000ed14) |= 8; /* The board has an M3, which must trap unaligned accesses as an M0 does. */
#else
  REGISTER(0xe000ed88) |= 0xfU << 20; /* Turns on the FPU and Helium. */
#endif
  __asm__ volatile("dsb\n isb" ::: "memory");
  initialise_monitor_handles();
  exit(main());
}
