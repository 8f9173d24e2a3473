#include "core/base/formats.h"

size_t bfly_format_size(bfly_format format)
{
    static const size_t sizes[] = {
        [BFLY_S16] = 2,  [BFLY_S32] = 4, [BFLY_F32] = 4, [BFLY_MULAW] = 1,
        [BFLY_ALAW] = 1, [BFLY_C64] = 8, [BFLY_F16] = 2, [BFLY_C32] = 4,
    };
    return (size_t)format < sizeof sizes / sizeof *sizes ? sizes[format] : 0;
}
