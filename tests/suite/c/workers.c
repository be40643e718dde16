/* What the workers look like to the system. */
#include "probe.h"
#include <sched.h>
#include <signal.h>
#include <unistd.h>

/* A joined thread lingers in /proc for a moment. */
static void threads_become(int count) {
    for (int waits = 0; thread_count() != count; waits++, sleep_ms(10)) CHECK(waits < 3000);
}

/* Whether the line of /proc that starts with `key` satisfies `holds`, for every worker. */
static int for_all_workers(const char *key, int (*holds)(const char *value)) {
    DIR *tasks = opendir("/proc/self/task");
    int all = 1;
    for (struct dirent *task; (task = readdir(tasks));) {
        if (task->d_name[0] == '.' || atoi(task->d_name) == getpid()) continue;
        char line[512];
        snprintf(line, sizeof line, "/proc/self/task/%s/status", task->d_name);
        FILE *status = fopen(line, "r");
        do CHECK(fgets(line, sizeof line, status));
        while (strncmp(line, key, strlen(key)));
        all &= holds(line + strlen(key));
        fclose(status);
    }
    closedir(tasks);
    return all;
}

static int core;

static int is_asleep(const char *state) { return *state == 'S'; }

static int is_the_core(const char *cores) {
    char *end;
    return strtol(cores, &end, 10) == core && *end == '\n';
}

static int blocks_signals(const char *mask) {
    const uint64_t standard = 0x7fffffff & ~(1 << (SIGKILL - 1) | 1 << (SIGSTOP - 1));
    return (strtoull(mask, NULL, 16) & standard) == standard;
}

static double cpu_seconds(void) { return (double)clock() / CLOCKS_PER_SEC; }

static void workers_block_signals_and_sleep(void) {
    model_context *context = model_create(4);
    CHECK(thread_count() == 4);
    sigset_t own;
    CHECK(sigprocmask(SIG_BLOCK, NULL, &own) == 0 && !sigismember(&own, SIGINT));
    result(context, MANY_ROWS);
    for (int waits = 0; !for_all_workers("State:\t", is_asleep); waits++, sleep_ms(10)) CHECK(waits < 6000);
    CHECK(for_all_workers("SigBlk:\t", blocks_signals));
    const double before = cpu_seconds();
    sleep_ms(500);
    CHECK(cpu_seconds() - before < 0.005);
    CHECK(result(context, MANY_ROWS) == expected(MANY_ROWS));
    model_destroy(context);
    threads_become(1);
}

static void starts(int32_t asked, int threads) {
    model_context *context = model_create(asked);
    result(context, MANY_ROWS);
    CHECK(thread_count() == threads && for_all_workers("Cpus_allowed_list:\t", is_the_core));
    model_destroy(context);
    threads_become(1);
}

int main(void) {
    workers_block_signals_and_sleep();
    cpu_set_t one = {0};
    CPU_SET(core = sched_getcpu(), &one);
    CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
    starts(1, 1);
    starts(3, 3);
    starts(INT32_MAX, 1024);
    starts(0, 1);
    starts(-1, 1);
    starts(INT32_MIN, 1);
}
