/* A ROM of 64 kB, in the place of the BIOS. Memory starts as zeros. */
OUTPUT_FORMAT(binary)
SECTIONS {
  .bss 0x10000 (NOLOAD) : { *(.bss*) }
  .text 0xF0000 : { *(.boot) *(.text*) *(.rodata*) }
  .reset 0xFFFF0 : { *(.reset) }
  /DISCARD/ : { *(*) }
}
