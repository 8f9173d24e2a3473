/* Many inputs into one directory: gather -> name -> check the manifest -> work -> report. */
#ifndef BFLY_CLIENT_CLI_CORPUS_CORPUS_H
#define BFLY_CLIENT_CLI_CORPUS_CORPUS_H

#include "client/cli/command.h"

/* Whether the operands and flags ask for a corpus, and not for one result. */
bool corpus_is_wanted(const invocation *run);

bfly_status corpus_extract(invocation *run, bfly_output output, bfly_error *error);

#endif
