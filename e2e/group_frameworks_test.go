//go:build kafka

package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"penstock/e2e/harness"
)

// application is a Faust worker or a Kafka Streams instance, which prints what it reads.
type application struct {
	*harness.Program
	g *governedGroup
}

// newFaustGroup makes Faust's own topics, since a worker that makes them may use them too soon.
func newFaustGroup(t *testing.T, config string) *governedGroup {
	g := newGovernedGroup(t, suite.Begin(t), config)
	for suffix, partitions := range map[string]int32{"-totals-changelog": 2, "-__assignor-__leader": 1} {
		_, err := g.Admin.CreateTopic(g.Context(), partitions, -1, nil, g.name+suffix)
		harness.Must(t, err)
		g.AwaitTopic(g.name + suffix)
	}
	return g
}

// startFaust takes where to count, "table" or "memory", and the settings that differ from Faust's defaults, as JSON.
func (g *governedGroup) startFaust(through *harness.Proxy, store, settings string) application {
	return application{g.Spawn(g.FaustCommand(through.Conn().Bootstrap, g.name, g.topic, store, settings)), g}
}

func (g *governedGroup) startStreams(through *harness.Proxy, settings ...string) application {
	args := []string{g.topic, "bootstrap.servers=" + through.Conn().Bootstrap, "application.id=" + g.name, "state.dir=" + g.t.TempDir()}
	return application{g.Spawn(g.JavaCommand("TallyStream", append(args, settings...)...)), g}
}

// expect waits until the application has printed exactly this, and fails if it has ended.
func (a application) expect(want string) {
	a.g.t.Helper()
	var got []string
	a.g.Until("the application to print "+want, func() bool {
		got = strings.Fields(a.Stdout.String())
		return len(got) >= len(strings.Fields(want)) || !a.Running()
	})
	if strings.Join(got, " ") != want || !a.Running() {
		a.g.t.Fatalf("the application printed %q, want %q; running: %v", got, want, a.Running())
	}
}

// expectAfter waits until a Faust worker has read these values since it had printed
// so much. After restoring a table Faust reads on before it seeks, and so may repeat a record.
func (a application) expectAfter(printed int, want ...string) {
	a.g.t.Helper()
	var got []string
	a.g.Until(fmt.Sprint("the worker to read ", want), func() bool {
		for line := range strings.FieldsSeq(a.Stdout.String()[printed:]) {
			if value, _, _ := strings.Cut(line, ":"); !slices.Contains(got, value) {
				got = append(got, value)
			}
		}
		return len(got) >= len(want) || !a.Running()
	})
	if !slices.Equal(got, want) {
		a.g.t.Fatalf("the worker read %q, want %q", got, want)
	}
}

func (a application) printed() int { return len(a.Stdout.String()) }

func (a application) stop() {
	a.g.t.Helper()
	a.Signal(syscall.SIGTERM)
	a.Wait()
}

func (g *governedGroup) awaitOffset(offset int64) {
	g.t.Helper()
	g.Until(fmt.Sprint("the offset ", offset), func() bool {
		offsets, _ := g.Admin.FetchOffsets(g.Context(), g.name)
		got, _ := offsets.Lookup(g.topic, 0)
		return got.At == offset
	})
}

// awaitRoles waits until the group is stable, with members in these roles.
func (g *governedGroup) awaitRoles(want ...string) {
	g.t.Helper()
	g.Eventually(fmt.Sprint("the roles ", want), func() error {
		var account groupAccount
		err := g.two.GetJSON(g.user(g.two).path(""), &account)
		var roles []string
		for _, member := range account.Members {
			roles = append(roles, member.Role)
		}
		if err == nil && (account.State != "Stable" || !slices.Equal(roles, want)) {
			err = fmt.Errorf("the group is %s with %v", account.State, roles)
		}
		return err
	})
}

func (g *governedGroup) inFirstPartition(fields string) string {
	return fmt.Sprintf(`{"topic":%q,"partitions":[0],%s}`, g.topic, fields)
}

func TestFaustFailsOverInOrderWithItsTable(t *testing.T) {
	g := newFaustGroup(t, failoverGroups)
	g.put("a")
	first := g.startFaust(g.one, "table", "{}")
	first.expect("a:1")
	second := g.startFaust(g.two, "table", "{}")
	g.awaitRoles("active", "standby")
	third := g.startFaust(g.one, "table", "{}")
	g.awaitRoles("active", "standby", "standby")
	put(t, g.Scenario, g.direct, g.topic, 1, "b")
	first.expect("a:1 b:2")

	g.put("again")
	g.awaitOffset(2)
	g.user(g.two).refused(http.MethodPost, "/reset", g.inFirstPartition(`"strategy":"to-earliest"`), http.StatusConflict, "workers with tables")
	before := first.printed()
	g.user(g.two).post("/reset", g.inFirstPartition(`"strategy":"shift-by","value":-1`))
	g.Until("the first to read again", func() bool { return strings.Contains(first.Stdout.String()[before:], "again:") })
	g.awaitOffset(2)
	second.expect("")

	first.stop()
	g.put("c")
	g.Until("the second to take over", func() bool { return strings.Contains(second.Stdout.String(), "c:") })
	if strings.Contains(second.Stdout.String(), "c:1") {
		t.Errorf("the second did not restore the table, and printed %q", second.Stdout.String())
	}
	g.awaitRoles("active", "standby")
	third.expect("")
	third.stop()
	g.awaitRoles("active")
}

func TestFaustIsResetPausedSkippedAndResumed(t *testing.T) {
	g := newFaustGroup(t, "")
	one, two := g.user(g.one), g.user(g.two)
	g.put("a", "b", "c")
	worker := g.startFaust(g.one, "memory", "{}")
	worker.expect("a:1 b:2 c:3")
	g.awaitOffset(3)

	before := worker.printed()
	two.post("/reset", g.inFirstPartition(`"strategy":"to-earliest"`))
	worker.expectAfter(before, "a", "b", "c")
	g.awaitOffset(3)

	two.post("/pause", "")
	before = worker.printed()
	g.put("poison", "d")
	g.Until("the paused worker to be listed", func() bool { return len(two.describe().Members) == 1 })
	two.refused(http.MethodDelete, "", "", http.StatusConflict, "has members")
	one.post("/skip", fmt.Sprintf(`{"topic":%q,"offset":3}`, g.topic))
	two.post("/resume", "")
	worker.expectAfter(before, "d")
}

// Kafka Streams commits every 30 s, so a record would come twice unless it commits as it lets go.
func TestKafkaStreamsFailsOverAndIsPausedAndResetWithNothingRepeated(t *testing.T) {
	g := newGovernedGroup(t, suite.Begin(t), failoverGroups)
	user := g.user(g.two)
	g.put("a")
	first := g.startStreams(g.one, "num.stream.threads=2", "session.timeout.ms=15000") // it does not leave the group when it stops
	first.expect("a")
	g.awaitRoles("active", "active")
	second := g.startStreams(g.two)
	g.awaitRoles("active", "active", "standby")
	put(t, g.Scenario, g.direct, g.topic, 1, "b")
	first.expect("a b")

	user.post("/pause", "")
	g.put("poison", "c")
	user.post("/skip", fmt.Sprintf(`{"topic":%q,"offset":1}`, g.topic))
	user.post("/resume", "")
	first.expect("a b c")
	user.post("/reset", g.inFirstPartition(`"strategy":"shift-by","value":-1`))
	first.expect("a b c c")
	second.expect("")

	first.stop()
	g.put("d")
	second.expect("d")
}
