/* Prints what model_error says of each input when it is the first with a wrong type. Each is a float vector. */
#include "check.h"
#include "model.h"

int main(void) {
    model_context *context = model_create(1);
    aotc_tensor in[MODEL_INPUT_COUNT], out[MODEL_OUTPUT_COUNT] = {0};
    const int64_t empty[] = {0};
    for (int wrong = 0; wrong < MODEL_INPUT_COUNT; wrong++) {
        for (int i = 0; i < MODEL_INPUT_COUNT; i++)
            in[i] = (aotc_tensor){NULL, 0, empty, 1, i == wrong ? AOTC_BOOL : AOTC_FLOAT32};
        CHECK(model_run(context, in, COUNT(in), out, COUNT(out)) == AOTC_BAD_ARGUMENT);
        puts(model_error(context));
    }
    model_destroy(context);
}
