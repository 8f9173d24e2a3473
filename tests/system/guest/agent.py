"""Runs as root in the virtual machine, and does what harness/machine.py asks over a serial port.

A request is a line of JSON, [function, arguments...]. So is its answer: [error, value].
"""

import fcntl
import json
import os
import socket
import subprocess

sockets = {}
kept_memory = []


def run(script, timeout):
    command = ["sh", "-ec", f"exec 2>&1; {script}"]
    done = subprocess.run(command, stdout=subprocess.PIPE, errors="replace", timeout=timeout)
    return done.returncode, done.stdout


def connect(path, timeout):
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(path)
    connection.settimeout(timeout)
    sockets[connection.fileno()] = connection
    return connection.fileno()


def send(number, data):
    sockets[number].sendall(bytes.fromhex(data))


def send_with_memory(number, data, size, allocate):
    """The memfd is kept for good, as by a client that pools them."""
    memory = os.memfd_create("test", os.MFD_ALLOW_SEALING)
    kept_memory.append(memory)
    os.ftruncate(memory, size)
    if allocate:
        os.posix_fallocate(memory, 0, size)
    fcntl.fcntl(memory, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
    socket.send_fds(sockets[number], [bytes.fromhex(data)], [memory])


def receive(number, size):
    return sockets[number].recv(size).hex()


def close(number):
    sockets.pop(number).close()


def close_all():
    while sockets:
        sockets.popitem()[1].close()
    while kept_memory:
        os.close(kept_memory.pop())


def main():
    port = os.open("/dev/virtio-ports/agent", os.O_RDWR)
    with open(port) as requests, open(os.dup(port), "w") as answers:
        print(json.dumps([None, "ready"]), file=answers, flush=True)
        for line in requests:
            name, *arguments = json.loads(line)
            try:
                answer = [None, globals()[name](*arguments)]
            except (OSError, subprocess.TimeoutExpired) as error:
                answer = [repr(error), None]
            print(json.dumps(answer), file=answers, flush=True)


main()
