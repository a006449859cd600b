package cmd

import (
	"context"
	"strings"

	"penstock/cmd/internal/service"
	"penstock/internal/gate/copies"
	"penstock/internal/kafka"
)

// copies names the topics that nothing but the proxy keeps as closed as their sources.
func (c *clusterCheck) copies(ctx context.Context, own *kafka.Client) {
	ctx, cancel := context.WithTimeout(ctx, checkStepTimeout)
	defer cancel()
	findings, sure, err := copies.Check(ctx, own, service.Needs(c.settings, own).Copies)
	if err != nil {
		c.fail("the copies' ACLs could not be checked: %v", err)
	}
	verdict, has := "warning", "has"
	if !sure {
		verdict, has = "unsure", "seems to have"
	}
	for _, found := range findings {
		c.print(verdict, "%s %s no ACL of its own, and holds records of %s", found.Topic, has, strings.Join(found.Sources, ", "))
	}
	if len(findings) > 0 {
		c.print("note", "the proxy keeps each such copy as closed as its sources, but the brokers do not; give it an ACL to say who may read it")
	}
	if len(findings) > 0 && !sure {
		c.print("note", "the proxy may not list ACLs, so it can miss one that gives a reader no other rights than it had; allow it to describe the cluster")
	}
}
