package harness

import (
	"hash/crc32"
	"slices"
	"testing"

	"penstock/e2e/client"
)

// Sample is Clients for a variant of what another test shows with every client. With the build tag long it gives them
// all. Otherwise it gives the first and two more, which follow from the test's name, so that tests share them out.
func (s *Suite) Sample(t *testing.T, needs client.Feature) []client.Client {
	clients := s.Clients(needs)
	if Long || len(clients) <= 3 {
		return clients
	}
	others := slices.Concat(clients[1:], clients[1:])
	others = others[crc32.ChecksumIEEE([]byte(t.Name()))%uint32(len(clients)-1):]
	return []client.Client{clients[0], others[0], others[len(clients)/2]}
}

// SomeClients is EachClient for a Sample.
func (s *Suite) SomeClients(t *testing.T, needs client.Feature, test func(*testing.T, *Scenario, client.Client)) {
	s.each(t, s.Sample(t, needs), test)
}
