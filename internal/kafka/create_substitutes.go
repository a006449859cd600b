package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"go.uber.org/zap"
)

const (
	// maxSubstitutes bounds what is remembered. A full map starts afresh.
	maxSubstitutes  = 4096
	maxSegmentBytes = 1 << 30
)

type topicSetting struct{ name, value string }

// substitutes maps each setting that the cluster has refused to the nearest that it takes, or to the zero value.
type substitutes map[topicSetting]topicSetting

// apply gives the settings to send, and describes each that differs.
func (s substitutes) apply(wanted map[string]string) (configs map[string]string, adjustments []string) {
	configs = map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		given := topicSetting{name, wanted[name]}
		if other, refused := s[given]; refused {
			given, adjustments = other, append(adjustments, describeAdjustment(given, other))
		}
		if given.name != "" {
			configs[given.name] = given.value
		}
	}
	return configs, adjustments
}

func describeAdjustment(refused, taken topicSetting) string {
	instead := "the cluster's default"
	if taken.name != "" {
		instead = taken.name + "=" + taken.value
	}
	return fmt.Sprintf("the cluster refuses %s=%s, so new topics get %s", refused.name, refused.value, instead)
}

func refusesSettings(err error) bool {
	return errors.Is(err, kerr.InvalidConfig) || errors.Is(err, kerr.PolicyViolation) || errors.Is(err, kerr.InvalidRequest)
}

// settingProbe finds out with validate-only requests what a cluster takes, since each vendor words its refusals in its own way.
type settingProbe struct {
	validate func(settings map[string]string) error
	// taken holds the settings that have passed together.
	taken map[string]string
	// err is the first failure that was no refusal. No answer after it means anything.
	err error
}

func (p *settingProbe) takes(s topicSetting) bool {
	if p.err != nil {
		return false
	}
	settings := maps.Clone(p.taken)
	settings[s.name] = s.value
	err := p.validate(settings)
	if err == nil {
		p.taken = settings
	} else if !refusesSettings(err) {
		p.err = err
	}
	return err == nil
}

// nearest gives what the cluster takes in place of a setting that it refuses.
func (p *settingProbe) nearest(refused topicSetting) topicSetting {
	sized := func(bytes int) topicSetting { return topicSetting{refused.name, strconv.Itoa(bytes)} }
	size, _ := strconv.Atoi(refused.value)
	switch refused.name {
	case maxMessageBytes:
		if low := LeastBatchBytes; size > low && p.takes(sized(low)) {
			for size-low > 1 {
				if middle := (low + size) / 2; p.takes(sized(middle)) {
					low = middle
				} else {
					size = middle
				}
			}
			return sized(low)
		}
	case "segment.bytes":
		for size *= 2; size > 0 && size <= maxSegmentBytes; size *= 2 {
			if p.takes(sized(size)) {
				return sized(size)
			}
		}
	case "message.timestamp.before.max.ms", "message.timestamp.after.max.ms":
		// KIP-937 split this one in Kafka 3.6.
		if older := (topicSetting{"message.timestamp.difference.max.ms", refused.value}); p.takes(older) {
			return older
		}
	}
	return topicSetting{}
}

// learnSubstitutes finds out which of a refused topic's preferred settings are to blame. It fails if the
// cluster refuses the topic without them too. The caller holds the creator's lock.
func (c *Client) learnSubstitutes(ctx context.Context, plan topicPlan) error {
	probe := settingProbe{taken: map[string]string{}, validate: func(settings map[string]string) error {
		return c.validateTopic(ctx, plan.request(settings))
	}}
	// Some policies insist on a minimum ISR, and others forbid it.
	if inSync, given := plan.preferred[minInSync]; !given || !probe.takes(topicSetting{minInSync, inSync}) {
		if err := probe.validate(nil); err != nil {
			return err
		}
	}
	learned := substitutes{}
	for _, name := range slices.Sorted(maps.Keys(plan.preferred)) {
		wanted := topicSetting{name, plan.preferred[name]}
		if _, known := c.creator.substitutes[wanted]; !known && !probe.takes(wanted) {
			learned[wanted] = probe.nearest(wanted)
		}
	}
	if probe.err != nil {
		return probe.err
	}
	if c.creator.substitutes == nil || len(c.creator.substitutes) >= maxSubstitutes {
		c.creator.substitutes = substitutes{}
	}
	for refused, taken := range learned {
		c.creator.substitutes[refused] = taken
		c.logger.Warn("adapting to the cluster's rules for topics", zap.String("change", describeAdjustment(refused, taken)))
	}
	return nil
}
