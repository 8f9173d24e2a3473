#include "gpu/driver/driver.h"

#include <dlfcn.h>
#include <stddef.h>

enum {
    API_VERSION = 12000,
    VERSIONS_PER_MAJOR = 1000,
    NEEDED_MAJOR = CUDA_VERSION / VERSIONS_PER_MAJOR,
};

static const struct {
    const char *name;
    size_t offset;
} functions[] = {
#define ROW(name) {#name, offsetof(bfly_cuda_driver, name)},
    BFLY_CUDA_FUNCTIONS(ROW)
#undef ROW
};

const char *bfly_cuda_result_text(const bfly_cuda_driver *driver, CUresult result)
{
    const char *text = NULL;
    driver->cuGetErrorString(result, &text);
    return text ? text : "unknown error";
}

static bfly_status refuse_old_driver(bfly_error *error)
{
    return BFLY_FAIL(error, BFLY_UNSUPPORTED,
                     "the NVIDIA driver is too old; install one for CUDA %d or later",
                     NEEDED_MAJOR);
}

/* The library's bare symbols are the oldest form of each function, so only one is taken by name. */
static bfly_status find_functions(bfly_cuda_driver *driver, bfly_error *error)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return BFLY_FAIL(error, BFLY_UNSUPPORTED, "this machine has no NVIDIA driver (%s)",
                         dlerror());
    __typeof__(cuGetProcAddress) *find = dlsym(library, "cuGetProcAddress_v2");
    if (!find)
        return refuse_old_driver(error);
    for (size_t i = 0; i < BFLY_COUNT(functions); i++) {
        void **function = (void **)((char *)driver + functions[i].offset);
        CUresult result =
            find(functions[i].name, function, API_VERSION, CU_GET_PROC_ADDRESS_DEFAULT, NULL);
        if (result != CUDA_SUCCESS || !*function)
            return BFLY_FAIL(error, BFLY_UNSUPPORTED,
                             "the NVIDIA driver offers no %s (CUDA error %d); reinstall it",
                             functions[i].name, (int)result);
    }
    return BFLY_OK;
}

bfly_status bfly_cuda_driver_load(bfly_cuda_driver *driver, bfly_error *error)
{
    *driver = (bfly_cuda_driver){0};
    BFLY_TRY(find_functions(driver, error));
    int version = 0;
    driver->cuDriverGetVersion(&version);
    if (version / VERSIONS_PER_MAJOR < NEEDED_MAJOR)
        return refuse_old_driver(error);

    CUresult result = driver->cuInit(0);
    if (result == CUDA_SUCCESS)
        result = driver->cuDeviceGetCount(&driver->device_count);
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NO_DEVICE)
        return BFLY_FAIL(error, BFLY_UNSUPPORTED, "the NVIDIA driver does not start: %s",
                         bfly_cuda_result_text(driver, result));
    if (driver->device_count == 0)
        return BFLY_FAIL(error, BFLY_UNSUPPORTED,
                         "the NVIDIA driver finds no GPU; check CUDA_VISIBLE_DEVICES and access to "
                         "/dev/nvidia*");
    return BFLY_OK;
}
