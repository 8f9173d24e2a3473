#include "gpu/library.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>

#define LIBRARY "libcuda.so.1"

bfly_status bfly_cuda_library_open(void **library, bfly_error *error)
{
    *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (*library)
        return BFLY_OK;
    /* The loader gives only text, which begins with the file at fault: a path, if it found ours. */
    const char *cause = dlerror();
    if (strncmp(cause, LIBRARY ":", strlen(LIBRARY ":")) == 0 && strstr(cause, strerror(ENOENT)))
        return BFLY_FAIL(error, BFLY_NOT_FOUND, "this machine has no NVIDIA driver (%s)", cause);
    return BFLY_FAIL(error, BFLY_UNAVAILABLE, "the NVIDIA driver does not load (%s); reinstall it",
                     cause);
}
