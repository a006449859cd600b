//go:build kafka && long

package e2e

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"penstock/e2e/harness"
	"penstock/e2e/internal/chaos"
	"penstock/e2e/internal/kraft"
)

type chaosFault string

const (
	freezeProxy   chaosFault = "proxies frozen until expired"
	killProxy     chaosFault = "proxies killed"
	cutProxy      chaosFault = "proxies cut off until expired"
	moveLeaders   chaosFault = "moves of every leader"
	restartBroker chaosFault = "brokers restarted"
	killBroker    chaosFault = "brokers killed"
	freezeBroker  chaosFault = "brokers frozen until replaced"
	cutBroker     chaosFault = "brokers cut off from every proxy"

	lateWrites  = "writes delivered after a successor's"
	lostReplies = "replies lost"
	keptLeases  = "holders that wrote on through a fault"
)

type chaosPlan struct {
	seed              uint64
	partitionsPerMode int32
	// faults are shuffled. Each makes one round, in which every partition changes hands.
	faults    []chaosFault
	handovers int
}

// chaosRun draws from its seed in an order that no outcome changes, so a seed always gives the same schedule.
type chaosRun struct {
	*chaosRig
	random     *rand.Rand
	partitions []*chaosPartition
	// Each partition's holder, and the proxy that it uses.
	holders []*chaos.Producer
	homes   []int
	counts  map[string]int
	// beforeThaw, if set, runs once peers have expired a frozen proxy.
	beforeThaw func()
}

func runChaos(t *testing.T, cluster *chaosCluster, plan chaosPlan) {
	r := cluster.deploy(t, chaosProxies, true).begin(plan.seed, plan.partitionsPerMode)
	for _, fault := range r.shuffled(plan.faults) {
		r.round(fault, r.homes[r.random.IntN(len(r.homes))])
	}
	r.conclude(plan.handovers)
}

// begin gives every partition its first holder.
func (r *chaosRig) begin(seed uint64, partitionsPerMode int32, more ...*chaosPartition) *chaosRun {
	r.t.Logf("seed %d", seed)
	run := &chaosRun{chaosRig: r, random: rand.New(rand.NewPCG(seed, 0)), counts: make(map[string]int)}
	run.partitions = slices.Concat(r.addPartitions("exclusive", partitionsPerMode), r.addPartitions("fence", partitionsPerMode), more)
	for i, l := range run.partitions {
		run.homes = append(run.homes, i%len(r.proxies))
		run.holders = append(run.holders, r.compete(l, run.drawKind(), run.homes[i]))
	}
	r.awaitWrites(false, run.holders...)
	return run
}

func (r *chaosRun) shuffled(faults []chaosFault) []chaosFault {
	r.random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
	return faults
}

// conclude audits the partitions, and prints the counts.
func (r *chaosRun) conclude(handovers int) {
	t, v := r.t, r.audit(r.partitions)
	r.expectSound(v)
	t.Logf("%d handovers, %d violations; %d records stored, %d acknowledged, %d refused at every attempt, %d with no known outcome",
		v.Handovers, len(v.Violations), v.stored, v.acknowledged, v.refused, v.unanswered)
	for _, event := range slices.Sorted(maps.Keys(r.counts)) {
		t.Logf("%5d %s", r.counts[event], event)
	}
	if v.Handovers < handovers || min(v.refused, v.unanswered, r.counts[lateWrites], r.counts[lostReplies], r.counts[keptLeases]) == 0 {
		t.Errorf("the run was too tame: it needs %d handovers, refused and unanswered records, %s, %s, and %s",
			handovers, lateWrites, lostReplies, keptLeases)
	}
}

func (r *chaosRun) drawKind() chaos.Kind {
	kinds := []chaos.Kind{
		chaos.Idempotent, chaos.Idempotent, chaos.Idempotent, chaos.Plain, chaos.Transactional, chaos.Transactional,
		chaos.SaramaIdempotent, chaos.SaramaPlain,
	}
	return kinds[r.random.IntN(len(kinds))]
}

// drawProxy returns any proxy but one.
func (r *chaosRun) drawProxy(not int) int {
	return (not + 1 + r.random.IntN(len(r.proxies)-1)) % len(r.proxies)
}

// round sets a competitor on every partition, and injects one fault. The old holders are gone before the next round, since one that
// outlived its successor could take the lease again by right.
func (r *chaosRun) round(fault chaosFault, victim int) {
	began := time.Now()
	defer func() {
		r.t.Logf("%s %s: %v", began.Format(time.TimeOnly), fault, time.Since(began).Round(100*time.Millisecond))
	}()
	r.counts[string(fault)]++
	competitors, homes := make([]*chaos.Producer, len(r.partitions)), make([]int, len(r.partitions))
	challenge := func(mode string) {
		for i, l := range r.partitions {
			if l.mode == mode {
				homes[i] = r.drawProxy(victim)
				competitors[i] = r.compete(l, r.drawKind(), homes[i])
			}
		}
	}

	challenge("exclusive")
	survivors, heal := r.holders, func() {}
	switch fault {
	case freezeProxy, killProxy, cutProxy:
		survivors, heal = r.failProxy(victim, fault)
	case restartBroker, killBroker, freezeBroker:
		heal = r.failBroker(fault)
	case cutBroker:
		r.cutBroker()
	case moveLeaders:
		r.moveLeaders()
	}
	r.awaitWrites(true, survivors...)
	challenge("fence")
	for i, holder := range r.holders {
		if slices.Contains(survivors, holder) && holder.Progress().Failed == 0 {
			r.counts[keptLeases]++
		}
		if slices.Contains(survivors, holder) && r.partitions[i].mode == "exclusive" {
			holder.Stop()
		}
	}
	r.awaitWrites(false, competitors...)
	heal()
	r.stopLosers(r.holders...)
	r.awaitWrites(false, competitors...)
	r.holders, r.homes = competitors, homes
}

