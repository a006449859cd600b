package indexer

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/internal/kafka"
)

func (ix *Indexer) inspect(ctx context.Context) (kafka.Topic, error) {
	ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	found, err := ix.describe(ctx)
	if err == nil {
		err = ix.readSettings(ctx)
	}
	return found, err
}

// readSettings refuses a topic that cannot be a table.
func (ix *Indexer) readSettings(ctx context.Context) error {
	configs, err := ix.config.Cluster.Configs(ctx, ix.config.Name)
	if errors.Is(err, kerr.TopicAuthorizationFailed) {
		return blockedError{errors.New("the proxy's identity lacks DescribeConfigs on its topic; see penstock check --connect")}
	} else if err != nil {
		return err
	}
	if policy := configs["cleanup.policy"]; !strings.Contains(policy, "compact") {
		return blockedError{fmt.Errorf("its topic is not compacted (cleanup.policy is %q); set cleanup.policy=compact, or make a table of another name with this topic as its source", policy)}
	}
	ix.deletesRecords.Store(strings.Contains(configs["cleanup.policy"], "delete"))
	ix.maxOutage.Store(int64(max(kafka.TombstoneRetention(configs), kafka.MinSilence)))
	return nil
}

func (ix *Indexer) describe(ctx context.Context) (kafka.Topic, error) {
	topic, err := ix.config.Cluster.Describe(ctx, ix.config.Name)
	switch {
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		err = blockedError{errors.New("the proxy's identity lacks Read on its topic; see penstock check --connect")}
	case !errors.Is(err, kerr.UnknownTopicOrPartition):
	case ix.config.AwaitMaintainer == nil:
		err = blockedError{errors.New("its topic does not exist; create it with cleanup.policy=compact, or give the table a source")}
	default:
		err = errNotCreated
	}
	return topic, err
}
