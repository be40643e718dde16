/* Checks a library that aotc compiled, on the device that will run it.
 *
 *     cc -O2 check.c -o check -ldl
 *     ./check ./libmodel.so check.data [THREADS [RUNS]]
 *
 * It prints each output's worst error, each data set's latency and the peak memory. It exits with 0 if
 * all outputs match, 1 if one does not or the model fails, and 2 if it cannot start.
 *
 * `aotc board-check` writes the data, in 64-bit little-endian words:
 *     file     "aotcchk2", the prefix and the name of the function to run as bytes, a count, that many sets
 *     set      two counts, that many input tensors, that many outputs
 *     output   a tensor, then its relative and its absolute tolerance as doubles
 *     tensor   dtype, rank, the extents, bytes
 *     bytes    a count, that many bytes, padding to a whole word
 */
#define _XOPEN_SOURCE 700
#include <dlfcn.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>

typedef struct {
    const void *data;
    size_t capacity;
    const int64_t *shape;
    int32_t rank, dtype;
} tensor;

typedef struct {
    void *context;
    int32_t (*run)(void *, const tensor *, size_t, tensor *, size_t);
    const char *(*error)(const void *);
} model;

enum { FLOAT32 = 1, UINT8, INT8, UINT16, INT16, INT32, INT64, FLOAT16 = 10, FLOAT64, UINT32, UINT64, BFLOAT16 = 16 };
enum { WRONG = 1, CANNOT_START = 2 };

static void quit(int status, const char *subject, const char *message) {
    fprintf(stderr, "error: %s%s\n", subject, message);
    exit(status);
}

static void *allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory) quit(CANNOT_START, "", "out of memory");
    return memory;
}

/* Reading the data */

static void read_exactly(FILE *file, void *to, size_t bytes) {
    if (fread(to, 1, bytes, file) != bytes) quit(CANNOT_START, "", "the data is cut short; copy it again");
}

static size_t read_count(FILE *file) {
    uint64_t count;
    read_exactly(file, &count, sizeof count);
    if (count >> 40) quit(CANNOT_START, "", "the data is damaged");
    return count;
}

/* The result ends in a zero byte. */
static void *read_padded(FILE *file, size_t bytes) {
    void *memory = allocate(bytes + 8, 1);
    read_exactly(file, memory, (bytes + 7) / 8 * 8);
    return memory;
}

static tensor read_tensor(FILE *file) {
    tensor result;
    result.dtype = (int32_t)read_count(file);
    result.rank = (uint16_t)read_count(file);
    result.shape = read_padded(file, 8 * (size_t)result.rank);
    result.capacity = read_count(file);
    result.data = read_padded(file, result.capacity);
    return result;
}

static void free_tensor(tensor old) {
    free((void *)old.shape);
    free((void *)old.data);
}

/* Comparing */

/* Types of under a byte are compared as the bytes that they are packed in. */
static size_t width_of(int32_t dtype) {
    switch (dtype) {
    case INT64: case UINT64: case FLOAT64: return 8;
    case INT32: case UINT32: case FLOAT32: return 4;
    case INT16: case UINT16: case FLOAT16: case BFLOAT16: return 2;
    default: return 1;
    }
}

static double from_float16(unsigned bits) {
    unsigned exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                  : exponent     ? (1024.0 + fraction) * (1u << exponent) * 0x1p-25
                                 : fraction * 0x1p-24;
    return bits >> 15 ? -size : size;
}

static double number(int32_t dtype, const char *element) {
    union { uint64_t bits; float single; double wide; } as = {0};
    memcpy(&as, element, width_of(dtype));
    switch (dtype) {
    case FLOAT64: return as.wide;
    case FLOAT32: return as.single;
    case BFLOAT16: as.bits <<= 16; return as.single;
    case FLOAT16: return from_float16((unsigned)as.bits);
    case INT64: return (double)(int64_t)as.bits;
    case INT32: return (int32_t)as.bits;
    case INT16: return (int16_t)as.bits;
    case INT8: return (int8_t)as.bits;
    default: return (double)as.bits;
    }
}

/* Prints how far `actual` is from the next output in the file, and returns whether it matches. */
static int judge(tensor actual, FILE *file) {
    tensor expected = read_tensor(file);
    double tolerance[2], worst = 0;
    read_exactly(file, tolerance, sizeof tolerance);
    int32_t dtype = expected.dtype;
    if (actual.dtype != dtype || actual.rank != expected.rank ||
        (actual.rank && memcmp(actual.shape, expected.shape, 8 * (size_t)actual.rank))) {
        puts("WRONG type or shape");
        free_tensor(expected);
        return 0;
    }
    int is_float = dtype == FLOAT32 || dtype == FLOAT64 || dtype == FLOAT16 || dtype == BFLOAT16;
    size_t width = width_of(dtype), count = expected.capacity / width, failures = 0;
    for (size_t at = 0; at < count; at++) {
        const char *a = (const char *)actual.data + at * width, *e = (const char *)expected.data + at * width;
        double got = number(dtype, a), wanted = number(dtype, e);
        if (!memcmp(a, e, width) || (isnan(got) && isnan(wanted))) continue;
        double error = isfinite(got) && isfinite(wanted) ? fabs(got - wanted) : INFINITY;
        if (error > worst) worst = error;
        failures += !is_float || isinf(error) || error > tolerance[0] * fabs(wanted) + tolerance[1];
    }
    if (failures) printf("worst error %.3g, WRONG in %zu of %zu elements\n", worst, failures, count);
    else printf("worst error %.3g, ok\n", worst);
    free_tensor(expected);
    return !failures;
}

