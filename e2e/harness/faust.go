package harness

import (
	"os/exec"
	"path/filepath"
)

// FaustCommand returns the command for the Faust worker in e2e/programs/faust.
func (s *Scenario) FaustCommand(args ...string) *exec.Cmd {
	s.t.Helper()
	venv, err := s.suite.installer.Dir("faust")
	Must(s.t, err)
	cmd := exec.Command(filepath.Join(venv, "bin", "python"), append([]string{"-B", s.suite.installer.Source("faust/tally.py")}, args...)...)
	cmd.Dir = s.t.TempDir() // a worker makes a folder for its data there
	return cmd
}
