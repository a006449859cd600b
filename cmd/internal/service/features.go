package service

import (
	"context"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"penstock/internal/config"
	"penstock/internal/control"
	"penstock/internal/format"
	"penstock/internal/gate"
	"penstock/internal/gate/copies"
	"penstock/internal/gate/fetches"
	"penstock/internal/groups"
	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/policy/lease"
	"penstock/policy/queue"
	"penstock/policy/route"
	"penstock/policy/rules"
	"penstock/policy/subscription"
	"penstock/proxy"
	"penstock/sow"
)

// features is everything beyond forwarding. All of it exists even with an empty
// config, so that a reload can turn a feature on under live connections.
type features struct {
	cluster       *kafka.Client
	control       *control.Log
	jobs          *job.Runner
	copies        *copies.Guard
	fetches       *fetches.Editor
	leases        *lease.Manager
	groups        *groups.Manager
	subscriptions *subscription.Manager
	queues        *queue.Manager
	registry      *format.Registry
	rules         *rules.Inspector
	routes        *route.Manager
	tables        *sow.Manager
}

func newFeatures(settings *config.Config, own *kafka.Client, dial route.Dialer, logger *zap.Logger, metrics prometheus.Registerer) *features {
	editor := fetches.New(own)
	log := control.New(control.Config{
		Cluster: own, Logger: logger.Named("control"), Metrics: metrics, Address: describeSelf(settings),
		HeartbeatTimeout: settings.Cluster.HeartbeatTimeout, RunsJobs: settings.Cluster.Has(config.RoleJobs),
		Holdings:    []string{"lease/", "stamp/", "claim/", "job/offer/", "job/offer-page/", "job/owner/", "group/members/", "group/steering/member/", "group/steering/waiter/"},
		EditFetches: func(topics []string) { editor.Register("policies", topics...) },
	})
	jobs := job.New(job.Config{Cluster: own, Control: log, Logger: logger.Named("job"), Metrics: metrics})
	registry := new(format.Registry)
	kept := groups.New(groups.Deps{Cluster: own, Control: log, Logger: logger.Named("group"), Metrics: metrics})
	f := &features{
		cluster: own, control: log, jobs: jobs, fetches: editor, registry: registry, groups: kept,
		copies:        copies.New(own, log, logger.Named("copies")),
		rules:         rules.NewInspector(rules.Deps{Cluster: own, Registry: registry, Logger: logger.Named("rules"), Metrics: metrics}),
		leases:        lease.New(lease.Deps{Cluster: own, Control: log, Logger: logger.Named("lease"), Metrics: metrics}),
		subscriptions: subscription.New(subscription.Deps{Cluster: own, Control: log, Groups: kept, Logger: logger.Named("subscription"), Metrics: metrics}),
		tables: sow.New(sow.Deps{
			Cluster: own, Control: log, Jobs: jobs, Fetches: editor, Registry: registry, Logger: logger.Named("sow"), Metrics: metrics,
			HoldsTables: settings.Cluster.Has(config.RoleTables),
		}),
	}
	f.tables.FollowCopies(func(defined []copies.Copy) { f.copies.Register("run-time tables", defined) })
	f.subscriptions.Follow(func(rules subscription.Config) { f.copies.Register("queues", queue.Copies(rules, own)) })
	f.queues = queue.New(queue.Deps{
		Cluster: own, Control: log, Jobs: jobs, Groups: kept, Subscriptions: f.subscriptions, Fetches: editor,
		Logger: logger.Named("queue"), Metrics: metrics,
	})
	f.routes = route.New(route.Deps{
		Cluster: own, Control: log, Jobs: jobs, Registry: registry, Leases: f.leases.List, Dial: dial, NoteCopy: f.copies.Remember,
		Logger: logger.Named("route"), Metrics: metrics,
	})
	return f
}

// chain is the order in which interceptors see a request.
func (f *features) chain() []proxy.Interceptor {
	return slices.Concat(
		// Rules come before leases, so that a refused write takes none.
		[]proxy.Interceptor{gate.Guard(f.cluster), f.control.Guard(), f.copies, f.rules},
		f.leases.Chain(),
		f.subscriptions.Chain(),
		[]proxy.Interceptor{f.queues, f.groups, f.fetches},
	)
}

func (f *features) configure(settings *config.Config) {
	f.cluster.SetReadBudget(settings.Cluster.ReadMemoryBytes)
	f.cluster.SetTopicDefaults(settings.OwnedTopics)
	f.copies.Register("config", Copies(settings, f.cluster)) // before anything is written to them
	f.leases.Configure(settings.Leases)
	f.subscriptions.Configure(settings.Subscriptions)
	f.registry.Configure(settings.SchemaRegistry)
	f.routes.Configure(settings.Plan(), settings.Fingerprint()) // before the old book is closed
	f.rules.Configure(settings.Book(), settings.Leases.ClaimTargets())
	f.tables.Configure(settings.Tables, settings.TableLimits)
	// Last, so that the proxy never claims a policy that it does not yet apply.
	f.control.Configure(control.Policy{
		Fingerprint: settings.Fingerprint(),
		Governs:     slices.Concat(settings.Leases.Governs(), settings.Subscriptions.Governs(), settings.Tables.Governs(), settings.Rules.Governs(), settings.Routes.Governs()),
	})
}

// releaseHeldRequests answers what waits for a lease or a seat, which could
// otherwise hold up a drain.
func (f *features) releaseHeldRequests() {
	f.leases.Drain()
	f.subscriptions.Drain()
	f.queues.Drain()
}

// workers need the control log until they have returned.
func (f *features) workers() []func(context.Context) error {
	return []func(context.Context) error{f.copies.Run, f.rules.Run, f.leases.Run, f.groups.Run, f.subscriptions.Run, f.queues.Run, f.tables.Run, f.routes.Run, f.jobs.Run}
}

// Needs lists the rights that the proxy's own identity needs for a config.
func Needs(settings *config.Config, own *kafka.Client) []kafka.ACL {
	if settings.Fingerprint() == "" {
		return nil
	}
	needs := slices.Concat(control.Needs(own), settings.Leases.Needs(), settings.Subscriptions.Needs(), settings.Tables.Needs(),
		queue.Needs(settings.Subscriptions, own), settings.Routes.Needs())
	if hasJobs(settings) {
		needs = append(needs, job.Needs(own)...)
	}
	return needs
}

// Copies lists the topics that a config has the proxy fill with the records of others.
func Copies(settings *config.Config, own *kafka.Client) []copies.Copy {
	return slices.Concat(settings.Tables.Copies(), queue.Copies(settings.Subscriptions, own), settings.Routes.Copies())
}
