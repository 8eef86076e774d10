// From reset straight to long mode, with AVX-512 on and the first 2 MB mapped to themselves. No process has
// anything there.

#define PML4 0x1000
#define PDPT 0x2000
#define DIRECTORY 0x3000
#define FAULT_STACK 0x9000
#define STACK 0x200000

        .section .boot, "ax"
        .code16
start:  movl $PDPT + 3, PML4                // Present and writable,
        movl $DIRECTORY + 3, PDPT
        movl $0x83, DIRECTORY               // and a large page.
        mov $PML4, %eax
        mov %eax, %cr3
        mov $0x40620, %eax                  // PAE, SSE, its exceptions, and XSAVE.
        mov %eax, %cr4
        mov $0xC0000080, %ecx               // EFER:
        mov $0x100, %eax                    // long mode.
        xor %edx, %edx
        wrmsr
        lgdtl %cs:descriptors_place - start
        mov $0x80000033, %eax               // Paging, protection and the FPU.
        mov %eax, %cr0
        ljmpl $8, $in_long_mode

        .code64
in_long_mode:
        mov $16, %eax
        mov %eax, %ss
        mov $STACK, %esp
        mov $24, %eax
        ltr %ax
        xor %ecx, %ecx
        mov $0xE7, %eax                     // x87, SSE, AVX, the masks, and both parts of AVX-512.
        xsetbv
        call serve

// A kernel keeps values below its stack pointer, so exceptions have a stack of their own.
        .org 0x100
task:   .fill 36, 1, 0
        .quad FAULT_STACK
        .fill 60, 1, 0
descriptors:
        .quad 0
        .quad 0x00209B0000000000            // Code.
        .quad 0x0000930000000000            // Data.
        .quad 0x0000890F01000067, 0         // `task`, at 0xF0100.
descriptors_place:
        .word descriptors_place - descriptors - 1
        .long descriptors

        .section .reset, "ax"
        .code16
        ljmp $0xF000, $0
        .org 16

        .section .note.GNU-stack, "", @progbits
