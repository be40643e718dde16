/* Runs a model with no C library. inputs.h defines `inputs`, a row of tensors for each data set.
 * Each output goes out as its extents, of 64 bits each, and then its float32 elements.
 *
 * On aarch64 it boots qemu's `virt` board and writes to the serial port. On x86-64 it is a Linux
 * process, and makes its two system calls itself. */
#include "model.h"

#include "inputs.h"

static void put(const void *data, size_t bytes);
static void stop(void);

void *memcpy(void *to, const void *from, size_t bytes) {
    for (size_t i = 0; i < bytes; i++) ((volatile char *)to)[i] = ((const char *)from)[i];
    return to;
}

void *memset(void *to, int value, size_t bytes) {
    for (size_t i = 0; i < bytes; i++) ((volatile char *)to)[i] = value;
    return to;
}

static char memory[32 << 20];

void run_all(void) {
    model_context *context = model_create_in(memory, sizeof memory);
    for (size_t set = 0; set < sizeof inputs / sizeof *inputs; set++) {
        static aotc_tensor outputs[MODEL_OUTPUT_COUNT];
        if (model_run(context, inputs[set], MODEL_INPUT_COUNT, outputs, MODEL_OUTPUT_COUNT) != AOTC_OK) break;
        for (const aotc_tensor *out = outputs; out < outputs + MODEL_OUTPUT_COUNT; out++) {
            size_t bytes = sizeof(float);
            for (int axis = 0; axis < out->rank; axis++) bytes *= out->shape[axis];
            put(out->shape, out->rank * sizeof *out->shape);
            put(out->data, bytes);
        }
    }
    stop();
}

#ifdef __x86_64__
__asm__(".text\n .globl _start\n _start: call run_all");

static void put(const void *data, size_t bytes) {
    long call = 1; /* write */
    __asm__ volatile("syscall" : "+a"(call) : "D"(1), "S"(data), "d"(bytes) : "rcx", "r11", "memory");
}

static void stop(void) { __asm__ volatile("syscall" : : "a"(60 /* exit */), "D"(0)); }
#else
_Alignas(16) char stack[64 << 10];
/* The first gigabyte is devices and the second is memory, in which alone an access may be unaligned. */
_Alignas(4096) const uint64_t page_table[512] = {0x00000401, 0x40000705};

__asm__(".text\n .globl _start\n _start:\n"
        "ldr x0, =stack + (64 << 10)\n mov sp, x0\n"
        "ldr x0, =vectors\n msr vbar_el1, x0\n"
        "mov x0, #3 << 20\n msr cpacr_el1, x0\n" /* floating point */
        "mov x0, #0xff00\n msr mair_el1, x0\n"
        "ldr x0, =0x803519\n msr tcr_el1, x0\n" /* 39 bits of address, 4 KB pages */
        "ldr x0, =page_table\n msr ttbr0_el1, x0\n isb\n"
        "mrs x0, sctlr_el1\n orr x0, x0, #1\n msr sctlr_el1, x0\n isb\n"
        "bl run_all\n .ltorg\n"
        /* Any exception turns the board off, with the outputs cut short. */
        ".balign 2048\n vectors:\n .rept 512\n b power_off\n .endr\n"
        "power_off: mov x0, #0x84000000\n add x0, x0, #8\n hvc #0\n");

static void put(const void *data, size_t bytes) {
    for (size_t i = 0; i < bytes; i++) *(volatile uint32_t *)0x09000000 = ((const uint8_t *)data)[i];
}

static void stop(void) { __asm__ volatile("b power_off"); }
#endif
