/* A progress bar on the last line of standard error, drawn only if that is a terminal. A bar
 * belongs to one thread at a time. */
#ifndef BFLY_CLIENT_CLI_PROGRESS_H
#define BFLY_CLIENT_CLI_PROGRESS_H

/* Draws the bar, filled to `fraction`, with as much of `text` beside it as fits. */
void progress_show(double fraction, const char *text);

/* Erases it. Call this before printing anything else. */
void progress_clear(void);

#endif
