#include "client/cli/progress.h"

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

void progress_show(double fraction, const char *text)
{
    if (!can_draw())
        return;
    /* A line that wrapped could not be drawn over. The bar gives way before the text is cut. */
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    int columns = (window.ws_col ? window.ws_col : USUAL_COLUMNS) - 1;
    int cells = columns - FRAME_COLUMNS - (int)strnlen(text, MOST_COLUMNS);
    cells = BFLY_MAX(BFLY_MIN(cells, MOST_CELLS), LEAST_CELLS);

    fraction = fmin(fmax(fraction, 0), 1);
    char bar[MOST_CELLS + 1] = "";
    memset(bar, '.', (size_t)cells);
    memset(bar, '#', (size_t)(fraction * cells));
    char line[MOST_COLUMNS];
    snprintf(line, sizeof line, "[%s] %3d%%  %s", bar, (int)(fraction * 100), text);
    fprintf(stderr, "\r%.*s" ERASE_TO_END, columns, line);
}

void progress_clear(void)
{
    if (can_draw())
        fputs("\r" ERASE_TO_END, stderr);
}
