/* Stands in for NVIDIA's libcuda.so.1, far enough for GPUs to be opened. It computes nothing.
 *
 *     MOCK_VERSION    what it says it is for, such as 11080
 *     MOCK_MISSING    a function that it does not offer
 *     MOCK_INIT       the result of cuInit
 *     MOCK_GPUS       how many it finds
 *     MOCK_BUSY_GPU   the index of one that another process has to itself
 *
 * The numbers are those of <cuda.h>, which the tests do without. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    DEVICE_UNAVAILABLE = 46,
    NOT_FOUND = 500,
};

int cuDriverGetVersion(int *version);
int cuGetProcAddress_v2(const char *name, void (**function)(void), int version, uint64_t flags,
                        void *status);

static int setting(const char *name, int otherwise)
{
    const char *text = getenv(name);
    return text ? (int)strtol(text, NULL, 10) : otherwise;
}

int cuDriverGetVersion(int *version)
{
    *version = setting("MOCK_VERSION", 99000);
    return 0;
}

static int init(unsigned flags)
{
    (void)flags;
    return setting("MOCK_INIT", 0);
}

static int get_error_string(int result, const char **text)
{
    (void)result;
    *text = "the mock's own words";
    return 0;
}

static int get_count(int *count)
{
    *count = setting("MOCK_GPUS", 1);
    return 0;
}

static int get_device(int *device, int index)
{
    *device = index;
    return 0;
}

static int get_name(char *name, int capacity, int device)
{
    snprintf(name, (size_t)capacity, "Mock %d", device);
    return 0;
}

/* It passes for a compute capability, and for having memory pools. */
static int get_attribute(int *value, int attribute, int device)
{
    (void)attribute, (void)device;
    *value = 9;
    return 0;
}

static int retain_context(void **context, int device)
{
    static char contexts;
    if (device == setting("MOCK_BUSY_GPU", -1))
        return DEVICE_UNAVAILABLE;
    *context = &contexts;
    return 0;
}

static int succeed(void)
{
    return 0;
}

int cuGetProcAddress_v2(const char *name, void (**function)(void), int version, uint64_t flags,
                        void *status)
{
    (void)version, (void)flags, (void)status;
    static const struct {
        const char *name;
        void (*function)(void);
    } known[] = {
        {"cuDeviceGet", (void (*)(void))get_device},
        {"cuDeviceGetAttribute", (void (*)(void))get_attribute},
        {"cuDeviceGetCount", (void (*)(void))get_count},
        {"cuDeviceGetName", (void (*)(void))get_name},
        {"cuDevicePrimaryCtxRetain", (void (*)(void))retain_context},
        {"cuDriverGetVersion", (void (*)(void))cuDriverGetVersion},
        {"cuGetErrorString", (void (*)(void))get_error_string},
        {"cuInit", (void (*)(void))init},
    };
    const char *missing = getenv("MOCK_MISSING");
    if (missing && strcmp(name, missing) == 0)
        return NOT_FOUND;
    *function = (void (*)(void))succeed;
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (strcmp(name, known[i].name) == 0)
            *function = known[i].function;
    return 0;
}
