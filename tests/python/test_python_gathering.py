"""The pushes of one turn of an event loop share messages, and each task keeps its own fate."""

import asyncio
import contextlib
import functools
import gc
import signal
import warnings

import bfly
import numpy as np
import pytest
from harness.files import same_bits
from harness.programs import TIMEOUT
from harness.wire import PREFIX, frame, noise_clip, pb

KALDI = {"rate": 16000, "preset": "kaldi"}
CLIP = noise_clip(4000)
HEAD, TAIL = CLIP[:1000], CLIP[1000:]

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def no_complaints(caplog):
    """asyncio logs failed callbacks, destroyed tasks and exceptions that nobody retrieved."""
    yield
    gc.collect()
    assert not caplog.get_records("call") + caplog.get_records("teardown")


@pytest.fixture
def whole(client):
    return client.mel(CLIP, **KALDI)


def in_a_loop(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), TIMEOUT))

    return run


@contextlib.asynccontextmanager
async def opened(address, count, **options):
    async with bfly.AsyncClient(address, **options) as client:
        yield client, [await client.stream(**KALDI) for _ in range(count)]


@contextlib.contextmanager
def stopped(daemon):
    daemon.freeze()
    try:
        yield
    finally:
        daemon.process.send_signal(signal.SIGCONT)


async def queued(calls):
    """Their tasks, each of which has made its push. The next turn of the loop sends them."""
    tasks = [asyncio.create_task(call) for call in calls]
    await asyncio.sleep(0)
    return tasks


async def sent(calls):
    tasks = await queued(calls)
    await asyncio.sleep(0)
    return tasks


async def outcomes(calls):
    return await asyncio.gather(*calls, return_exceptions=True)


async def counted(client, calls):
    """Their outcomes, and the number of requests that they took."""
    before = sum((await client.status())["requests"].values())
    results = await outcomes(calls)
    return results, sum((await client.status())["requests"].values()) - before - 1


async def finished(stream, head):
    return np.concatenate([head, await stream.close(TAIL)])


@pytest.mark.parametrize(("count", "messages"), [(1, 1), (128, 1), (129, 2), (500, 4)])
@in_a_loop
async def test_pushes_and_closes_share_messages(client, start_daemon, count, messages):
    clips = [noise_clip(2000, seed) for seed in range(count)]
    async with opened(start_daemon().address, count) as (shared, streams):
        pairs = list(zip(streams, clips, strict=True))
        heads, pushes = await counted(shared, (s.push(clip[:999]) for s, clip in pairs))
        tails, closes = await counted(shared, (s.close(clip[999:]) for s, clip in pairs))
    assert pushes == closes == messages
    for head, tail, want in zip(heads, tails, client.mel(clips, **KALDI), strict=True):
        assert same_bits(np.concatenate([head, tail]), want)
        assert head.origin == want.origin and head.flags.writeable and head.flags.aligned


@in_a_loop
async def test_a_buffer_is_free_once_a_small_push_has_begun(client, shared_daemon):
    buffer = np.empty(1000, np.float32)

    async def call(stream, seed):
        buffer[:] = noise_clip(1000, seed)
        return await stream.close(buffer)

    async with opened(shared_daemon.address, 3) as (_, streams):
        results = await asyncio.gather(*map(call, streams, range(3)))
    assert all(
        map(same_bits, results, client.mel([noise_clip(1000, n) for n in range(3)], **KALDI))
    )


@pytest.mark.parametrize(("length", "dtype"), [(17_000, "f4"), (32_000, "f8"), (160_000, "f8")])
@in_a_loop
async def test_a_large_chunk_is_read_before_other_tasks_run(client, shared_daemon, length, dtype):
    buffer = np.empty(length, dtype)
    clips = [noise_clip(length, seed) for seed in range(2)]

    async def call(stream, clip):
        buffer[:] = clip
        return await stream.close(buffer)

    async with opened(shared_daemon.address, 2) as (_, streams):
        results = await asyncio.gather(*map(call, streams, clips))
    assert all(map(same_bits, results, client.mel(clips, **KALDI)))


