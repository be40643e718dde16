/* Reads a log-mel spectrogram of 30 seconds from stdin, and prints the ids of Whisper's tokens for it, by beam search.
 * The encoder's result and the decoder's caches never appear here: --state keeps them in the context. */
#include "whisper.h"
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

enum { BANDS = 80, FRAMES = 3000, BEAMS = 4, MOST_TOKENS = 224, END_OF_TEXT = 50257 };
/* Start, English, transcribe, no timestamps. */
static const int64_t PROMPT[] = {50258, 50259, 50359, 50363};

/* A text so far. Its score is the logarithm of its probability. */
typedef struct {
    int64_t tokens[MOST_TOKENS];
    int length;
    double score;
} Beam;

/* A beam with one more token. */
typedef struct {
    int64_t parent, token;
    double score;
} Candidate;

static void fail(const char *why) {
    fprintf(stderr, "%s\n", why);
    exit(EXIT_FAILURE);
}

static void check(const whisper_context *model, int32_t status) {
    if (status != AOTC_OK) fail(whisper_error(model));
}

static void encode(whisper_context *model, const float *spectrogram) {
    const int64_t shape[] = {1, BANDS, FRAMES};
    const aotc_tensor features = {spectrogram, BANDS * FRAMES * sizeof(float), shape, 3, AOTC_FLOAT32};
    whisper_reset(model);
    check(model, whisper_run_encoder(model, &features, 1, NULL, 0));
}

/* Feeds `length` tokens to each of `beams`. Gives the logits of the next token, a row for each beam. */
static aotc_tensor decode(whisper_context *model, const int64_t *tokens, int beams, int length, bool has_cache) {
    const int64_t shape[] = {beams, length}, one = 1;
    aotc_tensor in[WHISPER_DECODER_INPUT_COUNT], out[WHISPER_DECODER_OUTPUT_COUNT] = {0};
    in[WHISPER_DECODER_INPUT_INPUT_IDS] = (aotc_tensor){tokens, beams * length * sizeof *tokens, shape, 2, AOTC_INT64};
    in[WHISPER_DECODER_INPUT_USE_CACHE_BRANCH] = (aotc_tensor){&has_cache, 1, &one, 1, AOTC_BOOL};
    check(model, whisper_run_decoder(model, in, WHISPER_DECODER_INPUT_COUNT, out, WHISPER_DECODER_OUTPUT_COUNT));
    return out[WHISPER_DECODER_OUTPUT_LOGITS];
}

/* What turns logits into the logarithms of probabilities. Only text and its end count, and no timestamps. */
static double log_sum_exp(const float *logits) {
    float largest = logits[0];
    for (int token = 1; token <= END_OF_TEXT; token++)
        if (logits[token] > largest) largest = logits[token];
    double sum = 0;
    for (int token = 0; token <= END_OF_TEXT; token++) sum += expf(logits[token] - largest);
    return largest + log(sum);
}

/* Fills `best` with the `width` likeliest ways to continue the beams, the likeliest first. */
static void rank(const Beam *beams, aotc_tensor logits, Candidate *best, int width) {
    for (int at = 0; at < width; at++) best[at] = (Candidate){.score = -INFINITY};
    for (int64_t parent = 0; parent < logits.shape[0]; parent++) {
        const float *row = (const float *)logits.data + parent * logits.shape[1];
        const double base = beams[parent].score - log_sum_exp(row);
        for (int64_t token = 0; token <= END_OF_TEXT; token++) {
            const Candidate candidate = {parent, token, base + row[token]};
            if (!(candidate.score > best[width - 1].score)) continue;
            int at = width - 1;
            for (; at > 0 && candidate.score > best[at - 1].score; at--) best[at] = best[at - 1];
            best[at] = candidate;
        }
    }
}

/* A beam that ends leaves the batch. Of those, the one with the best score per token wins. */
static Beam search(whisper_context *model) {
    Beam beams[BEAMS] = {0}, winner = {.length = 1, .score = -INFINITY};
    aotc_tensor logits = decode(model, PROMPT, 1, sizeof PROMPT / sizeof *PROMPT, false);
    for (int width = BEAMS;;) {
        Candidate best[BEAMS];
        rank(beams, logits, best, width);

        Beam next[BEAMS];
        int64_t parents[BEAMS], tokens[BEAMS];
        int alive = 0;
        for (int at = 0; at < width; at++) {
            Beam beam = beams[best[at].parent];
            beam.tokens[beam.length++] = best[at].token;
            beam.score = best[at].score;
            if (best[at].token != END_OF_TEXT && beam.length < MOST_TOKENS) {
                parents[alive] = best[at].parent;
                tokens[alive] = best[at].token;
                next[alive++] = beam;
            } else if (beam.score / beam.length > winner.score / winner.length) {
                winner = beam;
            }
        }
        if (alive == 0) return winner;

        width = alive;
        for (int at = 0; at < width; at++) beams[at] = next[at];
        /* Each beam gets its parent's caches: this forks, reorders and drops them. */
        check(model, whisper_select_state(model, parents, width));
        logits = decode(model, tokens, width, 1, true);
    }
}

int main(void) {
    static float spectrogram[BANDS * FRAMES];
    if (fread(spectrogram, sizeof spectrogram, 1, stdin) != 1) fail("the spectrogram is cut short");
    whisper_context *model = whisper_create(0);
    if (!model) fail("out of memory");

    encode(model, spectrogram);
    const Beam text = search(model);
    for (int at = 0; at < text.length && text.tokens[at] != END_OF_TEXT; at++) printf("%d\n", (int)text.tokens[at]);
    whisper_destroy(model);
}
