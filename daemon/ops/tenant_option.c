/* Reading and showing tenant_limit, such as "key:acme streams=500 memory=256MiB". */
#include "daemon/ops/options.h"

#include <errno.h>
#include <pwd.h>
#include <string.h>

static const char blanks[] = " \t";

static quantity_kind kind_of(tenant_resource resource)
{
    return resource == TENANT_MEMORY ? QUANTITY_BYTES : QUANTITY_COUNT;
}

static bfly_status name_user(const char *user, char name[TENANT_NAME_SIZE], bfly_error *error)
{
    uint64_t id = 0;
    if (!quantity_parse(QUANTITY_COUNT, user, &id) || id >= (uid_t)-1) {
        struct passwd entry, *found = NULL;
        char strings[2 * PATH_MAX];
        errno = getpwnam_r(user, &entry, strings, sizeof strings, &found);
        if (!found && errno != 0 && errno != ENOENT)
            return BFLY_FAIL_ERRNO(error, "cannot look up the user \"%s\"", user);
        if (!found)
            return BFLY_FAIL(error, BFLY_INVALID, "there is no user \"%s\"", user);
        id = entry.pw_uid;
    }
    snprintf(name, TENANT_NAME_SIZE, "user:%u", (uid_t)id);
    return BFLY_OK;
}

static bfly_status parse_name(const char *word, char name[TENANT_NAME_SIZE], bfly_error *error)
{
    if (strncmp(word, "user:", strlen("user:")) == 0)
        return name_user(word + strlen("user:"), name, error);
    if (strncmp(word, "key:", strlen("key:")) == 0) {
        const char *key_name = word + strlen("key:");
        BFLY_TRY(bfly_key_set_name(&(bfly_key){0}, key_name, strlen(key_name), error));
    } else if (strcmp(word, "tcp") != 0 && strcmp(word, "*") != 0) {
        return BFLY_FAIL(error, BFLY_INVALID,
                         "expected key:NAME, user:NAME, tcp or * first, not \"%s\"", word);
    }
    bfly_text_copy(name, TENANT_NAME_SIZE, word);
    return BFLY_OK;
}

static bfly_status parse_limit(const char *word, struct tenant_rule *rule, bfly_error *error)
{
    for (int resource = 0; resource < TENANT_RESOURCE_COUNT; resource++) {
        const char *name = tenant_limit_words[resource];
        size_t length = strlen(name);
        if (strncmp(word, name, length) != 0 || word[length] != '=')
            continue;
        uint64_t *limit = &rule->limits[resource];
        if (*limit)
            return BFLY_FAIL(error, BFLY_INVALID, "%s is given twice", name);
        if (!quantity_parse(kind_of(resource), word + length + 1, limit) || *limit == 0)
            return BFLY_FAIL(error, BFLY_INVALID, "expected %s above 0 in \"%s\"",
                             quantity_description(kind_of(resource)), word);
        return BFLY_OK;
    }
    return BFLY_FAIL(error, BFLY_INVALID,
                     "expected connections=N, streams=N or memory=SIZE, not \"%s\"", word);
}

static bfly_status parse_rule(const config_option *option, const char *text, const char *folder,
                              void *field, bfly_error *error)
{
    (void)option, (void)folder;
    tenant_limit_list *rules = field;
    char words[256], *rest = NULL;
    if (rules->count == BFLY_COUNT(rules->items))
        return BFLY_FAIL(error, BFLY_INVALID, "at most %zu tenants may have limits", rules->count);
    if (strlen(text) >= sizeof words)
        return BFLY_FAIL(error, BFLY_INVALID, "it may have at most %zu bytes", sizeof words - 1);
    bfly_text_copy(words, sizeof words, text);

    struct tenant_rule rule = {0};
    const char *first = strtok_r(words, blanks, &rest);
    BFLY_TRY(parse_name(first ? first : "", rule.name, error));
    const char *word = strtok_r(NULL, blanks, &rest);
    do
        BFLY_TRY(parse_limit(word ? word : "", &rule, error));
    while ((word = strtok_r(NULL, blanks, &rest)));
    for (size_t i = 0; i < rules->count; i++)
        if (strcmp(rules->items[i].name, rule.name) == 0)
            return BFLY_FAIL(error, BFLY_INVALID, "%s is given twice", rule.name);
    rules->items[rules->count++] = rule;
    return BFLY_OK;
}

static void print_rules(const config_option *option, const void *field, FILE *output)
{
    const tenant_limit_list *rules = field;
    if (rules->count == 0)
        fprintf(output, "# %s is not set\n", option->name);
    for (const struct tenant_rule *rule = rules->items; rule < rules->items + rules->count;
         rule++) {
        fprintf(output, "%s = %s", option->name, rule->name);
        for (int resource = 0; resource < TENANT_RESOURCE_COUNT; resource++) {
            char value[QUANTITY_TEXT_SIZE];
            quantity_format(kind_of(resource), rule->limits[resource], value);
            if (rule->limits[resource])
                fprintf(output, " %s=%s", tenant_limit_words[resource], value);
        }
        fputc('\n', output);
    }
}

const option_type tenant_limits_option = {"LIMITS", .repeats = true, .consults_system = true,
                                          .parse = parse_rule, .print = print_rules};
