/* The caller's floating-point mode changes no result, and is the same after a call. */
#include "probe.h"
#include <fenv.h>
#include <math.h>

#ifdef __x86_64__
/* Without the flags that record exceptions. */
static unsigned mode(void) { return __builtin_ia32_stmxcsr() & ~0x3fu; }
static void flush_subnormals(void) { __builtin_ia32_ldmxcsr(mode() | 0x8040); }
#else
static unsigned mode(void) { return __builtin_aarch64_get_fpcr(); }
static void flush_subnormals(void) { __builtin_aarch64_set_fpcr(mode() | 1 << 24); }
#endif

static void round_up(void) { CHECK(fesetround(FE_UPWARD) == 0); }
static void round_down(void) { CHECK(fesetround(FE_DOWNWARD) == 0); }
/* Most Arm cores cannot trap, and ignore this. */
static void trap(void) { feenableexcept(FE_INVALID | FE_OVERFLOW | FE_UNDERFLOW | FE_DIVBYZERO | FE_INEXACT); }
static void keep(void) {}

static call c;

/* The context is made in the mode too, since workers inherit it. */
static uint64_t result_in(void (*change_mode)(void)) {
    prepare(&c, MANY_ROWS);
    c.x[0] = INFINITY, c.x[WIDTH] = 3e38f, c.gate[5] = 1e-37f, c.gate[MANY_ROWS - 1] = 1e-40f;
    change_mode();
    const unsigned before = mode();
    model_context *context = model_create(3);
    const uint64_t hash = digest(context, &c);
    CHECK(mode() == before);
    c.pick[0] = MANY_ROWS;
    CHECK(run(context, &c) == AOTC_BAD_VALUE && mode() == before);
    model_destroy(context);
    CHECK(fesetenv(FE_DFL_ENV) == 0);
    return hash;
}

int main(void) {
    void (*const changes[])(void) = {round_up, round_down, flush_subnormals, trap};
    const uint64_t plain = result_in(keep);
    for (size_t i = 0; i < COUNT(changes); i++) CHECK(result_in(changes[i]) == plain);
}
