// Two models in one program: `twice` adds its input to itself, and `rest` gives a − b and −a.
#include "check.h"
#include "rest.h"
#include "twice.h"
#include <array>
#include <memory>

static_assert(TWICE_INPUT_COUNT == 1 && TWICE_INPUT_X == 0 && TWICE_OUTPUT_COUNT == 1 && TWICE_OUTPUT_Y == 0, "");
static_assert(REST_INPUT_COUNT == 2 && REST_INPUT_A == 0 && REST_INPUT_B == 1, "");
static_assert(REST_OUTPUT_COUNT == 2 && REST_OUTPUT_DIFFERENCE == 0 && REST_OUTPUT_MINUS_A == 1, "");

int main() {
    const std::unique_ptr<twice_context, decltype(&twice_destroy)> twice(twice_create(1), twice_destroy);
    const std::unique_ptr<rest_context, decltype(&rest_destroy)> rest(rest_create(1), rest_destroy);
    static const float x[] = {1, -2, 5};
    static const int64_t shape[] = {3};
    const aotc_tensor input = {x, sizeof x, shape, 1, AOTC_FLOAT32};

    std::array<float, 3> doubled;
    aotc_tensor y = {doubled.data(), sizeof doubled, nullptr, 0, 0};
    CHECK_THAT(twice_run(twice.get(), &input, 1, &y, 1) == AOTC_OK, twice_error(twice.get()));

    const aotc_tensor inputs[] = {y, input};
    aotc_tensor outputs[REST_OUTPUT_COUNT] = {};
    CHECK_THAT(rest_run(rest.get(), inputs, 2, outputs, 2) == AOTC_OK, rest_error(rest.get()));
    for (int i = 0; i < 3; i++) {
        CHECK(static_cast<const float *>(outputs[REST_OUTPUT_DIFFERENCE].data)[i] == x[i]);
        CHECK(static_cast<const float *>(outputs[REST_OUTPUT_MINUS_A].data)[i] == -2 * x[i]);
    }
}
