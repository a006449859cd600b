package cmd

import (
	"context"

	"penstock/internal/format"
	"penstock/internal/kafka"
)

// changes has each feature say what the config would do to what it has stored.
func (c *clusterCheck) changes(ctx context.Context, own *kafka.Client) {
	registry := new(format.Registry)
	registry.Configure(c.settings.SchemaRegistry)
	for _, policy := range c.settings.Policies() {
		if policy.Needs == nil {
			continue
		}
		if check := policy.Needs(own).Check; check != nil {
			check(ctx, registry, func(ok bool, finding string) {
				if ok {
					c.print("ok", "%s", finding)
				} else {
					c.fail("%s", finding)
				}
			})
		}
	}
}
