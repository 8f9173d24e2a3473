/* --out: a job's checkpoints and report, as the user's files. */
#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/jobs/jobs.h"
#include "client/cli/output/file.h"

/* Nothing is created yet, so that a job that fails leaves nothing behind. */
bfly_status job_check_out(const invocation *run, bfly_error *error)
{
    const char *folder = run->texts[FLAG_OUT];
    if (!folder)
        return BFLY_OK;
    char copy[PATH_MAX];
    bfly_text_copy(copy, sizeof copy, folder);
    char *nearest = copy;
    struct stat details = {0};
    while (stat(nearest, &details) != 0 && errno == ENOENT && strcmp(nearest, ".") != 0)
        nearest = dirname(nearest);
    if (details.st_mode && !S_ISDIR(details.st_mode))
        return BFLY_FAIL(error, BFLY_INVALID, "--out needs a folder, and %s is a file", nearest);
    if (access(nearest, W_OK | X_OK) != 0)
        return BFLY_FAIL_ERRNO(error, "cannot write to %s", folder);
    return BFLY_OK;
}

static bfly_status save(const char *folder, const char *name, const void *bytes, size_t size,
                        bfly_error *error)
{
    char path[PATH_MAX];
    if (!name || name[0] == '.' || strchr(name, '/'))
        return BFLY_FAIL(error, BFLY_PROTOCOL, "the daemon gave a file a name that is not safe");
    if ((size_t)snprintf(path, sizeof path, "%s/%s", folder, name) >= sizeof path)
        return BFLY_FAIL(error, BFLY_INVALID, "the path of --out is too long");
    BFLY_TRY(make_parents(path, true, error));
    output_file file;
    bfly_status status = output_open(&file, path, OUTPUT_BINARY, error);
    if (status == BFLY_OK)
        status = write_all(file.descriptor, bytes, size, path, error);
    if (status == BFLY_OK)
        status = output_commit(&file, error);
    output_close(&file);
    return status;
}

bfly_status job_save_out(const invocation *run, const json_t *job, bfly_error *error)
{
    const char *folder = run->texts[FLAG_OUT];
    if (!folder)
        return BFLY_OK;
    const json_t *names = json_object_get(job, "files");
    size_t count = json_array_size(names);
    if (count == 0)
        print_warning("the job was started without --out, so it kept no files; bfly model export "
                      "gives its versions");
    for (size_t i = 0; i < count; i++) {
        bfly_reply *reply = NULL;
        BFLY_TRY(bfly_job_fetch(run->client, (uint64_t)number_at(job, "id"), (uint32_t)i, &reply,
                                error));
        bfly_status status = save(folder, json_string_value(json_array_get(names, i)),
                                  reply->payload, reply->payload_size, error);
        bfly_reply_free(reply);
        BFLY_TRY(status);
    }

    char *text = json_dumps(job, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
    if (!text)
        return BFLY_FAIL_MEMORY(error);
    size_t length = strlen(text);
    text[length] = '\n';
    bfly_status status = save(folder, "report.json", text, length + 1, error);
    free(text);
    if (status == BFLY_OK)
        fprintf(stderr, "Saved report.json and %zu checkpoint%s in %s.\n", count,
                count == 1 ? "" : "s", folder);
    return status;
}