@pytest.mark.parametrize(("gap", "messages"), [(320, 1), (160_000, 2)])
@in_a_loop
async def test_a_long_gap_has_a_message_of_its_own(start_daemon, gap, messages):
    async with opened(start_daemon().address, 3) as (shared, streams):
        calls = [streams[0].push(HEAD), streams[1].push(HEAD, gap=gap), streams[2].push(HEAD)]
        _, count = await counted(shared, calls)
        assert count == messages and streams[1].next_sample == gap + len(HEAD)


@pytest.mark.parametrize("setting", [{"pad_to": 480_000}, {"segment": 30}])
@in_a_loop
async def test_a_close_that_pads_has_a_message_of_its_own(start_daemon, setting):
    async with opened(start_daemon().address, 2) as (shared, streams):
        streams.append(await shared.stream(**KALDI, **setting))
        _, pushes = await counted(shared, (stream.push(HEAD) for stream in streams))
        tails, closes = await counted(shared, (stream.close(TAIL) for stream in streams))
    assert (pushes, closes) == (1, 2) and len(tails[2]) > 2900


@in_a_loop
async def test_others_errors_do_not_crowd_out_the_warning_of_a_close(shared_daemon):
    async with opened(shared_daemon.address, 9) as (_, (short, *others)):
        calls = [stream.push(np.r_[HEAD[:n], np.nan]) for n, stream in enumerate(others)]
        with pytest.warns(Warning, match=r"too short for one frame \(100 samples"):
            *errors, frames = await outcomes([*calls, short.close(HEAD[:100])])
    assert len(frames) == 0 and {type(each) for each in errors} == {bfly.InvalidError}
    assert len(set(map(str, errors))) == len(errors)


@in_a_loop
async def test_more_plans_than_a_reply_has_origins(client, shared_daemon):
    settings = [KALDI | {"n_mels": count} for count in range(10, 50)]
    async with bfly.AsyncClient(shared_daemon.address) as shared:
        streams = [await shared.stream(**each) for each in settings]
        results = await asyncio.gather(*(stream.push(CLIP) for stream in streams))
    for got, each in zip(results, settings, strict=True):
        want = client.mel(CLIP, **each)
        assert same_bits(got, want) and got.origin == want.origin


@in_a_loop
async def test_each_refused_chunk_raises_its_own_error(client, shared_daemon, whole):
    # More causes than a reply has room for.
    chunks = [np.r_[HEAD[:n], np.nan] if n % 2 else HEAD for n in range(40)] + [b"odd"]
    async with opened(shared_daemon.address, len(chunks)) as (_, streams):
        heads = await outcomes(map(bfly.AsyncStream.push, streams, chunks))
        for stream, chunk, head in zip(streams, chunks, heads, strict=True):
            if chunk is not HEAD:
                with pytest.raises(bfly.InvalidError) as alone, client.stream(**KALDI) as other:
                    other.push(chunk)
                assert repr(head) == repr(alone.value)
                head = await stream.push(HEAD)
            assert same_bits(await finished(stream, head), whole)


@in_a_loop
async def test_each_warning_reaches_its_own_caller(shared_daemon):
    seen = []

    def note(message, category, filename, *rest):
        seen.append((asyncio.current_task(), str(message), filename))

    async def call(stream, length):
        await stream.close(CLIP[:length])

    lengths = [length for short in range(100, 120) for length in (short, 1000)]
    async with opened(shared_daemon.address, len(lengths)) as (_, streams):
        with warnings.catch_warnings():
            warnings.simplefilter("always")
            warnings.showwarning = note
            tasks = await queued(map(call, streams, lengths))
            await asyncio.gather(*tasks)
    length_of = dict(zip(tasks, lengths, strict=True))
    assert sorted(length_of[task] for task, _, _ in seen) == lengths[::2]
    assert all(str(length_of[task]) in text and file == __file__ for task, text, file in seen)


