/* Prints how many threads model_create(0) uses on a machine of 16 cores whose /proc and /sys are in
 * the working folder. */
#include "probe.h"
#include <fcntl.h>
#include <sched.h>

int sched_getaffinity(pid_t thread, size_t bytes, cpu_set_t *set) {
    CHECK(thread == 0);
    for (int core = 0; core < 16; core++) CPU_SET_S(3 * core, bytes, set);
    return 0;
}

FILE *fopen(const char *path, const char *mode) {
    const int file = open(path + 1, O_RDONLY);
    return file < 0 ? NULL : fdopen(file, mode);
}

int main(void) {
    model_context *context = model_create(0);
    printf("%d", thread_count());
    model_destroy(context);
}
