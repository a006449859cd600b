package harness

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"penstock/e2e/client"
	"penstock/e2e/internal/child"
)

// Outcome is what a command wrote, and its exit status.
type Outcome struct {
	Stdout, Stderr string
	Code           int
}

// Command returns a penstock command that is free of the caller's PENSTOCK_ variables.
func (s *Scenario) Command(args ...string) *exec.Cmd {
	s.t.Helper()
	binary, err := s.suite.binary()
	Must(s.t, err)
	cmd := exec.Command(binary, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "PENSTOCK_") })
	return cmd
}

// BinaryOf builds an earlier commit, unless the cache has it, and returns its path.
func (s *Scenario) BinaryOf(commit string) string {
	s.t.Helper()
	dir, err := s.suite.installer.Dir("penstock", commit)
	Must(s.t, err)
	return filepath.Join(dir, "penstock")
}

// JavaCommand returns the command for one of Kafka's tools, or for a class in e2e/programs/java.
func (s *Scenario) JavaCommand(class string, args ...string) *exec.Cmd {
	s.t.Helper()
	cmd, err := s.suite.installer.JavaClient(append([]string{class}, args...)...)
	Must(s.t, err)
	return cmd
}

// MirrorMakerCommand returns the command for a dedicated MirrorMaker 2 with the given properties.
func (s *Scenario) MirrorMakerCommand(properties string) *exec.Cmd {
	s.t.Helper()
	file := filepath.Join(s.t.TempDir(), "mm2.properties")
	Must(s.t, os.WriteFile(file, []byte(properties), 0o600))
	cmd, err := s.suite.installer.MirrorMaker(file)
	Must(s.t, err)
	return cmd
}

// PythonCommand returns the command for a script that may use the Python clients.
func (s *Scenario) PythonCommand(script string, args ...string) *exec.Cmd {
	s.t.Helper()
	venv, err := s.suite.installer.Dir("python")
	Must(s.t, err)
	return exec.Command(filepath.Join(venv, "bin", "python"), append([]string{"-B", script}, args...)...)
}

// NodeCommand returns the command for a script in e2e/programs/kafkajs.
func (s *Scenario) NodeCommand(script string, args ...string) *exec.Cmd {
	s.t.Helper()
	dir, err := s.suite.installer.Dir("kafkajs")
	Must(s.t, err)
	cmd := exec.Command("node", append([]string{s.suite.installer.Source("kafkajs/" + script)}, args...)...)
	cmd.Env = append(os.Environ(), "NODE_PATH="+filepath.Join(dir, "node_modules"))
	return cmd
}

// Penstock runs the binary to its end.
func (s *Scenario) Penstock(args ...string) Outcome {
	s.t.Helper()
	return s.Spawn(s.Command(args...)).Wait()
}

// Penstock runs the binary to its end, with PENSTOCK_SERVER pointing at this proxy.
func (p *Proxy) Penstock(args ...string) Outcome {
	p.s.t.Helper()
	cmd := p.s.Command(args...)
	cmd.Env = slices.Concat(cmd.Env, p.Env, []string{"PENSTOCK_SERVER=http://" + p.AdminAddr, "PENSTOCK_TOKEN=" + p.Token})
	return p.s.Spawn(cmd).Wait()
}

// Program is a command that runs in the background.
type Program struct {
	*child.Process
	Stdout, Stderr child.Output

	s *Scenario
}

// Spawn starts a command, which is killed when the test ends.
func (s *Scenario) Spawn(cmd *exec.Cmd) *Program {
	s.t.Helper()
	p := &Program{s: s}
	cmd.Stdout, cmd.Stderr = &p.Stdout, &p.Stderr
	var err error
	p.Process, err = child.Start(cmd)
	Must(s.t, err)
	s.t.Cleanup(func() {
		p.Kill()
		if log := p.Stderr.Tail(20); s.t.Failed() && log != "" {
			s.t.Logf("--- standard error of %s\n%s", cmd.Args[0], log)
		}
	})
	return p
}

// Wait waits for the command to end.
func (p *Program) Wait() Outcome {
	p.s.t.Helper()
	code, err := p.ExitCode(client.Patience)
	Must(p.s.t, err)
	return Outcome{Stdout: p.Stdout.String(), Stderr: p.Stderr.String(), Code: code}
}
