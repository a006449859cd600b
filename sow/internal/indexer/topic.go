package indexer

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/internal/kafka"
)

func (t *Indexer) inspect(ctx context.Context) (kafka.Topic, error) {
	ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	found, err := t.describe(ctx)
	if err == nil {
		err = t.readSettings(ctx)
	}
	return found, err
}

// readSettings refuses a topic that cannot be a table.
func (t *Indexer) readSettings(ctx context.Context) error {
	configs, err := t.config.Cluster.Configs(ctx, t.config.Name)
	if errors.Is(err, kerr.TopicAuthorizationFailed) {
		return blockedError{errors.New("the proxy's identity lacks DescribeConfigs on its topic; see penstock check --connect")}
	} else if err != nil {
		return err
	}
	if policy := configs["cleanup.policy"]; !strings.Contains(policy, "compact") {
		return blockedError{fmt.Errorf("its topic is not compacted (cleanup.policy is %q); set cleanup.policy=compact, or make a table of another name with this topic as its source", policy)}
	}
	retention, _ := strconv.ParseInt(configs["delete.retention.ms"], 10, 40) // saturates; 0 if it is absent
	t.maxOutage.Store(int64(max(time.Duration(retention)*time.Millisecond, kafka.MinSilence)))
	return nil
}

func (t *Indexer) describe(ctx context.Context) (kafka.Topic, error) {
	topic, err := t.config.Cluster.Describe(ctx, t.config.Name)
	switch {
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		err = blockedError{errors.New("the proxy's identity lacks Read on its topic; see penstock check --connect")}
	case !errors.Is(err, kerr.UnknownTopicOrPartition):
	case t.config.AwaitMaintainer == nil:
		err = blockedError{errors.New("its topic does not exist; create it with cleanup.policy=compact, or give the table a source")}
	default:
		err = errNotCreated
	}
	return topic, err
}
