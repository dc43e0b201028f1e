"""A throwaway SFTP server on loopback: OpenSSH's, with keys and a configuration of its own, and no shell."""

import getpass
import os
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from support.programs import free_ports, need


def new_key(path):
    subprocess.run([need("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return Path(f"{path}.pub").read_text()


def descendants(pid):
    with suppress(OSError):
        for child in map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()):
            yield from (*descendants(child), child)


class Server:
    """`with Server() as sftp:` then `sftp.url(path)` names a local folder, which `sftp.options` opens."""

    def __init__(self, flags=""):
        """The flags are sftp-server's, such as -R for a server that only lets you read."""
        self.flags = flags

    def __enter__(self):
        self.program = need("sshd")
        self.folder = tempfile.TemporaryDirectory(prefix="starvault-sftp-")
        top, (self.port,) = Path(self.folder.name), free_ports(1)
        new_key(top / "user")
        (top / "known_hosts").write_text(f"127.0.0.1 {new_key(top / 'host')}")
        (top / "config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {top}/host\nAuthorizedKeysFile {top}/user.pub\n"
            "PidFile none\nStrictModes no\nUsePAM no\nUseDNS no\nAuthenticationMethods publickey\n"
            f"DisableForwarding yes\nSubsystem sftp internal-sftp\nForceCommand internal-sftp {self.flags}\n"
            "KexAlgorithms curve25519-sha256\n"
        )
        self.options = {"client_keys": f"{top}/user", "known_hosts": f"{top}/known_hosts"}
        self.options |= {"agent_path": None, "config": None}  # nothing of the user's own
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)  # it does not start as root without this
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()
        self.folder.cleanup()

    def start(self):
        words = [self.program, "-D", "-e", "-f", f"{self.folder.name}/config"]
        self.process = subprocess.Popen(words, stderr=subprocess.PIPE, text=True)
        with self.process.stderr:
            said = self.process.stderr.readline()
        assert said.startswith("Server listening"), said

    def stop(self):
        """At once, with its sessions."""
        for pid in list(descendants(self.process.pid)) if self.process.poll() is None else ():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.kill()
        self.process.wait()

    def url(self, path):
        return f"sftp://{getpass.getuser()}@127.0.0.1:{self.port}{path}"
