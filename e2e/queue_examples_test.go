//go:build kafka && long

package e2e

import (
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"penstock/e2e/harness"
)

func TestTheExampleWorkersAckNackAndReject(t *testing.T) {
	t.Parallel()
	const folder = "../examples/workers/"
	for language, command := range map[string]func(*testing.T, *harness.Scenario, []string) *exec.Cmd{
		"go": func(t *testing.T, _ *harness.Scenario, args []string) *exec.Cmd {
			return exec.Command(buildExample(t, "workers/go"), args...)
		},
		"python": func(_ *testing.T, s *harness.Scenario, args []string) *exec.Cmd {
			return s.PythonCommand(folder+"python/worker.py", args...)
		},
		"java": func(_ *testing.T, s *harness.Scenario, args []string) *exec.Cmd {
			return s.JavaCommand(folder+"java/Worker.java", args...)
		},
	} {
		t.Run(language, func(t *testing.T) {
			q := newQueue(t, suite.Begin(t), "type: shared, lanes: 2, backoff: 10ms")
			q.put("good", "flaky", "bad")
			worker := q.Spawn(command(t, q.Scenario, []string{q.one.proxy.Addr, q.group, q.topic}))
			q.Until("four deliveries", func() bool { return strings.Count(worker.Stdout.String(), "\n") >= 4 })
			q.two.expectFigures(queueFigures{DeadLetters: 1})
			worker.Signal(syscall.SIGTERM)
			got := slices.Sorted(strings.Lines(worker.Wait().Stdout))
			if want := []string{
				"bad, attempt 1: reject:the job can never succeed\n", "flaky, attempt 1: nack:the mail server is busy\n", "flaky, attempt 2: ack\n", "good, attempt 1: ack\n",
			}; !slices.Equal(got, want) {
				t.Errorf("the worker printed %q, want %q", got, want)
			}
			if account := q.one.describe(); len(account.Members) > 0 || q.one.deadLetters()[0].Reason != "the job can never succeed" {
				t.Errorf("the worker left %+v and %+v", account.Members, q.one.deadLetters())
			}
		})
	}
}
