/* usage: reload LIBRARY, which is tests/models/mlp_tiny. Loads, runs and unloads it again and again. */
#include "library.h"
#include <string.h>

int main(int argc, char **argv) {
    CHECK(argc == 2);
    float x[16] = {1, -2, 3}, first[4], y[4];
    for (int round = 0; round < 9; round++) {
        library model = load(argv[1]);
        model_context *context = model.create(round % 3);
        aotc_tensor in = {x, sizeof x, (int64_t[]){1, 16}, 2, AOTC_FLOAT32};
        aotc_tensor out = {.data = round ? y : first, .capacity = sizeof y};
        CHECK_THAT(model.run(context, &in, 1, &out, 1) == AOTC_OK, model.error(context));
        CHECK(memcmp(out.data, first, sizeof y) == 0);
        model.destroy(context);
        CHECK(dlclose(model.handle) == 0 && !dlopen(argv[1], RTLD_NOW | RTLD_NOLOAD));
    }
}
