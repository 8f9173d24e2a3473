/* Reading training options by way of their table. For the options' own files. */
#ifndef BFLY_CORE_BASE_TRAIN_OPTIONS_TEXT_H
#define BFLY_CORE_BASE_TRAIN_OPTIONS_TEXT_H

#include "core/base/train_options.h"

bfly_status bfly_train_option_parse(const bfly_train_option *option, const char *text,
                                    bfly_train_options *options, bfly_error *error);

/* Applies name=value pairs. If `settings` is not NULL the pairs are the request's own: they are
 * marked as given, refused if the kind does not take them, or, if they are settings of the front
 * end, gathered in `settings`. */
bfly_status bfly_train_options_parse(const char *text, bfly_train_options *options,
                                     char settings[BFLY_TRAIN_TEXT_SIZE], bfly_error *error);

#endif
