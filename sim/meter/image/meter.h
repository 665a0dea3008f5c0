/* Marks the regions of a program whose cost the meter reports. Regions do not nest. */
#pragma once

#include <stdint.h>

#define METER_MARK(name) __asm__ volatile("bl " name ::: "r0", "r1", "r2", "r3", "r12", "lr", "cc", "memory")
#define METER_START() METER_MARK("meter_begin")
#define METER_STOP() METER_MARK("meter_end")

/* How far below its caller's frame the last region wrote. */
extern uint32_t meter_stack_bytes;
