// Package route sends the committed records of a topic on to other topics and to
// AWS, by rules. Each source partition is a job, which writes through the proxy
// itself so that leases and inspections apply to it.
//
// Beneath it, table compiles the config, stream finds a partition's transactions,
// courier is the job, commit writes its transactions, and aws has the sinks.
// A Plan and a Manager are safe for any
// goroutine.
//
// Its exports are for Penstock's own wiring, and may change in any release.
package route

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/control"
	"penstock/internal/kafka"
	"penstock/internal/setting"
	"penstock/policy/lease"
	"penstock/policy/route/internal/table"
)

// Config is the routes section of the config file.
type Config []table.Config

// Surroundings is what the rest of the config means for routes.
type Surroundings = table.Surroundings

// Feed is a topic that another feature fills from others.
type Feed = table.Feed

// Plan is a compiled Config. It is good for as long as the book of its Surroundings.
type Plan struct {
	routes   []*table.Route
	revision string
}

// Compile fills in defaults, and reports the first mistake.
func (c Config) Compile(around Surroundings) (Plan, error) {
	routes, err := table.Compile(c, around)
	return Plan{routes: routes}, err
}

// Governs lists the topics that clients must be kept from writing, and those whose fetches are edited.
func (c Config) Governs() (scopes []control.Scope) {
	for i := range c {
		scopes = append(scopes, control.Scope{Kind: control.OwnedTopic, Pattern: setting.Pattern(c[i].ErrorsTopic())})
		for _, topic := range c[i].Topics() {
			scopes = append(scopes, control.Scope{Kind: control.EditedTopic, Pattern: topic})
		}
	}
	return scopes
}

// Needs lists the rights that the proxy's own identity needs on topics.
func (c Config) Needs() (needs []kafka.ACL) {
	for i := range c {
		needs = slices.Concat(needs, kafka.OwnedTopicACLs(c[i].ErrorsTopic()), kafka.TopicACLs(c[i].Source, kmsg.ACLOperationCreate, kmsg.ACLOperationRead))
		for _, topic := range c[i].Topics() {
			needs = append(needs, kafka.TopicACLs(string(topic), kmsg.ACLOperationCreate, kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationWrite)...)
		}
	}
	return needs
}

// Warnings lists the rules whose partitions would compete for a lease.
func (c Config) Warnings(leases lease.Config) (warnings []string) {
	for i := range c {
		for _, rule := range c[i].Rules {
			if to := rule.To.Kafka; to != nil && (to.Partitioning == table.ByKey || to.Partitioning == table.RoundRobin) && to.Topic.Value != "" && leases.Leases(to.Topic.Value) {
				warnings = append(warnings, fmt.Sprintf("the route %s writes to %s, which is leased, and each partition of %s is a producer of its own; unless there is only one, use partitioning: exclusive",
					c[i].Name, to.Topic.Value, c[i].Source))
			}
		}
	}
	return warnings
}
