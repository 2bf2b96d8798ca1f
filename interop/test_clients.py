"""Drives the gateway with other people's clients and the library from another module, and checks their work through a mount."""

import contextlib
import hashlib
import os
import pwd
import random
import re
import signal
import subprocess
import unittest
from urllib.parse import urlsplit

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq

from cluster import BIN, PATIENCE, ROOT, Cluster

MODULE = "github.com/steadfs/steadfs"
USER, SUBMITTER = "nobody", "daemon"
PASSWORD = "changeit"
QUICK = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
NAMES = ["plain", "two words", "100%", "%41", "a+b", "a&b=c;d", "данные", "数据"]
# Half of this is more than pipes and sockets hold, so a kill at half falls inside the request.
LARGE = random.Random(1).randbytes(32 << 20)
HALF = len(LARGE) // 2

cluster = Cluster()


def setUpModule():
    def give_up(*_):
        raise KeyboardInterrupt("out of time, or told to stop")

    signal.signal(signal.SIGALRM, give_up)
    signal.signal(signal.SIGTERM, give_up)
    signal.alarm(5 * PATIENCE)
    cluster.start()


def digest(data):
    return len(data), hashlib.sha256(data).hexdigest()


def tree(top):
    return {str(path.relative_to(top)): digest(path.read_bytes()) for path in top.rglob("*") if path.is_file()}


def java(*arguments):
    return ["java", *QUICK, "-cp", f"{cluster.dir}:{BIN}/interop/java/classes:{BIN}/interop/java/jars/*", *arguments]


def write_stores(name, **stores):
    properties = [
        f"<property><name>ssl.client.{store}.{key}</name><value>{value}</value></property>"
        for store, location in stores.items()
        for key, value in {"location": location, "password": PASSWORD, "type": "pkcs12"}.items()
    ]
    (cluster.dir / name).write_text(f"<configuration>{''.join(properties)}</configuration>")


