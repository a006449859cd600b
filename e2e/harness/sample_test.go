package harness

import (
	"fmt"
	"testing"

	"penstock/e2e/client"
)

func TestSamplesShareOutEveryClient(t *testing.T) {
	s, used := &Suite{clients: client.All(nil)}, map[string]bool{}
	want := map[bool]int{false: 3, true: len(s.clients)}[Long]
	for i := range 20 {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			names := map[string]bool{}
			for _, c := range s.Sample(t, client.Any) {
				names[c.Name], used[c.Name] = true, true
			}
			if len(names) != want {
				t.Errorf("the sample is %v, want %d clients", names, want)
			}
		})
	}
	if len(used) != len(s.clients) {
		t.Errorf("the samples use only %v", used)
	}
}
