/* Types under 8 bits are packed as in ONNX. The model negates five int4 values. */
#include "check.h"
#include "model.h"
#include <string.h>

enum { INT4 = 22 };

int main(void) {
    model_context *context = model_create(1);
    const uint8_t x[] = {0xe1, 0x73, 0x09}; /* 1, -2, 3, 7, -7 */
    uint8_t y[] = {0xff, 0xff, 0xff, '!'};
    aotc_tensor in = {x, 2, (int64_t[]){5}, 1, INT4}, out = {.data = y, .capacity = 2};
    CHECK(model_run(context, &in, 1, &out, 1) == AOTC_BAD_ARGUMENT);
    in.capacity = 3;
    CHECK(model_run(context, &in, 1, &out, 1) == AOTC_OUTPUT_TOO_SMALL);
    out.capacity = 3;
    CHECK_THAT(model_run(context, &in, 1, &out, 1) == AOTC_OK, model_error(context));
    CHECK(out.dtype == INT4 && out.shape[0] == 5 && memcmp(y, "\x2f\x9d\x07!", 4) == 0);
    model_destroy(context);
}
