package testkit

import "penstock/internal/control"

// ExpectShelved is the old name of ExpectStored.
func ExpectShelved[T any](s *Samples, state *control.State, c control.Collection[T], name string) {
	ExpectStored(s, state, c, name)
}
