/* What a DraftJob means, for the daemon and for a job's process. Pure: any thread may call it. */
#ifndef BFLY_DAEMON_JOBS_SPEC_H
#define BFLY_DAEMON_JOBS_SPEC_H

#include "core/base/checkpoint.h"
#include "core/base/train_options.h"
#include "proto/wire.h"

bool spec_is_evaluation(const bfly_v1_DraftJob *spec);

/* `start` is the model that the options name, or NULL while that is not known. */
bfly_status spec_options(const bfly_v1_DraftJob *spec, const bfly_checkpoint *start,
                         bfly_train_options *options, bfly_error *error);

/* The name of one of the job's models: its own, and `suffix`. */
bfly_status spec_model_name(const bfly_v1_DraftJob *spec, const char *suffix,
                            char name[BFLY_MAX_MODEL_NAME + 1], bfly_error *error);

#endif
