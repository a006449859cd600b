package aws

import (
	"fmt"
	"regexp"
	"strings"

	"penstock/internal/expr"
	"penstock/internal/setting"
	"penstock/policy/route/internal/field"
)

// addressing is how one service's destinations are written.
type addressing struct {
	service, key string
	// forms each have a group "name", and may have "region" and "account".
	forms []*regexp.Regexp
	// hint completes "give …".
	hint string
}

func nameForm(name string) *regexp.Regexp { return regexp.MustCompile(`^(?P<name>` + name + `)$`) }

func arnForm(service, kind, name string) *regexp.Regexp {
	return regexp.MustCompile(`^arn:aws[a-z-]{0,16}:` + service + `:(?P<region>` + regionPattern + `):(?P<account>\d{12}):` + kind + `(?P<name>` + name + `)$`)
}

func (a *addressing) parse(address string) (p destination, ok bool) {
	for _, form := range a.forms {
		match := form.FindStringSubmatch(address)
		if match == nil {
			continue
		}
		group := func(name string) string {
			if at := form.SubexpIndex(name); at >= 0 {
				return match[at]
			}
			return ""
		}
		return destination{service: a.service, address: address, name: group("name"), region: group("region"), account: group("account")}, true
	}
	return destination{}, false
}

// target is the field that names a queue, a topic, a stream or a bus.
type target struct {
	field                  field.Target
	addressing             *addressing
	callEntries, callBytes int
	constant               destination // the zero destination if it is calculated
}

func (a *addressing) compile(config field.Config, allow []setting.Pattern, callEntries, callBytes int) (t target, err error) {
	t = target{addressing: a, callEntries: callEntries, callBytes: callBytes}
	if t.field, err = config.CompileTarget(a.key, allow); err != nil {
		return t, err
	}
	if address, ok := t.field.Constant(); ok {
		if t.constant, ok = a.parse(address); !ok {
			return t, setting.Invalid(a.key, "give %s", a.hint)
		}
	}
	return t, nil
}

// message starts a record's message, with its destination.
func (t target) message(record *expr.Record) (*Message, error) {
	m := &Message{destination: t.constant, calculatedDestination: t.constant == destination{}}
	if m.calculatedDestination {
		address, err := t.field.Text(record)
		if err != nil {
			return nil, err
		}
		var ok bool
		if m.destination, ok = t.addressing.parse(strings.Clone(address)); !ok {
			return nil, fmt.Errorf("the %s %.300q is not %s", t.addressing.key, address, t.addressing.hint)
		}
	}
	m.destination.callEntries, m.destination.callBytes = t.callEntries, t.callBytes
	return m, nil
}

func (p destination) isARN() bool  { return strings.HasPrefix(p.address, "arn:") }
func (p destination) isFIFO() bool { return strings.HasSuffix(p.name, ".fifo") }
