#include "client/cli/progress.h"

#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define ERASE_TO_END "\033[K"

enum {
    BAR_CELLS = 24,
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
    fraction = fmin(fmax(fraction, 0), 1);
    char bar[BAR_CELLS + 1] = "";
    memset(bar, '.', BAR_CELLS);
    memset(bar, '#', (size_t)(fraction * BAR_CELLS));
    char line[MOST_COLUMNS];
    snprintf(line, sizeof line, "[%s] %3d%%  %s", bar, (int)(fraction * 100), text);

    /* A line that wrapped could not be drawn over. */
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    int columns = window.ws_col ? window.ws_col : USUAL_COLUMNS;
    fprintf(stderr, "\r%.*s" ERASE_TO_END, columns - 1, line);
}

void progress_clear(void)
{
    if (can_draw())
        fputs("\r" ERASE_TO_END, stderr);
}
