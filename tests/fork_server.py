"""An `imfsynth` executable whose processes are forked from one that has imported the large libraries.

Those imports would take most of the time of the tests that run shell scripts and DVC. imfsynth's own modules
are still imported by each command.
"""

import atexit
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from functools import cache
from importlib import import_module
from pathlib import Path

LIBRARIES = (
    "hydra joblib matplotlib.figure numba pandas pandera.pandas pandera.xarray pydantic "
    "scipy.cluster.hierarchy scipy.fft sklearn.linear_model xarray zarr"
)
MAX_REQUEST_BYTES = 1 << 17
CLIENT = """#!{python} -IS
import json, os, socket, sys
connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
connection.connect({address!r})
socket.send_fds(connection, [json.dumps([sys.argv, os.getcwd(), dict(os.environ)]).encode()], [0, 1, 2])
sys.exit(int(connection.recv(8)))
"""


@cache
def start_fork_server():
    """Return the directory of the executable. The server stops when this process exits."""
    directory = Path(tempfile.mkdtemp())
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(address := str(directory / "socket"))
        listener.listen()
        command = [sys.executable, "-P", __file__, str(listener.fileno())]
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        server = subprocess.Popen(command, pass_fds=[listener.fileno()], cwd=directory, **streams)
    atexit.register(shutil.rmtree, directory)
    atexit.register(server.kill)
    (directory / "imfsynth").write_text(CLIENT.format(python=sys.executable, address=address))
    (directory / "imfsynth").chmod(0o755)
    return directory


def fork_for_next_client(listener):
    """Return only in a child process, which has the streams, arguments and environment of one client."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # no child becomes a zombie
    while (connection := listener.accept()[0]) and os.fork():
        connection.close()
    listener.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if child := os.fork():
        connection.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        os._exit(0)
    with connection:
        request, descriptors, *_ = socket.recv_fds(connection, MAX_REQUEST_BYTES, 3)
    for target, descriptor in enumerate(descriptors):
        os.dup2(descriptor, target)
        os.close(descriptor)
    sys.argv, working_directory, environment = json.loads(request)
    os.chdir(working_directory)
    os.environ.clear()
    os.environ.update(environment)
    # The server's streams were opened on /dev/null, which is seekable, unlike a pipe.
    sys.stdout, sys.stderr = (os.fdopen(number, "w", buffering=1, closefd=False) for number in (1, 2))


if __name__ == "__main__":
    for name in LIBRARIES.split():
        import_module(name)
    fork_for_next_client(socket.socket(fileno=int(sys.argv[1])))
    sys.exit(import_module("synth.cli.main").main())
