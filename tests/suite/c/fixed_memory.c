/* MODEL_MEMORY_BYTES is enough at any alignment, and half of it is not. The model has one input and
 * one output, of floats: 96 x 64 to the same, or else an image of 64 x 64. */
#include "model.h"
#include "no_allocation.h"

static uint8_t arena[MODEL_MEMORY_BYTES + 2 * MARGIN];
static float values[3 * 64 * 64];
static const int64_t matrix[] = {96, 64}, image[] = {1, 3, 64, 64};
static int is_matrix;

/* Gives the status of the first call that fails. A matrix is fed back, which takes a second buffer. */
static int32_t run(model_context *context, float *first_value) {
    aotc_tensor in = {values, sizeof values, is_matrix ? matrix : image, is_matrix ? 2 : 4, AOTC_FLOAT32};
    for (int turn = 0; turn < 3; turn++) {
        aotc_tensor out = {0};
        const int32_t status = model_run(context, &in, 1, &out, 1);
        if (status != AOTC_OK) return status;
        *first_value = *(const float *)out.data;
        if (is_matrix) in.data = out.data;
    }
    return AOTC_OK;
}

int main(void) {
    float right, found;
    is_matrix = strstr(model_info(), "[96,64]") != NULL;
    for (size_t i = 0; i < COUNT(values); i++) values[i] = ((int)i * 37 % 101 - 50) / 64.0f;
    model_context *context = model_create(1);
    CHECK(run(context, &right) == AOTC_OK);
    model_destroy(context);

    may_allocate = 0;
    for (int skew = 0; skew < 64; skew += 63) {
        uint8_t *memory = memset(arena, JUNK, sizeof arena);
        memory += MARGIN - skew;
        context = model_create_in(memory, MODEL_MEMORY_BYTES);
        CHECK(run(context, &found) == AOTC_OK && found == right);
        CHECK(margins_are_intact(memory, MODEL_MEMORY_BYTES));
    }
    CHECK(run(model_create_in(arena, MODEL_MEMORY_BYTES / 2), &found) == AOTC_OUT_OF_MEMORY);
}
