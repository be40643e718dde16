/* What a library asks of sysctlbyname, to which mach_o.c gives the answers. Prints a call's status. */
#include "probe.h"

static call c;

int main(void) {
    const int before = thread_count();
    model_context *context = model_create(0);
    CHECK(thread_count() == before + 2);
    prepare(&c, MANY_ROWS);
    printf("%d", run(context, &c));
    model_destroy(context);
}
