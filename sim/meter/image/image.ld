/* The layout for every board. The link supplies the three addresses. QEMU loads .data in place and starts with zeroed
   RAM, so nothing is copied or cleared at start-up. */
MEMORY
{
  BOOT : ORIGIN = boot_address, LENGTH = 1K
  ROM : ORIGIN = rom_address, LENGTH = 4095K
  RAM : ORIGIN = ram_address, LENGTH = 4M
}
ENTRY(meter_reset)
SECTIONS
{
  .vectors : { KEEP(*(.vectors)) } > BOOT
  .text : { *(.text .text.*) } > ROM
  .rodata : { *(.rodata .rodata.*) } > ROM
  .ARM.exidx : { *(.ARM.exidx*) } > ROM
  /* The stack comes first, so that an overflow leaves RAM instead of reaching data. */
  .stack (NOLOAD) : {
    meter_stack_low = .;
    . += 32K;
    meter_stack_high = .;
    . += 1K;
    meter_handler_stack = .;
  } > RAM
  .data : { *(.data .data.*) } > RAM
  .bss (NOLOAD) : { *(.bss .bss.* COMMON) . = ALIGN(8); end = .; } > RAM
  meter_heap_end = ORIGIN(RAM) + LENGTH(RAM);
}
