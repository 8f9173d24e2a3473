/* The constants of normalize.c, for a backend that fuses that stage and must give its bits. */
#ifndef BFLY_CORE_STAGES_NORMALIZING_H
#define BFLY_CORE_STAGES_NORMALIZING_H

enum {
    BFLY_STATISTICS_FRACTION = 24 /* values are truncated to multiples of 2^-24 before summing */
};

#define BFLY_DEVIATION_GUARD 1e-5 /* added to a deviation before dividing by it */

#endif
