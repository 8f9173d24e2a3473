/* libbfly: the C client of bflyd, the spectral feature server.
 *
 * Errors    A call that can fail returns a status and fills `error`, which may be NULL.
 * Threads   There is no global state. A client and its streams belong to one thread at a time.
 * Buffers   What a call is given is the caller's again when it returns, unless it lies in a
 *           bfly_buffer. A reply is the caller's until bfly_reply_free(), and outlives its client.
 *           A call that fails gives no reply.
 * Retries   A blocking call that changes nothing is repeated after an overload, and on a new
 *           connection if its own was lost or is going away. Uploaded models and buffers follow;
 *           streams and submitted calls do not. docs/library.md has the rules.
 * Upgrades  When a daemon hands over to a successor, open streams stay with it and new work goes
 *           to the successor. The program has nothing to do.
 * Growth    Structures with a `struct_size` are the caller's: zero them, and set it to their
 *           sizeof. They end without padding, so any field that they gain lies past that size.
 *           bfly_chunk and bfly_error keep their sizes. All other structures are the library's,
 *           are reached only through its pointers, and may gain fields at the end. Enumerations
 *           may gain values: take any status but BFLY_OK for a failure. */
#ifndef BFLY_BFLY_H
#define BFLY_BFLY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <bfly/types.h>

