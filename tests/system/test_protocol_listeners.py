"""Where the daemon listens, and when it refuses to."""

import socket
import stat

import pytest
from harness.wire import Client


@pytest.mark.parametrize("address", ["tcp:0.0.0.0:0", "tcp:[::]:0"])
@pytest.mark.parametrize("flags", [[], ["--check-config"]])
def test_only_loopback_is_allowed_without_a_key(bflyd, address, flags):
    errors = bflyd("--listen", address, *flags, status=1).stderr
    assert "key" in errors
    assert "listening" not in errors


def test_localhost_counts_as_loopback(start_daemon):
    daemon = start_daemon(listen="tcp:localhost:0")
    daemon.connect(daemon.tcp_address).call(ping={}).ok()


def test_the_default_is_the_socket_of_the_user(start_daemon):
    daemon = start_daemon(listen=None)
    daemon.connect(f"unix:{daemon.env['XDG_RUNTIME_DIR']}/bfly/bfly.sock").call(ping={}).ok()


def test_no_place_to_listen_names_the_remedy(bflyd):
    assert "--listen" in bflyd(env={"XDG_RUNTIME_DIR": ""}, status=1).stderr


@pytest.mark.parametrize(("flag", "mode"), [(None, 0o660), ("600", 0o600), ("0666", 0o666)])
def test_a_socket_has_its_mode_and_is_removed_at_the_end(start_daemon, flag, mode):
    daemon = start_daemon(socket_mode=flag)
    assert stat.S_IMODE(daemon.socket_path.stat().st_mode) == mode
    daemon.stop()
    assert not daemon.socket_path.exists()


def test_the_socket_of_a_killed_daemon_is_replaced(start_daemon):
    first = start_daemon()
    first.kill()
    assert first.socket_path.is_socket()
    second = start_daemon(listen=first.address, state_dir=first.state_dir)
    assert second.connect(first.address).report().process_id == second.process.pid


def test_a_live_socket_is_left_to_its_daemon(daemon, bflyd):
    assert str(daemon.socket_path) in bflyd("--listen", daemon.address, status=1).stderr
    assert daemon.connect().report().process_id == daemon.process.pid


def test_a_stopping_daemon_spares_the_socket_of_its_successor(start_daemon):
    first = start_daemon()
    first.socket_path.unlink()
    second = start_daemon(listen=first.address)
    first.stop()
    with Client(first.address) as client:
        assert client.report().process_id == second.process.pid


def test_a_file_in_the_way_is_not_deleted(bflyd, home):
    path = home / "notes.txt"
    path.write_text("precious")
    assert "not a socket" in bflyd("--listen", f"unix:{path}", status=1).stderr
    assert path.read_text() == "precious"


def test_a_missing_folder_is_named_as_missing(bflyd, home):
    errors = bflyd("--listen", f"unix:{home}/no/such/bfly.sock", status=1).stderr
    assert "No such file or directory" in errors


@pytest.mark.parametrize("flag", ["--listen", "--metrics-listen"])
def test_a_port_in_use_stops_the_start_cleanly(bflyd, home, flag):
    path = home / "bfly.sock"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"tcp:127.0.0.1:{taken.getsockname()[1]}"
        errors = bflyd("--listen", path, flag, address, status=1).stderr
    assert address in errors
    assert "already in use" in errors
    assert not path.exists()
