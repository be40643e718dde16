/* model_create_in with dynamic sizes, in memory of every size from none to plenty. */
#include "no_allocation.h"
#include "probe.h"

#ifdef MODEL_MEMORY_BYTES
#error "the sizes depend on the call"
#endif

enum { PLENTY = 2 << 20 };
static uint8_t arena[PLENTY + 2 * MARGIN];
static call c;

int main(void) {
    const uint64_t right[] = {expected(FEW_ROWS), expected(MANY_ROWS)};
    int null_contexts = 0, failed_runs = 0, good_runs[2] = {0};
    may_allocate = 0;
    CHECK(!model_create_in(NULL, PLENTY));
    for (size_t bytes = 0; bytes <= PLENTY; bytes += 13 + bytes / 5) {
        uint8_t *memory = arena + MARGIN - bytes % 64;
        memset(arena, JUNK, bytes + 2 * MARGIN);
        model_context *context = model_create_in(memory, bytes);
        null_contexts += !context;
        for (int turn = 0; context && turn < 4; turn++) {
            const int is_large = turn % 2;
            prepare(&c, is_large ? MANY_ROWS : FEW_ROWS);
            const int32_t status = run(context, &c);
            CHECK(status == AOTC_OUT_OF_MEMORY || (status == AOTC_OK && hash_of_outputs(&c) == right[is_large]));
            failed_runs += status != AOTC_OK;
            good_runs[is_large] += status == AOTC_OK;
        }
        model_destroy(context);
        CHECK(margins_are_intact(memory, bytes));
    }
    CHECK(null_contexts && failed_runs && good_runs[1] && good_runs[0] > good_runs[1]);
}
