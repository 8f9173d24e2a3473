/* What gpu/cuda.h does in a build without the CUDA toolkit. */
#include "gpu/cuda.h"

#include <dlfcn.h>

#include "gpu/library.h"

static const char reason[] =
    "this bfly was built without CUDA; rebuild it with nvcc on the PATH and -Dcuda=enabled";

size_t bfly_cuda_count(bfly_error *why_none)
{
    void *library = NULL;
    bool is_absent = bfly_cuda_library_open(&library, NULL) == BFLY_NOT_FOUND;
    if (library)
        dlclose(library);
    bfly_error_set(why_none, is_absent ? BFLY_NOT_FOUND : BFLY_UNSUPPORTED, "%s", reason);
    return 0;
}

bfly_status bfly_cuda_open(size_t index, bfly_device **device, bfly_error *error)
{
    *device = NULL;
    return BFLY_FAIL(error, BFLY_UNSUPPORTED, "there is no cuda:%zu: %s", index, reason);
}

bfly_status bfly_step_open_cuda(size_t index, bfly_step_device **device, bfly_error *error)
{
    *device = NULL;
    return BFLY_FAIL(error, BFLY_UNSUPPORTED, "there is no cuda:%zu: %s", index, reason);
}
