package lease

import (
	"context"
	_ "embed"
	"sync"

	"github.com/spf13/cobra"

	"penstock/feature"
	"penstock/internal/leased"
	"penstock/policy/lease/internal/admission"
	"penstock/policy/lease/internal/claim"
	"penstock/policy/lease/internal/fencing"
	"penstock/policy/lease/internal/leasing"
	"penstock/policy/lease/internal/orphans"
	"penstock/policy/lease/internal/stamp"
	"penstock/policy/lease/internal/stored"
	"penstock/policy/lease/internal/waitlist"
)

//go:embed openapi.yaml
var openAPI []byte

// Feature is producer leases, with their fencing and their claim topics.
func Feature() feature.Feature {
	return feature.Feature{
		Name: "leases", NewSettings: func() feature.Settings { return new(settings) }, New: newInstance, OpenAPI: openAPI,
		Commands:          func(feature.Loader) []*cobra.Command { return []*cobra.Command{newLeasesCommand()} },
		TransientPrefixes: []string{stored.Prefix, stamp.Prefix, waitlist.Prefix},
	}
}

func newInstance(host *feature.Host) feature.Instance {
	cluster, log, logger := host.Cluster, host.Control, host.Logger.Named("lease")
	leases := leasing.New(cluster, log, logger, host.Metrics)
	stamps := fencing.New(cluster, log, leases, logger, host.Metrics)
	claims := claim.New(cluster, log, leases, logger, host.Metrics)
	return feature.Instance{
		Configure: func(config *feature.Config) {
			leases.Configure(feature.Find[*settings](config.Settings).set)
			claims.Reconfigured()
		},
		Interceptors: claims.Around(admission.New(cluster, leases, stamps)),
		Run: func(ctx context.Context) error {
			var running sync.WaitGroup
			running.Go(func() { orphans.Run(ctx, cluster, log) })
			running.Go(func() { claims.Run(ctx) })
			leases.Run(ctx)
			running.Wait()
			return nil
		},
		Drain:  leases.Drain,
		Routes: server{cluster: cluster, rules: leases.Rules, list: leases.List, revoke: leases.Revoke}.routes(),
		Shared: []any{leased.Holders(leases)},
	}
}
