/* Prints the status and the message of a valid call. */
#include "probe.h"

int main(void) {
    static call c;
    model_context *context = model_create(2);
    CHECK(context && strstr(model_info(), "\"cpu\""));
    prepare(&c, MANY_ROWS);
    const int32_t status = run(context, &c);
    printf("%d %s", status, model_error(context));
    model_destroy(context);
}
