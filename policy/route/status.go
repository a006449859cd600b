package route

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/internal/kafka"
	"penstock/policy/route/internal/delivery"
	"penstock/policy/route/internal/routing"
)

// routeStatus is one route, as any proxy sees it. Its counts are of source records, and exact.
type routeStatus struct {
	Name        string `json:"name"`
	Source      string `json:"source"`
	ErrorsTopic string `json:"errors_topic"`
	// Lag counts offsets, of which commit markers, aborted records and open transactions take some.
	Lag        int64               `json:"lag"`
	Rules      []ruleStatus        `json:"rules"`
	Unmatched  int64               `json:"unmatched"`
	Discarded  int64               `json:"discarded"`
	Ignored    int64               `json:"ignored"`
	RolledBack int64               `json:"rolled_back"`
	LastError  *delivery.LastError `json:"last_error"`
	// Error is what holds the route, or one of its partitions, up at present.
	Error      string            `json:"error,omitempty"`
	Partitions []partitionStatus `json:"partitions"`
}

type ruleStatus struct {
	Name        string `json:"name"`
	Destination string `json:"destination"`
	Routed      int64  `json:"routed"`
}

type partitionStatus struct {
	Partition int32 `json:"partition"`
	Lag       int64 `json:"lag"`
	// Owner is the address of the proxy that routes it, and empty while none does.
	Owner string `json:"owner"`
	Error string `json:"error,omitempty"`
}

// status reads a route's progress from Kafka.
func (m *manager) status(ctx context.Context, route *routing.Route) (routeStatus, error) {
	s := routeStatus{Name: route.Name, Source: route.Source, ErrorsTopic: route.ErrorsTopic(), Partitions: []partitionStatus{}}
	for _, rule := range route.Compiled {
		s.Rules = append(s.Rules, ruleStatus{Name: rule.Name, Destination: rule.Destination})
	}
	if state := m.stateOf(route.Name); state != nil && state.err != nil {
		s.Error = state.err.Error()
	}
	source, err := m.host.Cluster.Describe(ctx, route.Source)
	if errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.TopicAuthorizationFailed) {
		s.Error = cmp.Or(s.Error, err.Error())
		return s, nil
	} else if err != nil {
		return s, err
	}
	return s, m.addPartitions(ctx, &s, route, source)
}

func (m *manager) addPartitions(ctx context.Context, s *routeStatus, route *routing.Route, source kafka.Topic) error {
	jobs := route.JobNames(len(source.Leaders))
	stored, progressErr := m.host.Jobs.LatestOfEach(ctx, jobs)
	starts, startErr := m.host.Cluster.Offsets(ctx, source.Led(), kafka.LogStart)
	ends, endErr := m.host.Cluster.Offsets(ctx, source.Led(), kafka.HighWatermark)
	if err := cmp.Or(progressErr, startErr, endErr); err != nil {
		return err
	}
	for partition, name := range jobs {
		p, err := delivery.ReadProgress(stored[partition])
		if err != nil {
			return err
		} else if p.SourceID != source.HexID() {
			p.Position, _ = m.starts.Position(route, source, int32(partition)) // the beginning will do until the start point is known
		}
		job := m.host.Jobs.StatusOf(name)
		shown := partitionStatus{Partition: int32(partition), Lag: max(ends[partition]-max(p.Next, starts[partition]), 0), Owner: job.OwnerAddress, Error: job.Error}
		if source.Leaders[partition] < 0 {
			shown.Error = fmt.Sprintf("partition %d of %s has no leader, so its lag is unknown", partition, source.Name)
		}
		s.Partitions, s.Lag, s.Error = append(s.Partitions, shown), s.Lag+shown.Lag, cmp.Or(s.Error, shown.Error)
		s.Unmatched += p.Unmatched
		s.Discarded, s.Ignored, s.RolledBack = s.Discarded+p.Discarded, s.Ignored+p.Ignored, s.RolledBack+p.RolledBack
		for i := range s.Rules {
			s.Rules[i].Routed += p.Routed[s.Rules[i].Name]
		}
		if p.LastError != nil && (s.LastError == nil || p.LastError.At.After(s.LastError.At)) {
			s.LastError = p.LastError
		}
	}
	return nil
}
