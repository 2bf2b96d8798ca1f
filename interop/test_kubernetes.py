"""The Helm chart and the manual's examples, against a real kube-apiserver. scripts/interop-kubernetes runs it."""

import json
import os
import re
import signal
import unittest
from pathlib import Path

from cluster import BIN, ROOT
from control_plane import Kubernetes, eventually, run

CHART = ROOT / "packaging" / "helm" / "steadfs-csi"
APPS = "/apis/apps/v1/namespaces/steadfs"
CLAIMS = "/api/v1/namespaces/default/persistentvolumeclaims"
SNAPSHOT_API = "/apis/snapshot.storage.k8s.io/v1"
SNAPSHOTS = f"{SNAPSHOT_API}/namespaces/default/volumesnapshots"
PLACES = {"PersistentVolumeClaim": CLAIMS, "VolumeSnapshot": SNAPSHOTS}
PLACES |= {"PersistentVolume": "/api/v1/persistentvolumes", "Deployment": "/apis/apps/v1/namespaces/default/deployments"}
YAML = "application/yaml"

kube = Kubernetes()


def steadfs(*arguments):
    return run(BIN / "steadfs", *arguments, "--config", kube.dir / "cluster" / "steadfs.toml")


def install():
    values = ("--set", "image.repository=example.com/steadfs", "--set-file", f"config={kube.dir}/cluster/steadfs.toml")
    kube.helm("upgrade", "--install", "steadfs", CHART, "--namespace", "steadfs", "--create-namespace", *values)


def setUpModule():
    kube.start()
    kube.mount = kube.dir / "mount"
    kube.mount.mkdir()
    kube.callback(steadfs, "down")
    steadfs("up", kube.mount, "--detach")
    # The chart must install before the cluster has the snapshot API, and use that once it has.
    install()
    for definition in Path(os.environ["SNAPSHOT_API"]).glob("snapshot.*.yaml"):
        kube.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition.read_bytes(), YAML)
    eventually("the snapshot API", lambda: len((kube.get(SNAPSHOT_API) or {}).get("resources", [])) == 5)
    install()


def examples():
    """The manual's objects, by their kinds and names."""
    blocks = re.findall("```yaml\n(.*?)```", (ROOT / "docs" / "kubernetes.md").read_text(encoding="utf-8"), re.DOTALL)
    texts = (text for block in blocks for text in block.split("---\n"))
    return {(re.search(r"^kind: (\w+)", text, re.M)[1], re.search(r"name: ([\w-]+)", text)[1]): text for text in texts}


def pod_of(workload):
    return kube.get(f"{APPS}/{workload}")["spec"]["template"]["spec"]


def rights(account):
    """Yields the namespace, the resource and the verb of all that is granted to an account."""
    subject = {"kind": "ServiceAccount", "name": account, "namespace": "steadfs"}
    base = "/apis/rbac.authorization.k8s.io/v1"
    for binding in kube.get(f"{base}/clusterrolebindings")["items"] + kube.get(f"{base}/rolebindings")["items"]:
        if subject in binding.get("subjects", []):
            role, namespace = binding["roleRef"], binding["metadata"].get("namespace", "")
            where = f"namespaces/{namespace}/roles" if role["kind"] == "Role" else "clusterroles"
            for rule in kube.get(f"{base}/{where}/{role['name']}")["rules"]:
                yield from ((namespace, resource, verb) for resource in rule["resources"] for verb in rule["verbs"])


class Chart(unittest.TestCase):
    def test_the_classes_name_the_driver(self):
        driver = kube.get("/apis/storage.k8s.io/v1/csidrivers/csi.steadfs.io")
        storage = kube.get("/apis/storage.k8s.io/v1/storageclasses/steadfs")
        snapshots = kube.get(f"{SNAPSHOT_API}/volumesnapshotclasses/steadfs")
        self.assertEqual({storage["provisioner"], snapshots["driver"]}, {driver["metadata"]["name"]})
        self.assertTrue(storage["allowVolumeExpansion"] and driver["spec"]["attachRequired"])

    def test_its_pods_are_admitted_and_their_flags_are_the_drivers(self):
        for workload in "deployments/steadfs-controller", "daemonsets/steadfs-node":
            pod = pod_of(workload)
            kube.create("/api/v1/namespaces/steadfs/pods?dryRun=All", {"metadata": {"name": "pod"}, "spec": pod})
            # With --help last, every flag is parsed and nothing runs.
            self.assertIn("Container Storage Interface", run(BIN / "steadfs", *pod["containers"][0]["args"], "--help"))

    def test_a_node_has_no_secret_and_no_rights(self):
        pod = pod_of("daemonsets/steadfs-node")
        self.assertEqual(list(rights(pod["serviceAccountName"])), [])
        self.assertFalse(pod["automountServiceAccountToken"])
        self.assertEqual([volume for volume in pod["volumes"] if not volume.keys() & {"hostPath", "configMap"}], [])

    def test_the_controller_has_rights_only_to_storage(self):
        granted = set(rights(pod_of("deployments/steadfs-controller")["serviceAccountName"]))
        others = {right[:2] for right in granted if not re.match("(persistent)?volume|storageclasses|csinodes", right[1])}
        self.assertEqual(others, {("", "events"), ("steadfs", "leases")})
        destructive = {right[1:] for right in granted if right[2] in ("*", "delete", "deletecollection")}
        self.assertEqual(destructive, {("persistentvolumes", "delete")})

    def test_the_config_file_arrives_whole(self):
        arrived = kube.get("/api/v1/namespaces/steadfs/configmaps/steadfs-config")["data"]["steadfs.toml"]
        self.assertEqual(arrived, (kube.dir / "cluster" / "steadfs.toml").read_text())

    def test_bad_values_are_refused_with_the_cure(self):
        good = ("--set", "image.repository=example.com/steadfs", "--set", "config=text")
        for value, cure in (
            ("image.repository=", "Dockerfile"),
            ("config=", "--set-file"),
            ('config=zookeeper-auth = "digest:a:b"', "without that line"),
            ("storageClass.parameters.inodes=1000000", "--set-string"),
            ("snapshots.enabled=maybe", "true, false or auto"),
        ):
            with self.subTest(value), self.assertRaisesRegex(RuntimeError, cure):
                kube.helm("template", CHART, *good, "--set", value)

    def test_the_manuals_examples_are_valid(self):
        self.assertEqual({kind for kind, _ in examples()}, PLACES.keys())
        for (kind, _), text in examples().items():
            kube.create(PLACES[kind] + "?dryRun=All", text.encode(), YAML)


