//go:build (deploy || release) && linux

package e2e

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"
	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

// imageArchive is where make dist VERSION=v9.8.7+1 writes the image.
const imageArchive = "dist/penstock_v9.8.7+1_oci.tar"

// shell runs a script that may take longer than a scenario's patience, as a build does.
func shell(t *testing.T, dir, script string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "bash", append([]string{"-euo", "pipefail", "-c", script, "bash"}, args...)...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

// freshClone copies what git tracks, as it is now, and so nothing that is ignored.
func freshClone(t *testing.T) string {
	dir := t.TempDir()
	shell(t, "..", `git ls-files -z | xargs -0 cp --parents -t "$1"`, dir)
	return dir
}

// A container is a root folder, and who runs what in it.
type container struct {
	root string
	user int
	args []string
}

// unpackImage has skopeo pick an architecture and check the digests, and umoci make of it what a runtime is given.
func unpackImage(t *testing.T, clone, arch string) container {
	dir := t.TempDir()
	shell(t, dir, `skopeo --override-arch "$2" copy --quiet "oci-archive:$1" oci:layout:image && umoci unpack --rootless --image layout:image bundle`,
		filepath.Join(clone, imageArchive), arch)
	process := gjson.Get(shell(t, dir, `cat bundle/config.json`), "process")
	c := container{root: filepath.Join(dir, "bundle/rootfs"), user: int(process.Get("user.uid").Int())}
	for _, arg := range process.Get("args").Array() {
		c.args = append(c.args, arg.Str)
	}
	if c.user == 0 || process.Get("user.gid").Int() == 0 {
		t.Fatalf("the image runs as %s", process.Get("user"))
	}
	return c
}

// command runs the entry point in the root, with no environment.
func (c container) command(args ...string) *exec.Cmd {
	cmd := exec.Command(c.args[0], args...)
	cmd.Dir, cmd.Env = "/", []string{}
	cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: c.root, Credential: &syscall.Credential{Uid: uint32(c.user), Gid: uint32(c.user)}}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Chroot: c.root, Cloneflags: syscall.CLONE_NEWUSER,
			UidMappings: []syscall.SysProcIDMap{{ContainerID: c.user, HostID: os.Geteuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: c.user, HostID: os.Getegid(), Size: 1}},
		}
	}
	return cmd
}

func expectMainJob(t *testing.T, s *harness.Scenario, c container, version string) {
	orders, p := s.Topic("orders", 1), s.NewProxy()
	p.Configure(`
leases: [{topic: orders-$ID}]
subscriptions: [{group: packers-$ID, type: shared, source: orders-$ID, start: earliest, lanes: 2}]
sow: [{name: latest-$ID, source: orders-$ID, key: [/id]}]`)
	shell(t, c.root, `install -D -m 644 "$1" etc/penstock/penstock.yaml`, p.ConfigFile)
	command := func(args ...string) harness.Outcome {
		return s.Spawn(c.command(args...)).Wait()
	}
	start := func(args ...string) *harness.Program {
		program := s.Spawn(c.command(args...))
		s.Until("it to be ready", func() bool {
			status, _, _ := p.Try(http.MethodGet, "/readyz", "")
			return status == http.StatusOK || !program.Running()
		})
		return program
	}
	expectOutcome(t, command("version"), 0, version, "")

	server, franz := start(c.args[1:]...), suite.Client(t, client.FranzGo)
	order := func(value string) client.Record { return client.Record{Topic: orders, Value: value} }
	franz.Producer(t, client.ProducerConfig{Conn: p.Conn()}).MustSend(order(`{"id":1,"v":1}`), order(`{"id":1,"v":2}`))
	if err := franz.Producer(t, client.ProducerConfig{Conn: p.Conn()}).Send(order(`{"id":1,"v":3}`)).Err; err == nil || err.Code != kerr.PolicyViolation.Code {
		t.Errorf("a second producer got %v", err)
	}
	packer := franz.Consumer(t, client.ConsumerConfig{Conn: p.Conn(), Group: s.Name("packers"), Topics: []string{orders + "." + s.Name("packers")}})
	s.Until("both orders to be delivered", func() bool { return len(packer.Records()) == 2 })
	packer.Close()
	s.Until("the table's row", func() bool {
		return command("sow", "query", s.Name("latest"), "--server", "http://"+p.AdminAddr, "-o", "values").Stdout == `{"id":1,"v":2}`+"\n"
	})
	server.Signal(syscall.SIGTERM)
	expectOutcome(t, server.Wait(), 0, "", "")

	dev := start("dev", "--listen", p.Addr, "--admin", p.AdminAddr)
	s.Until("the sample's second producer to be refused", func() bool { return strings.Contains(dev.Stdout.String(), "POLICY_VIOLATION") || !dev.Running() })
	dev.Signal(syscall.SIGTERM)
	expectOutcome(t, dev.Wait(), 0, "POLICY_VIOLATION", "")
}
