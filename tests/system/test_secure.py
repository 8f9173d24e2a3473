"""Keys, the Noise channel and roles, against an independent implementation of Noise."""

import contextlib
import os

import numpy as np
import pytest
from harness.keys import write_key
from harness.secure import MAX_RECORD_TEXT, Channel, record
from harness.wire import Client, compute_body, encode, features, noise_clip, pb

PING = encode(id=7, ping={})
ADMIN_REQUESTS = [
    {"reload": {}},
    {"import_model": {"name": "m"}, "payload": bytes(100_000)},
    *(
        {f"{verb}_model": {"model": "m@1"}}
        for verb in ("activate", "rollback", "bypass", "pin", "unpin", "delete")
    ),
]
NOBODY, SOME_GROUP = 65534, 64999


@pytest.fixture
def serve_key(home):
    return write_key(home / "serve.key")


@pytest.fixture
def admin_key(home):
    return write_key(home / "admin.key", "admin")


@pytest.fixture
def daemon(start_daemon, serve_key, admin_key):
    return start_daemon(tcp=True, key=[serve_key, admin_key])


@pytest.fixture
def stranger(daemon):
    """A TCP connection on which nothing has been sent."""
    return daemon.connect(daemon.tcp_address)


def last_bytes(client):
    """All that arrives until the daemon closes the connection."""
    with pytest.raises(EOFError) as ended:
        client.read_raw(1 << 20)
    return ended.value.args[0]


def assert_only_serves(client):
    welcome = client.call(hello={}).ok().welcome
    assert not welcome.admin
    assert not welcome.state_directory
    for request in ADMIN_REQUESTS:
        client.call(**request).expect(pb.STATUS_DENIED, "admin")
    assert client.mel(noise_clip()).shape == (98, 80)


def assert_is_admin(client):
    assert client.call(hello={}).ok().welcome.admin
    client.call(reload={}).ok()


def test_large_messages_give_the_same_bits_as_in_the_clear(daemon, serve_key):
    clip = noise_clip(1_000_000)
    np.testing.assert_array_equal(
        daemon.connect(key=serve_key).mel(clip), daemon.connect().mel(clip)
    )


