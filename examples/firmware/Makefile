# `make run` compiles the network, builds the firmware and runs it on QEMU.
CONVMILL ?= ../../build/convmill
OUT ?= ../../build/firmware

CC = arm-none-eabi-gcc
CFLAGS = -O2 -Wall -Wextra -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16 -I$(OUT)
# Both macros are optional. One times the layers, and the other gives the weights a section that board.ld places.
CFLAGS += -include timing.h -DSHAPES_AFTER_LAYER=after_layer -DSHAPES_WEIGHTS_SECTION='".weights"'
LDFLAGS = -nostartfiles --specs=nano.specs --specs=rdimon.specs -Wl,--gc-sections -T board.ld

$(OUT)/firmware.elf: main.c start.c timing.h board.ld $(OUT)/shapes.c
	$(CC) $(CFLAGS) $(LDFLAGS) main.c start.c $(OUT)/shapes.c $(OUT)/shapes_weights.c -lm -o $@
	arm-none-eabi-size $@

$(OUT)/shapes.c: ../shapes/shapes-int8.onnx $(CONVMILL)
	$(CONVMILL) compile $< --target cortex-m4 --name shapes -o $(OUT)

.PHONY: run
run: $(OUT)/firmware.elf
	qemu-system-arm -M mps2-an386 -display none -monitor none -serial none -semihosting -icount shift=5 -kernel $<
