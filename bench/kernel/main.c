/* The kernel benchmark: bfly beside FFTW and MKL on one core. See docs/performance.md. */
#include <err.h>
#include <fftw3.h>
#include <getopt.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench/kernel/measure.h"
#include "bench/kernel/mkl.h"
#include "core/cpu/cpu.h"
#include "core/fftw/rows.h"

static const char usage[] =
    "Usage: bench_kernel [--json FILE] [--wisdom FILE] [--mkl FILE] [TEXT]\n"
    "Times the cases whose name contains TEXT, or all. BFLY_ISA forces an instruction set.\n"
    "  --json FILE    also write the results there\n"
    "  --wisdom FILE  keep FFTW's plans there between runs\n"
    "  --mkl FILE     time MKL too; the file is its libmkl_rt\n";

static const bench_case cases[] = {
    {"mel 256", 256, 128, 40, .format = BFLY_F32},
    {"mel 400", 400, 160, 80, .format = BFLY_F32},
    {"mel 512", 512, 160, 80, .format = BFLY_F32},
    {"mel 1024", 1024, 256, 80, .format = BFLY_F32},
    {"mel 2048", 2048, 512, 128, .format = BFLY_F32},
    {"mel 400 s16", 400, 160, 80, .format = BFLY_S16},
    {"mel 512 s16", 512, 160, 80, .format = BFLY_S16},
    {"mel 512 one-frame tasks", 512, 160, 80, .format = BFLY_F32, .task_frames = 1},
    {"mel 512 mask, denoiser", 512, 160, 80, .format = BFLY_F32, .model = MODEL_CORRECTIONS},
    {"mel 512 learned", 512, 160, 80, .format = BFLY_F32, .model = MODEL_TWIDDLES},
    {"spectrum 4096", 4096, 1024, .format = BFLY_F32},
    {"spectrum 16384", 16384, 4096, .format = BFLY_F32},
    {"spectrum 131072", 131072, 32768, .format = BFLY_F32},
    {"spectrum 4096 learned", 4096, 1024, .format = BFLY_F32, .model = MODEL_TWIDDLES},
    {"spectrum 16384 learned", 16384, 4096, .format = BFLY_F32, .model = MODEL_TWIDDLES},
    {"spectrum 131072 learned", 131072, 32768, .format = BFLY_F32, .model = MODEL_TWIDDLES},
};

static void print_heading(const bfly_device *device)
{
    printf("One core, %s, beside %s and %s.\n"
           "Times are ns per frame, and \"x\" is how many times as fast bfly is. \"load\" is in "
           "the model's own transforms.\n\n",
           device->detail, fftwf_version, mkl_description() ?: "no MKL, which is missing");
    printf("%-24s %8s %9s %5s %9s %5s %9s %5s %10s %7s %5s\n", "case", "bfly", "FFTW loop", "x",
           "FFTW r2c", "x", "MKL r2c", "x", "difference", "x exact", "load");
}

static void print_row(const bench_case *what, const bench_result *result)
{
    const double *times = result->nanoseconds;
    double ours = times[CONTENDER_BFLY];
    printf("%-24s %8.0f", what->name, ours);
    for (bench_contender peer = CONTENDER_LOOP; peer < CONTENDER_COUNT; peer++) {
        if (peer == CONTENDER_MKL && !mkl_description())
            printf(" %9s %5s", "missing", "");
        else
            printf(" %9.0f %5.2f", times[peer], times[peer] / ours);
    }
    printf(" %10.1e", result->difference);
    if (what->model != MODEL_NONE)
        printf(" %7.2f %5.0f", times[CONTENDER_EXACT] / ours, result->load_nanoseconds / ours);
    printf("\n");
    fflush(stdout);
}

static json_t *to_json(const bench_case *what, const bench_result *result)
{
    const double *times = result->nanoseconds;
    return json_pack("{ss ss si si si sf sf sf sf so? sf sf}", "case", what->name, "kernel",
                     result->kernel, "n_fft", what->n_fft, "hop", what->hop, "n_mels", what->n_mels,
                     "bfly_ns", times[CONTENDER_BFLY], "exact_ns", times[CONTENDER_EXACT],
                     "fftw_loop_ns", times[CONTENDER_LOOP], "fftw_r2c_ns", times[CONTENDER_FFTW],
                     "mkl_r2c_ns", mkl_description() ? json_real(times[CONTENDER_MKL]) : NULL,
                     "load_ns", result->load_nanoseconds, "difference", result->difference);
}

static json_t *run_cases(const char *filter)
{
    bfly_device *device = NULL;
    bfly_error error;
    if (bfly_cpu_open(getenv("BFLY_ISA"), &bfly_fftw_rows, &device, &error) != BFLY_OK)
        errx(EXIT_FAILURE, "%s", error.message);

    json_t *results = json_array();
    print_heading(device);
    for (size_t i = 0; i < BFLY_COUNT(cases); i++) {
        if (!strstr(cases[i].name, filter))
            continue;
        bench_result result = bench_measure(device, &cases[i]);
        print_row(&cases[i], &result);
        json_array_append_new(results, to_json(&cases[i], &result));
    }
    if (json_array_size(results) == 0)
        errx(EXIT_FAILURE, "no case's name contains \"%s\"", filter);
    json_t *figures = json_pack("{ss ss ss? so}", "isa", device->detail, "fftw", fftwf_version,
                                "mkl", mkl_description(), "cases", results);
    device->backend->close(device);
    return figures;
}

int main(int argc, char **argv)
{
    static const struct option options[] = {
        {"json", required_argument, NULL, 'j'},
        {"wisdom", required_argument, NULL, 'w'},
        {"mkl", required_argument, NULL, 'm'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    const char *json_path = NULL;
    const char *wisdom_path = NULL;
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (option == 'j') {
            json_path = optarg;
        } else if (option == 'w') {
            wisdom_path = optarg;
        } else if (option == 'm') {
            mkl_load(optarg);
        } else {
            fputs(usage, option == 'h' ? stdout : stderr);
            return option == 'h' ? EXIT_SUCCESS : 2;
        }
    }

    if (wisdom_path)
        fftwf_import_wisdom_from_filename(wisdom_path); /* there is none on the first run */
    json_t *results = run_cases(optind < argc ? argv[optind] : "");
    if (wisdom_path && !fftwf_export_wisdom_to_filename(wisdom_path))
        warn("%s", wisdom_path);
    if (json_path && json_dump_file(results, json_path, JSON_INDENT(2) | JSON_REAL_PRECISION(5)))
        err(EXIT_FAILURE, "%s", json_path);
    json_decref(results);
    return EXIT_SUCCESS;
}
