package aws

import (
	"encoding/json"
	"fmt"
	"unsafe"
)

// Message is one entry of a call. After Send it is Sent, or has Err, or has
// neither because it was held back behind a failure.
type Message struct {
	Sent bool
	Err  error
	// Down says that Err is the fault of the sink as a whole, and not of this record.
	Down bool

	destination           destination
	calculatedDestination bool // the destination is calculated, so the record is at fault if there is none
	calculatedLabel       bool // an event's source or detail type is calculated
	ordered               bool // it must arrive after the earlier messages of its sink and group

	body       []byte
	ownBody    bool   // body is not the record's value
	group      string // a message group id, or a partition key
	attributes []attributeValue

	deduplicationID, subject, phoneNumber string

	source, detailType string
	resources          []string
}

// destination is where a message goes. Those with equal destinations may share a call.
type destination struct {
	service string
	// address is as it was given: a name, a URL or an ARN.
	address string
	// name is the same for every way to write the address.
	name string
	// region and account are empty unless the address has them.
	region, account string
	// callEntries and callBytes are the most that one call takes.
	callEntries, callBytes int
}

// Sink names where the message goes, such as "sqs:orders.fifo".
func (m *Message) Sink() string { return m.destination.service + ":" + m.destination.name }

// Size is the bytes that the message holds.
func (m *Message) Size() int {
	return int(unsafe.Sizeof(*m)) + m.payload() + len(m.destination.address) + len(m.group) + len(m.deduplicationID) + len(m.subject)
}

// payload is the size that the service counts against its limits.
func (m *Message) payload() int {
	size := len(m.body) + len(m.source) + len(m.detailType)
	if m.destination.service == serviceKinesis {
		size += len(m.group)
	}
	for _, a := range m.attributes {
		size += len(a.name) + len(a.dataType) + len(a.value)
	}
	for _, resource := range m.resources {
		size += len(resource)
	}
	return size
}

func (m *Message) checkSize(limit int) error {
	if size := m.payload(); size > limit {
		return fmt.Errorf("the message has %d bytes, and the limit is %d", size, limit)
	}
	return nil
}

// Show describes the message by the keys of the config. It leaves out a body that is the record's value.
func (m *Message) Show() map[string]any {
	destinationKey, groupKey := "queue", "group_id"
	switch m.destination.service {
	case serviceSNS:
		destinationKey = "topic"
	case serviceKinesis:
		destinationKey, groupKey = "stream", "partition_key"
	case serviceEventBridge:
		destinationKey = "bus"
	}
	shown := map[string]any{}
	for key, text := range map[string]string{
		"service": m.destination.service, destinationKey: m.destination.address, groupKey: m.group,
		"deduplication_id": m.deduplicationID, "subject": m.subject, "phone_number": m.phoneNumber,
		"source": m.source, "detail_type": m.detailType,
	} {
		if text != "" {
			shown[key] = text
		}
	}
	if len(m.attributes) > 0 {
		shown["attributes"] = convertAttributes(m.attributes, attributeValue.show)
	}
	if len(m.resources) > 0 {
		shown["resources"] = m.resources
	}
	if m.ownBody {
		shown["detail"] = json.RawMessage(m.body)
	}
	return shown
}