// failProxy stops a proxy while each of its holders has a write in flight. They take turns at the four cases: the
// write or its reply is delayed, and the holder stays or moves to another proxy. It returns those that can still write.
func (r *chaosRun) failProxy(victim int, fault chaosFault) (survivors []*chaos.Producer, heal func()) {
	var traps []*chaos.Trap
	moves := make(map[*chaos.Producer]int)
	for i, holder := range r.holders {
		if r.homes[i] != victim {
			survivors = append(survivors, holder)
			continue
		}
		if r.partitions[i].claim != "" {
			continue // The proxy sends its writes under another client id.
		}
		turn := r.counts[lateWrites] + r.counts[lostReplies]
		catch, event := chaos.Write, lateWrites
		if turn%2 == 1 {
			catch, event = chaos.Reply, lostReplies
		}
		r.counts[event]++
		traps = append(traps, r.relay.Trap(holder.Name(), catch))
		if turn%4 == 1 || turn%4 == 2 {
			moves[holder], survivors = r.drawProxy(victim), append(survivors, holder)
		}
	}
	r.awaitTraps("to be triggered", (*chaos.Trap).Triggered, traps)

	p, witness := r.proxies[victim], r.proxies[r.drawProxy(victim)]
	revive := p.Start
	switch fault {
	case killProxy:
		p.Kill()
	case cutProxy:
		revive = r.relay.Cut(r.Addrs(listenerOf(victim))...)
	default:
		p.Signal(syscall.SIGSTOP)
		revive = func() { p.Signal(syscall.SIGCONT) }
	}
	for holder, proxy := range moves {
		holder.Reroute(r.routeTo(proxy))
	}
	return survivors, func() {
		r.awaitMembers(witness, len(r.proxies)-1)
		if fault == freezeProxy && r.beforeThaw != nil {
			r.beforeThaw()
		}
		if fault == cutProxy {
			revive() // What was caught cannot pass the cut.
			r.release(traps)
		} else {
			r.release(traps)
			revive()
		}
		r.awaitMembers(witness, len(r.proxies))
	}
}

func (r *chaosRun) awaitMembers(witness *harness.Proxy, want int) {
	r.Eventually(fmt.Sprintf("the control log to have %d members", want), func() error {
		if got := witness.Metric("penstock_control_proxies"); int(got) != want {
			return fmt.Errorf("it has %v", got)
		}
		return nil
	})
}

func (r *chaosRun) leaderOf(topic string, partition int32) (node *kraft.Node) {
	r.Eventually("a leader for "+topic, func() error {
		topics, err := r.Admin.ListTopicsWithInternal(r.Context(), topic)
		if leader := topics[topic].Partitions[partition].Leader; leader > 0 {
			node = r.Nodes()[leader-1]
			return nil
		}
		return errors.Join(err, errors.New("it has none"))
	})
	return node
}

func (r *chaosRun) controlTopic() string { return "_penstock." + r.ID + ".control" }

// failBroker stops the leader of a partition. Leases change hands while it is away.
func (r *chaosRun) failBroker(fault chaosFault) (heal func()) {
	partition := r.partitions[r.random.IntN(len(r.partitions))]
	node := r.leaderOf(partition.topic, partition.partition)
	revive := func() { harness.Must(r.t, node.Start()) }
	switch fault {
	case killBroker:
		node.Kill()
	case freezeBroker:
		node.Signal(syscall.SIGSTOP)
		revive = func() { node.Signal(syscall.SIGCONT) }
	default:
		harness.Must(r.t, node.Stop())
	}
	return func() {
		revive()
		r.Eventually("every replica to catch up", func() error { return allInSync(r.Scenario) })
	}
}

// cutBroker keeps every proxy from the control log's leader, until all have stopped acting. The other brokers still
// reach it, so nobody takes its place.
func (r *chaosRun) cutBroker() {
	node := r.leaderOf(r.controlTopic(), 0)
	var addrs []string
	for proxy := range r.proxies {
		addrs = append(addrs, node.Addr(listenerOf(proxy)))
	}
	defer r.relay.Cut(addrs...)()
	for _, p := range r.proxies {
		p.AwaitStatus("/readyz", http.StatusServiceUnavailable)
	}
}

// moveLeaders gives every partition, and the control log, another leader.
func (r *chaosRun) moveLeaders() {
	ctx := r.Context()
	names := []string{r.Name("exclusive"), r.Name("fence"), r.controlTopic()}
	topics, err := r.Admin.ListTopicsWithInternal(ctx, names...)
	harness.Must(r.t, errors.Join(err, topics.Error()))
	var request kadm.AlterPartitionAssignmentsReq
	topics.EachPartition(func(p kadm.PartitionDetail) {
		next := slices.Index(p.Replicas, p.Leader) + 1
		request.Assign(p.Topic, p.Partition, slices.Concat(p.Replicas[next:], p.Replicas[:next]))
	})
	replies, err := r.Admin.AlterPartitionAssignments(ctx, request)
	harness.Must(r.t, errors.Join(err, replies.Error()))
	r.Eventually("the leaders to move", func() error {
		_, electErr := r.Admin.ElectLeaders(ctx, kadm.ElectPreferredReplica, topics.TopicsSet())
		now, err := r.Admin.ListTopicsWithInternal(ctx, names...)
		topics.EachPartition(func(p kadm.PartitionDetail) {
			if moved, found := now[p.Topic].Partitions[p.Partition]; !found || moved.Leader == p.Leader {
				err = fmt.Errorf("%d still leads %s/%d", p.Leader, p.Topic, p.Partition)
			}
		})
		return errors.Join(electErr, err)
	})
}
