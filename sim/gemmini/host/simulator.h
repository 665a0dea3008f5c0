/* Sends the commands of generated code to one simulated machine. A refusal ends the program. */
#ifndef GEMSIM_SIMULATOR_H
#define GEMSIM_SIMULATOR_H

#include <stdint.h>

#define GEMMINI_COMMAND(funct, rs1, rs2) simulator_command(funct, rs1, rs2)
#define GEMMINI_FENCE() simulator_fence()

void simulator_command(int funct, uint64_t rs1, uint64_t rs2);
void simulator_fence(void);
/* Checks that the machine is idle, and appends its counts to "counts.bin". */
void simulator_end_layer(void);

#endif
