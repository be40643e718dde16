/* The call is held at a known point: its first read of an input faults, and the handler has another
 * thread cancel before it makes the page readable. */
#include "probe.h"
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

enum { BYTES = MANY_ROWS * WIDTH * sizeof(float), UNTOUCHED = 0xa5 };
static model_context *context;
static void *guarded;
static int requests[2], answers[2];

static void *cancel_on_request(void *unused) {
    for (char token; read(requests[0], &token, 1) == 1;) {
        model_cancel(context);
        CHECK(write(answers[1], &token, 1) == 1);
    }
    return unused;
}

static void on_fault(int signal) {
    char token = (char)signal;
    CHECK(write(requests[1], &token, 1) == 1 && read(answers[0], &token, 1) == 1);
    CHECK(mprotect(guarded, BYTES, PROT_READ | PROT_WRITE) == 0);
}

static call c;

/* Workers block signals, so only a context of one thread can be held. */
static void a_held_call_is_cancelled(uint64_t right) {
    static uint8_t last_output[BYTES];
    context = model_create(1);
    prepare(&c, MANY_ROWS);
    c.in[X].data = memcpy(guarded, c.x, BYTES);
    c.pick[0] = MANY_ROWS; /* would be AOTC_BAD_VALUE, had the call gone on */
    memset(last_output, UNTOUCHED, BYTES);
    c.out[MODEL_OUTPUT_PAIRS] = (aotc_tensor){.data = last_output, .capacity = BYTES};
    CHECK(mprotect(guarded, BYTES, PROT_NONE) == 0);
    CHECK(run(context, &c) == AOTC_CANCELLED && strstr(model_error(context), "cancelled"));
    CHECK(last_output[BYTES - 1] == UNTOUCHED);
    CHECK(result(context, MANY_ROWS) == right);
    model_destroy(context);
}

static _Atomic int is_done;

static void *cancel_all_the_time(void *unused) {
    while (!is_done) {
        model_cancel(context);
        sched_yield();
    }
    return unused;
}

/* Wherever the request lands among the threads' tasks, a call is cancelled or right. */
static void calls_race_with_requests(uint64_t right) {
    pthread_t canceller;
    context = model_create(3);
    CHECK(pthread_create(&canceller, NULL, cancel_all_the_time, NULL) == 0);
    for (int cancelled = 0; cancelled < 20;) {
        prepare(&c, MANY_ROWS);
        const int32_t status = run(context, &c);
        CHECK(status == AOTC_CANCELLED || (status == AOTC_OK && hash_of_outputs(&c) == right));
        cancelled += status == AOTC_CANCELLED;
    }
    is_done = 1;
    pthread_join(canceller, NULL);
    model_cancel(context); /* with no call in progress */
    CHECK(result(context, MANY_ROWS) == right);
    model_destroy(context);
}

int main(void) {
    const uint64_t right = expected(MANY_ROWS);
    pthread_t canceller;
    guarded = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(guarded != MAP_FAILED && pipe(requests) == 0 && pipe(answers) == 0);
    CHECK(pthread_create(&canceller, NULL, cancel_on_request, NULL) == 0);
    signal(SIGSEGV, on_fault);
    a_held_call_is_cancelled(right);
    signal(SIGSEGV, SIG_DFL);
    calls_race_with_requests(right);
    model_cancel(NULL);
}
