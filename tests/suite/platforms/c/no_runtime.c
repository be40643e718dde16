/* A Windows program that needs no start-up code, for a model that doubles three floats. */
#include "model.h"

void exit(int status);

void start(void) {
    const float x[] = {1, -2, 4};
    const int64_t shape[] = {3};
    aotc_tensor in = {x, sizeof x, shape, 1, AOTC_FLOAT32}, out = {0};
    const int32_t status = model_run(model_create(2), &in, 1, &out, 1);
    exit(status != AOTC_OK || ((const float *)out.data)[1] != -4);
}
