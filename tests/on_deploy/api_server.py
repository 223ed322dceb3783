"""A real Kubernetes API server on 127.0.0.1. It has no nodes and no controllers, so no pod ever starts."""

import contextlib
import json
import secrets
import subprocess

import trustme

from tests.broker import HOST, available_port
from tests.kafka.cluster import eventually


class KubectlError(Exception):
    pass


class Kubectl:
    def __init__(self, program, kubeconfig):
        self.kubeconfig = kubeconfig
        self._command = [program, "--kubeconfig", kubeconfig, "--cache-dir", kubeconfig.with_name("cache")]

    def __call__(self, *arguments, given=()):
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": list(given)})
        done = subprocess.run([*self._command, *arguments], input=listed, capture_output=True, text=True)
        if done.returncode:
            raise KubectlError(done.stderr)
        return done.stdout

    def get(self, namespace, *what):
        return json.loads(self("get", "--namespace", namespace, *what, "--output", "json"))


@contextlib.contextmanager
def running_api_server(tool, folder):
    store, peer, port = (
        f"http://{HOST}:{available_port()}",
        f"http://{HOST}:{available_port()}",
        available_port(),
    )
    authority, token = trustme.CA(), secrets.token_hex(16)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.private_key_pem.write_to_path(folder / "accounts.key")
    authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    cluster = {"server": f"https://{HOST}:{port}", "certificate-authority": str(folder / "ca.pem")}
    kubectl = Kubectl(tool("kubectl"), _write_kubeconfig(folder, cluster, token))
    etcd = {
        "data-dir": "etcd",
        "listen-client-urls": store,
        "advertise-client-urls": store,
        "listen-peer-urls": peer,
        "initial-advertise-peer-urls": peer,
        "initial-cluster": f"default={peer}",
    }
    api = {
        "etcd-servers": store,
        "bind-address": HOST,
        "secure-port": port,
        # It accepts a loopback address only with the reconciler off.
        "advertise-address": HOST,
        "endpoint-reconciler-type": "none",
        "tls-cert-file": "server.pem",
        "tls-private-key-file": "server.pem",
        "token-auth-file": "tokens.csv",
        "authorization-mode": "RBAC",
        "service-cluster-ip-range": "10.0.0.0/24",
        "service-account-issuer": cluster["server"],
        "service-account-key-file": "accounts.key",
        "service-account-signing-key-file": "accounts.key",
    }
    with (
        _running(tool("etcd"), etcd, folder / "etcd.log"),
        _running(tool("kube-apiserver"), api, folder / "api.log") as server,
    ):

        def ready():
            assert server.poll() is None, (folder / "api.log").read_text()[-3000:]
            with contextlib.suppress(KubectlError):
                return kubectl("get", "--raw", "/readyz")

        eventually(ready, "the API server")
        yield kubectl


def _write_kubeconfig(folder, cluster, token):
    path = folder / "kubeconfig"
    path.touch(mode=0o600)
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    path.write_text(json.dumps(config))
    return path


@contextlib.contextmanager
def _running(program, flags, log_path):
    command = [program, *(f"--{name}={value}" for name, value in flags.items())]
    with (
        log_path.open("w") as log,
        subprocess.Popen(command, cwd=log_path.parent, stdout=log, stderr=log) as process,
    ):
        try:
            yield process
        finally:
            process.kill()
