// Package routing is the config of routes, and what it compiles to: the choice of a
// rule and a destination for one record. It reaches no broker and no sink. What
// is compiled is safe for any goroutine.
package routing

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"regexp"

	"penstock/internal/format"
	"penstock/internal/kafka"
	"penstock/internal/ruleset"
	"penstock/internal/setting"
	"penstock/policy/route/internal/aws"
)

const (
	// Earliest starts a route at its source's beginning.
	Earliest = "earliest"
	latest   = "latest"
	discard  = "discard"
	toErrors = "errors"
	// Repeat has a partition whose progress was deleted go back to a position that is sure to skip nothing.
	Repeat = "repeat"
	stop   = "stop"

	defaultStreamBytes, maxStreamBytes = 32 << 20, 256 << 20
	maxRules                           = 256
)

// Config is one route. docs/routes.md describes the keys.
type Config struct {
	Name            string        `yaml:"name"`
	Source          string        `yaml:"source"`
	Start           string        `yaml:"start"`
	Format          format.Format `yaml:"format"`
	Default         string        `yaml:"default"`
	MaxStreamBytes  int64         `yaml:"max_stream_bytes"`
	OnRecordFailure Policy        `yaml:"on_record_failure"`
	OnSinkDown      Policy        `yaml:"on_sink_down"`
	OnLostProgress  string        `yaml:"on_lost_progress"`
	AWS             aws.Config    `yaml:"aws"`
	Rules           []RuleConfig  `yaml:"rules"`
}

// RuleConfig sends the records that meet all of its lists of conditions to one destination.
type RuleConfig struct {
	Name         string              `yaml:"name"`
	All          []string            `yaml:"all"`
	Any          []string            `yaml:"any"`
	None         []string            `yaml:"none"`
	Ruleset      *ruleset.ListConfig `yaml:"ruleset"`
	ResultHeader bool                `yaml:"result_header"`
	To           Destination         `yaml:"to"`
}

// Destination has one of its fields set.
type Destination struct {
	Kafka   *KafkaConfig     `yaml:"kafka"`
	AWS     aws.Destinations `yaml:",inline"`
	Discard bool             `yaml:"discard"`
}

// ErrorsTopic gets the records that no rule takes, and those of the streams that are rolled back.
func (c *Config) ErrorsTopic() string { return c.Name + ".errors" }

func checkName(name string) error {
	if !regexp.MustCompile(`^[A-Za-z0-9][\w.-]{0,63}$`).MatchString(name) {
		return setting.Invalid("name", "give a name of up to 64 ASCII letters, digits, '.', '_' and '-' that starts with a letter or a digit")
	}
	return nil
}

func (c *Config) validate(hasRegistry bool) error {
	c.MaxStreamBytes = cmp.Or(c.MaxStreamBytes, defaultStreamBytes)
	err := cmp.Or(
		checkName(c.Name), setting.CheckTopic("source", c.Source), setting.Choose("start", &c.Start, latest, Earliest),
		setting.Choose("format", &c.Format, format.Formats...), setting.Choose("default", &c.Default, toErrors, discard, string(Rollback)),
		setting.Under(c.OnRecordFailure.validateForRecords(), "on_record_failure"), setting.Under(c.OnSinkDown.validateForSinks(), "on_sink_down"),
		setting.Choose("on_lost_progress", &c.OnLostProgress, stop, Repeat), setting.Under(c.AWS.Validate(), "aws"),
	)
	switch {
	case err != nil:
		return err
	case kafka.IsReserved(c.Source):
		return setting.Invalid("source", "%s is one of Kafka's or Penstock's internal topics, which no route may read", c.Source)
	case c.MaxStreamBytes < 1<<10 || c.MaxStreamBytes > maxStreamBytes:
		return setting.Invalid("max_stream_bytes", "use 1 KiB to 256 MiB")
	case len(c.Rules) == 0 || len(c.Rules) > maxRules:
		return setting.Invalid("rules", "give 1 to %d rules", maxRules)
	}
	return c.Format.CheckRegistry("format", hasRegistry)
}

// Topics lists the names and globs of the topics that the route's rules may write to.
func (c *Config) Topics() (topics []setting.Pattern) {
	for _, rule := range c.Rules {
		if rule.To.Kafka != nil {
			topics = append(topics, rule.To.Kafka.topics()...)
		}
	}
	return topics
}

// Writes is Topics with the errors topic.
func (c *Config) Writes() []setting.Pattern {
	return append(c.Topics(), setting.Pattern(c.ErrorsTopic()))
}

// StoredName stands for a route with its source, so that each pair has progress of its own.
func (c *Config) StoredName() string {
	return fmt.Sprintf("%s:%08x", c.Name, crc32.ChecksumIEEE([]byte(c.Source)))
}

// JobName names the job of a source partition.
func JobName(storedName string, partition int32) string {
	return fmt.Sprintf("route:%s:%d", storedName, partition)
}

// JobNames names the jobs of the source's first partitions.
func (c *Config) JobNames(partitions int) []string {
	names := make([]string, partitions)
	for partition := range names {
		names[partition] = JobName(c.StoredName(), int32(partition))
	}
	return names
}
