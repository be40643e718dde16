/* Two statically linked models in a row: blurs a picture that is dark on the left, then finds its edge. */
#include "blur.h"
#include "edges.h"

#include <stdio.h>

enum { HEIGHT = 7, WIDTH = 12 };

int main(void) {
    static float image[HEIGHT][WIDTH], strength[HEIGHT][WIDTH];
    for (int y = 0; y < HEIGHT; y++)
        for (int x = WIDTH / 2; x < WIDTH; x++) image[y][x] = 1;

    blur_context *blur = blur_create(1);
    edges_context *edges = edges_create(1);
    if (!blur || !edges) return 1;

    const int64_t shape[] = {1, 1, HEIGHT, WIDTH};
    aotc_tensor input = {image, sizeof image, shape, 4, AOTC_FLOAT32};
    aotc_tensor blurred = {0}; /* with no capacity, the output stays in the context */
    if (blur_run(blur, &input, 1, &blurred, 1) != AOTC_OK) {
        fprintf(stderr, "blur: %s\n", blur_error(blur));
        return 1;
    }

    blurred.capacity = sizeof image;
    aotc_tensor output = {.data = strength, .capacity = sizeof strength};
    if (edges_run(edges, &blurred, 1, &output, 1) != AOTC_OK) {
        fprintf(stderr, "edges: %s\n", edges_error(edges));
        return 1;
    }
    blur_destroy(blur);
    edges_destroy(edges);

    const float *row = strength[HEIGHT / 2];
    for (int x = 0; x < WIDTH; x++) printf("%g%c", row[x], x + 1 < WIDTH ? ' ' : '\n');
    /* The blurred step is 0, 1/4, 3/4, 1, and Sobel's filter gives four times the difference of the neighbours. */
    return !(row[3] == 0 && row[4] == 1 && row[5] == 3 && row[6] == 3 && row[7] == 1 && row[8] == 0);
}
