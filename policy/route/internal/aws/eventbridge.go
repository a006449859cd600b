package aws

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/eventbridge"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge/types"

	"penstock/internal/setting"
	"penstock/policy/route/internal/field"
)

const (
	maxEventBytes       = 1<<20 - 1 // of an event, and of a call
	maxSourceLength     = 256
	maxDetailTypeLength = 128
	defaultBus          = "default"
	busName             = `[\w./-]{1,256}`
)

var buses = addressing{
	service: serviceEventBridge, key: "bus",
	forms: []*regexp.Regexp{nameForm(busName), arnForm("events", "event-bus/", busName)},
	hint:  "a bus's ARN, or its name of up to 256 letters, digits, '_', '.', '/' and '-'",
}

// EventBridge puts each record on one or more event buses.
type EventBridge struct {
	Buses      []field.Config    `yaml:"buses"`
	Allow      []setting.Pattern `yaml:"allow"`
	Source     field.Config      `yaml:"source"`
	DetailType field.Config      `yaml:"detail_type"`
	Detail     field.Config      `yaml:"detail"`
	Resources  []field.Config    `yaml:"resources"`
}

type event struct {
	buses                      []target
	source, detailType, detail checked
	resources                  []checked
	calculatedLabel            bool
}

func (c *EventBridge) compile() (_ Builder, err error) {
	e := event{calculatedLabel: c.Source.Expr != "" || c.DetailType.Expr != ""}
	if e.buses, err = c.compileBuses(); err != nil {
		return nil, err
	}
	if e.source, err = compileRequired("source", c.Source, checkSource); err != nil {
		return nil, err
	}
	if e.detailType, err = compileRequired("detail_type", c.DetailType, textOf(maxDetailTypeLength, nil)); err != nil {
		return nil, err
	}
	if strings.HasPrefix(c.Detail.Value, "/") {
		return nil, setting.Invalid("detail", "write a path as {expr: %s}", c.Detail.Value)
	}
	if e.detail, err = compileChecked("detail", c.Detail, checkDetail); err != nil {
		return nil, err
	}
	for i, config := range c.Resources {
		resource, err := compileRequired("resource", config, textOf(maxResourceLength, nil))
		if err != nil {
			return nil, inList(err, "resources", i)
		}
		e.resources = append(e.resources, resource)
	}
	return e.build, nil
}

func (c *EventBridge) compileBuses() (targets []target, _ error) {
	configs := c.Buses
	if configs == nil {
		configs = []field.Config{{Value: defaultBus}}
	} else if len(configs) == 0 {
		return nil, setting.Invalid("buses", "is empty; name a bus, or remove the key to use the default one")
	}
	if c.Allow != nil && !slices.ContainsFunc(configs, func(bus field.Config) bool { return bus.Expr != "" }) {
		return nil, setting.Invalid("allow", "is only for a calculated bus; remove it")
	}
	for i, config := range configs {
		var allow []setting.Pattern
		if config.Expr != "" {
			allow = c.Allow
		}
		bus, err := buses.compile(config, allow, maxCallEntries, maxEventBytes)
		if err != nil {
			return nil, inList(err, "buses", i)
		}
		targets = append(targets, bus)
	}
	return targets, nil
}

// inList moves a field's mistake from the key that names it in errors to its place in a list.
func inList(err error, key string, index int) error {
	if mistake, ok := errors.AsType[*setting.Error](err); ok {
		err = &setting.Error{Path: mistake.Path[1:], Problem: mistake.Problem}
	}
	return setting.Under(err, key, index)
}

func checkSource(source string) error {
	if strings.HasPrefix(source, "aws.") {
		return errors.New("begins with aws., which is reserved for AWS's own events")
	}
	return checkText(source, maxSourceLength, nil)
}

func (e event) build(in Input) (messages []*Message, err error) {
	content := Message{ownBody: e.detail.IsSet(), calculatedLabel: e.calculatedLabel}
	if content.source, err = e.source.text(in.Fields); err != nil {
		return nil, err
	}
	if content.detailType, err = e.detailType.text(in.Fields); err != nil {
		return nil, err
	}
	if content.body, err = evaluateDetail(e.detail, in); err != nil {
		return nil, err
	}
	if content.resources, err = evaluateResources(e.resources, in.Fields); err != nil {
		return nil, err
	}
	for _, bus := range e.buses {
		addressed, err := bus.message(in.Fields)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(messages, func(m *Message) bool { return m.destination == addressed.destination }) {
			m := content
			m.destination, m.calculatedDestination = addressed.destination, addressed.calculatedDestination
			messages = append(messages, &m)
		}
	}
	return messages, content.checkSize(maxEventBytes)
}

func (s *services) putEvents(ctx context.Context, to destination, batch []*Message) ([]error, error) {
	inRegion := func(o *eventbridge.Options) { o.Region = to.region }
	if err := s.findBus(ctx, to, inRegion); err != nil {
		return nil, err
	}
	entries := make([]types.PutEventsRequestEntry, len(batch))
	for i, m := range batch {
		entries[i] = types.PutEventsRequestEntry{
			EventBusName: &to.address, Source: &m.source, DetailType: &m.detailType, Detail: new(string(m.body)), Resources: m.resources,
		}
	}
	reply, err := s.eventBridge.PutEvents(ctx, &eventbridge.PutEventsInput{Entries: entries}, inRegion)
	if err != nil {
		return nil, err
	}
	return resultsInOrder(len(batch), reply.Entries, func(entry types.PutEventsResultEntry) (id, code, message *string) {
		return entry.EventId, entry.ErrorCode, entry.ErrorMessage
	}), nil
}

// findBus is needed because PutEvents reports success for a bus that does not
// exist, and drops the events. A bus that is given by ARN may be another account's, which
// need not let the proxy ask.
func (s *services) findBus(ctx context.Context, bus destination, inRegion func(*eventbridge.Options)) error {
	if bus.address == defaultBus {
		return nil
	}
	_, err := s.lookups.get(ctx, bus, func() (string, error) {
		_, err := s.eventBridge.DescribeEventBus(ctx, &eventbridge.DescribeEventBusInput{Name: &bus.address}, inRegion)
		if isDenial(err) && bus.isARN() {
			return "", nil
		}
		return "", explainDenial(err, "it is not known whether the bus exists, and events for one that does not are dropped; grant events:DescribeEventBus")
	})
	return err
}
