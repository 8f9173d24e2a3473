/* The files of windows, banks and statistics. An input is one, and is read as each in turn. */
#include "core/base/table_sources.h"
#include "tests/fuzz/fuzz.h"

void fuzz_one(fuzz_bytes input)
{
    bfly_table_source file = {input.data, input.size, 0, NULL};
    const bfly_table_sources uses[] = {{.window = file}, {.bank = file}, {.statistics = file}};
    for (size_t i = 0; input.data && i < BFLY_COUNT(uses); i++) {
        bfly_tables tables = {0};
        if (ACCEPTS(bfly_tables_read(&tables, &uses[i], &fuzz_error))) {
            REQUIRE(bfly_has_tables(&tables.sizes));
            REQUIRE(ACCEPTS(bfly_tables_check(&tables, &fuzz_error)));
        }
        bfly_tables_clear(&tables);
    }
}
