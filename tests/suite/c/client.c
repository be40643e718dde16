/* usage: client LIBRARY THREADS <job >results
 *
 * A caller that forgives nothing. Inputs are read-only, and every buffer touches an unmapped page.
 * Each data set runs into the context's memory, then into buffers that end at such a page, then
 * into buffers that start at one. All three runs must agree to the bit, though the last two are
 * made in other rounding modes. They happen on a 128 KB stack, of which half must stay untouched.
 *
 * A job is a count of data sets and, for each, its counts of inputs and outputs and its inputs.
 * The results are all the outputs. A tensor is its dtype, rank, extents, byte count and bytes.
 * Every number is a 64-bit integer. */
#include "library.h"
#include <fenv.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MOST_TENSORS = 32, MOST_AXES = 32, STACK_BYTES = 128 << 10 };
typedef enum { AT_END, AT_START } guard;

static library model;

static int64_t get(void) {
    int64_t word;
    CHECK(fread(&word, sizeof word, 1, stdin) == 1);
    return word;
}

static void put(int64_t word) { CHECK(fwrite(&word, sizeof word, 1, stdout) == 1); }

static size_t bytes_of(const aotc_tensor *tensor) {
    static const size_t widths[] = {
        [AOTC_BOOL] = 1,    [AOTC_INT8] = 1,    [AOTC_UINT8] = 1,   [AOTC_INT16] = 2, [AOTC_UINT16] = 2,
        [AOTC_FLOAT16] = 2, [AOTC_BFLOAT16] = 2, [AOTC_FLOAT32] = 4, [AOTC_INT32] = 4, [AOTC_UINT32] = 4,
        [AOTC_FLOAT64] = 8, [AOTC_INT64] = 8,   [AOTC_UINT64] = 8,
    };
    CHECK((size_t)tensor->dtype < COUNT(widths) && widths[tensor->dtype]);
    size_t bytes = widths[tensor->dtype];
    for (int axis = 0; axis < tensor->rank; axis++) bytes *= tensor->shape[axis];
    return bytes;
}

/* A read-only copy of `contents` or, without them, a writable buffer. All else on its pages reads as NaN. */
static void *guarded(guard side, const void *contents, size_t bytes) {
    size_t page = sysconf(_SC_PAGESIZE), span = (bytes + page - 1) / page * page;
    char *mapping = mmap(NULL, span + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mapping != MAP_FAILED);
    char *pages = mapping + page, *data = side == AT_START ? pages : pages + span - bytes;
    CHECK(span == 0 || mprotect(pages, span, PROT_READ | PROT_WRITE) == 0);
    memset(pages, 0xff, span);
    if (contents) {
        memcpy(data, contents, bytes);
        CHECK(span == 0 || mprotect(pages, span, PROT_READ) == 0);
    }
    return data;
}

static aotc_tensor read_input(void) {
    int64_t dtype = get(), rank = get(), shape[MOST_AXES];
    CHECK(rank <= MOST_AXES);
    for (int axis = 0; axis < rank; axis++) shape[axis] = get();
    size_t bytes = get();
    void *data = malloc(bytes + 1);
    CHECK(data && fread(data, 1, bytes, stdin) == bytes);
    aotc_tensor input = {guarded(AT_END, data, bytes), bytes, guarded(AT_END, shape, rank * sizeof *shape), rank, dtype};
    free(data);
    return input;
}

/* Gives a copy that outlives the next run. */
static aotc_tensor write_output(const aotc_tensor *output) {
    size_t bytes = bytes_of(output);
    put(output->dtype);
    put(output->rank);
    for (int axis = 0; axis < output->rank; axis++) put(output->shape[axis]);
    put(bytes);
    CHECK(fwrite(output->data, 1, bytes, stdout) == bytes);
    return (aotc_tensor){.data = guarded(AT_END, output->data, bytes), .capacity = bytes};
}

static void run_data_set(model_context *context) {
    size_t input_count = get(), output_count = get();
    CHECK(input_count <= MOST_TENSORS && output_count <= MOST_TENSORS);
    aotc_tensor inputs[MOST_TENSORS], outputs[MOST_TENSORS] = {0}, first[MOST_TENSORS];
    for (size_t i = 0; i < input_count; i++) inputs[i] = read_input();
    CHECK_THAT(model.run(context, inputs, input_count, outputs, output_count) == AOTC_OK, model.error(context));
    for (size_t i = 0; i < output_count; i++) first[i] = write_output(&outputs[i]);

    for (guard side = AT_END; side <= AT_START; side++) {
        const void *buffers[MOST_TENSORS];
        for (size_t i = 0; i < input_count; i++) inputs[i].data = guarded(side, inputs[i].data, inputs[i].capacity);
        for (size_t i = 0; i < output_count; i++) {
            buffers[i] = guarded(side, NULL, first[i].capacity);
            outputs[i] = (aotc_tensor){.data = buffers[i], .capacity = first[i].capacity};
        }
        CHECK(fesetround(side == AT_END ? FE_UPWARD : FE_TOWARDZERO) == 0);
        CHECK_THAT(model.run(context, inputs, input_count, outputs, output_count) == AOTC_OK, model.error(context));
        CHECK(fesetround(FE_TONEAREST) == 0);
        for (size_t i = 0; i < output_count; i++) {
            CHECK(bytes_of(&outputs[i]) == first[i].capacity);
            CHECK(memcmp(buffers[i], first[i].data, first[i].capacity) == 0);
        }
    }
}

static void *run_job(void *context) {
    for (int64_t sets = get(); sets > 0; sets--) run_data_set(context);
    return NULL;
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    model = load(argv[1]);
    model_context *context = model.create(atoi(argv[2]));
    CHECK(context);

    unsigned char *stack = guarded(AT_START, NULL, STACK_BYTES);
    pthread_attr_t attributes;
    pthread_t thread;
    CHECK(pthread_attr_init(&attributes) == 0 && pthread_attr_setstack(&attributes, stack, STACK_BYTES) == 0);
    CHECK(pthread_create(&thread, &attributes, run_job, context) == 0 && pthread_join(thread, NULL) == 0);
    for (size_t i = 0; i < STACK_BYTES / 2; i++) CHECK(stack[i] == 0xff);

    model.destroy(context);
    return dlclose(model.handle);
}
