"""Kubernetes' control plane on loopback, with no node."""

import contextlib
import json
import os
import secrets
import socket
import ssl
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path

from cluster import PATIENCE


def eventually(what, get):
    """Returns the first true value of get."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        if value := get():
            return value
        time.sleep(0.1)
    raise TimeoutError(f"still waiting for {what}")


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed: {done.stdout}{done.stderr}")
    return done.stdout


class Kubernetes(contextlib.ExitStack):
    def start(self):
        self.dir = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="steadfs-kube-")))
        self.token, self.processes = secrets.token_hex(), {}
        key, self.cert, tokens = self.dir / "key", self.dir / "cert", self.dir / "tokens"
        tokens.write_text(f"{self.token},admin,admin,system:masters\n")
        run(
            *"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test".split(),
            *("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", self.cert),
        )
        self.tls = ssl.create_default_context(cafile=self.cert)
        etcd, peers, port = (self._port() for _ in range(3))
        etcd, peers, self.url = f"http://127.0.0.1:{etcd}", f"http://127.0.0.1:{peers}", f"https://127.0.0.1:{port}"
        self.spawn(
            "etcd",
            f"--data-dir={self.dir}/etcd-data",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peers}",
        )
        self.spawn(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            f"--secure-port={port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24",
            f"--tls-cert-file={self.cert}",
            f"--tls-private-key-file={key}",
            f"--token-auth-file={tokens}",
            "--authorization-mode=RBAC",
            "--allow-privileged",
            "--service-account-issuer=https://127.0.0.1",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
        )
        self.kubeconfig = self.config_for("admin", self.token)
        eventually("kube-apiserver", self._ready)

    def _port(self):
        # A socket that is bound and not listening keeps others from being given the port.
        held = self.enter_context(socket.socket())
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        return held.getsockname()[1]

    def _ready(self):
        for name, process in self.processes.items():
            if process.poll() is not None:
                raise RuntimeError(f"{name} has ended: {self.log(name)[-2000:]}")
        with contextlib.suppress(OSError, RuntimeError):
            return self.call("GET", "/readyz", parse=bytes)

    def spawn(self, *command, env=None):
        name = Path(command[0]).name
        with open(self.dir / f"{name}.log", "w") as log:
            process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | (env or {}))
        self.processes[name] = self.enter_context(process)
        self.callback(process.kill)

    def log(self, name):
        return (self.dir / f"{name}.log").read_text(errors="replace")

    def config_for(self, name, token):
        path = self.dir / f"{name}.kubeconfig"
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": name}}],
            "clusters": [{"name": "test", "cluster": {"server": self.url, "certificate-authority": str(self.cert)}}],
            "users": [{"name": name, "user": {"token": token}}],
        }
        path.touch(0o600)
        path.write_text(json.dumps(config))
        return path

    def call(self, method, path, body=None, kind="application/json", parse=json.loads):
        """Gives None for what is not there."""
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        request = urllib.request.Request(self.url + path, data, {"Authorization": f"Bearer {self.token}", "Content-Type": kind})
        request.method = method
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self.tls))
        try:
            with opener.open(request, timeout=PATIENCE) as reply:
                return parse(reply.read())
        except urllib.error.HTTPError as refusal:
            with refusal:
                if refusal.code == 404 and method == "GET":
                    return None
                raise RuntimeError(f"{method} {path}: {refusal.read().decode()}") from None

    def get(self, path):
        return self.call("GET", path)

    def create(self, path, body, kind="application/json"):
        return self.call("POST", path + ("&" if "?" in path else "?") + "fieldValidation=Strict", body, kind)

    def helm(self, *arguments):
        homes = (f"HELM_{kind}_HOME={self.dir}/helm" for kind in ("CACHE", "CONFIG", "DATA"))
        return run("env", *homes, "helm", "--kubeconfig", self.kubeconfig, *arguments)
