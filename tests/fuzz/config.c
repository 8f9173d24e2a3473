/* Text that configures: the daemon's file and flags, key files, addresses, model names, settings
 * and training options. The first byte says which. It is all only parsed: nothing is bound or
 * dialled, and the key files and groups that a configuration names are stand-ins. */
#include <grp.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/model_name.h"
#include "core/base/train_options.h"
#include "daemon/ops/config.h"
#include "daemon/ops/options.h"
#include "tests/fuzz/fuzz.h"

#define KEY_FILE "keys"
#define CONFIG_FILE "bflyd.conf"

enum {
    MAX_ARGUMENTS = 64
};

__typeof__(bfly_keys_read) __real_bfly_keys_read, __wrap_bfly_keys_read;
__typeof__(getgrnam_r) __wrap_getgrnam_r;

bfly_status __wrap_bfly_keys_read(const char *path, bfly_key *keys, size_t capacity, size_t *count,
                                  bfly_error *error)
{
    (void)path;
    return __real_bfly_keys_read(KEY_FILE, keys, capacity, count, error);
}

int __wrap_getgrnam_r(const char *name, struct group *group, char *members, size_t size,
                      struct group **found)
{
    (void)members, (void)size;
    group->gr_gid = 29;
    *found = strcmp(name, "audio") == 0 ? group : NULL;
    return 0;
}

static void check_keys(fuzz_bytes input)
{
    bfly_key keys[BFLY_MAX_KEYS], again[BFLY_MAX_KEYS];
    size_t count = 0, count_again = 0;
    fuzz_write_file(KEY_FILE, input);
    if (!ACCEPTS(bfly_keys_read(KEY_FILE, keys, BFLY_MAX_KEYS, &count, &fuzz_error))) {
        REQUIRE(count == 0);
        return;
    }
    char text[BFLY_MAX_KEYS * BFLY_KEY_TEXT_SIZE] = "";
    for (size_t i = 0; i < count; i++)
        bfly_key_format(&keys[i], text + strlen(text));
    fuzz_write_file(KEY_FILE, (fuzz_bytes){(uint8_t *)text, strlen(text)});
    REQUIRE(ACCEPTS(bfly_keys_read(KEY_FILE, again, BFLY_MAX_KEYS, &count_again, &fuzz_error)));
    REQUIRE(count_again == count);
    for (size_t i = 0; i < count; i++)
        REQUIRE(memcmp(keys[i].secret, again[i].secret, BFLY_KEY_SIZE) == 0 &&
                keys[i].role == again[i].role && strcmp(keys[i].name, again[i].name) == 0);
}

static void check_address(const bfly_address *address)
{
    char text[BFLY_ADDRESS_TEXT_SIZE];
    bfly_address again;
    bfly_address_format(address, text);
    REQUIRE(ACCEPTS(bfly_address_parse(text, &again, &fuzz_error)));
    REQUIRE(again.is_tcp == address->is_tcp && again.port == address->port);
    REQUIRE(strcmp(again.path, address->path) == 0 && strcmp(again.host, address->host) == 0);
}

static void check_values(const daemon_config *config)
{
    for (size_t i = 0; i < config_option_count; i++) {
        const config_option *option = &config_options[i];
        if (option->type != &quantity_option)
            continue;
        uint64_t value = 0, again = 0;
        memcpy(&value, (const char *)config + option->offset, sizeof value);
        REQUIRE(value >= option->minimum && value <= option->maximum);
        char text[QUANTITY_TEXT_SIZE];
        quantity_format(option->kind, value, text);
        REQUIRE(quantity_parse(option->kind, text, &again) && again == value);
    }
    for (size_t i = 0; i < config->listen.count; i++)
        check_address(&config->listen.items[i]);
    REQUIRE(config->metrics_listen.count <= 1 && config->state_dir[0] == '/');
}

/* The file, the keys and then the flags, with a zero byte after each and between flags. */
static void check_configuration(fuzz_bytes input)
{
    fuzz_write_file(CONFIG_FILE, fuzz_take_until(&input, '\0'));
    fuzz_write_file(KEY_FILE, fuzz_take_until(&input, '\0'));
    char *arguments[MAX_ARGUMENTS] = {0};
    int count = 1;
    while (input.size && count < MAX_ARGUMENTS)
        arguments[count++] = fuzz_take_text(&input, '\0');

    static daemon_config config, reloaded;
    command_line line;
    bool usable = ACCEPTS(command_line_parse(count, arguments, &line, &fuzz_error));
    line.config_path = CONFIG_FILE;
    if (usable && ACCEPTS(config_load(&line, &config, &fuzz_error))) {
        check_values(&config);
        char changed[256];
        REQUIRE(ACCEPTS(config_load(&line, &reloaded, &fuzz_error)));
        REQUIRE(!config_merge(&config, &reloaded, changed, sizeof changed));
    }
    while (count--)
        free(arguments[count]);
}

