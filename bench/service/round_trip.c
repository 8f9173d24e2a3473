/* The round trip of one 10 ms chunk through a daemon, beside a bare Unix-socket echo of as many
 * bytes between two processes. Prints the two medians in microseconds, as JSON.
 *
 *     round_trip ADDRESS */
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/timing.h"

#include <bfly/bfly.h>

enum {
    CHUNK_SAMPLES = 160,
    ROUNDS = 40, /* of each, in turn */
    TRIPS_PER_ROUND = 250,
    TRIPS = ROUNDS * TRIPS_PER_ROUND,
};

static int16_t samples[CHUNK_SAMPLES];
static bfly_error error = {.message = "the echo failed"};

static void require(bool condition)
{
    if (!condition) {
        fprintf(stderr, "round_trip: %s\n", error.message);
        exit(EXIT_FAILURE);
    }
}

static double now_us(void)
{
    return bench_nanoseconds(CLOCK_MONOTONIC) / 1e3;
}

static bool receive(int descriptor)
{
    char bytes[sizeof samples];
    return recv(descriptor, bytes, sizeof bytes, MSG_WAITALL) == sizeof bytes;
}

static bool transmit(int descriptor)
{
    return send(descriptor, samples, sizeof samples, 0) == sizeof samples;
}

static int start_echo(void)
{
    int ends[2];
    require(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    pid_t child = fork();
    require(child >= 0);
    close(ends[child == 0 ? 0 : 1]);
    if (child > 0)
        return ends[0];
    while (receive(ends[1]) && transmit(ends[1])) {
    }
    _exit(EXIT_SUCCESS);
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fputs("Usage: round_trip ADDRESS\n", stderr);
        return 2;
    }
    for (int i = 0; i < CHUNK_SAMPLES; i++)
        samples[i] = (int16_t)(i * i * 31 % 8191);
    int echo = start_echo();
    bfly_client *client = NULL;
    bfly_chunk chunk = {.samples = samples, .size = sizeof samples};
    bfly_options options = {.struct_size = sizeof options, .address = argv[1]};
    bfly_request request = {.struct_size = sizeof request,
                            .preset = "kaldi",
                            .outputs = BFLY_MEL,
                            .format = BFLY_S16,
                            .rate = 100 * CHUNK_SAMPLES};
    require(bfly_connect(&options, &client, &error) == BFLY_OK);
    require(bfly_stream_open(client, &request, &chunk.stream, &error) == BFLY_OK);

    static double echo_times[TRIPS], daemon_times[TRIPS];
    for (int first = 0; first < TRIPS; first += TRIPS_PER_ROUND) {
        for (int trip = first; trip < first + TRIPS_PER_ROUND; trip++) {
            double start = now_us();
            require(transmit(echo) && receive(echo));
            echo_times[trip] = now_us() - start;
        }
        for (int trip = first; trip < first + TRIPS_PER_ROUND; trip++) {
            bfly_reply *reply = NULL;
            double start = now_us();
            require(bfly_push(&chunk, &reply, &error) == BFLY_OK);
            daemon_times[trip] = now_us() - start;
            require(bfly_reply_frames(reply, 0)->count == (trip >= 2));
            bfly_reply_free(reply);
        }
    }
    printf("{\"echo_us\": %.2f, \"bfly_us\": %.2f}\n", bench_median(echo_times, TRIPS),
           bench_median(daemon_times, TRIPS));
    bfly_stream_free(chunk.stream);
    bfly_disconnect(client);
    close(echo);
    wait(NULL);
    return EXIT_SUCCESS;
}
