package group

import (
	"penstock/internal/groups"

	"penstock/internal/recordjson"
)

// message is a record as a consumer over HTTP gets it.
type message struct {
	ID string `json:"id"`
	recordjson.Content
	Attempt   int    `json:"attempt"`
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
	Timestamp string `json:"timestamp"`
	Reason    string `json:"reason,omitempty"`
}

func showMessage(m groups.Message) message {
	return message{
		ID: m.ID, Content: recordjson.Show(m.Record), Attempt: m.Attempt, Topic: m.Topic, Partition: m.Partition, Offset: m.Offset,
		Timestamp: m.Timestamp.UTC().Format(recordjson.TimeLayout),
	}
}
