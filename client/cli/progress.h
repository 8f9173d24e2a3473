/* A progress bar on the last line of standard error, drawn only if that is a terminal. A bar
 * belongs to one thread at a time. */
#ifndef BFLY_CLIENT_CLI_PROGRESS_H
#define BFLY_CLIENT_CLI_PROGRESS_H

/* Draws the bar, filled to `fraction`, with as much of `text` beside it as fits. */
void progress_show(double fraction, const char *text);

/* The same, ending with `time_left` and the word "left", unless `time_left` is empty. In a narrow
 * window the bar shrinks first, then `text` loses its last items, and then only the time stays. */
void progress_show_timed(double fraction, const char *text, const char *time_left);

/* Erases it. Call this before printing anything else. */
void progress_clear(void);

#endif