/* Running */

static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Times the next set in the file after one run to warm up, and returns whether the last outputs match. */
static int check_set(model library, FILE *file, size_t set, size_t runs) {
    size_t input_count = read_count(file), output_count = read_count(file);
    tensor *inputs = allocate(input_count, sizeof *inputs), *outputs = allocate(output_count, sizeof *outputs);
    double *times = allocate(runs + 1, sizeof *times), *warm = times + 1;
    for (size_t at = 0; at < input_count; at++) inputs[at] = read_tensor(file);
    for (size_t run = 0; run <= runs; run++) {
        double start = milliseconds();
        if (library.run(library.context, inputs, input_count, outputs, output_count))
            quit(WRONG, "the model failed: ", library.error(library.context));
        times[run] = milliseconds() - start;
    }
    int matches = 1;
    for (size_t at = 0; at < output_count; at++) {
        printf("set %zu, output %zu: ", set, at);
        matches &= judge(outputs[at], file);
    }
    qsort(warm, runs, sizeof *warm, ascending);
    printf("set %zu: first run %.3f ms, median %.3f ms, p99 %.3f ms of %zu runs\n", set, times[0], warm[runs / 2],
           warm[(99 * runs + 99) / 100 - 1], runs);
    for (size_t at = 0; at < input_count; at++) free_tensor(inputs[at]);
    free(inputs);
    free(outputs);
    free(times);
    return matches;
}

/* Stores the address of PREFIX_NAME in a function pointer, to which C has no cast. */
static void find(void *handle, const char *prefix, const char *name, void *function) {
    char symbol[320];
    snprintf(symbol, sizeof symbol, "%s_%s", prefix, name);
    void *address = dlsym(handle, symbol);
    if (!address) quit(CANNOT_START, symbol, " is not in the library; give aotc board-check the same --prefix and --entry");
    memcpy(function, &address, sizeof address);
}

static long argument(int argc, char **argv, int position, long least, long otherwise) {
    if (position >= argc) return otherwise;
    char *end;
    long value = strtol(argv[position], &end, 10);
    if (*end || value < least || value > 100000000) quit(CANNOT_START, argv[position], " is not a usable count");
    return value;
}

int main(int argc, char **argv) {
    if (argc < 3 || argc > 5) quit(CANNOT_START, "", "usage: check LIBRARY DATA [THREADS=1 [RUNS=100]]");
    long threads = argument(argc, argv, 3, 0, 1), runs = argument(argc, argv, 4, 1, 100);
    FILE *file = fopen(argv[2], "rb");
    char magic[8];
    if (!file) quit(CANNOT_START, argv[2], " cannot be opened");
    if (fread(magic, 1, 8, file) != 8 || memcmp(magic, "aotcchk2", 8))
        quit(CANNOT_START, argv[2], " is not the data that aotc board-check writes");

    /* Without a slash in the name, dlopen would search the system's folders instead. */
    char *path = realpath(argv[1], NULL), *prefix = read_padded(file, read_count(file));
    char *run = read_padded(file, read_count(file));
    if (!path) quit(CANNOT_START, argv[1], " cannot be opened");
    void *handle = dlopen(path, RTLD_NOW);
    if (!handle) quit(CANNOT_START, dlerror(), "; was it compiled for this architecture?");
    model library;
    void *(*create)(int32_t);
    void (*destroy)(void *);
    find(handle, prefix, "create", &create);
    find(handle, prefix, run, &library.run);
    find(handle, prefix, "error", &library.error);
    find(handle, prefix, "destroy", &destroy);
    library.context = create((int32_t)threads);
    if (!library.context) quit(WRONG, "", "out of memory");

    int matches = 1;
    for (size_t set = 0, sets = read_count(file); set < sets; set++) matches &= check_set(library, file, set, (size_t)runs);
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    printf("peak memory %.1f MB, with the weights and one data set\n", (double)usage.ru_maxrss * 1024 / 1e6);
    puts(matches ? "all outputs match" : "WRONG outputs");
    destroy(library.context);
    free(path);
    free(prefix);
    free(run);
    fclose(file);
    return matches ? 0 : WRONG;
}
