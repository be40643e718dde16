/* From a fault in a kernel, the unwind tables lead back to main. */
#include "probe.h"
#include <execinfo.h>
#include <signal.h>
#include <sys/mman.h>

static call c;
static void *in_main;

static void on_fault(int signal) {
    void *frames[32];
    const int count = backtrace(frames, COUNT(frames));
    for (int i = 0; i < count; i++)
        if (frames[i] == in_main) _Exit(signal != SIGSEGV);
    backtrace_symbols_fd(frames, count, 2);
    _Exit(EXIT_FAILURE);
}

__attribute__((noinline)) static void fault(void) {
    in_main = __builtin_return_address(0);
    CHECK(run(model_create(1), &c) < 0);
}

int main(void) {
    prepare(&c, MANY_ROWS);
    c.in[GATE].data = mmap(NULL, sizeof c.gate, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    signal(SIGSEGV, on_fault);
    fault();
    return EXIT_FAILURE;
}