@pytest.mark.parametrize(
    "limit", [{"max_payload": "128KiB"}, {"max_work": 500_000}, {"memory_limit": "16MiB"}]
)
@in_a_loop
async def test_chunks_that_pass_a_limit_alone_or_together(client, start_daemon, limit):
    clips = [noise_clip(1_200_000)] + [noise_clip(16_000, seed) for seed in range(70)]
    async with opened(start_daemon(**limit).address, len(clips), attempts=50) as (_, streams):
        results = await asyncio.gather(*map(bfly.AsyncStream.push, streams, clips))
    assert all(map(same_bits, results, client.mel(clips, **KALDI)))


@in_a_loop
async def test_a_task_cancelled_before_its_chunk_is_sent_loses_nothing(shared_daemon, whole):
    async with opened(shared_daemon.address, 3) as (_, streams):
        tasks = await queued(stream.push(HEAD) for stream in streams)
        tasks[1].cancel()
        heads = await outcomes(tasks)
        assert tasks[1].cancelled() and streams[1].next_sample == 0
        heads[1] = await streams[1].push(HEAD)
        for stream, head in zip(streams, heads, strict=True):
            assert same_bits(await finished(stream, head), whole)


@in_a_loop
async def test_nor_does_one_whose_message_waits_for_room(start_daemon, whole):
    daemon = start_daemon()
    async with opened(daemon.address, 3) as (shared, streams):
        with stopped(daemon):
            pings = await queued(shared.ping() for _ in range(1100))
            tasks = await sent(stream.push(HEAD) for stream in streams)
            tasks[1].cancel()
            await asyncio.wait([tasks[1]])
        await asyncio.gather(*pings)
        heads = [await tasks[0], await streams[1].push(HEAD), await tasks[2]]
        for stream, head in zip(streams, heads, strict=True):
            assert same_bits(await finished(stream, head), whole)


@in_a_loop
async def test_a_task_that_times_out_breaks_only_its_own_stream(client, start_daemon, whole):
    daemon = start_daemon()
    async with (
        opened(daemon.address, 3) as (shared, streams),
        bfly.AsyncClient(client.address) as other,
    ):
        with stopped(daemon):
            tasks = await sent(stream.push(HEAD) for stream in streams)
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(tasks[0], 0.01)
            with pytest.raises(bfly.BrokenStreamError, match="interrupted"):
                await streams[0].push(HEAD)
            assert await streams[0].move(other) == 0  # before the old reply comes
        for stream, task in zip(streams[1:], tasks[1:], strict=True):
            assert same_bits(await finished(stream, await task), whole)
        assert streams[0].next_sample == 0 and same_bits(await streams[0].close(CLIP), whole)
        assert (await shared.status())["streams"] == 0


@in_a_loop
async def test_a_task_cancelled_as_its_frames_arrive_does_not_skip_them(shared_daemon, whole):
    async def first(stream):
        await stream.push(HEAD)
        tasks[1].cancel()

    async with opened(shared_daemon.address, 2) as (_, streams):
        tasks = await queued([first(streams[0]), streams[1].push(HEAD)])
        await outcomes(tasks)
        assert tasks[1].cancelled()
        with pytest.raises(bfly.BrokenStreamError, match="at frame 0"):
            await streams[1].push(TAIL)
        assert same_bits(await streams[1].close(CLIP[await streams[1].move() :]), whole)


@in_a_loop
async def test_a_stream_takes_one_task_at_a_time(shared_daemon, whole):
    async with opened(shared_daemon.address, 1) as (_, (stream,)):
        calls = [stream.push(HEAD), stream.push(HEAD), stream.abort(), stream.move()]
        head, *others = await outcomes(calls)
        assert {type(other) for other in others} == {bfly.ConflictError}
        assert same_bits(await finished(stream, head), whole)


