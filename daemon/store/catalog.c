/* The catalog uses a rollback journal, not a write-ahead log, since readers of a log must be able
 * to create files beside it. */
#include "daemon/store/catalog.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "core/base/limits.h"

/* Entry i takes the schema from version i to i + 1. Add entries; never edit a released one. */
static const char *const migrations[] = {
    /* A name's row outlives its versions, so that their numbers are not used again. */
    "CREATE TABLE names ("
    "  name TEXT PRIMARY KEY NOT NULL,"
    "  last_version INTEGER NOT NULL,"
    "  active_version INTEGER);"
    "CREATE TABLE versions ("
    "  name TEXT NOT NULL REFERENCES names,"
    "  version INTEGER NOT NULL,"
    "  hash TEXT NOT NULL,"
    "  n_fft INTEGER NOT NULL,"
    "  size INTEGER NOT NULL,"
    "  created INTEGER NOT NULL,"
    "  purpose TEXT NOT NULL,"
    "  front_end TEXT NOT NULL,"
    "  pinned INTEGER NOT NULL DEFAULT 0,"
    "  disabled INTEGER NOT NULL DEFAULT 0,"
    "  PRIMARY KEY (name, version));"
    "CREATE INDEX versions_by_hash ON versions (hash);"
    /* The versions that were active before, as a stack that rollbacks pop. */
    "CREATE TABLE history ("
    "  id INTEGER PRIMARY KEY,"
    "  name TEXT NOT NULL,"
    "  version INTEGER NOT NULL,"
    "  FOREIGN KEY (name, version) REFERENCES versions ON DELETE CASCADE);"
    "CREATE INDEX history_by_version ON history (name, version);"
    /* A state is a job_state. The record is JSON: flags, loss history and the report. */
    "CREATE TABLE jobs ("
    "  id INTEGER PRIMARY KEY AUTOINCREMENT,"
    "  kind TEXT NOT NULL,"
    "  name TEXT NOT NULL,"
    "  private INTEGER NOT NULL,"
    "  created INTEGER NOT NULL,"
    "  state INTEGER NOT NULL,"
    "  message TEXT NOT NULL DEFAULT '',"
    "  started INTEGER NOT NULL DEFAULT 0,"
    "  ended INTEGER NOT NULL DEFAULT 0,"
    "  resumes INTEGER NOT NULL DEFAULT 0,"
    "  device TEXT NOT NULL DEFAULT '',"
    "  phase TEXT NOT NULL DEFAULT '',"
    "  step INTEGER NOT NULL DEFAULT 0,"
    "  total_steps INTEGER NOT NULL DEFAULT 0,"
    "  loss REAL,"
    "  record TEXT NOT NULL);"
    /* What each job has published. A row outlives the version that it names. */
    "CREATE TABLE job_results ("
    "  id INTEGER PRIMARY KEY,"
    "  job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,"
    "  name TEXT NOT NULL,"
    "  version INTEGER NOT NULL,"
    "  hash TEXT NOT NULL,"
    "  activated INTEGER NOT NULL,"
    "  step INTEGER NOT NULL,"
    "  final INTEGER NOT NULL,"
    "  error REAL,"
    "  rival_error REAL,"
    "  reason TEXT NOT NULL);"
    "CREATE INDEX results_by_job ON job_results (job);",
};

static const int64_t schema_version = BFLY_COUNT(migrations);

/* Right after the call that failed, since SQLite does not keep the errno of a commit. */
static bfly_status explain(sqlite3 *catalog, const char *path, bfly_error *error)
{
    int cause = errno;
    int code = sqlite3_errcode(catalog);
    if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB)
        return BFLY_FAIL(error, BFLY_CORRUPT, "the catalog %s is damaged (%s); restore a backup",
                         path, sqlite3_errmsg(catalog));
    if (code == SQLITE_BUSY)
        return BFLY_FAIL(error, BFLY_OVERLOADED, "another process keeps the catalog %s locked",
                         path);
    /* SQLite opens what it may not write for reading, and finds out when it writes. */
    if (code == SQLITE_READONLY || (code == SQLITE_IOERR && cause == EBADF))
        return BFLY_FAIL(error, BFLY_SYSTEM, "the catalog %s, or its journal, is read-only", path);
    errno = code == SQLITE_CANTOPEN ? sqlite3_system_errno(catalog) : cause;
    if ((code == SQLITE_IOERR || code == SQLITE_CANTOPEN) && errno)
        return BFLY_FAIL_ERRNO(error, "cannot use the catalog %s", path);
    return BFLY_FAIL(error, BFLY_SYSTEM, "cannot use the catalog %s: %s", path,
                     sqlite3_errmsg(catalog));
}

static bfly_status check(sqlite3 *catalog, int code, bfly_error *error)
{
    if (code == SQLITE_OK || code == SQLITE_DONE)
        return BFLY_OK;
    return explain(catalog, sqlite3_db_filename(catalog, "main"), error);
}

static bfly_status run_script(sqlite3 *catalog, const char *script, bfly_error *error)
{
    errno = 0;
    return check(catalog, sqlite3_exec(catalog, script, NULL, NULL, NULL), error);
}

static int bind_value(sqlite3_stmt *statement, int number, const catalog_value *value)
{
    if (value->text)
        return sqlite3_bind_text(statement, number, value->text, -1, SQLITE_STATIC);
    return value->real ? sqlite3_bind_double(statement, number, *value->real)
                       : sqlite3_bind_int64(statement, number, value->integer);
}

