#include "client/cli/progress.h"

#include <ctype.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "core/base/status.h"

#define ERASE_TO_END "\033[K"

enum {
    MOST_CELLS = 24,
    LEAST_CELLS = 4,
    FRAME_COLUMNS = sizeof "[] 100%  " - 1,
    USUAL_COLUMNS = 80,
    MOST_COLUMNS = 256,
};

static bool can_draw(void)
{
    const char *terminal = getenv("TERM");
    return isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
}

/* A line that wrapped could not be drawn over, so the last column stays empty. */
static int usable_columns(void)
{
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    return BFLY_MIN(window.ws_col ? window.ws_col : USUAL_COLUMNS, MOST_COLUMNS) - 1;
}

/* How much of the text to show in `room` columns. Half a number would mislead, so a list loses
 * whole items, and anything else is cut only outside a number. */
static int fitting_length(const char *text, int room)
{
    int length = (int)strnlen(text, MOST_COLUMNS);
    if (length <= room)
        return length;
    for (length = room; length > 0; length--)
        if (text[length] == ',')
            return length;
    for (length = room; length > 0; length--)
        if (!isdigit((unsigned char)text[length]))
            return length;
    return 0;
}

void progress_show_timed(double fraction, const char *text, const char *time_left)
{
    if (!can_draw())
        return;
    char ending[MOST_COLUMNS] = "";
    if (*time_left)
        snprintf(ending, sizeof ending, "%s left", time_left);
    int columns = usable_columns();
    int room = columns - FRAME_COLUMNS - (int)strlen(ending);
    if (room < LEAST_CELLS) {
        fprintf(stderr, "\r%.*s" ERASE_TO_END, columns, ending);
        return;
    }

    const char *comma = *ending ? ", " : "";
    int length = fitting_length(text, room - LEAST_CELLS - (int)strlen(comma));
    if (!length)
        comma = "";
    int cells = BFLY_MIN(room - length - (int)strlen(comma), MOST_CELLS);
    fraction = fmin(fmax(fraction, 0), 1);
    char bar[MOST_CELLS + 1] = "";
    memset(bar, '.', (size_t)cells);
    memset(bar, '#', (size_t)(fraction * cells));
    fprintf(stderr, "\r[%s] %3d%%  %.*s%s%s" ERASE_TO_END, bar, (int)(fraction * 100), length, text,
            comma, ending);
}

void progress_show(double fraction, const char *text)
{
    progress_show_timed(fraction, text, "");
}

void progress_clear(void)
{
    if (can_draw())
        fputs("\r" ERASE_TO_END, stderr);
}
