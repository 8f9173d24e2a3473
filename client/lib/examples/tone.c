/* Prints the strongest mel band of one second of a 440 Hz tone.
 *
 *     cc tone.c $(pkg-config --cflags --libs bfly) -lm */
#include <math.h>
#include <stdio.h>

#include <bfly/bfly.h>

enum {
    RATE = 16000
};

static void print_strongest(const bfly_array *mel)
{
    size_t frames = mel->shape[0];
    size_t bands = mel->shape[1];
    const float *middle = mel->values + frames / 2 * bands;
    size_t strongest = 0;
    for (size_t band = 0; band < bands; band++)
        if (middle[band] > middle[strongest])
            strongest = band;
    printf("%zu frames of %zu bands; the strongest is %zu\n", frames, bands, strongest);
}

int main(void)
{
    float samples[RATE];
    for (int i = 0; i < RATE; i++)
        samples[i] = (float)(0.5 * sin(2 * acos(-1) * 440 * i / RATE));

    bfly_options options = {.struct_size = sizeof options, .private_daemon = BFLY_PRIVATE_FALLBACK};
    bfly_request request = {
        .struct_size = sizeof request,
        .outputs = BFLY_MEL,
        .preset = "whisper",
        .format = BFLY_F32,
        .rate = RATE,
    };
    bfly_client *client = NULL;
    bfly_reply *reply = NULL;
    bfly_error error;
    bfly_status status = bfly_connect(&options, &client, &error);
    if (status == BFLY_OK)
        status = bfly_compute(client, &request, samples, sizeof samples, &reply, &error);
    if (status == BFLY_OK)
        print_strongest(bfly_reply_array(reply, BFLY_MEL));
    else
        fprintf(stderr, "tone: %s\n", error.message);
    bfly_reply_free(reply);
    bfly_disconnect(client);
    return status != BFLY_OK;
}
