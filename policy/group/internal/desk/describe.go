package desk

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"penstock/internal/groups"
	"penstock/policy/queue"
	"penstock/policy/subscription"
)

// Description is the API's account of one group.
type Description struct {
	Group    string            `json:"group"`
	Type     subscription.Type `json:"type,omitempty"`
	State    string            `json:"state"`
	Protocol string            `json:"protocol,omitempty"`
	Paused   bool              `json:"paused"`
	// Subscription is the rule, with its defaults.
	Subscription *subscription.Rule `json:"subscription,omitempty"`
	Members      []Member           `json:"members"`
	Bindings     []string           `json:"bindings"`
	Partitions   []groups.Partition `json:"partitions"`
	*queue.Figures
	Warnings []groups.Warning `json:"warnings"`
	Problem  string           `json:"problem,omitempty"`
}

// Member is one consumer.
type Member struct {
	ID       string `json:"member_id"`
	Instance string `json:"instance_id,omitempty"`
	Client   string `json:"client_id"`
	Host     string `json:"host,omitempty"`
	// Role is active or standby, in a failover group.
	Role       string             `json:"role,omitempty"`
	Assignment map[string][]int32 `json:"assignment"`
}

func (g *Group) kind() subscription.Type {
	if g.rule == nil || g.found.Foreign && !g.isQueue() {
		return ""
	}
	return g.rule.Type
}

func (g *Group) state() string {
	if state := cmp.Or(g.found.State, "Empty"); state != "Empty" || len(g.members()) == 0 {
		return state
	}
	return "Stable" // its members come over HTTP, or wait outside
}

// members come in order of seniority, where that is known.
func (g *Group) members() []Member {
	var ordered []groups.Member
	rest := slices.Clone(g.found.Members)
	for _, standing := range g.Subscriptions.Seniority(g.name) {
		if at := slices.IndexFunc(rest, func(m groups.Member) bool { return m.ID == standing.ID }); at >= 0 {
			ordered = append(ordered, rest[at])
			rest = slices.Delete(rest, at, at+1)
		} else if standing.OverHTTP {
			ordered = append(ordered, groups.Member{ID: standing.ID, Client: standing.Client, Assigned: map[string][]int32{}})
		}
	}
	slices.SortFunc(rest, func(a, b groups.Member) int { return cmp.Compare(a.ID, b.ID) })
	ordered = slices.Concat(ordered, rest, g.Subscriptions.Waiting(g.name))
	members := make([]Member, len(ordered))
	for i, m := range ordered {
		if members[i] = (Member{m.ID, m.Instance, m.Client, m.Host, "", m.Assigned}); g.kind() == subscription.Failover {
			members[i].Role = map[bool]string{true: "active", false: "standby"}[m.SameProcess(ordered[0])]
		}
	}
	return members
}

// problem says why the group's rule is not in force.
func (g *Group) problem() string {
	if g.rule != nil && g.found.Foreign {
		return fmt.Sprintf("the %s subscription for %q does not apply, since the group %s", g.rule.Type, g.rule.Group, g.found.Kind())
	}
	readers := slices.DeleteFunc(slices.Clone(g.found.Members), func(m groups.Member) bool { return !m.Immovable() })
	if g.kind() == subscription.Failover && len(readers) > 1 {
		return fmt.Sprintf("several members keep their partitions under the assignor %q; restart all but one, and they become standbys", g.found.Assignor)
	}
	return ""
}

// Describe gives the group as it is now. A queue's partitions are those of its source.
func (g *Group) Describe(ctx context.Context) (_ Description, err error) {
	d := Description{
		Group: g.name, Type: g.kind(), State: g.state(), Protocol: g.found.Protocol, Paused: g.Subscriptions.Paused(g.name), Subscription: g.rule,
		Members: g.members(), Bindings: append([]string{}, g.found.Bound...), Partitions: []groups.Partition{}, Warnings: []groups.Warning{},
		Problem: g.problem(),
	}
	if g.isQueue() {
		status, err := g.Queues.Status(ctx, g.name)
		d.Figures, d.Problem = &status.Figures, cmp.Or(d.Problem, status.Problem)
		d.Partitions, d.Warnings = append(d.Partitions, status.Partitions...), append(d.Warnings, status.Warnings...)
		return d, err
	}
	for _, topic := range g.found.Topics() {
		log, err := groups.Survey(ctx, g.Cluster, topic)
		if err != nil && !groups.IsMissing(err) {
			return d, err
		}
		offsets := map[int32]int64{}
		for partition, offset := range g.found.Offsets[topic] {
			offsets[partition] = g.Fetches.PassTail(topic, partition, offset)
		}
		for _, place := range log.Places(offsets) {
			if lag, known := g.found.Lags[topic][place.Partition]; known {
				place.Lag = &lag
			}
			for _, member := range g.found.Members {
				// In a share group a partition is not one member's.
				if g.found.Protocol != groups.Share && slices.Contains(member.Assigned[topic], place.Partition) {
					place.Member = member.ID
				}
			}
			d.Partitions = append(d.Partitions, place)
		}
	}
	warnings, err := g.Groups.Warnings(ctx, g.found)
	d.Warnings = append(d.Warnings, warnings...)
	return d, err
}

// readTopics has the topics in which the group has a place.
func (g *Group) readTopics() []string {
	if g.isQueue() {
		return []string{g.rule.Source}
	}
	topics := g.found.Offsets.Topics()
	for _, member := range g.found.Members {
		topics = slices.AppendSeq(topics, maps.Keys(member.Assigned))
	}
	slices.Sort(topics)
	return slices.Compact(topics)
}