#ifdef __cplusplus
extern "C" {
#endif

#define BFLY_API __attribute__((visibility("default")))

typedef struct bfly_buffer bfly_buffer;
typedef struct bfly_client bfly_client;
typedef struct bfly_stream bfly_stream;

BFLY_API const char *bfly_version(void);

/* ---- Connections ---- */

/* When to start a bflyd that serves this client alone, and ends with it. */
typedef enum bfly_private {
    BFLY_PRIVATE_NEVER = 0,
    BFLY_PRIVATE_FALLBACK = 1, /* If no address is given, and no daemon is found. */
    BFLY_PRIVATE_ALWAYS = 2,
} bfly_private;

typedef struct bfly_options {
    size_t struct_size;
    /* "unix:PATH" or "tcp:HOST:PORT". NULL: $BFLY_CONNECT, else the user's or system's socket. */
    const char *address;
    const char *key_file; /* Secures TCP, with the file's first key. NULL: $BFLY_KEY, else none. */
    uint32_t connect_timeout_ms; /* 0 is 10 s. */
    uint32_t timeout_ms;     /* Give up on a daemon that owes a reply and is silent. 0 is never. */
    uint32_t attempts;       /* At one call. 0 is 10; with 1 the client never reconnects. */
    uint32_t first_pause_ms; /* Between attempts. It doubles each time. 0 is 50 ms. */
    uint32_t longest_pause_ms; /* 0 is 2 s. */
    bfly_private private_daemon;
    const char *daemon_program;  /* For a private daemon. NULL: $BFLYD, else search. */
    const char *state_directory; /* For a private daemon. NULL: $XDG_STATE_HOME/bfly. */
} bfly_options;

typedef struct bfly_server {
    const char *address; /* "private" for a private daemon */
    const char *version;
    const char *state_directory; /* empty unless `admin` */
    uint64_t max_payload;        /* bytes in one request, and in one reply */
    uint32_t keepalive_ms;       /* how often an idle client must call bfly_receive(); 0 is never */
    bool is_private;
    bool admin;             /* whether this client may change models */
    bool going_away;        /* it is stopping: move open streams, and send new work elsewhere */
    uint32_t drain_ms;      /* how long it said, in that notice, that it would serve open streams */
    uint32_t reconnections; /* when this changes, so may all the above, and streams must move */
    const char *tenant;     /* whose limits this client counts against; 0.1.0 gives "" */
} bfly_server;

/* `options` may be NULL. BFLY_UNAVAILABLE, at once, if nothing listens. */
BFLY_API bfly_status bfly_connect(const bfly_options *options, bfly_client **client,
                                  bfly_error *error);

/* Drops unfinished work, and waits for a private daemon to end. Streams remain to be moved or
 * freed. Accepts NULL. */
BFLY_API void bfly_disconnect(bfly_client *client);

/* Valid as long as the client, and kept up to date as messages are read. */
BFLY_API const bfly_server *bfly_server_of(const bfly_client *client);

/* One round trip. */
BFLY_API bfly_status bfly_ping(bfly_client *client, bfly_error *error);

/* ---- Shared memory ---- */

/* Memory that a daemon on a Unix socket reads and writes in place, and pins for its GPU. Samples
 * that lie in it, and a `result` that does, are not copied, and must be left alone until their
 * reply has come. Over TCP, or if the daemon has no room for it, it works as ordinary memory.
 * Making one is slow, so keep a few large ones. */
BFLY_API bfly_status bfly_buffer_create(bfly_client *client, size_t size, bfly_buffer **buffer,
                                        bfly_error *error);

BFLY_API void *bfly_buffer_bytes(const bfly_buffer *buffer);
BFLY_API bool bfly_buffer_is_shared(const bfly_buffer *buffer);

/* Before or after its client is disconnected. Results that lie in it go with it. Accepts NULL. */
BFLY_API void bfly_buffer_free(bfly_buffer *buffer);

/* ---- Requests and replies ---- */

enum {
    /* Arrays and frames are rounded to BFLY_F16 or BFLY_C32, so cast their `values`. A stream's
     * PSD and peaks stay float32, as do deferred frames until bfly_stream_finish(). */
    BFLY_REQUEST_FLOAT16 = 1,
    /* Clips only: arrays gain a first axis, with the result of each channel alone. It goes with
     * neither `channel`, `clip_count` nor the setting segment. */
    BFLY_REQUEST_EACH_CHANNEL = 2,
    /* Mel only: replies and frames have `gains`, which are zeros if the model has no equaliser. */
    BFLY_REQUEST_GAINS = 4,
};

typedef struct bfly_request {
    size_t struct_size;

    /* What to compute. Any text may be NULL. */
    const char *preset;
    const char *settings; /* overrides, such as "n-mels=128 fmax=7600" */
    const char *model;    /* NAME, NAME@VERSION, NAME@HASH, or what bfly_model_upload() gave */
    const char *device;
    uint32_t outputs;     /* bfly_output bits */
    uint32_t deadline_ms; /* for the clip, or for each push; 0 is none */

    /* The samples */
    bfly_format format;
    uint32_t rate;         /* Hz */
    uint32_t channels;     /* interleaved; 0 means 1 */
    uint32_t channel;      /* 0 averages them; otherwise the one to take, counting from 1 */
    uint32_t frame_length; /* not 0: they are ready-made frames, or FFT rows, of this length */
    uint32_t clip_count;   /* not 0: they are this many equal clips, and results gain an axis */

    /* Clips only: room in a bfly_buffer, or NULL. The reply's arrays are there if they fit and the
     * buffer is shared, and otherwise in the reply. */
    void *result;
    size_t result_size;

    /* Streams only */
    bfly_clip_mode clip_mode;
    bool pin_model;        /* stay on the version that is active at opening */
    uint64_t start_sample; /* these two continue a stream of another process, from the */
    uint64_t start_frame;  /* resume_sample and the next frame of its last bfly_frames */

    uint64_t flags;  /* BFLY_REQUEST_ bits */
    uint64_t length; /* not 0: BFLY_INVERSE_STFT gives this many samples */
} bfly_request;

/* What produced a result. No text is NULL. */
typedef struct bfly_origin {
    const char *settings_hash;
    const char *model_name;
    const char *model_hash; /* empty without a model */
    const char *device;
    const char *kernel;
    uint32_t model_version;
} bfly_origin;

typedef struct bfly_array {
    float *values;      /* in C order; the caller may write to them */
    size_t size;        /* bytes */
    bfly_format format; /* BFLY_F32 or BFLY_C64, unless float16 was asked for */
    uint32_t rank;
    uint64_t shape[4];
} bfly_array;

typedef struct bfly_description {
    const bfly_origin *origin;
    const char *settings; /* resolved; compare them by the origin's settings_hash */
    uint32_t rate;        /* at which features are computed */
    uint32_t n_fft;
    uint32_t hop;       /* samples between the result's frames, which stacking multiplies */
    uint32_t width;     /* values in a frame; 1 for audio, and 0 for only PSD and peaks */
    bfly_format format; /* of those values */
    uint32_t peak_count;
    uint64_t segment_frames;       /* with segment or pad-to, the frames in each segment */
    bool clip_wide;                /* whether a stream must choose a clip_mode */
    uint64_t segment_valid_frames; /* those of segment_frames that are valid, if audio fills it */
} bfly_description;

typedef struct bfly_reply {
    uint64_t tag;        /* as submitted */
    bfly_status status;  /* always BFLY_OK from a blocking call */
    const char *message; /* the cause, or empty */
    const char *const *warnings;
    size_t warning_count;
    const bfly_origin *origin;           /* of a clip or a description; else NULL */
    const bfly_description *description; /* from bfly_describe() and bfly_filters(); else NULL */
    size_t chunk_count;                  /* of a push */
    uint32_t queue_us, compute_us;
    uint64_t bytes_read_back; /* from a GPU */
    uint32_t rate, n_fft;     /* at which a clip's features were computed */
    const char *json;         /* from the model calls and bfly_report(); else NULL */
    void *payload;            /* followed by a zero byte */
    size_t payload_size;
    /* Of mel or a spectrum: the frames that come from audio and not from padding, in each clip or
     * segment but the last, and in the last or only one. Otherwise -1, as from a daemon of 0.1.0.
     */
    int64_t valid_frames, last_valid_frames;
    /* If asked for, the dB that a clip's bands were raised by: float32 [mels], after any axis of
     * clips, channels or segments. Otherwise NULL, as from a daemon of 0.1.0. */
    const bfly_array *gains;
} bfly_reply;

/* NULL if the reply has no such output. */
BFLY_API const bfly_array *bfly_reply_array(const bfly_reply *reply, bfly_output output);

/* Accepts NULL. */
BFLY_API void bfly_reply_free(bfly_reply *reply);

/* Computes a clip of `size` bytes, and waits for it. */
BFLY_API bfly_status bfly_compute(bfly_client *client, const bfly_request *request,
                                  const void *samples, size_t size, bfly_reply **reply,
                                  bfly_error *error);

/* Checks a request and resolves its settings, without audio. */
BFLY_API bfly_status bfly_describe(bfly_client *client, const bfly_request *request,
                                   bfly_reply **reply, bfly_error *error);

/* The same, with the mel matrix as the payload: float32 [width, n_fft/2 + 1]. */
BFLY_API bfly_status bfly_filters(bfly_client *client, const bfly_request *request,
                                  bfly_reply **reply, bfly_error *error);

/* ---- Pipelining ---- */

/* Sends a clip without waiting for its result. If this succeeds, bfly_receive() gives exactly one
 * reply with `tag`, even if the connection is lost. It waits while the daemon has no room, keeping
 * the replies that come meanwhile. */
BFLY_API bfly_status bfly_submit(bfly_client *client, const bfly_request *request,
                                 const void *samples, size_t size, uint64_t tag, bfly_error *error);

/* Whether `size` more bytes are within the daemon's limits on unanswered requests. */
BFLY_API bool bfly_has_room(const bfly_client *client, size_t size);

/* Gives the next reply, whose own status is to be checked. `*reply` is NULL if `timeout_ms` passed
 * or the daemon has just said that it is going away. A negative timeout waits for as long as a
 * reply is owed. It also keeps an idle connection alive, and fails once the connection is lost and
 * every reply has been given. It never reconnects; the next call with new work does. */
BFLY_API bfly_status bfly_receive(bfly_client *client, int timeout_ms, bfly_reply **reply,
                                  bfly_error *error);

/* Unfinished requests with this tag are answered with BFLY_CANCELLED. */
BFLY_API bfly_status bfly_cancel(bfly_client *client, uint64_t tag, bfly_error *error);

/* The pause before submitting again a call that has failed `failures` times with BFLY_OVERLOADED
 * or BFLY_UNAVAILABLE, as a blocking call would choose it; -1 once the attempts are used up. */
BFLY_API int bfly_retry_pause_ms(const bfly_client *client, uint32_t failures);

/* For an event loop to watch for reading; it stays the same over reconnections. When it is
 * readable, and after any other call on the client, call bfly_receive() with a timeout of 0 until
 * it gives no reply. */
BFLY_API int bfly_descriptor(const bfly_client *client);

/* ---- Streams ---- */

enum {
    BFLY_CHUNKS_PER_PUSH = 128,

    BFLY_CHUNK_CLOSE = 1, /* The audio ends with this chunk. */
    BFLY_CHUNK_RESET = 2, /* Forget the running statistics before this chunk's frames. */
};

typedef struct bfly_chunk {
    bfly_stream *stream;
    const void *samples;
    size_t size;    /* bytes; may be 0 */
    uint64_t gap;   /* samples lost before these, which count as silence */
    uint32_t flags; /* BFLY_CHUNK_ bits */
    void *context;  /* the caller's; it comes back with the frames */
    void *result;   /* room for the frames, as in bfly_request */
    size_t result_size;
    uint64_t reserved[2]; /* zero */
} bfly_chunk;

/* What came of one chunk. A refused chunk consumes nothing, and so that no audio is skipped, the
 * chunks already sent behind it are refused too: push again from the first refused. */
typedef struct bfly_frames {
    bfly_stream *stream; /* NULL if it has been freed or moved since */
    void *context;
    bfly_status status;
    const char *message;       /* the cause; with BFLY_OK, a warning or empty */
    const bfly_origin *origin; /* NULL unless the chunk was taken */
    float *values;             /* [count, width]; the caller may write to them */
    size_t size;               /* bytes */
    uint64_t first;            /* the index in the stream of the first frame here */
    uint64_t count;
    uint64_t resume_sample; /* to be able to move the stream, keep its audio from here on */
    bool closed;
    const float *psd;     /* on close, if asked for: [n_fft/2 + 1] */
    const float *peaks;   /* on close, if asked for: [peak_count, 2] */
    int64_t valid_frames; /* of a chunk that was taken: on close, as last_valid_frames; else -1 */
    const float *gains;   /* if asked for, the equaliser's as the chunk leaves them; else NULL */
    size_t gain_count;
} bfly_frames;

/* Warnings about the settings come later, among those of the reply to the stream's first push. */
BFLY_API bfly_status bfly_stream_open(bfly_client *client, const bfly_request *request,
                                      bfly_stream **stream, bfly_error *error);

/* Valid until the stream is moved or freed. */
BFLY_API const bfly_description *bfly_stream_description(const bfly_stream *stream);

/* Pushes one chunk and waits for it. The stream must have no submitted push outstanding. */
BFLY_API bfly_status bfly_push(const bfly_chunk *chunk, bfly_reply **reply, bfly_error *error);

/* Like bfly_submit(), for up to BFLY_CHUNKS_PER_PUSH chunks of different streams of `client`. */
BFLY_API bfly_status bfly_submit_push(bfly_client *client, const bfly_chunk *chunks, size_t count,
                                      uint64_t tag, bfly_error *error);

/* In the order pushed; NULL from chunk_count on. */
BFLY_API const bfly_frames *bfly_reply_frames(const bfly_reply *reply, size_t index);

/* Reopens a stream on another client, or on a new connection of its own, after the last frames that
 * the caller was given. Push its audio again from `*resume_sample`. On failure the stream is as it
 * was. */
BFLY_API bfly_status bfly_stream_move(bfly_stream *stream, bfly_client *client,
                                      uint64_t *resume_sample, bfly_error *error);

/* Finishes frames of a closed BFLY_CLIP_DEFERRED stream, in place, and leaves those of any other
 * stream alone. They may come in parts, unless the stream was moved or continued: then no daemon
 * has seen the whole clip, and all its frames must come in one call. It only reads the stream, so
 * several threads may each finish a part. With BFLY_REQUEST_FLOAT16 they end up as that, in the
 * first half of their array. */
BFLY_API bfly_status bfly_stream_finish(const bfly_stream *stream, float *frames, uint64_t count,
                                        bfly_error *error);

/* Aborts the stream if it is still open. Accepts NULL. */
BFLY_API void bfly_stream_free(bfly_stream *stream);

/* ---- Models and the daemon ----
 * Each reply has `json`, as docs/library.md lists it. Where it is not wanted, `reply` may be NULL.
 * A checkpoint is the bytes of a safetensors file, in the packed layout if it is large. */

enum {
    BFLY_UPLOAD_NAME_SIZE = 66,

    BFLY_IMPORT_INACTIVE = 1, /* Store the version without activating it. */
    BFLY_IMPORT_FORCE = 2, /* Accept a size, front end or purpose that differs from the name's. */
};

typedef enum bfly_model_change {
    BFLY_MODEL_ACTIVATE = 1,
    BFLY_MODEL_ROLLBACK = 2,
    BFLY_MODEL_PIN = 3,
    BFLY_MODEL_UNPIN = 4,
    BFLY_MODEL_DELETE = 5,
    BFLY_MODEL_BYPASS = 6, /* Activate a version of the name that corrects nothing. */
} bfly_model_change;

/* Makes a checkpoint of your own window, filter bank or statistics, to upload or import. The caller
 * gives it to free(). */
BFLY_API bfly_status bfly_model_pack_tables(const bfly_table_sources *sources, void **checkpoint,
                                            size_t *size, bfly_error *error);

/* Lends the daemon a model for this client's requests alone, under the name put in `model`. */
BFLY_API bfly_status bfly_model_upload(bfly_client *client, const void *checkpoint, size_t size,
                                       char model[BFLY_UPLOAD_NAME_SIZE], bfly_error *error);

BFLY_API bfly_status bfly_model_import(bfly_client *client, const char *name,
                                       const void *checkpoint, size_t size, uint32_t flags,
                                       bfly_reply **reply, bfly_error *error);

/* The payload is the checkpoint. */
BFLY_API bfly_status bfly_model_export(bfly_client *client, const char *model, bfly_reply **reply,
                                       bfly_error *error);

BFLY_API bfly_status bfly_model_show(bfly_client *client, const char *model, bfly_reply **reply,
                                     bfly_error *error);

/* The versions of `name`, or with NULL of every model. */
BFLY_API bfly_status bfly_model_list(bfly_client *client, const char *name, bfly_reply **reply,
                                     bfly_error *error);

BFLY_API bfly_status bfly_model_apply(bfly_client *client, bfly_model_change change,
                                      const char *model, bfly_reply **reply, bfly_error *error);

/* The daemon's status. The payload is its metrics, in Prometheus's text format. */
BFLY_API bfly_status bfly_report(bfly_client *client, bfly_reply **reply, bfly_error *error);

/* Makes the daemon read its configuration again. The reply has only warnings. */
BFLY_API bfly_status bfly_reload(bfly_client *client, bfly_reply **reply, bfly_error *error);

/* The daemon's presets and settings. */
BFLY_API bfly_status bfly_catalog(bfly_client *client, bfly_reply **reply, bfly_error *error);

/* Makes the daemon start the installed bflyd in its place, and waits until that serves. If it
 * cannot start, this fails with the cause and the old daemon serves on. */
BFLY_API bfly_status bfly_upgrade(bfly_client *client, bfly_reply **reply, bfly_error *error);

/* The daemon's connections, this one included. */
BFLY_API bfly_status bfly_client_list(bfly_client *client, bfly_reply **reply, bfly_error *error);

/* Closes the connection of that number, or with 0 all those of `tenant`, but never this one. */
BFLY_API bfly_status bfly_client_disconnect(bfly_client *client, uint64_t connection,
                                            const char *tenant, bfly_reply **reply,
                                            bfly_error *error);

/* ---- Training jobs ----
 * A job is drafted, given its audio, and submitted. A client has one draft at a time, which ends
 * with the connection. Replies are as for models. */

enum {
    BFLY_JOB_INACTIVE = 1,   /* Store the result without activating it. */
    BFLY_JOB_FORCE = 2,      /* Activate it whatever the gate says, and as BFLY_IMPORT_FORCE. */
    BFLY_JOB_KEEP_FILES = 4, /* Keep its checkpoints for bfly_job_fetch(). */
};

typedef struct bfly_job_request {
    size_t struct_size;
    const char *kind;    /* such as "calibrate"; or "eval", which measures `model` */
    const char *name;    /* of the model that gets the result */
    const char *options; /* such as "preset=kaldi steps=200", named as the command's flags are */
    const char *model;
    const char *device;
    uint64_t flags; /* BFLY_JOB_ bits */
} bfly_job_request;

typedef struct bfly_recording {
    size_t struct_size;
    bfly_format format;
    uint32_t rate, channels, channel; /* as in bfly_request */
    bool is_target;
    bool continues;   /* these samples follow those of the call before */
    const char *name; /* an input and a target of one name, extensions aside, are a pair */
} bfly_recording;

/* Refuses bad options, and a name that could not take the result. */
BFLY_API bfly_status bfly_job_draft(bfly_client *client, const bfly_job_request *request,
                                    bfly_error *error);

/* `size` may be any whole number of samples. After a failure, start again from the draft. */
BFLY_API bfly_status bfly_job_add_audio(bfly_client *client, const bfly_recording *recording,
                                        const void *samples, size_t size, bfly_error *error);

/* Waits while the audio is checked, and gives the queued job, or for "eval" the measurements.
 * The job of a private daemon is cancelled if the client disconnects before it has ended. */
BFLY_API bfly_status bfly_job_submit(bfly_client *client, bfly_reply **reply, bfly_error *error);

BFLY_API bfly_status bfly_job_list(bfly_client *client, bfly_reply **reply, bfly_error *error);

/* The job, with its options, loss history, report and results. */
BFLY_API bfly_status bfly_job_show(bfly_client *client, uint64_t id, bfly_reply **reply,
                                   bfly_error *error);

/* Waits until the job has changed or ended, or for about a second, and gives it. */
BFLY_API bfly_status bfly_job_watch(bfly_client *client, uint64_t id, bfly_reply **reply,
                                    bfly_error *error);

/* Waits until it has stopped. BFLY_CONFLICT if it had finished or failed. */
BFLY_API bfly_status bfly_job_cancel(bfly_client *client, uint64_t id, bfly_reply **reply,
                                     bfly_error *error);

/* The payload is the checkpoint at `index` in the "files" of a job that is done. */
BFLY_API bfly_status bfly_job_fetch(bfly_client *client, uint64_t id, uint32_t index,
                                    bfly_reply **reply, bfly_error *error);

#ifdef __cplusplus
}
#endif

#endif
