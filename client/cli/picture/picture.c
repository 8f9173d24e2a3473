#include <stdlib.h>

#include "client/cli/picture/plot.h"
#include "core/base/outputs.h"

bfly_status encode_picture(const finished_array *array, FILE *target, bfly_error *error)
{
    canvas *picture = canvas_create();
    if (!picture)
        return BFLY_FAIL_MEMORY(error);
    bool is_curve = bfly_outputs_have(array->notes->settings.outputs, BFLY_SUMS_POWERS) &&
                    finished_array_rows(array) == 1;
    plot_title(picture, array);
    bfly_status status =
        is_curve ? draw_density(picture, array, error) : draw_spectrogram(picture, array, error);
    if (status == BFLY_OK)
        status = canvas_write_png(picture, target, error);
    free(picture);
    return status;
}
