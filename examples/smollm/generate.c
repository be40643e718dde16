/* Continues a text by sampling. It prints each new token's id, and the logarithm of the probability that the model gave
 * it. The model's cache never appears here: --state keeps it in the context. */
#include "model.h"
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_POSITIONS = 8192, END_OF_TEXT = 2, TOP_K = 40 };
static const double TEMPERATURE = 0.7;

static void fail(const char *why) {
    fprintf(stderr, "%s\n", why);
    exit(EXIT_FAILURE);
}

static int64_t number(const char *text) {
    char *end;
    const long long value = strtoll(text, &end, 10);
    if (end == text || *end || value < 0) fail("every argument must be a whole number");
    return value;
}

/* Feeds `count` tokens that follow `done` earlier ones. Gives the next one's logits, which are all that --slice leaves. */
static aotc_tensor feed(model_context *model, const int64_t *tokens, int64_t count, int64_t done) {
    static int64_t mask[MOST_POSITIONS];
    for (int64_t at = done; at < done + count; at++) mask[at] = 1;
    const int64_t shape[] = {1, count}, mask_shape[] = {1, done + count};
    aotc_tensor in[MODEL_INPUT_COUNT], logits = {0};
    in[MODEL_INPUT_INPUT_IDS] = (aotc_tensor){tokens, count * sizeof *tokens, shape, 2, AOTC_INT64};
    in[MODEL_INPUT_ATTENTION_MASK] = (aotc_tensor){mask, sizeof mask, mask_shape, 2, AOTC_INT64};
    if (model_run(model, in, MODEL_INPUT_COUNT, &logits, 1)) fail(model_error(model));
    return logits;
}

/* Draws one of the TOP_K likeliest tokens. */
static int64_t sample(const float *logits, int64_t vocabulary) {
    int64_t best[TOP_K];
    for (int64_t token = 0; token < vocabulary; token++) {
        int at = token < TOP_K ? token : TOP_K - 1;
        if (token >= TOP_K && logits[token] <= logits[best[at]]) continue;
        for (; at > 0 && logits[token] > logits[best[at - 1]]; at--) best[at] = best[at - 1];
        best[at] = token;
    }
    double running[TOP_K], total = 0;
    for (int at = 0; at < TOP_K; at++) {
        total += exp((logits[best[at]] - logits[best[0]]) / TEMPERATURE);
        running[at] = total;
    }
    const double drawn = total * rand() / (RAND_MAX + 1.0);
    int at = 0;
    while (running[at] <= drawn) at++;
    return best[at];
}

static double log_probability(const float *logits, int64_t vocabulary, int64_t token) {
    double sum = 0;
    for (int64_t other = 0; other < vocabulary; other++) sum += exp(logits[other] - logits[token]);
    return -log(sum);
}

int main(int argc, char **argv) {
    if (argc < 4) fail("usage: generate SEED MOST_NEW_TOKENS ID...");
    srand(number(argv[1]));
    static int64_t tokens[MOST_POSITIONS];
    const int64_t most = number(argv[2]);
    int64_t count = argc - 3, done = 0;
    if (most > MOST_POSITIONS - count) fail("the model has 8192 positions");
    for (int64_t at = 0; at < count; at++) tokens[at] = number(argv[3 + at]);

    model_context *model = model_create(0);
    if (!model) fail("out of memory");
    for (int64_t added = 0; added < most; added++) {
        const aotc_tensor logits = feed(model, tokens + done, count, done);
        const int64_t token = sample(logits.data, logits.shape[1]);
        printf("%d %f\n", (int)token, log_probability(logits.data, logits.shape[1], token));
        fflush(stdout);
        if (token == END_OF_TEXT) break;
        done += count;
        tokens[done] = token;
        count = 1;
    }
    model_destroy(model);
}
