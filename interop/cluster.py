"""A local cluster with a mount and two gateways, all run through the binary."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BIN = ROOT / "bin"
PATIENCE = 60


class Cluster(contextlib.ExitStack):
    """plain and tls are the gateways' URLs. Neither believes user.name."""

    def start(self):
        self.dir = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="steadfs-interop-")))
        self.mount, self.config = self.dir / "mount", self.dir / "cluster" / "steadfs.toml"
        self.ca = self.config.parent / "credentials" / "ca.pem"
        self.mount.mkdir()
        self.callback(self.steadfs, "down")
        self.steadfs("up", self.mount, "--detach")
        self.mount.chmod(0o1777)
        self.plain, self.tls = self._gateway(), self._gateway("--tls")

    def _command(self, *arguments):
        return [BIN / "steadfs", *arguments, "--config", self.config]

    def steadfs(self, *arguments):
        return subprocess.run(self._command(*arguments), check=True, stdout=subprocess.PIPE, text=True, timeout=PATIENCE).stdout

    def _gateway(self, *flags):
        command = self._command("webhdfs", "--listen", "127.0.0.1:0", *flags)
        process = self.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        self.callback(process.terminate)
        return process.stdout.readline().split()[-1]

    def token(self, user, gateway):
        return self.steadfs("webhdfs", "token", user, "--gateway", gateway).strip()

    def kill_active(self):
        """Waits for a standby to be there, but not for it to take over."""
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            status = subprocess.run(self._command("status", "--json"), stdout=subprocess.PIPE, timeout=PATIENCE).stdout
            pids = {node["state"]: node["pid"] for node in json.loads(status)["nodes"] if node["role"] == "namenode"}
            if pids.keys() == {"active", "standby"}:
                os.kill(pids["active"], signal.SIGKILL)
                return
            time.sleep(0.05)
        raise TimeoutError(f"there is no active with a standby: {pids}")
