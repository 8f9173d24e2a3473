"""More connections ready at once than the 1,024 that libuv takes from one poll. The daemon then
gives turns in the middle of its events, while other sockets' events are still to come."""

import contextlib
import resource
import signal

import pytest
from harness.wire import features, noise_clip, pb

COUNT = 1200
CHUNK = 400  # one frame of kaldi
STEP = 160
CLIP = noise_clip(CHUNK + (COUNT - 1) * STEP)


@contextlib.contextmanager
def frozen(daemon):
    daemon.freeze()
    try:
        yield
    finally:
        daemon.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("draining", [False, True])
def test_each_of_a_crowd_gets_its_own_frame_while_others_leave(daemon, draining):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < COUNT + 300:
        pytest.skip("needs 1,500 open files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, COUNT + 300), hard))
    expected = daemon.connect().mel(CLIP)
    callers = {index: daemon.connect() for index in range(COUNT)}
    for caller in callers.values():
        caller.open_stream(1, features("kaldi")).ok()
    if draining:
        daemon.process.terminate()
        assert all(caller.receive(0).HasField("going_away") for caller in callers.values())

    pushes = {}
    with frozen(daemon):
        for index in range(COUNT):
            chunk = (1, CLIP[index * STEP :][:CHUNK], {"close": True})
            pushes[index] = callers[index].send_push([chunk])
            if index % 10 == 3:
                callers.pop(index).close()

    for index, caller in callers.items():
        (answer,) = caller.receive_push(pushes[index])
        assert answer.status == pb.STATUS_OK and answer.closed
        assert answer.frames.tobytes() == expected[index].tobytes()
    if draining:
        daemon.wait()
    else:
        daemon.wait_for_report(
            lambda report: report.streams == 0 and report.connections == len(callers) + 2
        )
