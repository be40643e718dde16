/* `deep` has a frame larger than its stack. It must hit the guard page, not the memory beyond it. */
#include "check.h"
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

void deep(void);

static char *guard;
static size_t page;

static void on_fault(int signal, siginfo_t *fault, void *context) {
    (void)signal, (void)context;
    _Exit((size_t)((char *)fault->si_addr - guard) >= page);
}

int main(void) {
    static char signal_stack[1 << 16];
    const size_t beyond = 1 << 20;
    page = sysconf(_SC_PAGESIZE);
    char *memory = mmap(NULL, beyond + 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    guard = memory + beyond;
    CHECK(memory != MAP_FAILED && mprotect(guard, page, PROT_NONE) == 0);
    CHECK(sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL) == 0);
    CHECK(sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK}, NULL) == 0);
    ucontext_t caller, small;
    CHECK(getcontext(&small) == 0);
    small.uc_stack = (stack_t){.ss_sp = guard + page, .ss_size = page};
    small.uc_link = &caller;
    makecontext(&small, deep, 0);
    CHECK(swapcontext(&caller, &small) == 0);
    CHECK(!"the frame stepped over the guard page");
}
