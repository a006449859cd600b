package aws

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"penstock/internal/setting"
	"penstock/policy/route/internal/field"
)

const (
	maxIDLength    = 128
	maxCallEntries = 10 // of SQS, SNS and EventBridge
)

// The deduplication ids that are not calculated.
const (
	deduplicateUnique  = "unique"
	deduplicateContent = "content"
	deduplicateNone    = "none"
)

// Envelope is the fields that SQS and SNS share.
type Envelope struct {
	GroupID field.Config `yaml:"group_id"`
	// DeduplicationID is unique, content, none or an expression.
	DeduplicationID field.Config         `yaml:"deduplication_id"`
	Attributes      map[string]Attribute `yaml:"attributes"`
	MaxMessageBytes int                  `yaml:"max_message_bytes"`
}

type envelope struct {
	group         checked
	deduplication string // empty if it is calculated
	calculatedID  checked
	attributes    []attribute
}

// compile takes the zero destination if the destination is calculated.
func (c Envelope) compile(service string, constant destination) (e envelope, err error) {
	id := textOf(maxIDLength, func(r rune) bool { return r > ' ' && r <= '~' })
	if e.group, err = compileChecked("group_id", c.GroupID, id); err != nil {
		return e, err
	}
	if c.DeduplicationID.Expr != "" {
		e.calculatedID, err = compileChecked("deduplication_id", c.DeduplicationID, id)
	} else {
		e.deduplication = c.DeduplicationID.Value
		err = setting.Choose("deduplication_id", &e.deduplication, deduplicateUnique, deduplicateContent, deduplicateNone)
	}
	switch {
	case err != nil:
		return e, err
	case constant.isFIFO() && !e.group.IsSet():
		return e, setting.Invalid("group_id", "is required, since %s is FIFO; give a constant, or {expr: …}", constant.name)
	case constant.name != "" && !constant.isFIFO() && c.DeduplicationID != field.Config{} && e.deduplication != deduplicateNone:
		return e, setting.Invalid("deduplication_id", "is only for a name that ends in .fifo; remove it")
	}
	e.attributes, err = compileAttributes(service, c.Attributes)
	return e, err
}

func (e envelope) fill(m *Message, in Input) (err error) {
	m.body = in.Body
	if m.group, err = e.group.text(in.Fields); err != nil {
		return err
	}
	if m.attributes, err = evaluateAttributes(e.attributes, in.Fields); err != nil {
		return err
	}
	// On a standard queue or topic a group only shares out the consumers, and has no order.
	if m.ordered = m.destination.isFIFO(); !m.ordered {
		return nil
	} else if m.group == "" {
		return fmt.Errorf("%s is FIFO, and the rule has no group_id", m.destination.name)
	}
	switch e.deduplication {
	case deduplicateUnique:
		m.deduplicationID = digest([]byte(in.ID))
	case deduplicateContent:
		m.deduplicationID = digest(in.Body)
	default:
		m.deduplicationID, err = e.calculatedID.text(in.Fields)
	}
	return err
}

func digest(content []byte) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:])
}

// orNil leaves an empty field out of a call.
func orNil(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