bfly_status catalog_select(sqlite3 *catalog, const catalog_query *query,
                           catalog_row_reader *read_row, void *context, bfly_error *error)
{
    sqlite3_stmt *statement = NULL;
    errno = 0;
    int code = sqlite3_prepare_v2(catalog, query->sql, -1, &statement, NULL);
    for (int i = 0; code == SQLITE_OK && i < sqlite3_bind_parameter_count(statement); i++)
        code = bind_value(statement, i + 1, &query->values[i]);
    if (code == SQLITE_OK)
        while ((code = sqlite3_step(statement)) == SQLITE_ROW)
            if (read_row)
                read_row(statement, context);
    bfly_status status = check(catalog, code, error);
    sqlite3_finalize(statement);
    return status;
}

static void read_integer(sqlite3_stmt *row, void *value)
{
    *(int64_t *)value = sqlite3_column_int64(row, 0);
}

bfly_status catalog_integer(sqlite3 *catalog, const catalog_query *query, int64_t *value,
                            bfly_error *error)
{
    *value = 0;
    return catalog_select(catalog, query, read_integer, value, error);
}

bfly_status catalog_change(sqlite3 *catalog, const catalog_query *query, bfly_error *error)
{
    return catalog_select(catalog, query, NULL, NULL, error);
}

bfly_status catalog_begin(sqlite3 *catalog, bfly_error *error)
{
    return run_script(catalog, "BEGIN IMMEDIATE", error);
}

bfly_status catalog_end(sqlite3 *catalog, bfly_status status, bfly_error *error)
{
    if (status == BFLY_OK)
        status = run_script(catalog, "COMMIT", error);
    if (!sqlite3_get_autocommit(catalog))
        run_script(catalog, "ROLLBACK", NULL);
    return status;
}

bfly_status catalog_verify(sqlite3 *catalog, const char *directory, bfly_error *error)
{
    int64_t fault_count = 0;
    catalog_query query = {.sql = "SELECT count(*) FROM pragma_integrity_check"
                                  " WHERE integrity_check <> 'ok'"};
    bfly_status status = catalog_integer(catalog, &query, &fault_count, error);
    if (status == BFLY_CORRUPT || fault_count > 0)
        return BFLY_FAIL(error, BFLY_CORRUPT, "the catalog in %s is damaged; restore a backup",
                         directory);
    return status;
}

/* SQLite's own handler backs off to 100 ms, at which a busy writer can starve a reader. */
static int wait_while_busy(void *context, int attempts)
{
    (void)context;
    usleep(1000);
    return attempts < BFLY_STORE_WAIT_MS;
}

static bfly_status migrate(sqlite3 *catalog, int64_t version, bfly_error *error)
{
    for (; version < schema_version; version++)
        BFLY_TRY(run_script(catalog, migrations[version], error));
    char script[64];
    snprintf(script, sizeof script, "PRAGMA user_version = %" PRId64, version);
    return run_script(catalog, script, error);
}

static bfly_status prepare(sqlite3 *catalog, bool upgrade, int64_t *version, bfly_error *error)
{
    sqlite3_busy_handler(catalog, wait_while_busy, NULL);
    BFLY_TRY(
        catalog_integer(catalog, &(catalog_query){.sql = "PRAGMA user_version"}, version, error));
    if (*version < 0 || *version > schema_version)
        return BFLY_FAIL(error, BFLY_UNSUPPORTED,
                         "the catalog %s has schema version %" PRId64 ", and this bfly knows up to "
                         "%" PRId64 "; use a newer bfly, or another state directory",
                         sqlite3_db_filename(catalog, "main"), *version, schema_version);
    if (!upgrade)
        return BFLY_OK;
    /* A journal that stays needs no sync of the directory. It also keeps its room, so that versions
     * can still be deleted when the disk is full. The cache is small, as the kernel has one. */
    BFLY_TRY(run_script(catalog,
                        "PRAGMA journal_mode = PERSIST; PRAGMA synchronous = FULL;"
                        "PRAGMA foreign_keys = ON; PRAGMA temp_store = MEMORY;"
                        "PRAGMA cache_size = 32",
                        error));
    if (*version == schema_version)
        return BFLY_OK;
    BFLY_TRY(catalog_begin(catalog, error));
    return catalog_end(catalog, migrate(catalog, *version, error), error);
}

bfly_status catalog_open(const char *directory, bool upgrade, sqlite3 **opened, bfly_error *error)
{
    *opened = NULL;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/" CATALOG_FILE, directory);
    if (!upgrade && access(path, F_OK) != 0 && errno == ENOENT)
        return BFLY_OK;

    /* Even a reader asks to write, so that it can undo a commit that a crash cut short. SQLite
     * falls back to reading where that is all it may do. */
    int flags = SQLITE_OPEN_READWRITE | (upgrade ? SQLITE_OPEN_CREATE : 0);
    sqlite3 *catalog = NULL;
    int64_t version = 0;
    bfly_status status = sqlite3_open_v2(path, &catalog, flags, NULL) == SQLITE_OK
                             ? prepare(catalog, upgrade, &version, error)
                             : explain(catalog, path, error);
    if (status == BFLY_OK && (upgrade || version > 0))
        *opened = catalog;
    else
        sqlite3_close(catalog);
    return status;
}
