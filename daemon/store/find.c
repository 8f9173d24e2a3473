/* Finding, listing and reading versions. None of this needs the lock. */
#include "daemon/store/store.h"

#include <string.h>

#include "daemon/store/files.h"
#include "daemon/store/internal.h"

typedef struct version_rows {
    store_version *versions;
    size_t capacity;
    size_t count;
} version_rows;

static void read_version(sqlite3_stmt *row, void *context)
{
    version_rows *rows = context;
    if (rows->count++ >= rows->capacity)
        return;
    store_version *version = &rows->versions[rows->count - 1];
    *version = (store_version){
        .version = (uint32_t)sqlite3_column_int64(row, 1),
        .n_fft = sqlite3_column_int(row, 3),
        .size = (uint64_t)sqlite3_column_int64(row, 4),
        .created = sqlite3_column_int64(row, 5),
        .active = sqlite3_column_int(row, 7),
        .pinned = sqlite3_column_int(row, 8),
        .disabled = sqlite3_column_int(row, 9),
    };
    bfly_text_copy(version->name, sizeof version->name, (const char *)sqlite3_column_text(row, 0));
    bfly_text_copy(version->hash, sizeof version->hash, (const char *)sqlite3_column_text(row, 2));
    bfly_text_copy(version->purpose, sizeof version->purpose,
                   (const char *)sqlite3_column_text(row, 6));
}

bfly_status store_select(store *self, const catalog_query *query, store_version *versions,
                         size_t capacity, size_t *count, bfly_error *error)
{
    version_rows rows = {versions, capacity, 0};
    BFLY_TRY(store_connect(self, error));
    if (self->catalog)
        BFLY_TRY(catalog_select(self->catalog, query, read_version, &rows, error));
    *count = rows.count;
    return BFLY_OK;
}

bfly_status store_find_current(store *self, const char *name, store_version *found,
                               bfly_error *error)
{
    size_t count;
    const catalog_query *query =
        SQL(SELECT_VERSIONS "WHERE name = ?1 ORDER BY active DESC, version DESC LIMIT 1",
            SQL_TEXT(name));
    BFLY_TRY(store_select(self, query, found, 1, &count, error));
    if (!count)
        return BFLY_FAIL(error, BFLY_NOT_FOUND,
                         "there is no model \"%s\"; `bfly model list` shows those there are", name);
    return BFLY_OK;
}

static bfly_status find_by_number(store *self, const char *name, uint32_t number,
                                  store_version *found, bfly_error *error)
{
    size_t count;
    store_version row;
    const catalog_query *query = SQL(SELECT_VERSIONS "WHERE name = ?1 AND version = ?2",
                                     SQL_TEXT(name), SQL_INTEGER(number));
    BFLY_TRY(store_select(self, query, &row, 1, &count, error));
    if (!count) {
        BFLY_TRY(store_find_current(self, name, &row, error));
        return BFLY_FAIL(error, BFLY_NOT_FOUND, "model \"%s\" has no version %u", name, number);
    }
    *found = row;
    return BFLY_OK;
}

static bfly_status find_by_hash(store *self, const char *name, const char *prefix,
                                store_version *found, bfly_error *error)
{
    /* Of each hash's versions, SQLite returns the one for which max() was reached. */
    const catalog_query *query =
        SQL(SELECT_VERSIONS "WHERE name = ?1 AND instr(hash, ?2) = 1 GROUP BY hash"
                            " HAVING max(iif(version IS active_version, 1 << 32, version))",
            SQL_TEXT(name), SQL_TEXT(prefix));
    size_t count;
    BFLY_TRY(store_select(self, query, found, 1, &count, error));
    if (count > 1)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "%s@%s is ambiguous: it fits %zu checkpoints; give more of the hash", name,
                         prefix, count);
    if (!count) {
        BFLY_TRY(store_find_current(self, name, found, error));
        return BFLY_FAIL(error, BFLY_NOT_FOUND, "model \"%s\" has no version with the hash %s",
                         name, prefix);
    }
    return BFLY_OK;
}

