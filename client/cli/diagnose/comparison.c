#include "client/cli/diagnose/comparison.h"

#include <math.h>

/* These are natural logarithms of energy. */
static const double negligible_misfit = 3e-5;
static const double transform_noise = 1e-6; /* of a frame's largest amplitude */
static const double most_noise = 3;

static const double overrides_per_e_fold = 8; /* one is worth about 12% of the misfit */
static const double normalized_slope = 0.5;

double log_unit(int32_t logarithm)
{
    return logarithm == BFLY_LOG_LN ? 1 : logarithm == BFLY_LOG_DB ? 10 / M_LN10 : 1 / M_LN10;
}

double rounding_noise(const bfly_settings *settings, double log_energy, double frame_peak)
{
    if (log_energy < log(2 * settings->log_floor)) /* No energy at all is exact. */
        return 0;
    double depth = (frame_peak - log_energy) / (settings->kind == BFLY_KIND_POWER ? 2 : 1);
    return fmin(transform_noise * exp(depth), most_noise);
}

double excess_error(const evidence *given, const bfly_settings *settings, double got, double wanted,
                    double noise)
{
    static const double least_half = 0x1p-14; /* below it, float16 has even steps */
    double size = given->rounding > 0x1p-23 ? BFLY_MAX(fabs(wanted), least_half) : fabs(wanted);
    double error = fabs(got - wanted) - given->rounding * size;
    if (error <= 0)
        return 0;
    double slope = settings->normalize ? normalized_slope
                   : settings->log     ? log_unit(settings->log) / settings->divisor
                                       : sqrt(fabs(got * wanted)) + error / most_noise;
    return BFLY_MAX(error / slope - noise, 0);
}

double misfit_demerit(double misfit)
{
    return overrides_per_e_fold * log(misfit + negligible_misfit);
}
