//go:build kafka && long

package e2e

import (
	"cmp"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"penstock/e2e/harness"
	"penstock/e2e/internal/kraft"
)

// franzGoSample is what runs unless FRANZ_GO_TESTS selects others, as `make test-franz-go` does.
const franzGoSample = "^Test(Ping|GroupSimple|Client_Produce|ConsumeTopicRetrieval|AddRemovePartitions|Issue)"

// franzGoFlake fails one run in a few with no proxy at all: it may count __consumer_offsets as one of its own
// topics, and stop reading early. No other test gets a second try.
const franzGoFlake = "Test848RegexBrokerResolves"

type franzGoTests struct {
	s              *harness.Scenario
	binary, source string
}

func buildFranzGoTests(t *testing.T, s *harness.Scenario) franzGoTests {
	const kgo = "github.com/twmb/franz-go/pkg/kgo"
	binary := filepath.Join(t.TempDir(), "kgo.test")
	if out, err := exec.Command("go", "test", "-c", "-vet=off", "-o", binary, kgo).CombinedOutput(); err != nil {
		t.Fatalf("build franz-go's tests: %v\n%s", err, out)
	}
	source, err := exec.Command("go", "list", "-f", "{{.Dir}}", kgo).Output()
	harness.Must(t, err)
	return franzGoTests{s, binary, strings.TrimSpace(string(source))}
}

// run returns PASS, FAIL or SKIP for each test and subtest.
func (f franzGoTests) run(t *testing.T, seeds, pattern string) (verdicts map[string]string, log string) {
	cmd := exec.Command(f.binary, "-test.v", "-test.parallel=4", "-test.run="+pattern)
	cmd.Dir = f.source
	cmd.Env = append(os.Environ(), "KGO_SEEDS="+seeds, "KGO_TEST_RF=1", "KGO_TEST_RECORDS=20000", "KGO_LOG_LEVEL=none")
	tests := f.s.Spawn(cmd)
	_, err := tests.ExitCode(20 * time.Minute)
	harness.Must(t, err)
	verdicts, log = map[string]string{}, tests.Stdout.String()
	for _, line := range regexp.MustCompile(`(?m)^ *--- (PASS|FAIL|SKIP): (\S+)`).FindAllStringSubmatch(log, -1) {
		verdicts[line[2]] = line[1]
	}
	if !regexp.MustCompile(`(?m)^(PASS|FAIL)$`).MatchString(log) || len(verdicts) == 0 {
		t.Fatalf("the tests on %s did not run to their end:\n%s", seeds, tests.Stdout.Tail(40))
	}
	return verdicts, log
}

func TestFranzGosOwnTestsEndTheSameThroughTheProxy(t *testing.T) {
	// One node, because the tests use a new topic before a second broker would have heard of it.
	s, _ := suite.BeginAlone(t, kraft.Config{})
	tests := buildFranzGoTests(t, s)
	run := func(route, seeds string) (map[string]string, string) {
		verdicts, log := tests.run(t, seeds, cmp.Or(os.Getenv("FRANZ_GO_TESTS"), franzGoSample))
		for try := 0; verdicts[franzGoFlake] == "FAIL" && try < 10; try++ {
			t.Logf("%s: %s failed, and runs again", route, franzGoFlake)
			again, _ := tests.run(t, seeds, franzGoFlake)
			maps.Copy(verdicts, again)
		}
		counts := map[string]int{}
		for _, verdict := range verdicts {
			counts[verdict]++
		}
		t.Logf("%s: %v", route, counts)
		return verdicts, log
	}

	p := s.StartProxy("")
	direct, directLog := run("direct", s.Direct.Bootstrap)
	proxied, proxiedLog := run("proxied", p.Addr)
	if p.Metric("penstock_requests_total", `api="Produce"`) == 0 {
		t.Error("no write went through the proxy")
	}
	all := maps.Clone(direct)
	maps.Copy(all, proxied)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		switch {
		case direct[name] != proxied[name]:
			t.Errorf("%s: %s direct, and %s proxied\n%s", name, direct[name], proxied[name], saidBy(name, directLog+proxiedLog))
		case direct[name] != "PASS":
			t.Logf("%s: %s on both routes", name, direct[name])
		}
	}
}

// saidBy returns what one test logged, from the output of go test -v.
func saidBy(name, log string) (said string) {
	for _, part := range regexp.MustCompile(`(?m)^=== \w+ +`+regexp.QuoteMeta(name)+`\n((?: .*\n){1,10})`).FindAllStringSubmatch(log, -1) {
		said += part[1]
	}
	return said
}
