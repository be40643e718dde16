/* Runs a compiled model with its inputs and outputs ending at guard pages, in a process that may crash.
 *
 * Usage: runner LIBRARY. All numbers are int64. Standard input has the numbers of inputs, outputs and
 * runs, and then each run's inputs as (dtype, rank, shape, size, bytes). Standard output gets each
 * run's status, and after a success its outputs as (rank, shape, size, bytes). */
#include "abi.h"
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MOST_TENSORS = 64, MOST_SECONDS = 120, THREADS = 2 };

static void require(int holds, const char *cause) {
    if (!holds) {
        fprintf(stderr, "%s\n", cause);
        exit(1);
    }
}

static void take(void *to, size_t size) { require(fread(to, 1, size, stdin) == size, "the input is short"); }

static int64_t take_number(void) {
    int64_t number;
    take(&number, sizeof number);
    return number;
}

static void give_number(int64_t number) { fwrite(&number, sizeof number, 1, stdout); }

static void *guarded(size_t size) {
    size_t page = sysconf(_SC_PAGESIZE), usable = (size / page + 1) * page;
    char *start = mmap(NULL, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(start != MAP_FAILED && mprotect(start + page, usable, PROT_READ | PROT_WRITE) == 0, "out of memory");
    return start + page + usable - size;
}

static size_t size_of(const aotc_tensor *tensor) {
    static const size_t widths[] = {0, 4, 1, 1, 2, 2, 4, 8, 0, 1, 2, 8, 4, 8};
    size_t size = widths[tensor->dtype];
    for (int axis = 0; axis < tensor->rank; axis++) size *= tensor->shape[axis];
    return size;
}

static aotc_tensor take_tensor(void) {
    int32_t dtype = take_number(), rank = take_number();
    int64_t *shape = guarded(rank * sizeof *shape);
    take(shape, rank * sizeof *shape);
    size_t size = take_number();
    void *data = guarded(size);
    take(data, size);
    return (aotc_tensor){data, size, shape, rank, dtype};
}

int main(int argc, char **argv) {
    alarm(MOST_SECONDS);
    void *library = dlopen(argv[argc - 1], RTLD_NOW);
    require(library != NULL, "the library does not load");
    __typeof__(model_create) *create = dlsym(library, "model_create");
    __typeof__(model_run) *run = dlsym(library, "model_run");
    model_context *context = create(THREADS);
    int64_t input_count = take_number(), output_count = take_number(), runs = take_number();
    require(input_count <= MOST_TENSORS && output_count <= MOST_TENSORS, "too many tensors");
    while (runs--) {
        aotc_tensor inputs[MOST_TENSORS], outputs[MOST_TENSORS] = {0};
        for (int at = 0; at < input_count; at++) inputs[at] = take_tensor();
        /* The first call finds the sizes, and the second writes to buffers of just those. */
        int32_t status = run(context, inputs, input_count, outputs, output_count);
        if (status == AOTC_OK) {
            for (int at = 0; at < output_count; at++) {
                outputs[at].capacity = size_of(&outputs[at]);
                outputs[at].data = guarded(outputs[at].capacity);
            }
            status = run(context, inputs, input_count, outputs, output_count);
        }
        give_number(status);
        for (int at = 0; status == AOTC_OK && at < output_count; at++) {
            give_number(outputs[at].rank);
            fwrite(outputs[at].shape, sizeof(int64_t), outputs[at].rank, stdout);
            give_number(size_of(&outputs[at]));
            fwrite(outputs[at].data, 1, size_of(&outputs[at]), stdout);
        }
    }
    return 0;
}
