/* Every bad argument gets its status and a message, and leaves the context as good as new. */
#include "probe.h"

static model_context *context;
static call c;
static uint64_t right;

static void refused(int32_t status, int32_t wanted, const char *words) {
    CHECK_THAT(status == wanted, words);
    CHECK_THAT(strstr(model_error(context), words), model_error(context));
    prepare(&c, MANY_ROWS);
    CHECK_THAT(digest(context, &c) == right, words);
}

/* Spoils one part of a valid call. */
#define REFUSED(change, status, words) (change, refused(run(context, &c), status, words))
#define BAD(change, words) REFUSED(change, AOTC_BAD_ARGUMENT, words)

static void arrays(void) {
    enum { IN = MODEL_INPUT_COUNT, OUT = MODEL_OUTPUT_COUNT };
    CHECK(run(NULL, &c) == AOTC_BAD_ARGUMENT && strstr(model_error(NULL), "NULL"));
    refused(model_run(context, NULL, IN, c.out, OUT), AOTC_BAD_ARGUMENT, "inputs is NULL");
    refused(model_run(context, c.in, IN, NULL, OUT), AOTC_BAD_ARGUMENT, "outputs is NULL");
    const size_t wrong[] = {0, 4, 6, SIZE_MAX, (1ull << 32) + 5};
    for (size_t i = 0; i < COUNT(wrong); i++) {
        refused(model_run(context, c.in, wrong[i], c.out, OUT), AOTC_BAD_ARGUMENT, "input_count must be 5");
        refused(model_run(context, c.in, IN, c.out, wrong[i]), AOTC_BAD_ARGUMENT, "output_count must be 5");
    }
}

static void types_and_pointers(void) {
    BAD(c.in[X].dtype = AOTC_FLOAT64, "\"x\" must be float32[rows, 64]");
    BAD(c.in[PICK].dtype = AOTC_INT32, "\"pick\" must be int64");
    BAD(c.in[SCALE].dtype = -1, "\"scale\"");
    BAD(c.in[X].rank = 1, "\"x\" must have rank 2");
    BAD(c.in[X].rank = -1, "\"x\" must have rank 2");
    BAD(c.in[SCALE].rank = INT32_MAX, "\"scale\" must have rank 0");
    BAD(c.in[GATE].shape = NULL, "shape of the input \"gate\" is NULL");
    BAD(c.in[GATE].data = NULL, "data of the input \"gate\" is NULL");
    BAD(c.in[SCALE].data = NULL, "data of the input \"scale\" is NULL");
    BAD(c.out[MODEL_OUTPUT_PICKED] = (aotc_tensor){.capacity = 1 << 20},
        "\"picked\" has a capacity, but its data is NULL");
}

static void sizes(void) {
    BAD(c.shapes[X][1] = WIDTH - 1, "axis 1 of the input \"x\" must be 64");
    BAD(c.shapes[X][1] = WIDTH + (1ll << 32), "axis 1 of the input \"x\" must be 64");
    BAD(c.shapes[GATE][0] = 2, "the same as axis 0 of the input \"x\"");
    BAD(c.shapes[STATE][0] = -1, "axis 0 of the input \"state\"");
    BAD(c.shapes[STATE][0] = INT64_MIN, "axis 0 of the input \"state\"");
    BAD(c.shapes[STATE][0] = 1ll << 56 /* whose bytes wrap to 0 */, "the input \"state\"");
    BAD(c.in[X].capacity -= 1, "capacity of the input \"x\"");
    BAD(c.in[SCALE].capacity = 0, "capacity of the input \"scale\"");
    BAD(prepare(&c, 3) /* a Reshape pairs the rows */, "rows is axis 0 of the input \"x\"");
}

static void values(void) {
    const int64_t outside[] = {MANY_ROWS, -MANY_ROWS - 1, 1ll << 32, INT64_MAX, INT64_MIN};
    for (size_t i = 0; i < COUNT(outside); i++) REFUSED(c.pick[2] = outside[i], AOTC_BAD_VALUE, "/picked");
    prepare(&c, 0);
    CHECK(run(context, &c) != AOTC_OK); /* no rows to pick from */
    c.shapes[PICK][0] = 0;
    c.in[X].data = c.in[GATE].data = c.in[PICK].data = NULL;
    digest(context, &c);
    for (int i = 0; i < MODEL_OUTPUT_COUNT; i++) CHECK(bytes_of(&c.out[i]) == 0);
}

int main(void) {
    right = expected(MANY_ROWS);
    CHECK(context = model_create(2));
    CHECK(strcmp(model_error(context), "") == 0);
    prepare(&c, MANY_ROWS);
    arrays();
    types_and_pointers();
    sizes();
    values();
    model_destroy(context);
    model_destroy(NULL);
}