@pytest.mark.parametrize("stage", [queued, sent])
@pytest.mark.parametrize("ending", ["killed", "closed", "silent"])
@in_a_loop
async def test_the_end_of_the_connection_reaches_every_task(
    client, start_daemon, whole, ending, stage
):
    daemon = start_daemon()
    timeout = 1 if ending == "silent" else None
    async with opened(daemon.address, 130, timeout=timeout) as (shared, streams):
        heads = await asyncio.gather(*(stream.push(HEAD) for stream in streams))
        with stopped(daemon):
            tasks = await stage(stream.push(TAIL) for stream in streams)
            if ending == "killed":
                daemon.kill()
            elif ending == "closed":
                await shared.close()
            assert {type(each) for each in await outcomes(tasks)} == {bfly.BrokenStreamError}
    async with bfly.AsyncClient(client.address) as other:
        rests = [CLIP[await stream.move(other) :] for stream in streams]
        tails = await asyncio.gather(*map(bfly.AsyncStream.close, streams, rests))
    assert all(same_bits(np.concatenate(pair), whole) for pair in zip(heads, tails, strict=True))


def test_a_later_loop_takes_over_from_one_that_left_pushes_waiting(start_daemon, whole):
    daemon = start_daemon()
    shared = bfly.AsyncClient(daemon.address)
    left = []

    async def first():
        streams = [await shared.stream(**KALDI) for _ in range(3)]
        head = await streams[0].push(HEAD)
        daemon.freeze()
        left.extend(await sent(stream.push(HEAD) for stream in streams[1:]))
        return streams, head

    async def second(streams, head):
        assert same_bits(await finished(streams[0], head), whole)
        for stream in streams[1:]:
            with pytest.raises(bfly.BrokenStreamError, match="interrupted"):
                await stream.push(HEAD)
        await shared.close()

    try:
        streams, head = asyncio.run(first())
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    asyncio.run(second(streams, head))


@in_a_loop
async def test_a_second_loop_is_refused_and_harms_nothing(start_daemon, whole):
    daemon = start_daemon()
    async with opened(daemon.address, 2) as (_, streams):
        with stopped(daemon):
            (task,) = await sent([streams[0].push(HEAD)])
            with pytest.raises(bfly.ConflictError, match="another event loop"):
                await asyncio.to_thread(asyncio.run, streams[1].push(HEAD))
        await task
        assert same_bits(await streams[1].close(CLIP), whole)


@contextlib.asynccontextmanager
async def scripted(folder, *answers):
    """A mock daemon, and the pushes that it got. An answer is a Reply, or the chunks' statuses."""
    script, pushes, ended = list(answers), [], asyncio.Event()

    def answer(request):
        if request.HasField("hello"):
            limits = {"max_requests_in_flight": 9, "max_bytes_in_flight": 1 << 20}
            return pb.Reply(welcome={"max_payload": 1 << 20, **limits})
        if request.HasField("open_stream"):
            return pb.Reply(description={"width": 80, "format": pb.FORMAT_F32})
        if not request.HasField("push") or request.push.chunks[0].abort:
            return pb.Reply()
        pushes.append(request)
        given = script.pop(0) if script else [pb.STATUS_OK] * len(request.push.chunks)
        if isinstance(given, pb.Reply):
            return given
        results = [{"status": status, "next_sample": 1 << 40} for status in given]
        return pb.Reply(pushed={"results": results, "origins": [{}]})

    async def converse(reader, writer):
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                *_, header_size, payload_size = PREFIX.unpack(await reader.readexactly(PREFIX.size))
                request = pb.Request.FromString(await reader.readexactly(header_size))
                await reader.readexactly(payload_size)
                reply = answer(request)
                reply.id = request.id
                writer.write(frame(reply.SerializeToString()))
        writer.close()
        ended.set()

    async with await asyncio.start_unix_server(converse, folder / "mock.sock"):
        yield f"unix:{folder}/mock.sock", pushes
        await ended.wait()


def streams_in(pushes):
    return sorted(chunk.stream for request in pushes for chunk in request.push.chunks)


