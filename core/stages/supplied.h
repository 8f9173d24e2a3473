/* Tables together with a whole front end. That is known only here, since the stages decide how many
 * columns statistics must have. Any thread may call these. */
#ifndef BFLY_CORE_STAGES_SUPPLIED_H
#define BFLY_CORE_STAGES_SUPPLIED_H

#include "core/base/checkpoint.h"

/* Whether resolved settings can be compiled with these tables. */
bfly_status bfly_tables_fit(const bfly_settings *settings, const bfly_table_sizes *sizes,
                            bfly_error *error);

/* Whether their bands are those that any equaliser in use was trained on. `model` may be NULL. */
bfly_status bfly_equalizer_fits(const bfly_settings *settings, const bfly_checkpoint *model,
                                bfly_error *error);

/* Likewise for a model made from this one, which would record `front_end` and serve its equaliser
 * whatever `equalize` says now. */
bfly_status bfly_equalizer_carries_over(const bfly_settings *front_end,
                                        const bfly_checkpoint *model, bfly_error *error);

/* Puts the tables in `model`, which may be zeroed, and records the front end if the sources give
 * one. Their own checkpoint plays no part. Clear the model even after a failure. */
bfly_status bfly_checkpoint_add_tables(bfly_checkpoint *model, const bfly_table_sources *sources,
                                       bfly_error *error);

/* The same from the sources alone, which may be of another release. The caller frees `*bytes`. */
bfly_status bfly_tables_pack(const bfly_table_sources *sources, void **bytes, size_t *size,
                             bfly_error *error);

#endif
