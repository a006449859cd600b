package harness

import "path/filepath"

// Installed returns the path of a file in a component, named as e2e/programs/install.sh takes it.
func (s *Scenario) Installed(file string, component ...string) string {
	s.t.Helper()
	dir, err := s.suite.installer.Dir(component...)
	Must(s.t, err)
	return filepath.Join(dir, file)
}
