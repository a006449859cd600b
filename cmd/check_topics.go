package cmd

import (
	"context"
	"slices"
	"sync"

	"penstock/cmd/internal/service"
	"penstock/internal/kafka"
)

// topics checks the owned topics that exist, and has the cluster validate those that do not.
func (c *clusterCheck) topics(ctx context.Context, own *kafka.Client) {
	specs := service.Needs(c.settings, own).Topics
	if len(specs) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, checkStepTimeout)
	defer cancel()
	own.SetTopicDefaults(c.settings.OwnedTopics)
	names, concessions, errs := make([]string, len(specs)), make([][]string, len(specs)), make([]error, len(specs))
	var checks sync.WaitGroup
	for i, spec := range specs {
		names[i] = spec.Name
		checks.Go(func() { concessions[i], errs[i] = own.CheckTopic(ctx, spec) })
	}
	checks.Wait()
	before := c.failures
	for _, err := range errs {
		if err != nil {
			c.fail("%v", err)
		}
	}
	for _, concession := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(concessions...)))) {
		c.print("note", "%s", concession)
	}
	found, err := own.UnderReplicatedTopics(ctx, names)
	if err != nil {
		c.fail("the owned topics' replicas could not be checked: %v", err)
	}
	for _, topic := range found {
		c.fail("%s", topic)
	}
	if c.failures == before {
		c.print("ok", "the proxy's topics fit, or can be created")
	}
}
