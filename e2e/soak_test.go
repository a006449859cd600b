//go:build kafka && long && soak

package e2e

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	"penstock/e2e/client"
	"penstock/e2e/harness"
	"penstock/e2e/internal/ports"
)

const (
	soakPartitionsPerMode = 6
	// elder is the proxy that is never killed, so that a leak has the whole run to show.
	elder = 0
)

// Each target has one partition, so that it is audited as any other partition. These rules go on from chaosLeases.
const soakClaims = `
  - {topic: files0-$ID, claim_topic: claim0-$ID, grace: 1s}
  - {topic: files1-$ID, claim_topic: claim1-$ID, grace: 1s}
`

const soakSubscriptions = `
subscriptions:
  - {group: exclusive-$ID, type: exclusive}
  - {group: failover-$ID, type: failover}
  - {group: shared-$ID, type: shared, source: jobs-$ID, start: earliest, lanes: 4, ack_timeout: 6s, backoff: 50ms}
  - {group: keyed-$ID, type: key_shared, source: jobs-$ID, start: earliest, lanes: 4, ack_timeout: 6s, backoff: 50ms, max_backoff: 1s, max_retries: 50}
`

// soak is a deployment with every feature. Its clients, but for the leases' producers, come through a load balancer.
type soak struct {
	*chaosRig
	load *workload
}

func TestSoakEveryFeature(t *testing.T) {
	length, err := time.ParseDuration(cmp.Or(os.Getenv("SOAK_TIME"), "30m"))
	harness.Must(t, err)
	faults := soakFaults(t)
	s := &soak{chaosRig: startChaosCluster(t).newRig(t)}
	defer s.saveLogs(t.ArtifactDir())
	s.load = &workload{s.Scenario, t, client.Conn{Bootstrap: ports.Addr(s.front)}}
	tables := newRandomFixture(t, s.Scenario)
	payments, jobs := s.Topic("masked", paymentPartitions), s.Topic("jobs", 1)
	routed := [2]string{s.Topic("even", paymentPartitions), s.Topic("odd", paymentPartitions)}
	var claims []*chaosPartition
	for i := range 2 {
		claims = append(claims, &chaosPartition{mode: "exclusive", topic: s.Topic(fmt.Sprint("files", i), 1), claim: s.Name(fmt.Sprint("claim", i))})
	}
	s.startProxies(chaosProxies, fmt.Sprintf(chaosLeases, true)+soakClaims+soakSubscriptions+randomTablesConfig+paymentRules+paymentRoutes+
		"cluster: {heartbeat_timeout: 5s}")
	balance(t, s.front, []int32{1, 2, 3}, s.proxies...)
	tables.proxies = s.proxies
	for _, l := range claims {
		s.AwaitTopic(l.claim)
	}

	// The payments are audited before their readers, which ends them.
	audits := []soakAudit{
		{"payments", s.load.pay(payments, routed)}, {"tables", tables.play(workloadPace)}, {"queues", s.queue(jobs)},
		{"the exclusive group", s.subscribe("exclusive", payments)}, {"the failover group", s.subscribe("failover", payments)},
	}
	run := s.begin(harness.Seed(t), soakPartitionsPerMode, claims...)
	began, rounds, usage := time.Now(), 0, usageLog{}
	audits = slices.Insert(audits, 0,
		soakAudit{"usage", func() { usage.expectFlat(t) }}, soakAudit{"leases", func() { run.conclude(rounds * len(run.partitions)) }})
	// Deferred, so that all report their counts even if a round or another audit has ended the test.
	for _, a := range slices.Backward(audits) {
		defer a.run(t)
	}
	// However short the run, every fault is injected once.
	for ; (rounds < len(faults) || time.Since(began) < length) && !t.Failed(); rounds++ {
		if rounds%len(faults) == 0 {
			run.shuffled(faults)
		}
		fault, victim := faults[rounds%len(faults)], run.random.IntN(chaosProxies)
		switch table := s.Name("latest"); fault {
		case killProxy:
			victim = run.drawProxy(elder)
		case freezeProxy:
			late := s.HoldWrite(s.relay, maintainerOf(table), table, s.proxies...)
			victim, run.beforeThaw = slices.Index(s.proxies, late.Owner), late.Deliver
		}
		run.round(fault, victim)
		for _, p := range s.proxies {
			p.AwaitStatus("/readyz", http.StatusOK)
		}
		t.Log(usage.sample(s.proxies))
	}
	t.Logf("%d rounds in %v", rounds, time.Since(began).Round(time.Second))
}

func soakFaults(t *testing.T) []chaosFault {
	only, err := regexp.Compile(os.Getenv("SOAK_FAULTS"))
	harness.Must(t, err)
	all := []chaosFault{killProxy, freezeProxy, cutProxy, killBroker, freezeBroker, cutBroker, restartBroker, moveLeaders}
	faults := slices.DeleteFunc(slices.Clone(all), func(fault chaosFault) bool { return !only.MatchString(string(fault)) })
	if len(faults) == 0 {
		t.Fatalf("SOAK_FAULTS matches none of %q", all)
	}
	return faults
}

type soakAudit struct {
	name  string
	check func()
}

func (a soakAudit) run(t *testing.T) {
	began := time.Now()
	a.check()
	t.Logf("the audit of %s took %v", a.name, time.Since(began).Round(time.Second))
}

// saveLogs is for go test -artifacts, since a failure prints only the end of each log.
func (s *soak) saveLogs(folder string) {
	for i, p := range s.proxies {
		harness.Must(s.t, os.WriteFile(filepath.Join(folder, fmt.Sprintf("proxy%d.log", i)), []byte(p.Logs()), 0o600))
	}
}
