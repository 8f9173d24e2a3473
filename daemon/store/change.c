/* Activating, rolling back, pinning and deleting versions. */
#include "daemon/store/store.h"

#include "daemon/store/internal.h"

/* A step of one transaction, on a version whose fields are up to date. */
typedef bfly_status version_change(store *self, const store_version *version, bfly_error *error);

static bfly_status change_version(store *self, store_version *version, version_change *change,
                                  bfly_error *error)
{
    BFLY_TRY(store_lock(self, error));
    BFLY_TRY(store_refresh(self, version, error));
    BFLY_TRY(catalog_begin(self->catalog, error));
    store_version changed = *version;
    bfly_status status = change(self, version, error);
    if (status == BFLY_OK)
        status = store_refresh(self, &changed, error);
    BFLY_TRY(store_end(self, status, error));
    *version = changed;
    return BFLY_OK;
}

/* Runs `sql` with the version's name as ?1 and its number as ?2. */
static bfly_status run_on(store *self, const store_version *version, const char *sql,
                          bfly_error *error)
{
    return catalog_change(self->catalog,
                          SQL(sql, SQL_TEXT(version->name), SQL_INTEGER(version->version)), error);
}

static bfly_status set_active(store *self, const store_version *version, bfly_error *error)
{
    if (version->disabled)
        return BFLY_FAIL(error, BFLY_CORRUPT,
                         "model %s@%u is disabled, as its file is corrupt; import it again",
                         version->name, version->version);
    return run_on(self, version, "UPDATE names SET active_version = ?2 WHERE name = ?1", error);
}

bfly_status store_switch(store *self, const store_version *version, bfly_error *error)
{
    BFLY_TRY(run_on(self, version,
                    "INSERT INTO history (name, version) SELECT name, active_version FROM names"
                    " WHERE name = ?1 AND active_version != ?2",
                    error));
    BFLY_TRY(catalog_change(self->catalog,
                            SQL("DELETE FROM history WHERE id IN (SELECT id FROM history"
                                " WHERE name = ?1 ORDER BY id DESC LIMIT -1 OFFSET ?2)",
                                SQL_TEXT(version->name), SQL_INTEGER(BFLY_MAX_ROLLBACKS)),
                            error));
    return set_active(self, version, error);
}

bfly_status store_activate(store *self, store_version *version, bfly_error *error)
{
    return change_version(self, version, store_switch, error);
}

static bfly_status switch_back(store *self, const store_version *target, bfly_error *error)
{
    BFLY_TRY(run_on(self, target,
                    "DELETE FROM history WHERE name = ?1 AND"
                    " id >= (SELECT max(id) FROM history WHERE name = ?1 AND version = ?2)",
                    error));
    return set_active(self, target, error);
}

bfly_status store_rollback(store *self, store_version *target, bfly_error *error)
{
    return change_version(self, target, switch_back, error);
}

static bfly_status pin(store *self, const store_version *version, bfly_error *error)
{
    return run_on(self, version, "UPDATE versions SET pinned = 1 WHERE name = ?1 AND version = ?2",
                  error);
}

static bfly_status unpin(store *self, const store_version *version, bfly_error *error)
{
    return run_on(self, version, "UPDATE versions SET pinned = 0 WHERE name = ?1 AND version = ?2",
                  error);
}

bfly_status store_pin(store *self, store_version *version, bool pinned, bfly_error *error)
{
    return change_version(self, version, pinned ? pin : unpin, error);
}

static bfly_status refuse_pinned(const char *name, uint32_t number, bfly_error *error)
{
    return BFLY_FAIL(error, BFLY_CONFLICT, "%s@%u is pinned; run `bfly model unpin %s@%u` first",
                     name, number, name, number);
}

static bfly_status delete_one(store *self, const bfly_model_name *model, store_version *deleted,
                              bfly_error *error)
{
    BFLY_TRY(store_find(self, model, deleted, error));
    if (deleted->active)
        return BFLY_FAIL(error, BFLY_CONFLICT,
                         "%s@%u is active; activate another version first, or delete all of \"%s\"",
                         deleted->name, deleted->version, deleted->name);
    if (deleted->pinned)
        return refuse_pinned(deleted->name, deleted->version, error);
    return run_on(self, deleted, "DELETE FROM versions WHERE name = ?1 AND version = ?2", error);
}

static bfly_status delete_all(store *self, const char *name, store_version *deleted,
                              bfly_error *error)
{
    int64_t pinned;
    BFLY_TRY(store_find_current(self, name, deleted, error));
    BFLY_TRY(catalog_integer(
        self->catalog,
        SQL("SELECT min(version) FROM versions WHERE name = ?1 AND pinned", SQL_TEXT(name)),
        &pinned, error));
    if (pinned)
        return refuse_pinned(name, (uint32_t)pinned, error);
    BFLY_TRY(
        run_on(self, deleted, "UPDATE names SET active_version = NULL WHERE name = ?1", error));
    return run_on(self, deleted, "DELETE FROM versions WHERE name = ?1", error);
}

bfly_status store_delete(store *self, const bfly_model_name *model, store_version *deleted,
                         bfly_error *error)
{
    BFLY_TRY(store_lock(self, error));
    BFLY_TRY(catalog_begin(self->catalog, error));
    bfly_status status = model->version || model->hash[0]
                             ? delete_one(self, model, deleted, error)
                             : delete_all(self, model->name, deleted, error);
    BFLY_TRY(store_end(self, status, error));
    store_sweep(self);
    return BFLY_OK;
}

/* As ",3,17,", in which SQL can look for ",NUMBER,". From sqlite3_malloc; NULL without memory. */
static char *join_numbers(const uint32_t *numbers, size_t count)
{
    sqlite3_str *text = sqlite3_str_new(NULL);
    sqlite3_str_appendall(text, ",");
    for (size_t i = 0; i < count; i++)
        sqlite3_str_appendf(text, "%u,", numbers[i]);
    return sqlite3_str_finish(text);
}

bfly_status store_trim(store *self, const char *name, size_t kept, const uint32_t *in_use,
                       size_t in_use_count, bfly_error *error)
{
    BFLY_TRY(store_lock(self, error));
    store_version target;
    bfly_error cause;
    bfly_status status = store_rollback_target(self, name, &target, &cause);
    if (status == BFLY_CONFLICT || status == BFLY_NOT_FOUND)
        target.version = 0;
    else if (status != BFLY_OK)
        return BFLY_FAIL(error, status, "%s", cause.message);

    char *spared = join_numbers(in_use, in_use_count);
    if (!spared)
        return BFLY_FAIL_MEMORY(error);
    status = catalog_change(
        self->catalog,
        SQL("DELETE FROM versions WHERE name = ?1 AND NOT pinned"
            " AND version IS NOT (SELECT active_version FROM names WHERE name = ?1)"
            " AND NOT instr(?2, ',' || version || ',')"
            " AND version NOT IN (SELECT version FROM versions WHERE name = ?1"
            "  ORDER BY version = max(version) OVER () DESC, version = ?3 DESC, version DESC"
            "  LIMIT max(?4, 1))",
            SQL_TEXT(name), SQL_TEXT(spared), SQL_INTEGER(target.version), SQL_INTEGER(kept)),
        error);
    sqlite3_free(spared);
    if (status == BFLY_OK && sqlite3_changes(self->catalog) > 0)
        store_sweep(self);
    return status;
}
