package cmd

import (
	"penstock/feature"
	"penstock/policy/group"
	"penstock/policy/lease"
	"penstock/policy/publish"
	"penstock/policy/queue"
	"penstock/policy/route"
	"penstock/policy/rules"
	"penstock/policy/subscription"
	"penstock/sow"
)

// features is the one list of them, in the order in which they see a request and validate their settings.
func features(extras ...any) ([]feature.Feature, error) {
	own, plugins, err := sortExtras(extras)
	return append(own, // first, so that they see every request, and what they refuse has no effect
		rules.Feature(plugins...), // before leases, so that a refused write takes none
		lease.Feature(),
		subscription.Feature(),
		queue.Feature(),
		group.Feature(),
		sow.Feature(),
		publish.Feature(),
		route.Feature(), // last, to be checked against every topic that the others write
	), err
}
