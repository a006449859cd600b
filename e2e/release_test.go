//go:build release && linux

package e2e

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"penstock/e2e/harness"
)

func TestReleaseArchiveWorksAloneInAnEmptyRoot(t *testing.T) {
	clone, root := freshClone(t), t.TempDir()
	shell(t, clone, `make dist VERSION=v9.8.7 PLATFORMS="linux/$1"`, runtime.GOARCH)
	shell(t, clone, `cd dist && sha256sum --check SHA256SUMS && tar -xzf "$1.tar.gz" -C "$2" && cd "$2" &&
		grep -q franz-go "$1/THIRD_PARTY_LICENSES" && test -s "$1/LICENSE" -a -s "$1/docs/leases.md" && mv "$1/penstock" . && rm -r "$1"`,
		"penstock_v9.8.7_linux_"+runtime.GOARCH, root)
	harness.Must(t, os.RemoveAll(clone))
	expectMainJob(t, suite.Alone(t), bare(t, root), "penstock v9.8.7 go")
}

func TestReleaseByGoInstallWorksWithOnlyTheCLibrary(t *testing.T) {
	clone, root := freshClone(t), t.TempDir()
	shell(t, clone, `GOBIN="$1" go install ./cmd/penstock`, root)
	// Where it finds a C compiler, Go links the system's resolver.
	shell(t, root, `{ ldd penstock | grep -o '/[^ ]*' || true; } | xargs -r cp --parents -L -t .`)
	harness.Must(t, os.RemoveAll(clone))
	expectMainJob(t, suite.Alone(t), bare(t, root), "penstock devel go")
}

func TestReleaseImageIsTheSameFromEveryCloneAndRunsOnThisMachine(t *testing.T) {
	first, second := freshClone(t), freshClone(t)
	for _, clone := range []string{first, second} {
		shell(t, clone, `make dist VERSION=v9.8.7+1 PLATFORMS="linux/amd64 linux/arm64"`)
	}
	shell(t, first, `cmp "$1" "$2/$1"`, imageArchive, second)
	for arch, want := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		binary, err := elf.Open(filepath.Join(unpackImage(t, first, arch).root, "penstock"))
		harness.Must(t, err)
		if binary.Machine != want || binary.Section(".interp") != nil {
			t.Errorf("the binary for %s is for %v, or is not static", arch, binary.Machine)
		}
		harness.Must(t, binary.Close())
	}
	expectMainJob(t, suite.Alone(t), unpackImage(t, first, runtime.GOARCH), "penstock v9.8.7+1 go")
}

// bare opens root to a user who owns nothing, and runs the binary there as the image would.
func bare(t *testing.T, root string) container {
	shell(t, root, `chmod -R a+rX .`)
	return container{root: root, user: 65532, args: []string{"/penstock", "serve", "--config", "/etc/penstock/penstock.yaml"}}
}

// It runs the README's own lines, with only the ports changed. A new line there needs its outcome here.
func TestReleaseQuickStartDoesWhatTheREADMESays(t *testing.T) {
	s, clone := suite.Alone(t), freshClone(t)
	shell(t, clone, "make build && go build -o /dev/null ./examples/workers/go")
	p := s.NewProxy()
	dev := s.Spawn(exec.Command(filepath.Join(clone, "bin/penstock"), "dev", "--listen", p.Addr, "--admin", p.AdminAddr))
	s.Until("the sample's clients", func() bool { return strings.Contains(dev.Stdout.String(), "GROUP_MAX_SIZE_REACHED") })

	readme, err := os.ReadFile(filepath.Join(clone, "README.md"))
	harness.Must(t, err)
	block := regexp.MustCompile("(?s)```sh\n(# A table.*?)```").FindSubmatch(readme)
	if block == nil {
		t.Fatal("the README has no quick start")
	}
	lines := regexp.MustCompile(`(?m)^[^#\n].*`).FindAllString(strings.ReplaceAll(string(block[1]), "127.0.0.1:19092", p.Addr), -1)
	steps := []struct {
		has  string
		want harness.Outcome
		// runsOn marks a command that the README says to stop with Ctrl-C.
		runsOn bool
	}{
		{has: "-P -t orders"},
		{has: "sow query", want: harness.Outcome{Stdout: `{"id":2,"item":"fig","status":"paid"}`}},
		{has: "-C -t orders.sow", want: harness.Outcome{Stdout: `2 {"id":2,"item":"fig","status":"paid"}`}},
		{has: "leases list", want: harness.Outcome{Stdout: "demo-producer"}},
		{has: "-P -t demo.ledger", want: harness.Outcome{Stderr: "Policy violation", Code: 1}},
		{has: "-G demo.billing", want: harness.Outcome{Stderr: "maximum size", Code: 1}},
		{has: "examples/workers", want: harness.Outcome{Stdout: "attempt 2: ack"}, runsOn: true},
		{has: "dead-letters list", want: harness.Outcome{Stdout: "the job can never succeed"}},
	}
	if len(lines) != len(steps) {
		t.Fatalf("the quick start has the lines %q", lines)
	}
	for i, step := range steps {
		if !strings.Contains(lines[i], step.has) {
			t.Fatalf("line %d of the quick start is %q, not the one with %q", i+1, lines[i], step.has)
		}
		cmd := exec.Command("bash", "-c", lines[i])
		cmd.Dir, cmd.Env = clone, append(os.Environ(), "PENSTOCK_SERVER=http://"+p.AdminAddr)
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		program := s.Spawn(cmd)
		interrupt := func() {
			if program.Running() {
				_ = syscall.Kill(-program.PID(), syscall.SIGINT) // the whole group, as a terminal does
			}
		}
		t.Cleanup(interrupt)
		if step.runsOn {
			s.Until(step.want.Stdout, func() bool { return strings.Contains(program.Stdout.String(), step.want.Stdout) || !program.Running() })
			interrupt()
		}
		got := program.Wait()
		if step.runsOn {
			step.want.Code = got.Code // go run fails on an interrupt, whatever its program does
		}
		expectOutcome(t, got, step.want.Code, step.want.Stdout, step.want.Stderr)
	}
}
