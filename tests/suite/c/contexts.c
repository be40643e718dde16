/* Many contexts at once, more threads than cores, and fork. */
#include "probe.h"
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

static uint64_t few, many;

static void calls(model_context *context, int rounds) {
    for (int round = 0; round < rounds; round++)
        CHECK(result(context, MANY_ROWS) == many && result(context, FEW_ROWS) == few);
}

static void *own_context(void *threads) {
    model_context *context = model_create((intptr_t)threads);
    calls(context, 10);
    model_destroy(context);
    return NULL;
}

static void contexts_at_once(void) {
    pthread_t callers[12];
    for (size_t i = 0; i < COUNT(callers); i++)
        CHECK(pthread_create(&callers[i], NULL, own_context, (void *)(1 + i % 4)) == 0);
    for (size_t i = 0; i < COUNT(callers); i++) CHECK(pthread_join(callers[i], NULL) == 0);
}

/* The child has none of the workers. It can use and destroy the context, and make its own. */
static void forks(void) {
    model_context *context = model_create(4);
    for (int round = 0; round < 4; round++) {
        calls(context, 1);
        if (round % 2) sleep_ms(50); /* so that the workers are asleep, not spinning */
        pid_t child = fork();
        if (child == 0) {
            alarm(120);
            calls(context, 2);
            model_destroy(context);
            own_context((void *)2);
            _exit(0);
        }
        int status;
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    calls(context, 1);
    model_destroy(context);
}

/* A context belongs to no thread: one may create it, a second call it and a third destroy it. */
static void *create(void *threads) { return model_create((intptr_t)threads); }
static void *use(void *context) { return calls(context, 1), context; }

static void context_changes_hands(void) {
    pthread_t thread;
    void *context;
    CHECK(pthread_create(&thread, NULL, create, (void *)3) == 0 && pthread_join(thread, &context) == 0);
    CHECK(pthread_create(&thread, NULL, use, context) == 0 && pthread_join(thread, NULL) == 0);
    model_destroy(context);
}

int main(void) {
    alarm(600);
    few = expected(FEW_ROWS), many = expected(MANY_ROWS);
    contexts_at_once();
    context_changes_hands();
    own_context((void *)64);
    for (int round = 0; round < 100; round++) model_destroy(model_create(3));
    forks();
}
