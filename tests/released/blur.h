/* Written by aotc. The library needs a CPU of the level x86-64-v2. */
#ifndef AOTC_ABI_1 /* shared by all models in one program */
#define AOTC_ABI_1
#include <stddef.h>
#include <stdint.h>

/* A dense row-major tensor. `data` needs only its element type's alignment, and types under
 * 8 bits are packed as in ONNX. `data` may be NULL when empty, and `shape` at rank 0. */
typedef struct aotc_tensor {
    const void *data; /* an output's buffer is written all the same */
    size_t capacity;  /* bytes available at `data` */
    const int64_t *shape;
    int32_t rank;
    int32_t dtype;
} aotc_tensor;

/* Element types are the numbers of ONNX's TensorProto.DataType; these are the common ones. */
enum {
    AOTC_FLOAT32 = 1, AOTC_UINT8 = 2, AOTC_INT8 = 3, AOTC_UINT16 = 4, AOTC_INT16 = 5,
    AOTC_INT32 = 6, AOTC_INT64 = 7, AOTC_BOOL = 9, AOTC_FLOAT16 = 10, AOTC_FLOAT64 = 11,
    AOTC_UINT32 = 12, AOTC_UINT64 = 13, AOTC_BFLOAT16 = 16
};

/* Any status but AOTC_OK is a failure: the outputs' data is unspecified, the context usable. */
enum {
    AOTC_OK = 0,
    AOTC_BAD_ARGUMENT = 1,     /* null pointer; wrong count, type, rank, shape or input capacity */
    AOTC_BAD_VALUE = 2,        /* the data breaks an operator's contract, e.g. an index out of range */
    AOTC_OUTPUT_TOO_SMALL = 3, /* every output's rank, shape and dtype are set, so the caller can retry */
    AOTC_OUT_OF_MEMORY = 4,
    AOTC_UNSUPPORTED_CPU = 5
};
#endif

#ifndef AOTC_HEADER_blur
#define AOTC_HEADER_blur
#ifdef __cplusplus
extern "C" {
#endif

/* Serves one call at a time; any number of contexts may run at once. Its memory only grows,
 * and a call allocates only if it needs more than the earlier ones did. */
typedef struct blur_context blur_context;

/* `threads` counts the caller, so 1 starts none; 0 or less means the cores that this thread may
 * use (affinity and cgroup quota). Workers start here, inherit the caller's affinity, block
 * signals and sleep between calls. If some cannot start, fewer are used.
 * Returns NULL only when out of memory; an unsupported CPU is reported by blur_run. */
blur_context *blur_create(int32_t threads);

/* Inputs and outputs are in the graph's order; an input that has an initializer is a constant
 * and is left out. Inputs are never written.
 *
 * An output with capacity > 0 is written to the caller's `data`, which must overlap no other
 * tensor. One with capacity == 0 gets `data` pointed into the context and keeps capacity 0.
 * Every output's rank, dtype and `shape` (which points into the context) are set. Pointers into
 * the context last until its next blur_run or blur_destroy, and may be inputs of that next run,
 * with their capacity filled in: that is how a recurrent model carries its state.
 *
 * Results depend on the inputs alone: not on the thread count, nor on the caller's floating-point
 * mode, which is restored. Subnormals may be flushed to zero. Random operators restart from their
 * seed on each call. A call uses under 64 KB of the caller's stack. */
int32_t blur_run(blur_context *context, const aotc_tensor *inputs, size_t input_count,
                  aotc_tensor *outputs, size_t output_count);

/* Why the last blur_run failed, naming the input or node; "" after success. */
const char *blur_error(const blur_context *context);

/* NULL is allowed. */
void blur_destroy(blur_context *context);

/* What this library takes and gives, as static JSON to which later releases may add keys:
 * {"abi": 1, "cpu": "armv8-a", "inputs": [{"name": "x", "dtype": 1, "shape": ["batch", 3]}], "outputs": [...]} */
const char *blur_info(void);

/* This model's inputs and outputs: how many, and the index of each. */
enum {
    BLUR_INPUT_COUNT = 1,
    /* "image": float32[1, 1, height, width] */
    BLUR_INPUT_IMAGE = 0
};
enum {
    BLUR_OUTPUT_COUNT = 1,
    /* "blurred": float32[1, 1, height, width] */
    BLUR_OUTPUT_BLURRED = 0
};

#ifdef __cplusplus
}
#endif
#endif
