/* Reads a log-mel spectrogram of 30 seconds from stdin, and prints the ids of Whisper's tokens for it.
 * The decoder's caches never appear here: --state keeps them in its context. */
#include "decoder.h"
#include "encoder.h"
#include <stdio.h>
#include <stdlib.h>

enum { BANDS = 80, FRAMES = 3000, MOST_TOKENS = 224, END_OF_TEXT = 50257 };
/* Start, English, transcribe, no timestamps. */
static const int64_t PROMPT[] = {50258, 50259, 50359, 50363};

static void fail(const char *why) {
    fprintf(stderr, "%s\n", why);
    exit(EXIT_FAILURE);
}

/* Feeds tokens to the decoder, and gives the likeliest next one that is text or its end. */
static int64_t next_token(decoder_context *decoder, aotc_tensor sound, const int64_t *tokens, int64_t count,
                          uint8_t has_cache) {
    const int64_t shape[] = {1, count}, one = 1;
    aotc_tensor in[DECODER_INPUT_COUNT], out[DECODER_OUTPUT_COUNT] = {0};
    in[DECODER_INPUT_INPUT_IDS] = (aotc_tensor){tokens, count * sizeof *tokens, shape, 2, AOTC_INT64};
    in[DECODER_INPUT_ENCODER_HIDDEN_STATES] = sound;
    in[DECODER_INPUT_USE_CACHE_BRANCH] = (aotc_tensor){&has_cache, 1, &one, 1, AOTC_BOOL};
    if (decoder_run(decoder, in, DECODER_INPUT_COUNT, out, DECODER_OUTPUT_COUNT)) fail(decoder_error(decoder));

    const aotc_tensor *logits = &out[DECODER_OUTPUT_LOGITS];
    const float *last = (const float *)logits->data + (count - 1) * logits->shape[2];
    int64_t best = 0;
    for (int64_t token = 1; token <= END_OF_TEXT; token++)
        if (last[token] > last[best]) best = token;
    return best;
}

int main(void) {
    static float spectrogram[BANDS][FRAMES];
    if (fread(spectrogram, sizeof spectrogram, 1, stdin) != 1) fail("the spectrogram is cut short");
    encoder_context *encoder = encoder_create(0);
    decoder_context *decoder = decoder_create(0);
    if (!encoder || !decoder) fail("out of memory");

    const int64_t shape[] = {1, BANDS, FRAMES};
    const aotc_tensor features = {spectrogram, sizeof spectrogram, shape, 3, AOTC_FLOAT32};
    aotc_tensor encoded[ENCODER_OUTPUT_COUNT] = {0};
    if (encoder_run(encoder, &features, 1, encoded, ENCODER_OUTPUT_COUNT)) fail(encoder_error(encoder));
    aotc_tensor sound = encoded[ENCODER_OUTPUT_LAST_HIDDEN_STATE];
    sound.capacity = sound.shape[1] * sound.shape[2] * sizeof(float);

    int64_t token = next_token(decoder, sound, PROMPT, sizeof PROMPT / sizeof *PROMPT, 0);
    for (int count = 0; token != END_OF_TEXT && count < MOST_TOKENS; count++) {
        printf("%d\n", (int)token);
        token = next_token(decoder, sound, &token, 1, 1);
    }
    decoder_destroy(decoder);
    encoder_destroy(encoder);
}
