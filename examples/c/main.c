/* Classifies a batch of two images with a small ResNet. scripts/example.sh builds and runs it:
 *
 *     aotc tests/models/resnet/model.onnx -o out/libmodel.so
 *     cc examples/c/main.c -Iout -Lout -lmodel -Wl,-rpath,'$ORIGIN' -o out/classify
 */
#include "model.h"
#include <stdio.h>
#include <stdlib.h>

enum { BATCH = 2, CHANNELS = 3, HEIGHT = 64, WIDTH = 64 };

static float images[BATCH][CHANNELS][HEIGHT][WIDTH];

/* Stands in for decoding files: one image brightens to the right, the other has stripes. */
static void draw_images(void) {
    for (int c = 0; c < CHANNELS; c++)
        for (int y = 0; y < HEIGHT; y++)
            for (int x = 0; x < WIDTH; x++) {
                images[0][c][y][x] = (float)x / WIDTH;
                images[1][c][y][x] = (y / 4 + c) % 2 ? 2.0f : -2.0f;
            }
}

static void print_best_classes(const aotc_tensor *logits) {
    const int64_t batch = logits->shape[0], classes = logits->shape[1];
    for (int image = 0; image < batch; image++) {
        const float *scores = (const float *)logits->data + image * classes;
        int best = 0;
        for (int candidate = 1; candidate < classes; candidate++)
            if (scores[candidate] > scores[best]) best = candidate;
        printf("image %d: class %d, score %.2f\n", image, best, scores[best]);
    }
}

int main(void) {
    /* A context owns the threads and the working memory. Make it once and run it many times. */
    model_context *context = model_create(0 /* as many threads as there are cores */);
    if (!context) {
        fputs("out of memory\n", stderr);
        return EXIT_FAILURE;
    }

    draw_images();
    const int64_t shape[] = {BATCH, CHANNELS, HEIGHT, WIDTH};
    const aotc_tensor inputs[MODEL_INPUT_COUNT] = {
        [MODEL_INPUT_INPUT] = {.data = images, .capacity = sizeof images, .shape = shape, .rank = 4, .dtype = AOTC_FLOAT32},
    };
    /* An output without a buffer of its own is placed in the context, until the next run. */
    aotc_tensor outputs[MODEL_OUTPUT_COUNT] = {0};

    const int32_t status = model_run(context, inputs, MODEL_INPUT_COUNT, outputs, MODEL_OUTPUT_COUNT);
    if (status == AOTC_OK)
        print_best_classes(&outputs[MODEL_OUTPUT_OUTPUT]);
    else
        fprintf(stderr, "%s\n", model_error(context));

    model_destroy(context);
    return status == AOTC_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
