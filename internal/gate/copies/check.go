package copies

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"go.uber.org/zap"

	"penstock/internal/control"
	"penstock/internal/kafka"
)

// Finding is a copy that only the proxy keeps as closed as its Sources.
type Finding struct {
	Topic   string
	Sources []string
}

// Check finds the copies, among these and the control log's, that have no ACL of their own and a source
// that has one. It changes nothing. If the proxy may not list ACLs, it is not sure, and goes by its own rights alone.
func Check(ctx context.Context, cluster *kafka.Client, copies []Copy) (findings []Finding, sure bool, _ error) {
	acls, err := cluster.TopicACLPatterns(ctx)
	if sure = err == nil; sure && len(acls) == 0 {
		return nil, true, nil
	} else if !sure && !errors.Is(err, kerr.ClusterAuthorizationFailed) {
		return nil, false, err
	}
	remembered, err := rememberedCopies(ctx, cluster)
	if err != nil {
		return nil, false, err
	}
	e := newKnownRights(newLineage(slices.Concat(copies, remembered)))
	globs := e.sourceGlobs()
	listed, err := cluster.List(ctx, func(topic string) bool { return e.isCopy(topic) || anyCovers(globs, topic) })
	if err != nil {
		return nil, false, err
	}
	e.acls, e.matches = acls, matchGlobs(globs, listed, func(topic string) bool { return e.byName[topic] != nil })
	topics, probes := slices.Collect(maps.Keys(e.byName)), map[string]bool{}
	for _, topic := range listed {
		if e.isCopy(topic.Name) && e.byName[topic.Name] == nil {
			topics = append(topics, topic.Name)
		}
	}
	for _, topic := range topics {
		e.addProbes(topic, probes)
	}
	if len(probes) == 0 {
		return nil, sure, nil
	}
	names := slices.Collect(maps.Keys(probes))
	reply, err := kafka.TopicRightsRequest(names...).RequestWith(ctx, cluster.Kafka())
	if err != nil {
		return nil, false, fmt.Errorf("ask for the proxy's rights to the copies: %w", err)
	}
	e.learn(names, reply)
	slices.Sort(topics)
	for _, topic := range topics {
		sources, _ := e.sources(topic, e.inherits)
		if sources = slices.DeleteFunc(sources, func(source string) bool { return sure && !e.hasOwnACL(source, topic) }); len(sources) > 0 {
			findings = append(findings, Finding{topic, sources})
		}
	}
	return findings, sure, nil
}

// rememberedCopies gives none if there is no control log that the proxy could use.
func rememberedCopies(ctx context.Context, cluster *kafka.Client) ([]Copy, error) {
	state, err := control.Read(ctx, cluster)
	if errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.TopicAuthorizationFailed) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read the control log: %w", err)
	}
	recorded := readRecords(state, zap.NewNop())
	listed, err := cluster.List(ctx, func(topic string) bool { return recorded[topic].Sources != nil })
	var copies []Copy
	for _, topic := range listed {
		if r := recorded[topic.Name]; r.TopicID == topic.HexID() {
			copies = append(copies, Of([]string{topic.Name}, r.Sources...)...)
		}
	}
	return copies, err
}
