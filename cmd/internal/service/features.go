package service

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"penstock/cmd/internal/config"
	"penstock/feature"
	"penstock/internal/control"
	"penstock/internal/format"
	"penstock/internal/gate"
	"penstock/internal/gate/copies"
	"penstock/internal/gate/fetches"
	"penstock/internal/gate/filters"
	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/proxy"
)

// instance is a running feature.
type instance struct {
	name string
	feature.Instance
}

func (s *Service) newHost(settings *config.Config) *feature.Host {
	own, logger, registry := s.cluster, s.logs.main, new(format.Registry)
	book := filters.New(registry, logger.Named("filters"), s.registry)
	editor := fetches.New(own, book)
	transient := job.TransientPrefixes()
	for _, f := range s.source.Features {
		transient = append(transient, f.TransientPrefixes...)
	}
	log := control.New(control.Config{
		Cluster: own, Logger: logger.Named("control"), Metrics: s.registry, Address: describeSelf(settings), Admin: adminURL(settings),
		HeartbeatTimeout: settings.Cluster.HeartbeatTimeout, RunsJobs: slices.Contains(settings.Cluster.Roles, config.RoleJobs),
		TransientPrefixes: transient,
		EditFetches:       func(topics []string) { editor.Register("policies", topics...) },
		LackFilters:       book.SetLacking,
	})
	return &feature.Host{
		Logger: logger, Metrics: s.registry, Roles: settings.Cluster.Roles, Dial: s.dialForFeature,
		Cluster: own, Control: log, Fetches: editor, Filters: book, Registry: registry, Publisher: s.newPublisher(),
		Jobs:   job.New(job.Config{Cluster: own, Control: log, Logger: logger.Named("job"), Metrics: s.registry}),
		Copies: copies.New(own, log, book, logger.Named("copies")),
	}
}

func (s *Service) newInstances() error {
	for _, f := range s.source.Features {
		if f.New == nil {
			continue
		}
		made := instance{name: f.Name}
		if err := config.Protect(f.Name, func() error { made.Instance = f.New(s.host); return nil }); err != nil {
			return err
		}
		if slices.Contains(made.Interceptors, nil) {
			return fmt.Errorf("the feature %s has an interceptor that is nil", f.Name)
		}
		s.instances, s.host.Shared = append(s.instances, made), append(s.host.Shared, made.Shared...)
	}
	return nil
}

// chain is the order in which interceptors see a request.
func (s *Service) chain() []proxy.Interceptor {
	chain := []proxy.Interceptor{gate.Guard(s.cluster), s.host.Control.Guard(), s.host.Copies}
	for _, instance := range s.instances {
		chain = append(chain, instance.Interceptors...)
	}
	return append(chain, s.host.Fetches)
}

// configureFeatures goes on after a panic, so that no other feature keeps settings that are then closed.
func (s *Service) configureFeatures(settings *config.Config) (err error) {
	s.cluster.SetReadBudget(settings.Cluster.ReadMemoryBytes)
	s.cluster.SetTopicDefaults(settings.OwnedTopics)
	s.host.Copies.Register("config", Needs(settings, s.cluster).Copies) // before anything is written to them
	s.host.Registry.Configure(settings.SchemaRegistry)
	for _, instance := range s.instances {
		if instance.Configure != nil {
			err = errors.Join(err, config.Protect(instance.name, func() error { instance.Configure(&settings.Features); return nil }))
		}
	}
	if err != nil {
		return err
	}
	// Last, so that the proxy never claims a policy that it does not yet apply.
	claimed := control.Policy{Fingerprint: settings.Fingerprint()}
	for _, policy := range settings.Policies() {
		claimed.Governs = append(claimed.Governs, policy.Governs...)
	}
	s.host.Control.Configure(claimed)
	return nil
}

// workers need the control log until they have returned.
func (s *Service) workers() []worker {
	workers := []worker{{"the guard of copies", s.host.Copies.Run}, {"the job runner", s.host.Jobs.Run}, {"the check of owned topics", s.watchTopics}}
	for _, instance := range s.instances {
		if instance.Run != nil {
			workers = append(workers, worker{"the feature " + instance.name, func(ctx context.Context) error {
				return config.Protect(instance.name, func() error { return instance.Run(ctx) })
			}})
		}
	}
	return workers
}

// Needs sums what a config needs of the cluster.
func Needs(settings *config.Config, own *kafka.Client) (all feature.Needs) {
	if settings.Fingerprint() == "" {
		return all
	}
	all.ACLs, all.Topics = control.Needs(own), []kafka.TopicSpec{control.TopicSpec(own)}
	for _, policy := range settings.Policies() {
		if policy.Needs != nil {
			more := policy.Needs(own)
			all.ACLs, all.Topics, all.Copies = append(all.ACLs, more.ACLs...), append(all.Topics, more.Topics...), append(all.Copies, more.Copies...)
			all.Jobs = all.Jobs || more.Jobs
		}
	}
	if all.Jobs {
		all.ACLs, all.Topics = append(all.ACLs, job.Needs(own)...), append(all.Topics, job.TopicSpec(own))
	}
	return all
}
