/* A model's own filter bank, in the form of any other. Pure: any thread may call it. */
#ifndef BFLY_CORE_FRONTEND_SUPPLIED_BANK_H
#define BFLY_CORE_FRONTEND_SUPPLIED_BANK_H

#include "core/frontend/mel_bank.h"

/* As bfly_mel_bank_build(), for tables that fit the settings. A row runs from its first weight that
 * is not 0 to its last, so a sparse bank costs what triangles do. */
bfly_status bfly_supplied_bank_build(const bfly_settings *settings, const bfly_tables *tables,
                                     const double *bin_gains, bfly_mel_bank *bank,
                                     bfly_error *error);

#endif