@in_a_loop
async def test_overload_is_retried_while_attempts_last(home):
    refusal, repeated = [pb.STATUS_OK, pb.STATUS_OVERLOADED, pb.STATUS_OK], [2]
    async with scripted(home, refusal) as (address, pushes), opened(address, 3) as (_, streams):
        await asyncio.gather(*(stream.push(HEAD) for stream in streams))
        assert streams_in(pushes[1:]) == repeated
    async with scripted(home, refusal) as (address, _), opened(address, 3, attempts=1) as (_, ours):
        results = await outcomes(stream.push(HEAD) for stream in ours)
    failed = [n for n, each in enumerate(results, 1) if isinstance(each, bfly.OverloadedError)]
    assert failed == repeated


@pytest.mark.parametrize(("attempts", "refusals", "failures"), [(1, 1, 0), (1, 2, 1), (2, 4, 0)])
@in_a_loop
async def test_overload_of_a_shared_message_costs_no_attempt(home, attempts, refusals, failures):
    script = [pb.Reply(status=pb.STATUS_OVERLOADED)] * refusals
    async with (
        scripted(home, *script) as (address, pushes),
        opened(address, 3, attempts=attempts) as (_, streams),
    ):
        results = await outcomes(stream.push(HEAD) for stream in streams)
    kinds = [bfly.OverloadedError] * failures + [bfly.Result] * (3 - failures)
    assert [type(each) for each in results] == kinds
    assert {len(each.push.chunks) for each in pushes[1:]} == {1}


@in_a_loop
async def test_one_callers_message_stays_whole_and_spends_its_attempts(home):
    script = [pb.Reply(status=pb.STATUS_OVERLOADED)] * 2
    async with (
        scripted(home, *script) as (address, pushes),
        opened(address, 2, attempts=2) as (shared, streams),
    ):
        results = await shared.push({streams[0]: HEAD, streams[1]: bfly.Chunk(b"", close=True)})
    assert {type(each) for each in results.values()} == {bfly.OverloadedError}
    assert [streams_in([each]) for each in pushes] == [[1, 2], [1, 2]]


@in_a_loop
async def test_empty_closes_share_only_with_each_other(home):
    async with scripted(home) as (address, pushes), opened(address, 4) as (_, (a, b, c, d)):
        await asyncio.gather(a.push(HEAD), b.close(), c.close(HEAD), d.close())
    assert [streams_in([each]) for each in pushes] == [[1, 3], [2, 4]]


@in_a_loop
async def test_a_deadline_binds_only_the_streams_that_have_it(home):
    late = pb.Reply(status=pb.STATUS_DEADLINE)
    async with scripted(home, late) as (address, pushes), bfly.AsyncClient(address) as shared:
        streams = [await shared.stream(deadline=each, **KALDI) for each in (0.5, None) * 2]
        results = await outcomes(stream.push(HEAD) for stream in streams)
    assert [type(each) for each in results] == [bfly.DeadlineError, bfly.Result] * 2
    assert [(each.deadline_ms, streams_in([each])) for each in pushes] == [
        (500, [1, 3]),
        (0, [2, 4]),
    ]


@in_a_loop
async def test_a_chunks_fields_are_those_that_protobuf_would_send(home):
    async with scripted(home) as (address, pushes), opened(address, 1) as (_, (stream,)):
        await stream.push(bytes(128), gap=1 << 52, reset=True)
        await stream.close()
    assert [list(request.push.chunks) for request in pushes] == [
        [pb.Chunk(stream=1, size=128, gap=1 << 52, reset=True, first_sample=0)],
        [pb.Chunk(stream=1, close=True, first_sample=1 << 40)],
    ]


@in_a_loop
async def test_a_reply_that_lacks_results_leaves_no_task_waiting(home):
    async with scripted(home, []) as (address, _), opened(address, 2) as (_, streams):
        results = await outcomes(stream.push(HEAD) for stream in streams)
        assert all(isinstance(each, ValueError) for each in results)
        results = await outcomes(stream.push(HEAD) for stream in streams)
        assert all(isinstance(each, bfly.BrokenStreamError) for each in results)
