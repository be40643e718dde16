/* Sizes that come from data and fit no memory. The model stretches a scalar to the shape that it is given. */
#include "check.h"
#include "model.h"
#include <string.h>

static int32_t run(model_context *context, int64_t rows, int64_t columns) {
    const float x = 0;
    const int64_t shape[] = {rows, columns}, two[] = {2};
    const aotc_tensor in[] = {{&x, sizeof x, NULL, 0, AOTC_FLOAT32}, {shape, sizeof shape, two, 1, AOTC_INT64}};
    aotc_tensor out = {0};
    const int32_t status = model_run(context, in, 2, &out, 1);
    CHECK(status != AOTC_OK || (out.shape[0] == rows && out.shape[1] == columns));
    return status;
}

int main(void) {
    model_context *context = model_create(2);
    /* More than the address space; 2^64 bytes, which wrap to 0; and more elements than 64 bits count. */
    const int64_t sides[] = {1ll << 29, 1ll << 31, 1ll << 40, INT64_MAX};
    for (size_t i = 0; i < COUNT(sides); i++) {
        CHECK_THAT(run(context, sides[i], sides[i]) == AOTC_OUT_OF_MEMORY, model_error(context));
        CHECK(strstr(model_error(context), "memory") && run(context, 2, 3) == AOTC_OK);
    }
    CHECK(run(context, -1, 3) != AOTC_OK && run(context, INT64_MIN, INT64_MIN) != AOTC_OK);
    CHECK_THAT(run(context, 1ll << 40, 0) == AOTC_OK, model_error(context));
    model_destroy(context);
}
