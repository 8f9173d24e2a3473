#include "core/base/settings_draft.h"

#include "core/base/settings_text.h"

static const bfly_setting *setting_of(const bfly_draft *draft, const void *field)
{
    size_t offset = (size_t)((const char *)field - (const char *)draft->settings);
    const bfly_setting *setting = bfly_setting_table;
    while (setting->offset != offset)
        setting++;
    return setting;
}

bool bfly_draft_gave(const bfly_draft *draft, const void *field)
{
    return draft->given >> (setting_of(draft, field) - bfly_setting_table) & 1;
}

static bfly_status refuse(const bfly_setting *setting, const char *reason, bfly_error *error)
{
    return BFLY_FAIL(error, BFLY_INVALID, "%s has no effect %s", setting->name, reason);
}

bfly_status bfly_draft_drop(bfly_draft *draft, void *field, const char *reason, bfly_error *error)
{
    const bfly_setting *setting = setting_of(draft, field);
    if (bfly_draft_gave(draft, field) &&
        bfly_setting_get(setting, draft->settings) != setting->neutral)
        return refuse(setting, reason, error);
    bfly_setting_set(setting, draft->settings, setting->neutral);
    return BFLY_OK;
}

bfly_status bfly_draft_zero(bfly_draft *draft, void *field, const char *reason, bfly_error *error)
{
    const bfly_setting *setting = setting_of(draft, field);
    if (bfly_draft_gave(draft, field) && bfly_setting_get(setting, draft->settings) > 0)
        return refuse(setting, reason, error);
    bfly_setting_set(setting, draft->settings, 0);
    return BFLY_OK;
}
