package fence_test

import (
	"bufio"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/steadfs/steadfs/ha/internal/fence"
	"github.com/steadfs/steadfs/ha/internal/hatest"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/ops/local"
)

const (
	sshd           = "/usr/sbin/sshd"
	listenVariable = "STEADFS_TEST_LISTEN"
)

// listenUntilKilled is the test binary standing in for a daemon.
func listenUntilKilled(address string) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("listening")
	_, _ = io.Copy(io.Discard, os.Stdin) // ends with the test's process
	log.Fatal(listener.Close())
}

func startChild(t *testing.T, cmd *exec.Cmd) {
	must(t, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
}

func startDaemon(t *testing.T, role, address string) *os.Process {
	self, err := os.Executable()
	must(t, err)
	cmd := exec.Command(self, role)
	cmd.Env = append(os.Environ(), listenVariable+"="+address)
	_, err = cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, err)
	startChild(t, cmd)
	_, err = bufio.NewReader(out).ReadString('\n')
	must(t, err)
	return cmd.Process
}

func listening(address string) bool {
	conn, err := net.Dial("tcp", address)
	return err == nil && conn.Close() == nil
}

func writeFile(t *testing.T, path string, content []byte) string {
	must(t, os.WriteFile(path, content, 0o600))
	return path
}

func writeKey(t *testing.T, path string, key any) ssh.PublicKey {
	block, err := ssh.MarshalPrivateKey(key, "")
	must(t, err)
	writeFile(t, path, pem.EncodeToMemory(block))
	signer, err := ssh.NewSignerFromKey(key)
	must(t, err)
	return signer.PublicKey()
}

func newKey(t *testing.T, path string) ssh.PublicKey {
	_, key, err := ed25519.GenerateKey(nil)
	must(t, err)
	return writeKey(t, path, key)
}

// startSSHD lets dir/user log in, and returns one of the two host keys.
func startSSHD(t *testing.T, dir, address string) ssh.PublicKey {
	if _, err := os.Stat(sshd); err != nil && os.Getenv("CI") != "true" {
		t.Skip("sshd is not installed: run 'sudo apt-get install openssh-server'")
	}
	if os.Geteuid() == 0 {
		must(t, os.MkdirAll("/run/sshd", 0o755)) // root's sshd needs it, and only the service makes it
	}
	preferred, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	writeKey(t, dir+"/host-ecdsa", preferred)
	hostKey := newKey(t, dir+"/host")
	writeFile(t, dir+"/authorized", ssh.MarshalAuthorizedKey(newKey(t, dir+"/user")))
	cmd := exec.Command(sshd, "-D", "-E", dir+"/log", "-f", writeFile(t, dir+"/sshd_config", fmt.Appendf(nil, `ListenAddress %s
HostKey %[2]s/host-ecdsa
HostKey %[2]s/host
AuthorizedKeysFile %[2]s/authorized
AuthenticationMethods publickey
PidFile none
StrictModes no
`, address, dir)))
	startChild(t, cmd)
	t.Cleanup(func() {
		if text, _ := os.ReadFile(dir + "/log"); t.Failed() {
			t.Logf("sshd: %s", text)
		}
	})
	hatest.Eventually(t, "sshd listens", func() bool { return listening(address) })
	return hostKey
}

func TestSSHFence(t *testing.T) {
	var ports local.Ports
	defer ports.Close()
	next := func() (address, port string) {
		address, err := ports.Next()
		must(t, err)
		_, port, _ = net.SplitHostPort(address)
		return address, port
	}
	dir := t.TempDir()
	sshAddress, sshPort := next()
	known := func(name string, key ssh.PublicKey) string {
		return writeFile(t, filepath.Join(dir, name), []byte(knownhosts.Line([]string{sshAddress}, key)+"\n"))
	}
	key, hosts := dir+"/user", known("known", startSSHD(t, dir, sshAddress))
	depose := func(t *testing.T, address, key, hosts string) error {
		env, target := setUp(t, "sshfence(:"+sshPort+")")
		env.Network, target.Address = rpc.TCP{}, address
		env.Config.HA.SSHKey, env.Config.HA.SSHKnownHosts, env.Config.HA.FenceTimeout.Duration = key, hosts, time.Minute
		return fence.Depose(t.Context(), env, target, 1)
	}
	wantListening := func(t *testing.T, want bool, addresses ...string) {
		t.Helper()
		for _, address := range addresses {
			if listening(address) != want {
				t.Fatalf("%s listens: %t", address, !want)
			}
		}
	}

	t.Run("kills only the NameNode that it names", func(t *testing.T) {
		target, port := next()
		neighbour, _ := next()
		samePort := "127.0.0.2:" + port
		must(t, startDaemon(t, "namenode", target).Signal(syscall.SIGSTOP))
		startDaemon(t, "namenode", neighbour)
		startDaemon(t, "namenode", samePort)
		must(t, depose(t, target, key, hosts))
		wantListening(t, false, target)
		must(t, depose(t, target, key, hosts))
		wantListening(t, true, neighbour, samePort)
	})
	t.Run("spares another program on that address", func(t *testing.T) {
		target, _ := next()
		startDaemon(t, "datanode", target)
		wantError(t, depose(t, target, key, hosts), "is not a NameNode")
		wantListening(t, true, target)
	})
	t.Run("needs the right keys", func(t *testing.T) {
		target, _ := next()
		startDaemon(t, "namenode", target)
		wantError(t, depose(t, target, key, known("outdated", newKey(t, dir+"/other"))), "key mismatch", "ssh-known-hosts")
		wantError(t, depose(t, target, key, writeFile(t, dir+"/empty", nil)), "key is unknown")
		wantError(t, depose(t, target, dir+"/other", hosts), "unable to authenticate", "ssh-key")
		wantError(t, depose(t, target, hosts, hosts), "a private key")
		wantListening(t, true, target)
	})
	t.Run("gives up on a silent host", func(t *testing.T) {
		address, port := next()
		startDaemon(t, "silent", address)
		env, target := setUp(t, "sshfence(:"+port+")")
		env.Network, target.Address = rpc.TCP{}, address
		env.Config.HA.SSHKey, env.Config.HA.SSHKnownHosts, env.Config.HA.FenceTimeout.Duration = key, hosts, 100*time.Millisecond
		wantError(t, fence.Depose(t.Context(), env, target, 1), "fence-timeout")
	})
}
