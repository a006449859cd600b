package groups

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"penstock/internal/kafka"
)

// Risk is how retention stands to a position in a log.
type Risk string

// The risks.
const (
	AtRisk    Risk = "at_risk"
	Overtaken Risk = "overtaken"
)

// Warning says that retention is about to take, or has taken, unread records.
type Warning struct {
	Risk      Risk   `json:"risk"`
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Message   string `json:"message"`
}

// Warnings checks a group's positions in a log against the topic's retention.
func (l *Log) Warnings(ctx context.Context, c *kafka.Client, offsets map[int32]int64) (warnings []Warning, _ error) {
	var limits *retention
	for _, position := range l.Positions(offsets) {
		if position.CurrentOffset == nil || *position.CurrentOffset >= position.LogEndOffset {
			continue
		}
		if limits == nil {
			configs, err := c.Configs(ctx, l.Name)
			if err != nil {
				return nil, err
			}
			limits = readRetention(configs)
		}
		offset, start := *position.CurrentOffset, l.Starts[position.Partition]
		var age time.Duration
		if limits.time > 0 && offset >= start {
			records, err := l.Next(ctx, c, position.Partition, offset)
			if err != nil {
				return nil, err
			} else if len(records) == 0 {
				continue
			}
			age = time.Since(records[0].Timestamp)
		}
		if risk, message := limits.assess(offset, start, position.LogEndOffset, age); risk != "" {
			warnings = append(warnings, Warning{risk, l.Name, position.Partition, message})
		}
	}
	return warnings, nil
}

type retention struct {
	time   time.Duration
	bySize bool
}

func readRetention(configs map[string]string) *retention {
	if !strings.Contains(configs["cleanup.policy"], "delete") {
		return &retention{}
	}
	const century = 100 * 365 * 24 * time.Hour
	millis, _ := strconv.ParseInt(configs["retention.ms"], 10, 64) // no limit if it is absent
	bytes, _ := strconv.ParseInt(configs["retention.bytes"], 10, 64)
	return &retention{time: time.Duration(min(millis, century.Milliseconds())) * time.Millisecond, bySize: bytes > 0}
}

// assess warns in the last fifth of the way. A log's size takes rights on the
// cluster to learn, so a limit on it is judged once it has begun to trim the log.
func (r *retention) assess(offset, start, end int64, age time.Duration) (Risk, string) {
	switch {
	case offset < start:
		return Overtaken, fmt.Sprintf("Kafka deleted offsets %d to %d before they were read", offset, start-1)
	case r.time > 0 && age > r.time/5*4:
		return AtRisk, fmt.Sprintf("the oldest unread record is %v old, and retention.ms is %v", age.Round(time.Second), r.time)
	case r.bySize && start > 0 && offset-start < (end-start)/5:
		return AtRisk, fmt.Sprintf("retention.bytes has trimmed the log to offset %d, and the oldest unread record is at %d", start, offset)
	}
	return "", ""
}
