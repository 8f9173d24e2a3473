/* How settings and a model's tables go together. Pure: any thread may call these. */
#ifndef BFLY_CORE_BASE_SETTINGS_SUPPLIED_H
#define BFLY_CORE_BASE_SETTINGS_SUPPLIED_H

#include "core/base/settings_draft.h"
#include "core/base/tables.h"

/* Puts each table to use, unless the request itself chose otherwise. A model's recorded front end,
 * which is the draft's base if `is_recorded`, was checked with its tables and needs none here. */
bfly_status bfly_draft_take_tables(bfly_draft *draft, const bfly_table_sizes *sizes,
                                   bool is_recorded, bfly_error *error);

/* Once all else is derived. It checks the shapes. */
bfly_status bfly_settings_settle_tables(bfly_settings *settings, const bfly_table_sizes *sizes,
                                        bfly_error *error);

/* Whether there is every table that the settings call supplied, whatever its shape. */
bfly_status bfly_settings_check_supplied(const bfly_settings *settings,
                                         const bfly_table_sizes *sizes, bfly_error *error);

/* Whether any window and bank in use fit. The width of statistics is for the stages to check. */
bfly_status bfly_settings_check_shapes(const bfly_settings *settings, const bfly_table_sizes *sizes,
                                       bfly_error *error);

/* Whether the bank has a row for each bin. That is believed only if it has more rows than columns,
 * so a square one has a row for each band. */
bool bfly_bank_is_transposed(const bfly_settings *settings, const bfly_table_sizes *sizes);

#endif
