/* The log-mel frames of one second of a tone, computed in this process.
 *
 *     cc tone.c $(pkg-config --cflags --libs bfly-engine) -lm
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include <bfly/engine.h>

enum {
    RATE = 16000
};

static bfly_status report(bfly_engine *engine, const float *samples, size_t size, bfly_error *error)
{
    bfly_engine_shape shape;
    if (bfly_engine_measure(engine, size, NULL, &shape, error) != BFLY_OK)
        return error->status;
    float *frames = malloc(shape.size);
    bfly_engine_clip clip = {samples, size, frames, shape.size};
    bfly_status status = bfly_engine_compute(engine, &clip, 1, NULL, NULL, error);
    if (frames && status == BFLY_OK) {
        const float *middle = frames + shape.axes[0] / 2 * shape.axes[1];
        size_t strongest = 0;
        for (size_t band = 1; band < shape.axes[1]; band++)
            strongest = middle[band] > middle[strongest] ? band : strongest;
        printf("%zu frames of %zu bands; the strongest is %zu\n", (size_t)shape.axes[0],
               (size_t)shape.axes[1], strongest);
    }
    free(frames);
    return status;
}

int main(void)
{
    static float samples[RATE];
    for (int i = 0; i < RATE; i++)
        samples[i] = (float)(0.5 * sin(2 * acos(-1) * 440 * i / RATE));

    bfly_engine_options options = {
        .struct_size = sizeof options,
        .output = BFLY_MEL,
        .preset = "whisper",
        .format = BFLY_F32,
        .rate = RATE,
    };
    bfly_engine *engine = NULL;
    bfly_error error;
    bfly_status status = bfly_engine_create(&options, &engine, &error);
    if (status == BFLY_OK)
        status = report(engine, samples, sizeof samples, &error);
    if (status != BFLY_OK)
        fprintf(stderr, "%s\n", error.message);
    bfly_engine_free(engine);
    return status == BFLY_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
