/* The library binds to these in place of the C library's. */
#pragma once
#include "check.h"
#include <stdint.h>
#include <string.h>

static int may_allocate = 1;
void *__libc_memalign(size_t alignment, size_t bytes);

int posix_memalign(void **memory, size_t alignment, size_t bytes) {
    CHECK(may_allocate);
    CHECK(*memory = __libc_memalign(alignment, bytes));
    return 0;
}

enum { JUNK = 0xa5, MARGIN = 128 };

/* Whether only junk surrounds `bytes` bytes at `memory`. */
static inline int margins_are_intact(const uint8_t *memory, size_t bytes) {
    for (int i = 0; i < MARGIN / 2; i++)
        if (memory[-1 - i] != JUNK || memory[bytes + i] != JUNK) return 0;
    return 1;
}
