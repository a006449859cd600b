package control

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"go.uber.org/zap"

	"penstock/internal/kafka"
	"penstock/internal/wake"
)

// TopicSpec is what the log needs of its topic.
func TopicSpec(c *kafka.Client) kafka.TopicSpec {
	return kafka.TopicSpec{
		Name: c.Name("control"), Partitions: 1,
		Require: map[string]string{"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"},
		Prefer:  map[string]string{"segment.bytes": "16777216", "max.message.bytes": "1048588"},
	}
}

// ensureTopic creates or checks the topic. If this proxy has used one of that name, as when a
// client's request made the broker create it anew, settings that do not fit are set right.
func (l *Log) ensureTopic(ctx context.Context, used bool) (kafka.Topic, error) {
	topic, err := l.config.Cluster.EnsureTopic(ctx, TopicSpec(l.config.Cluster))
	if _, mismatch := errors.AsType[*kafka.SpecMismatchError](err); mismatch && used {
		if wrong, _ := l.wrongSettings(ctx); wrong != nil {
			_ = l.resetSettings(ctx, wrong) // the next try shows, and err names the remedy
		}
	}
	return topic, err
}

// enforceSettings undoes a change to the topic's retention or cleanup policy, which would make Kafka
// drop or refuse its records, until ctx ends.
func (l *Log) enforceSettings(ctx context.Context) {
	var checked time.Time
	for wake.Pause(ctx, l.heartbeatInterval()) {
		l.mu.Lock()
		inUse, refused, before := l.session != nil && l.session.writable && l.policy.Fingerprint != "", l.writeErr != nil, l.settingsErr
		l.mu.Unlock()
		if !inUse && before == nil || !refused && time.Since(checked) < l.config.HeartbeatTimeout {
			continue
		}
		checked = time.Now()
		attempt, cancel := context.WithTimeout(ctx, l.config.HeartbeatTimeout)
		wrong, err := l.wrongSettings(attempt)
		var settingsErr error
		if wrong != nil {
			settingsErr = l.resetSettings(attempt, wrong)
		}
		if cancel(); err != nil || ctx.Err() != nil {
			continue // the reader reports a topic that is out of reach
		}
		if settingsErr != nil && before == nil {
			l.logger.Error("the control topic's settings were changed", zap.Error(settingsErr))
		}
		l.mu.Lock()
		l.settingsErr = settingsErr
		l.mu.Unlock()
	}
}

func (l *Log) settingsProblem() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.settingsErr
}

// wrongSettings gives the changes that would make the topic fit.
func (l *Log) wrongSettings(ctx context.Context) (changes []kadm.AlterConfig, _ error) {
	configs, err := l.config.Cluster.Configs(ctx, l.name)
	required := TopicSpec(l.config.Cluster).Require
	for _, name := range slices.Sorted(maps.Keys(required)) {
		if got, reported := configs[name]; reported && got != required[name] {
			changes = append(changes, kadm.AlterConfig{Name: name, Value: new(required[name])})
		}
	}
	return changes, err
}

func (l *Log) resetSettings(ctx context.Context, changes []kadm.AlterConfig) error {
	var pairs []string
	for _, change := range changes {
		pairs = append(pairs, change.Name+"="+*change.Value)
	}
	replies, err := l.config.Cluster.Admin().AlterTopicConfigs(ctx, changes, l.name)
	for _, reply := range replies {
		err = errors.Join(err, reply.Err)
	}
	if err != nil {
		return fmt.Errorf("topic %s has settings that lose its records; on the brokers, run kafka-configs --alter --topic %[1]s --add-config %s (the proxy could not: %w)",
			l.name, strings.Join(pairs, ","), err)
	}
	l.logger.Warn("set the control topic's settings back", zap.Strings("settings", pairs))
	return nil
}