class Hadoop(unittest.TestCase):
    """FsShell, with tokens."""

    @classmethod
    def setUpClass(cls):
        trusted, bundle, identity = (cluster.dir / name for name in ("trusted.p12", "submitter", "identity.p12"))
        keytool = ["keytool", "-importcert", "-noprompt", "-file", cluster.ca, "-keystore", trusted, "-storepass", PASSWORD]
        subprocess.run(keytool + ["-J" + flag for flag in QUICK], check=True, capture_output=True)
        cluster.steadfs("cert", "issue", SUBMITTER, "--role", "user", "--out", bundle)
        pack = ["openssl", "pkcs12", "-export", "-in", bundle / "identity.pem", "-out", identity, "-passout", f"pass:{PASSWORD}"]
        subprocess.run(pack, check=True)
        write_stores("ssl-client.xml", truststore=trusted)
        write_stores("ssl-certified.xml", truststore=trusted, keystore=identity)
        tokens = ",".join(cluster.token(USER, gateway) for gateway in (cluster.plain, cluster.tls))
        cls.shell = cluster.enter_context(
            subprocess.Popen(
                java("Shell"),
                env=os.environ | {"HADOOP_TOKEN": tokens, "LC_ALL": "C.UTF-8"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                encoding="utf-8",
            )
        )
        cluster.callback(cls.shell.kill)

    def setUp(self):
        name = self.id().rpartition(".")[2]
        self.url, self.mounted, self.local = f"{cluster.plain}/{name}", cluster.mount / name, cluster.dir / name
        self.local.mkdir()
        self.output, self.pipe = self.local / "output", self.local / "pipe"
        os.mkfifo(self.pipe)
        self.fs("-mkdir", self.url)

    def begin(self, *arguments, stdin=os.devnull, stdout=None):
        self.output.write_text("")
        print(stdin, stdout or self.output, *arguments, sep="\t", file=self.shell.stdin, flush=True)

    def end(self, want=0):
        code, output = int(self.shell.stdout.readline()), self.output.read_text(encoding="utf-8")
        self.assertEqual(code, want, output)
        return output

    def fs(self, *arguments, want=0):
        self.begin(*arguments)
        return self.end(want)

    def upload_across_a_kill(self, *arguments):
        self.begin(*arguments, stdin=self.pipe)
        with contextlib.suppress(BrokenPipeError), self.pipe.open("wb") as pipe:  # end says why
            pipe.write(LARGE[:HALF])
            cluster.kill_active()
            pipe.write(LARGE[HALF:])
        self.end()

    def test_streams_cross_a_killed_active(self):
        self.upload_across_a_kill("-put", "-", f"{self.url}/big")
        self.assertEqual(tree(self.mounted), {"big": digest(LARGE)})
        self.upload_across_a_kill("-appendToFile", "-", f"{self.url}/big")
        self.assertEqual(tree(self.mounted), {"big": digest(LARGE * 2)})

        self.begin("-cat", f"{self.url}/big", stdout=self.pipe)
        with self.pipe.open("rb") as pipe:
            first = pipe.read(HALF)
            cluster.kill_active()
            self.assertEqual(digest(first + pipe.read()), digest(LARGE * 2))
        self.end()

    def test_trees_round_trip_across_a_killed_active(self):
        source = self.local / "source"
        (source / "sub").mkdir(parents=True)
        for i, name in enumerate(NAMES):
            (source / "sub" / name).write_bytes(LARGE[: i * 30_001])
        cluster.kill_active()
        self.fs("-put", source, self.url)
        self.assertEqual(tree(self.mounted / "source"), tree(source))
        listing = [line.split(maxsplit=7) for line in self.fs("-ls", f"{self.url}/source/sub").splitlines()[1:]]
        self.assertEqual(
            [(row[2], int(row[4]), row[7]) for row in listing],
            [(USER, NAMES.index(name) * 30_001, f"{self.url}/source/sub/{name}") for name in sorted(NAMES)],
        )

        cluster.kill_active()
        self.fs("-mv", f"{self.url}/source", f"{self.url}/100% moved+")
        self.fs("-get", f"{self.url}/100% moved+", self.local / "back")
        self.assertEqual(tree(self.local / "back"), tree(source))
        self.assertEqual(os.listdir(self.mounted), ["100% moved+"])

        cluster.kill_active()
        self.fs("-rm", "-r", f"{self.url}/100% moved+")
        self.assertEqual(os.listdir(self.mounted), [])

    def test_attributes_and_edits_over_tls(self):
        url, file = self.url.replace(cluster.plain, cluster.tls), self.mounted / "a"
        for name in "abc":
            (self.local / name).write_text(name * 4)
            self.fs("-put", self.local / name, url)
        self.fs("-concat", f"{url}/a", f"{url}/b", f"{url}/c")
        self.fs("-truncate", "10", f"{url}/a")
        self.fs("-chmod", "640", f"{url}/a")
        self.fs("-setfattr", "-n", "user.kind", "-v", "a b+c", f"{url}/a")
        self.fs("-touch", "-m", "-t", "20200102:030405", f"{url}/a")
        self.assertEqual(tree(self.mounted), {"a": digest(b"aaaabbbbcc")})
        self.assertEqual((file.stat().st_mode & 0o7777, file.stat().st_uid), (0o640, pwd.getpwnam(USER).pw_uid))
        self.assertEqual(os.getxattr(file, "user.kind"), b"a b+c")
        self.assertIn('user.kind="a b+c"', self.fs("-getfattr", "-d", f"{url}/a"))
        self.assertEqual(int(self.fs("-stat", "%Y", f"{url}/a")), file.stat().st_mtime_ns // 10**6)
        self.assertEqual(self.fs("-count", url).split()[:3], ["1", "1", "10"])

    def test_acls_are_those_of_the_mount(self):
        def entries(listing):
            return [line.split("#")[0].strip() for line in listing.splitlines() if line and not line.startswith("#")]

        def agree(name, *wanted):
            mounted = subprocess.run(["getfacl", "-p", self.mounted / name], check=True, capture_output=True, text=True).stdout
            self.assertEqual(entries(self.fs("-getfacl", f"{self.url}/{name}")), list(wanted))
            self.assertEqual(entries(mounted), list(wanted))

        base = ["user::rwx", "group::r-x", "other::r-x"]
        named = ["user::rwx", "user:daemon:rw-", "group::r-x", "mask::rwx", "other::r-x"]
        self.fs("-setfacl", "-m", "user:daemon:rw-,default:user:daemon:rw-", self.url)
        agree("", *named, *["default:" + entry for entry in named])
        self.assertTrue(self.fs("-ls", "-d", self.url).startswith("drwxrwxr-x+"))
        self.fs("-touchz", f"{self.url}/file")
        agree("file", "user::rw-", "user:daemon:rw-", "group::r-x", "mask::rw-", "other::r--")
        self.assertIn("only directories", self.fs("-setfacl", "-m", "default:user::rwx", f"{self.url}/file", want=1))
        self.fs("-setfacl", "--set", "user::r--,group::---,group:daemon:r--,other::---", f"{self.url}/file")
        agree("file", "user::r--", "group::---", "group:daemon:r--", "mask::r--", "other::---")
        self.fs("-setfacl", "-k", self.url)
        self.fs("-setfacl", "-x", "user:daemon", self.url)
        agree("", "user::rwx", "group::r-x", "mask::r-x", "other::r-x")
        self.fs("-setfacl", "-b", self.url)
        agree("", *base)
        self.assertRegex(cluster.steadfs("audit", self.mounted / "file"), rf"{USER} +\S+ +setfacl")

    def test_snapshots_and_quotas_are_those_of_volumes(self):
        (self.mounted / "old").write_text("12345")
        admin = subprocess.run(
            java("Admin", self.url),
            env=os.environ | {"HADOOP_TOKEN": cluster.token("root", cluster.plain)},
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        name = self.mounted.name
        self.assertEqual(
            admin.stdout.splitlines(),
            ["snapshottable true", "[R\t./old -> ./new]", f"/{name}/.snapshot/one", f"/{name} 1", "2 of 10, 5 of 8"],
            admin.stderr,
        )
        self.fs("-renameSnapshot", self.url, "one", "two")
        self.assertEqual(self.fs("-cat", f"{self.url}/.snapshot/two/old"), "12345")
        self.assertIn(f"/{name}/.snapshot/s2", self.fs("-createSnapshot", self.url))
        self.fs("-deleteSnapshot", self.url, "two")
        self.assertEqual(len(os.listdir(self.mounted / ".snapshot")), 1)
        self.assertEqual(self.fs("-count", "-q", self.url).split()[:4], ["10", "8", "8", "3"])
        self.assertIn("quota is exceeded", self.fs("-cp", f"{self.url}/new", f"{self.url}/copy", want=1))

    def test_a_job_gets_renews_and_cancels_a_token(self):
        self.mounted.chmod(0o777)
        url = self.url.replace(cluster.plain, cluster.tls)
        job = subprocess.run(java("Job", f"{url}/by-task"), capture_output=True, text=True, timeout=PATIENCE)
        self.assertEqual(
            [line.strip() for line in job.stdout.splitlines()],
            ["got SWEBHDFS delegation", "renewed for 168 hours", "refused: the token has been cancelled"],
            job.stderr,
        )
        self.assertEqual((self.mounted / "by-task").owner(), SUBMITTER)

    def test_errors_are_understood(self):
        secret = cluster.mount / "secret"
        secret.touch(0o600)
        (cluster.mount / "link").symlink_to("secret")
        self.assertIn("Permission denied", self.fs("-cat", f"{cluster.plain}/link", want=1))
        self.assertIn("No such file or directory", self.fs("-ls", f"{self.url}/missing", want=1))
        self.fs("-touchz", f"{self.url}/file")
        self.assertIn("File exists", self.fs("-put", "-", f"{self.url}/file", want=1))
        self.assertIn("GETFILECHECKSUM is not supported", self.fs("-checksum", f"{self.url}/file", want=-1))


class Fsspec(unittest.TestCase):
    def connect(self, gateway, **options):
        url = urlsplit(gateway)
        fs = fsspec.filesystem("webhdfs", host=url.hostname, port=url.port, use_https=url.scheme == "swebhdfs", **options)
        fs.session.trust_env = False  # or $REQUESTS_CA_BUNDLE would replace the cluster's authority
        self.addCleanup(fs.session.close)
        return fs

    def test_parquet_crosses_a_killed_active(self):
        fs = self.connect(cluster.plain, token=cluster.token(USER, cluster.plain))
        rows, groups = 8192, 8
        size = len(LARGE) // rows
        table = pa.table({"id": range(rows), "payload": [LARGE[i * size : (i + 1) * size] for i in range(rows)]})
        with fs.open("/table.parquet", "wb") as file, pq.ParquetWriter(file, table.schema) as writer:
            for i, batch in enumerate(table.to_batches(rows // groups)):
                if i == groups // 2:
                    self.assertGreater(fs.size("/table.parquet"), 0)
                    cluster.kill_active()
                writer.write_batch(batch)
        self.assertTrue(pq.read_table(cluster.mount / "table.parquet").equals(table))

        with fs.open("/table.parquet") as file:
            reader = pq.ParquetFile(file)
            first = reader.read_row_groups(range(groups // 2))
            cluster.kill_active()
            self.assertTrue(pa.concat_tables([first, reader.read_row_groups(range(groups // 2, groups))]).equals(table))

    def test_names_round_trip_under_a_certificate(self):
        bundle = cluster.dir / "user"
        cluster.steadfs("cert", "issue", USER, "--role", "user", "--out", bundle)
        fs = self.connect(cluster.tls, session_cert=str(bundle / "identity.pem"), session_verify=str(cluster.ca))
        fs.mkdir("/names")
        for name in NAMES:
            fs.pipe_file("/names/new", name.encode())
            fs.mv("/names/new", f"/names/{name}")
            self.assertEqual(fs.cat_file(f"/names/{name}"), name.encode())
        self.assertEqual(fs.ls("/names"), sorted(f"/names/{name}" for name in NAMES))
        self.assertEqual(tree(cluster.mount / "names"), {name: digest(name.encode()) for name in NAMES})
        self.assertEqual((cluster.mount / "names").owner(), USER)
        self.assertRaises(FileNotFoundError, fs.info, "/names/new")

    def test_a_name_alone_is_not_believed(self):
        self.assertRaises(PermissionError, self.connect(cluster.plain, user="root").ls, "/")


class GoLibrary(unittest.TestCase):
    def test_the_manuals_program_runs_in_another_module(self):
        module = cluster.dir / "module"
        module.mkdir()
        manual = (ROOT / "docs" / "library.md").read_text(encoding="utf-8")
        (module / "main.go").write_text(re.search("```go\n(.*?)```", manual, re.DOTALL)[1])
        env = os.environ | {"STEADFS_CONFIG": str(cluster.config), "CGO_ENABLED": "0"}

        def go(*arguments):
            done = subprocess.run(["go", *arguments], cwd=module, env=env, capture_output=True, text=True)
            self.assertEqual(done.returncode, 0, done.stderr)
            return done.stdout

        go("mod", "init", "example.com/user")
        go("mod", "edit", "-require", f"{MODULE}@v0.0.0", "-replace", f"{MODULE}={ROOT}")
        self.assertEqual(go("run", "-mod=mod", "."), "hello.txt 6\n")
        self.assertEqual((cluster.mount / "notes" / "hello.txt").read_text(), "hello\n")


if __name__ == "__main__":
    with cluster:
        unittest.main(verbosity=2)