static void check_names(fuzz_bytes input)
{
    char *text = fuzz_take_text(&input, '\0');
    bfly_address address;
    if (ACCEPTS(bfly_address_parse(text, &address, &fuzz_error)))
        check_address(&address);
    bfly_model_name model;
    if (ACCEPTS(bfly_model_name_parse(text, &model, &fuzz_error))) {
        REQUIRE(!strchr(text, '/') && text[0] != '.' && fuzz_is_printable(text));
        REQUIRE(model.name[0] ? ACCEPTS(bfly_model_name_check(model.name, &fuzz_error))
                              : strcmp(model.hash, text + 1) == 0);
        REQUIRE(!strchr(text, '@') == (!model.version && !model.hash[0]));
    }
    free(text);
}

/* Written out in full, settings must come to the same again. */
static void check_resolved(bfly_settings_request request, const bfly_settings *settings)
{
    char text[BFLY_SETTINGS_TEXT_SIZE];
    char hash[BFLY_SETTINGS_HASH_SIZE], hash_again[BFLY_SETTINGS_HASH_SIZE];
    bfly_settings again;
    bfly_settings_format(settings, text);
    request.overrides = text;
    REQUIRE(ACCEPTS(bfly_settings_resolve(&request, &again, &fuzz_error)));
    REQUIRE(memcmp((const char *)&again, (const char *)settings, sizeof again) == 0);
    bfly_settings_hash(settings, hash);
    bfly_settings_hash(&again, hash_again);
    REQUIRE(strcmp(hash, hash_again) == 0);
    REQUIRE(settings->hop >= 1 && settings->win >= 1 && settings->win <= settings->n_fft);
    REQUIRE(bfly_frame_count(settings, 1) >= 0 && bfly_frame_count(settings, INT32_MAX) >= 0);
}

/* A byte each for the outputs and the rows' length, then lines of preset, overrides, front end. */
static void check_settings(fuzz_bytes input)
{
    static const int32_t row_lengths[] = {0, 0, 0, 0, 3, 256, 400, 512};
    bfly_settings_request request = {.outputs = fuzz_take_byte(&input) % 64, .input_rate = 8000};
    request.row_length = row_lengths[fuzz_take_byte(&input) % BFLY_COUNT(row_lengths)];
    char *texts[3];
    request.preset = texts[0] = fuzz_take_text(&input, '\n');
    request.overrides = texts[1] = fuzz_take_text(&input, '\n');
    request.model_front_end = texts[2] = fuzz_take_text(&input, '\n');
    bfly_settings settings;
    if (ACCEPTS(bfly_settings_resolve(&request, &settings, &fuzz_error)))
        check_resolved(request, &settings);
    for (size_t i = 0; i < BFLY_COUNT(texts); i++)
        free(texts[i]);
}

static void check_training_request(const bfly_train_request *request)
{
    bfly_train_options options;
    if (!ACCEPTS(bfly_train_options_resolve(request, &options, &fuzz_error)))
        return;
    json_t *record = bfly_train_options_to_json(&options);
    REQUIRE(record);
    json_decref(record);
    if (options.start == BFLY_START_MODEL && !request->start_n_fft)
        return;
    REQUIRE((int64_t)options.batch * options.n_fft <= BFLY_MAX_TRAINING_VALUES);
    REQUIRE(options.size_count >= 1 && options.size_count <= BFLY_MAX_TRAINING_SIZES);
    for (int32_t i = 0; i < options.size_count; i++)
        REQUIRE(options.sizes[i] >= BFLY_MIN_N_FFT && options.sizes[i] <= options.n_fft);
}

/* A line with the kind, then the options as text or as JSON. */
static void check_training(fuzz_bytes input)
{
    char *kind = fuzz_take_text(&input, '\n');
    char converted[BFLY_TRAIN_TEXT_SIZE];
    bool is_json = ACCEPTS(
        bfly_train_options_from_json((const char *)input.data, input.size, converted, &fuzz_error));
    char *text = fuzz_take_text(&input, '\0');
    bfly_train_request request = {.kind = kind, .options = is_json ? converted : text};
    check_training_request(&request);
    request.start_n_fft = 64;
    request.start_front_end = "feature-rate=8000 n-fft=64 n-mels=8";
    check_training_request(&request);
    free(kind);
    free(text);
}

void fuzz_one(fuzz_bytes input)
{
    static void (*const checks[])(fuzz_bytes) = {check_configuration, check_keys, check_names,
                                                 check_settings, check_training};
    size_t chosen = fuzz_take_byte(&input) % BFLY_COUNT(checks);
    checks[chosen](input);
}
