package directory

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"penstock/internal/groups"
	"penstock/internal/groups/pauses"
	"penstock/internal/groups/registry"
	"penstock/internal/groups/subscriptions"
)

// Heading is what both a list and a description say of a group.
type Heading struct {
	Group    string             `json:"group"`
	Type     subscriptions.Type `json:"type,omitempty"`
	State    string             `json:"state"`
	Protocol string             `json:"protocol,omitempty"`
	Paused   bool               `json:"paused"`
}

// Summary is a group in a list.
type Summary struct {
	Heading
	Members int      `json:"members"`
	Topics  []string `json:"topics"`
	// MembersRead is Topics as ACLs have them.
	MembersRead []string `json:"-"`
}

// Description is the API's account of one group.
type Description struct {
	Heading
	// Subscription is the rule, with its defaults.
	Subscription *subscriptions.Rule `json:"subscription,omitempty"`
	Members      []Member            `json:"members"`
	Bindings     []string            `json:"bindings"`
	registry.Status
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

func (g *Group) heading() Heading {
	state := cmp.Or(g.Kafka.State, "Empty")
	if state == "Empty" && len(g.Members) > 0 {
		state = "Stable" // its members come over HTTP, or wait outside
	}
	return Heading{g.Name, g.Type, state, g.Kafka.Protocol, pauses.Paused(g.dir.Control.State(), g.Name)}
}

// Describe gives the group as it is now. Its lists are never nil.
func (g *Group) Describe(ctx context.Context) (d Description, err error) {
	d = Description{Heading: g.heading(), Subscription: g.Rule, Members: make([]Member, len(g.Members)), Bindings: append([]string{}, g.Kafka.Bound...)}
	for i, m := range g.Members {
		if d.Members[i] = (Member{m.ID, m.Instance, m.Client, m.Host, "", m.Assigned}); g.Type == subscriptions.Failover {
			d.Members[i].Role = map[bool]string{true: "active", false: "standby"}[m.SameProcess(g.Members[0])]
		}
	}
	d.Status, err = g.Driver.Status(ctx, g.Group)
	d.Partitions, d.Warnings = append([]groups.Partition{}, d.Partitions...), append([]groups.Warning{}, d.Warnings...)
	if g.Rule != nil && g.Kafka.NonConsumer {
		d.Problem = fmt.Sprintf("the %s subscription for %q does not apply, since the group %s", g.Rule.Type, g.Rule.Group, g.Kafka.Kind())
	}
	return d, err
}

// Hide leaves out what tells of a queue's source, but for Problem. It changes nothing that other calls share.
func (d *Description) Hide(source string) {
	if d.Subscription != nil {
		d.Subscription = new(*d.Subscription)
		d.Subscription.Source = ""
	}
	for i := range d.Members {
		d.Members[i].Assignment = maps.Clone(d.Members[i].Assignment)
		delete(d.Members[i].Assignment, source)
	}
	d.Bindings = slices.DeleteFunc(d.Bindings, func(topic string) bool { return topic == source })
	d.Partitions = slices.DeleteFunc(d.Partitions, func(p groups.Partition) bool { return p.Topic == source })
	d.Warnings = slices.DeleteFunc(d.Warnings, func(w groups.Warning) bool { return w.Topic == source })
}
