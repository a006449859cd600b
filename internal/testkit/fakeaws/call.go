package fakeaws

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

const snsEntries = "PublishBatchRequestEntries.member."

// Call is one request.
type Call struct {
	// Action is such as SendMessageBatch or GetQueueUrl.
	Action string
	// Destination is the queue, topic, stream, bus or phone number, as it was given.
	Destination string
	Entries     []*Entry
	Header      http.Header
	// Context ends when the client gives up.
	Context context.Context
	// JSON is the parameters of a call to any service but SNS.
	JSON map[string]json.RawMessage
	// Reply, if a script sets it, is the answer to a call that has no entries.
	Reply any

	form url.Values
}

// Entry is one message of a call.
type Entry struct {
	Body string
	// Group is the message group id or the partition key.
	Group string

	id    string
	json  json.RawMessage
	form  string // the prefix of its parameters
	fault *Fault
}

// Fail has the reply report the entry as failed. A fault without a code has it say nothing of the entry.
func (e *Entry) Fail(fault Fault) { e.fault = &fault }

func parse(r *http.Request, body []byte) (c *Call, err error) {
	c = &Call{Header: r.Header, Context: r.Context()}
	if _, action, isJSON := strings.Cut(r.Header.Get("X-Amz-Target"), "."); isJSON {
		c.Action = action
		return c, c.parseJSON(body)
	}
	c.form, err = url.ParseQuery(string(body))
	c.Action, c.Destination = c.form.Get("Action"), c.form.Get("TopicArn")+c.form.Get("PhoneNumber")
	if c.Action == "Publish" {
		c.Entries = []*Entry{{Body: c.form.Get("Message")}}
	}
	for {
		prefix := fmt.Sprint(snsEntries, len(c.Entries)+1, ".")
		if !c.form.Has(prefix + "Id") {
			return c, err
		}
		c.Entries = append(c.Entries, &Entry{
			Body: c.form.Get(prefix + "Message"), Group: c.form.Get(prefix + "MessageGroupId"), id: c.form.Get(prefix + "Id"), form: prefix,
		})
	}
}

func (c *Call) parseJSON(body []byte) error {
	var request struct {
		QueueURL, QueueName, StreamName, StreamARN, Name string
		Entries, Records                                 []json.RawMessage
	}
	if err := cmp.Or(json.Unmarshal(body, &request), json.Unmarshal(body, &c.JSON)); err != nil {
		return err
	}
	c.Destination = cmp.Or(request.QueueURL, request.QueueName, request.StreamName, request.StreamARN, request.Name)
	for _, raw := range slices.Concat(request.Entries, request.Records) {
		var e struct {
			ID, MessageBody, MessageGroupID, PartitionKey, Detail, EventBusName string
			Data                                                                []byte
		}
		if err := json.Unmarshal(raw, &e); err != nil {
			return err
		}
		c.Destination = cmp.Or(c.Destination, e.EventBusName)
		c.Entries = append(c.Entries, &Entry{Body: e.MessageBody + e.Detail + string(e.Data), Group: e.MessageGroupID + e.PartitionKey, id: e.ID, json: raw})
	}
	return nil
}

func (c *Call) survivors() []*Entry {
	return slices.DeleteFunc(slices.Clone(c.Entries), func(e *Entry) bool { return e.fault != nil })
}

// encode gives the body of the same call with only these entries.
func (c *Call) encode(entries []*Entry) []byte {
	if c.JSON == nil {
		form := url.Values{"Action": {c.Action}, "TopicArn": {c.Destination}, "Version": c.form["Version"]}
		for i, entry := range entries {
			for key, value := range c.form {
				if rest, found := strings.CutPrefix(key, entry.form); found {
					form[fmt.Sprint(snsEntries, i+1, ".", rest)] = value
				}
			}
		}
		return []byte(form.Encode())
	}
	var list []json.RawMessage
	for _, entry := range entries {
		list = append(list, entry.json)
	}
	request := maps.Clone(c.JSON)
	request[c.listKey()], _ = json.Marshal(list)
	body, _ := json.Marshal(request)
	return body
}

func (c *Call) listKey() string {
	if c.Action == "PutRecords" {
		return "Records"
	}
	return "Entries"
}