@pytest.mark.parametrize("record_size", [1, 15, 17, 4099, MAX_RECORD_TEXT - 1, MAX_RECORD_TEXT])
def test_records_need_not_line_up_with_messages(daemon, serve_key, record_size):
    clips = [noise_clip(400 + size * record_size // 4, size) for size in (0, 9, 1, 40, 2)]
    body = compute_body(clips[0], features("kaldi"))
    text = b"".join(
        encode(clip.tobytes(), id=i + 1, compute=body) + PING for i, clip in enumerate(clips)
    )
    client = daemon.connect(key=serve_key)
    middle = len(text) // 2
    for piece in (text[:middle], b"", text[middle:]):
        client.socket.sendall(client.channel.seal(piece, record_size))
    for i, clip in enumerate(clips):
        np.testing.assert_array_equal(client.receive(i + 1).array(), daemon.connect().mel(clip))
        client.receive(7).ok()


def test_records_may_arrive_a_byte_at_a_time(stranger, serve_key):
    stranger.channel = channel = Channel(serve_key.secret)
    for byte in channel.opening():
        stranger.socket.sendall(bytes([byte]))
    channel.finish(stranger.read_record())
    for byte in channel.seal(PING, 12):
        stranger.socket.sendall(bytes([byte]))
    stranger.receive(7).ok()


def test_the_first_record_may_hold_1024_bytes_and_no_more(daemon, stranger, serve_key):
    text = PING * 100
    stranger.socket.sendall(stranger.handshake(serve_key).seal(text, 1024))
    stranger.receive(7).ok()

    other = daemon.connect(daemon.tcp_address)
    other.socket.sendall(other.handshake(serve_key).seal(text, 1025))
    assert last_bytes(other) == b""


def test_a_wrong_key_is_refused(daemon, stranger):
    stranger.socket.sendall(Channel(os.urandom(32)).opening())
    assert last_bytes(stranger) == b""
    daemon.log.wait("none of the daemon's keys")


def test_a_wrong_prologue_is_refused(stranger, serve_key):
    stranger.socket.sendall(Channel(serve_key.secret, b"bfly/2").opening())
    assert last_bytes(stranger) == b""


def test_plain_text_is_told_that_it_needs_a_key(stranger):
    stranger.write(PING)
    (last,) = stranger.until_closed()
    assert last.expect(pb.STATUS_DENIED, "key").id == 0


def test_a_replayed_session_does_nothing(daemon, stranger, admin_key):
    stranger.channel = channel = Channel(admin_key.secret)
    opening = channel.opening()
    stranger.socket.sendall(opening)
    channel.finish(stranger.read_record())
    command = channel.seal(encode(id=7, reload={}))
    stranger.socket.sendall(command)
    stranger.receive(7).ok()

    replayer = daemon.connect(daemon.tcp_address)
    replayer.socket.sendall(opening)
    replayer.read_record()
    replayer.socket.sendall(command)
    assert last_bytes(replayer) == b""
    assert b"bfly_reloads_total 1\n" in stranger.call(status={}).payload


def test_a_repeated_record_ends_the_connection(daemon, serve_key):
    client = daemon.connect(key=serve_key)
    sealed = client.channel.seal(PING)
    client.socket.sendall(sealed)
    client.receive(7).ok()
    client.socket.sendall(sealed)
    assert all(answer.id == 0 for answer in client.until_closed())


@pytest.mark.parametrize(("samples", "place"), [(400, 2), (400, -1), (500_000, 1_000_000)])
def test_a_flipped_bit_ends_the_connection(daemon, serve_key, samples, place):
    clip = noise_clip(samples)
    client = daemon.connect(key=serve_key)
    message = encode(clip.tobytes(), id=7, compute=compute_body(clip, features("kaldi")))
    sealed = bytearray(client.channel.seal(message))
    sealed[place] ^= 0x10
    with contextlib.suppress(ConnectionError):
        client.socket.sendall(sealed)
    assert all(answer.id == 0 for answer in client.until_closed())
    assert daemon.connect().report().devices[0].frames == 0


@pytest.mark.parametrize("size", [0, 15])
def test_a_record_shorter_than_its_tag_ends_the_connection(daemon, serve_key, size):
    client = daemon.connect(key=serve_key)
    client.socket.sendall(record(bytes(size)))
    assert all(answer.id == 0 for answer in client.until_closed())


def test_a_peer_that_proves_nothing_is_dropped(start_daemon, serve_key):
    daemon = start_daemon(tcp=True, key=serve_key, handshake_timeout="300ms")
    silent, halfway = (daemon.connect(daemon.tcp_address) for _ in range(2))
    halfway.socket.sendall(Channel(serve_key.secret).opening())
    assert last_bytes(silent) == b""
    assert len(last_bytes(halfway)) in (0, 50)


def test_a_key_has_its_role(daemon, serve_key, admin_key):
    assert_only_serves(daemon.connect(key=serve_key))
    assert_is_admin(daemon.connect(key=admin_key))


def test_keyless_tcp_only_serves(shared_daemon):
    assert_only_serves(shared_daemon.connect(shared_daemon.tcp_address))


def test_keys_rotate_by_reload(start_daemon, home, serve_key):
    new_key = write_key(home / "new.key")
    daemon = start_daemon(tcp=True, config=f"key = {serve_key.path}\n")
    admin, old_client = daemon.connect(), daemon.connect(key=serve_key)
    with pytest.raises(EOFError):
        daemon.connect(key=new_key)

    daemon.config_path.write_text(f"key = {new_key.path}\nkey = {serve_key.path}\n")
    admin.call(reload={}).ok()
    new_client = daemon.connect(key=new_key)
    for client in (old_client, new_client, daemon.connect(key=serve_key)):
        client.call(ping={}).ok()

    daemon.config_path.write_text(f"key = {new_key.path}\n")
    admin.call(reload={}).ok()
    with pytest.raises(EOFError):
        daemon.connect(key=serve_key)
    new_client.call(ping={}).ok()
    assert all(answer.id == 0 for answer in old_client.until_closed())


def test_a_first_key_takes_effect_on_reload(start_daemon, serve_key):
    daemon = start_daemon(tcp=True, config="")
    daemon.config_path.write_text(f"key = {serve_key.path}\n")
    daemon.connect().call(reload={}).ok()
    daemon.connect(key=serve_key).call(ping={}).ok()
    plain = daemon.connect(daemon.tcp_address)
    plain.write(PING)
    plain.receive(0).expect(pb.STATUS_DENIED)


def test_the_command_makes_a_key_and_connects_with_it(start_daemon, bfly, home, serve_key):
    path = home / "made.key"
    bfly("--connect", f"unix:{home}/unused", "keygen", "--role", "admin", "-o", path)
    daemon = start_daemon(tcp=True, key=path)
    bfly("--connect", daemon.tcp_address, "--key", path, "reload")
    for flags in ([], ["--key", serve_key.path]):
        assert "key" in bfly("--connect", daemon.tcp_address, *flags, "status", status=1).stderr


@contextlib.contextmanager
def acting_as(user, group, other_groups):
    groups = os.getgroups()
    os.setgroups(other_groups)
    os.setegid(group)
    os.seteuid(user)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(os.getgid())
        os.setgroups(groups)


def test_the_user_of_the_daemon_is_an_admin_without_a_key(daemon):
    assert_is_admin(daemon.connect())


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can connect as another user")
@pytest.mark.parametrize(
    ("group", "other_groups", "check"),
    [
        (NOBODY, [], assert_only_serves),
        (SOME_GROUP, [], assert_is_admin),
        (NOBODY, [*range(60000, 60300), SOME_GROUP], assert_is_admin),
    ],
)
def test_other_users_need_the_admin_group(start_daemon, group, other_groups, check):
    daemon = start_daemon(socket_mode="666", admin_group=SOME_GROUP)
    daemon.socket_path.parent.chmod(0o711)
    with acting_as(NOBODY, group, other_groups):
        client = Client(daemon.address)
    with client:
        check(client)
