/* The store's SQLite database: its schema, and a thin way to run statements on it.
 * One thread at a time may use a connection. */
#ifndef BFLY_DAEMON_STORE_CATALOG_H
#define BFLY_DAEMON_STORE_CATALOG_H

#include <sqlite3.h>
#include <stdbool.h>
#include <stdint.h>

#include "core/base/status.h"

#define CATALOG_FILE "catalog.sqlite"

/* The value of a parameter: the text, or else the real (NaN is NULL), or else the integer. */
typedef struct catalog_value {
    const char *text;
    const double *real;
    int64_t integer;
} catalog_value;

/* A statement, with the values of ?1, ?2, ... Values never become part of the SQL. */
typedef struct catalog_query {
    const char *sql;
    catalog_value values[12];
} catalog_query;

/* clang-format off */
#define SQL_TEXT(value) {.text = (value)}
#define SQL_REAL(value) {.real = &(value)}
#define SQL_INTEGER(value) {.integer = (int64_t)(value)}
/* clang-format on */
#define SQL(statement, ...) (&(const catalog_query){(statement), {__VA_ARGS__}})

typedef void catalog_row_reader(sqlite3_stmt *row, void *context);

/* Opens the catalog in `directory`, refusing one from a newer bfly. With `upgrade`, which is for
 * the holder of the lock, it is created or migrated. Without, `*opened` is NULL if there is none
 * yet. */
bfly_status catalog_open(const char *directory, bool upgrade, sqlite3 **opened, bfly_error *error);

/* Calls `read_row` for each row of the result. */
bfly_status catalog_select(sqlite3 *catalog, const catalog_query *query,
                           catalog_row_reader *read_row, void *context, bfly_error *error);

/* For a query that gives one integer, or no row, which reads as 0. */
bfly_status catalog_integer(sqlite3 *catalog, const catalog_query *query, int64_t *value,
                            bfly_error *error);

/* Outside a transaction, the change is on disk when this returns. */
bfly_status catalog_change(sqlite3 *catalog, const catalog_query *query, bfly_error *error);

bfly_status catalog_begin(sqlite3 *catalog, bfly_error *error);

/* Commits to disk if `status` is BFLY_OK, and otherwise rolls back. Returns the outcome. Without
 * the memory even to roll back, the transaction stays open until the connection is closed. */
bfly_status catalog_end(sqlite3 *catalog, bfly_status status, bfly_error *error);

/* Reads all of it: BFLY_CORRUPT if it is malformed, or its indexes disagree with its tables. */
bfly_status catalog_verify(sqlite3 *catalog, const char *directory, bfly_error *error);

#endif