class Sidecars(unittest.TestCase):
    """The controller's pod as processes, with the chart's arguments and under its account."""

    def setUp(self):
        kube.spawn(
            "kube-controller-manager",
            f"--kubeconfig={kube.kubeconfig}",
            "--secure-port=0",
            "--leader-elect=false",
            "--controllers=persistentvolume-binder,pvc-protection,pv-protection",
        )
        kube.spawn("snapshot-controller", f"--kubeconfig={kube.kubeconfig}")
        pod = pod_of("deployments/steadfs-controller")
        token = kube.create(f"/api/v1/namespaces/steadfs/serviceaccounts/{pod['serviceAccountName']}/token", {"spec": {}})
        account = kube.config_for("controller", token["status"]["token"])
        steadfs("cert", "issue", "kubernetes", "--role", "admin", "--out", kube.dir / "admin")
        self.names = ["csi-provisioner", "csi-resizer", "csi-snapshotter"]
        for container in pod["containers"]:
            args = [
                a.replace("/csi/", f"{kube.dir}/").replace("/etc/steadfs/", f"{kube.dir}/cluster/") for a in container["args"]
            ]
            if container["name"] == "steadfs":
                kube.spawn(BIN / "steadfs", *args, env={"STEADFS_CREDENTIALS": str(kube.dir / "admin")})
            elif (name := f"csi-{container['name']}") in self.names:
                kube.spawn(name, *args, f"--kubeconfig={account}")

    def tearDown(self):
        for name in self.names:
            self.assertEqual([line for line in kube.log(name).splitlines() if "forbidden" in line][:3], [], name)

    def apply(self, kind, name):
        kube.create(PLACES[kind], examples()[kind, name].encode(), YAML)

    def bound(self, claim):
        """Returns the top of its volume."""
        volume = eventually(f"{claim} to be bound", lambda: kube.get(f"{CLAIMS}/{claim}")["spec"].get("volumeName"))
        return kube.mount / "kubernetes" / "volumes" / volume / "data"

    def test_claims_become_volumes(self):
        def size(top):
            return (stat := os.statvfs(top)).f_blocks * stat.f_frsize

        def status(path):
            return kube.get(path).get("status", {})

        self.apply("PersistentVolumeClaim", "shared")
        top = self.bound("shared")
        (top / "file").write_text("before")
        self.assertEqual(size(top), 1 << 30)

        eventually("the claim's size", lambda: status(f"{CLAIMS}/shared").get("capacity"))
        larger = {"spec": {"resources": {"requests": {"storage": "2Gi"}}}}
        kube.call("PATCH", f"{CLAIMS}/shared", larger, "application/merge-patch+json")
        eventually("the expansion", lambda: status(f"{CLAIMS}/shared")["capacity"] == {"storage": "2Gi"})
        quotas = [volume["quota"] for volume in json.loads(steadfs("volume", "list", "--json"))]
        self.assertEqual(quotas, [0, 2 << 30])

        self.apply("VolumeSnapshot", "monday")
        eventually("the snapshot", lambda: status(f"{SNAPSHOTS}/monday").get("readyToUse"))
        (top / "file").write_text("after")
        self.apply("PersistentVolumeClaim", "cloned")
        self.assertEqual((self.bound("cloned") / "file").read_text(), "after")
        kube.call("DELETE", f"{CLAIMS}/shared")
        eventually("the volume to go", lambda: not top.exists())
        self.apply("PersistentVolumeClaim", "restored")
        self.assertEqual((self.bound("restored") / "file").read_text(), "before")

        for path in f"{CLAIMS}/cloned", f"{CLAIMS}/restored", f"{SNAPSHOTS}/monday":
            kube.call("DELETE", path)
        eventually("all to go", lambda: not list(kube.mount.glob("kubernetes/*/*")))
        self.assertEqual(len(json.loads(steadfs("volume", "list", "--json"))), 1)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up
    with kube:
        unittest.main(verbosity=2, defaultTest=["Chart", "Sidecars"] if os.environ.get("SIDECARS") else "Chart")
