package aws

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/expr"
	"penstock/internal/setting"
)

// The services, by their keys in the config.
const (
	serviceSQS         = "sqs"
	serviceSNS         = "sns"
	serviceKinesis     = "kinesis"
	serviceEventBridge = "eventbridge"
)

// Destinations is the part of a rule's destination that names an AWS service.
type Destinations struct {
	SQS         *SQS         `yaml:"sqs" json:",omitempty"`
	SNS         *SNS         `yaml:"sns" json:",omitempty"`
	Kinesis     *Kinesis     `yaml:"kinesis" json:",omitempty"`
	EventBridge *EventBridge `yaml:"eventbridge" json:",omitempty"`
}

// Input is one record after its rule's ruleset.
type Input struct {
	Record *kgo.Record
	// Body is the value without a registry's frame, and JSON for Avro and Protobuf.
	// It is nil for a tombstone, and must not change while its messages live.
	Body []byte
	// Fields is not kept.
	Fields *expr.Record
	// ID is unique to the route and the source record, and the same on every try and proxy.
	ID string
}

// Builder makes a record's messages: one, or one for each event bus. It checks
// the service's limits, so that a stream can be checked whole before any is sent.
type Builder func(Input) ([]*Message, error)

// Count is how many destinations are set.
func (d Destinations) Count() (count int) {
	for _, set := range []bool{d.SQS != nil, d.SNS != nil, d.Kinesis != nil, d.EventBridge != nil} {
		if set {
			count++
		}
	}
	return count
}

// Compile checks the one destination that is set, and names its service.
func (d Destinations) Compile() (service string, _ Builder, _ error) {
	switch {
	case d.Count() != 1:
		return "", nil, errors.New("give one of sqs, sns, kinesis and eventbridge")
	case d.SQS != nil:
		return compileAs(serviceSQS, d.SQS.compile)
	case d.SNS != nil:
		return compileAs(serviceSNS, d.SNS.compile)
	case d.Kinesis != nil:
		return compileAs(serviceKinesis, d.Kinesis.compile)
	}
	return compileAs(serviceEventBridge, d.EventBridge.compile)
}

// compileAs names the service in the errors of the config and in those of records.
func compileAs(service string, compile func() (Builder, error)) (string, Builder, error) {
	build, err := compile()
	if err != nil {
		return service, nil, setting.Under(err, service)
	}
	return service, func(in Input) ([]*Message, error) {
		messages, err := build(in)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", service, err)
		}
		return messages, nil
	}, nil
}