bfly_status store_find(store *self, const bfly_model_name *model, store_version *found,
                       bfly_error *error)
{
    if (!model->name[0])
        return BFLY_FAIL(error, BFLY_NOT_FOUND, "a stored model is named NAME@HASH, not @HASH");
    if (model->version)
        return find_by_number(self, model->name, model->version, found, error);
    if (model->hash[0])
        return find_by_hash(self, model->name, model->hash, found, error);
    BFLY_TRY(store_find_current(self, model->name, found, error));
    if (!found->active)
        return BFLY_FAIL(error, BFLY_NOT_FOUND,
                         "model \"%s\" has no active version; name one, or run "
                         "`bfly model activate %s@%u`",
                         found->name, found->name, found->version);
    return BFLY_OK;
}

bfly_status store_refresh(store *self, store_version *version, bfly_error *error)
{
    return find_by_number(self, version->name, version->version, version, error);
}

/* The mark only informs listings and rollbacks, as every read checks the hash afresh. So a reader
 * without the lock, or with a full disk, goes without it. */
static void mark_disabled(store *self, const char *hash, bool disabled)
{
    if (self->lock >= 0 && self->catalog)
        catalog_change(self->catalog,
                       SQL("UPDATE versions SET disabled = ?2 WHERE hash = ?1 AND disabled != ?2",
                           SQL_TEXT(hash), SQL_INTEGER(disabled)),
                       NULL);
}

bfly_status store_read(store *self, const store_version *version, void **bytes, size_t *size,
                       bfly_error *error)
{
    bfly_error cause;
    bfly_status status = files_read(self->directory, version->hash, version->size, bytes, &cause);
    if (status == BFLY_OK) {
        if (version->disabled)
            mark_disabled(self, version->hash, false);
        *size = version->size;
        return BFLY_OK;
    }
    if (status != BFLY_CORRUPT)
        return BFLY_FAIL(error, status, "%s", cause.message);

    /* The file is rightly gone if the version was deleted after it was found. */
    store_version present = *version;
    BFLY_TRY(store_refresh(self, &present, error));
    mark_disabled(self, version->hash, true);
    return BFLY_FAIL(error, BFLY_CORRUPT,
                     "model %s@%u is disabled, as its file is corrupt: %s; import it again, or "
                     "activate another version",
                     version->name, version->version, cause.message);
}

bfly_status store_list(store *self, const char *name, const char *after_name,
                       uint32_t after_version, store_version *versions, size_t capacity,
                       size_t *count, bool *more, bfly_error *error)
{
    const catalog_query *query =
        SQL(SELECT_VERSIONS "WHERE ?1 IN ('', name) AND (name, version) > (?2, ?3)"
                            " ORDER BY name, version LIMIT ?4",
            SQL_TEXT(name), SQL_TEXT(after_name), SQL_INTEGER(after_version),
            SQL_INTEGER(capacity + 1));
    BFLY_TRY(store_select(self, query, versions, capacity, count, error));
    *more = *count > capacity;
    *count = BFLY_MIN(*count, capacity);
    return BFLY_OK;
}

bfly_status store_rollback_target(store *self, const char *name, store_version *target,
                                  bfly_error *error)
{
    const catalog_query *query = SQL(
        SELECT_VERSIONS "JOIN history USING (name, version)"
                        " WHERE name = ?1 AND NOT active AND NOT disabled ORDER BY id DESC LIMIT 1",
        SQL_TEXT(name));
    size_t count;
    BFLY_TRY(store_select(self, query, target, 1, &count, error));
    if (count)
        return BFLY_OK;
    BFLY_TRY(store_find_current(self, name, target, error));
    return BFLY_FAIL(error, BFLY_CONFLICT,
                     "model \"%s\" has no previously active version to roll back to; choose one "
                     "with `bfly model activate %s@VERSION`, or none with `bfly model bypass %s`",
                     name, name, name);
}
