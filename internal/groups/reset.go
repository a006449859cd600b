package groups

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"penstock/internal/kafka"
	"penstock/internal/setting"
)

// Strategy is a way to name an offset in each partition.
type Strategy string

const (
	toEarliest Strategy = "to-earliest"
	toLatest   Strategy = "to-latest"
	toDatetime Strategy = "to-datetime"
	toOffset   Strategy = "to-offset"
	shiftBy    Strategy = "shift-by"
	byDuration Strategy = "by-duration"
)

// Strategies lists them all. The first two take no value.
func Strategies() []Strategy {
	return []Strategy{toEarliest, toLatest, toDatetime, toOffset, shiftBy, byDuration}
}

// Target is a strategy with its value. The zero Target is the earliest offset.
type Target struct {
	strategy Strategy
	// number is an offset, a shift, or a time in Unix milliseconds.
	number int64
}

// ParseTarget reads a strategy and its value. A duration counts back from now.
func ParseTarget(strategy Strategy, value string, now time.Time) (Target, error) {
	if err := setting.Choose("strategy", &strategy, Strategies()...); err != nil {
		return Target{}, Refuse(Invalid, "%v", err)
	}
	target, value := Target{strategy: strategy}, strings.TrimSpace(value)
	var wanted string
	switch strategy {
	case toEarliest, toLatest:
		if value != "" {
			wanted = "no value"
		}
	case toOffset, shiftBy:
		var err error
		if target.number, err = strconv.ParseInt(value, 10, 64); err != nil {
			wanted = "a whole number"
		}
	case toDatetime:
		at, ok := parseDatetime(value)
		if target.number = max(at.UnixMilli(), 0); !ok {
			wanted = "a time such as 2020-09-02T03:32:31.298, in UTC unless it ends in a zone such as +02:00"
		}
	case byDuration:
		ago, ok := parseDuration(value)
		if target.number = max(now.Add(-ago).UnixMilli(), 0); !ok {
			wanted = "a length of time such as P2DT3H4M, PT20S or 90m"
		}
	}
	if wanted != "" {
		return Target{}, Refuse(Invalid, "%s takes %s, and got %q", strategy, wanted, value)
	}
	return target, nil
}

func parseDatetime(text string) (time.Time, bool) {
	text = strings.Replace(strings.ToUpper(text), " ", "T", 1)
	for _, zone := range []string{"", "Z07:00", "Z0700", "Z07"} {
		if at, err := time.Parse("2006-01-02T15:04:05"+zone, text); err == nil {
			return at, true
		}
	}
	return time.Time{}, false
}

// parseDuration takes ISO 8601 without years, months and weeks, as Kafka's tools
// do, and the config file's own spelling.
func parseDuration(text string) (time.Duration, bool) {
	var days int64
	iso := regexp.MustCompile(`(?i)^P(?:(\d{1,5})D)?(?:T((?:\d+H)?(?:\d+M)?(?:\d+(?:[.,]\d+)?S)?))?$`).FindStringSubmatch(text)
	if iso != nil && iso[1]+iso[2] != "" && !strings.HasSuffix(strings.ToUpper(text), "T") {
		days, _ = strconv.ParseInt(iso[1], 10, 64) // none if it is empty
		text = cmp.Or(strings.ReplaceAll(strings.ToLower(iso[2]), ",", "."), "0s")
	}
	rest, err := time.ParseDuration(text)
	total := rest + time.Duration(days)*24*time.Hour
	return total, err == nil && rest >= 0 && total >= 0
}

// Move is what a reset does in one partition.
type Move struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	// From is nil where the group had no offset.
	From *int64 `json:"previous_offset"`
	To   int64  `json:"new_offset"`
}

// Destinations gives the offsets at which moves end.
func Destinations(moves []Move) Offsets {
	offsets := Offsets{}
	for _, move := range moves {
		offsets.Set(move.Topic, move.Partition, move.To)
	}
	return offsets
}

// A Planner says where a group is to go from its present offsets.
type Planner func(ctx context.Context, current Offsets) ([]Move, error)

// Reset plans a move to the target in the given partitions, or in all, of each topic.
func Reset(c *kafka.Client, target Target, topics []string, partitions []int32) Planner {
	return func(ctx context.Context, current Offsets) (moves []Move, _ error) {
		for _, topic := range topics {
			log, err := DescribeLog(ctx, c, topic)
			if err != nil {
				return nil, err
			}
			timed, err := target.offsetsInTime(ctx, c, log)
			if err != nil {
				return nil, err
			}
			more, err := target.plan(log, partitions, current[topic], timed)
			if moves = append(moves, more...); err != nil {
				return nil, err
			}
		}
		return moves, nil
	}
}

// offsetsInTime finds the first record at or after the target's time, where there is one.
func (t Target) offsetsInTime(ctx context.Context, c *kafka.Client, log Log) (map[int32]int64, error) {
	if t.strategy != toDatetime && t.strategy != byDuration {
		return nil, nil
	}
	listed, err := c.Admin().ListOffsetsAfterMilli(ctx, t.number, log.Name)
	if err = cmp.Or(err, listed.Error()); err != nil {
		return nil, fmt.Errorf("find the time in topic %s: %w", log.Name, err)
	}
	offsets := map[int32]int64{}
	for partition, found := range listed[log.Name] {
		if found.Offset >= 0 {
			offsets[partition] = found.Offset
		}
	}
	return offsets, nil
}

func (t Target) plan(log Log, partitions []int32, current, timed map[int32]int64) (moves []Move, _ error) {
	if err := log.has(partitions); err != nil {
		return nil, err
	}
	for _, position := range log.Positions(current) {
		if partitions != nil && !slices.Contains(partitions, position.Partition) {
			continue
		}
		start, end := log.Starts[position.Partition], position.LogEndOffset
		move := Move{Topic: log.Name, Partition: position.Partition, From: position.CurrentOffset, To: start}
		switch t.strategy {
		case toLatest:
			move.To = end
		case toOffset:
			move.To = t.number
		case shiftBy:
			if move.From == nil {
				return nil, Refuse(Conflict, "the group has no offset in partition %d of %s to shift from; name other partitions, or use another strategy", position.Partition, log.Name)
			}
			move.To = *move.From + min(t.number, math.MaxInt64-*move.From)
		case toDatetime, byDuration:
			move.To = end
			if offset, found := timed[position.Partition]; found {
				move.To = min(offset, end)
			}
		default:
		}
		if move.To < start || move.To > end {
			return nil, Refuse(Invalid, "offset %d is outside partition %d of %s, where the valid range is %d to %d; nothing was changed", move.To, position.Partition, log.Name, start, end)
		}
		moves = append(moves, move)
	}
	return moves, nil
}
