package fakeaws

import (
	"crypto/md5"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"html"
	"net/http"
)

// refuse drops the connection for a fault without a status.
func (c *Call) refuse(w http.ResponseWriter, f *Fault) {
	if f.Status == 0 {
		panic(http.ErrAbortHandler)
	}
	w.WriteHeader(f.Status)
	switch {
	case f.Code == "":
	case c.JSON == nil:
		fmt.Fprintf(w, "<ErrorResponse><Error><Code>%s</Code><Message>%s</Message></Error></ErrorResponse>", f.Code, html.EscapeString(f.Message))
	default:
		_ = json.NewEncoder(w).Encode(map[string]string{"__type": f.Code, "message": f.Message})
	}
}

func (c *Call) answer(w http.ResponseWriter) {
	reply := c.Reply
	if reply == nil {
		reply = struct{}{}
	}
	switch c.Action {
	case "Publish", "PublishBatch":
		fmt.Fprintf(w, "<%sResponse>", c.Action)
		_ = xml.NewEncoder(w).EncodeElement(c.resultsByID(), xml.StartElement{Name: xml.Name{Local: c.Action + "Result"}})
		fmt.Fprintf(w, "</%sResponse>", c.Action)
		return
	case "GetQueueUrl":
		reply = map[string]string{"QueueUrl": "http://127.0.0.1/" + Account + "/" + c.Destination}
	case "SendMessageBatch":
		reply = c.resultsByID()
	case "PutRecords", "PutEvents":
		reply = map[string]any{c.listKey(): c.resultsInOrder()}
	}
	_ = json.NewEncoder(w).Encode(reply)
}

// StreamSummary is a Reply to DescribeStreamSummary.
func StreamSummary(distribution string) any {
	return map[string]any{"StreamDescriptionSummary": map[string]string{"RecordDistributionStrategy": distribution}}
}

type result struct {
	ID               string `json:"Id" xml:"Id"`
	MessageID        string `json:"MessageId" xml:"MessageId"`
	MD5OfMessageBody string
	Code, Message    string
	SenderFault      bool
}

func (c *Call) resultsByID() any {
	var reply struct {
		Successful []result `xml:"Successful>member"`
		Failed     []result `xml:"Failed>member"`
	}
	for _, e := range c.Entries {
		if e.fault == nil {
			reply.Successful = append(reply.Successful, result{ID: e.id, MessageID: "1", MD5OfMessageBody: fmt.Sprintf("%x", md5.Sum([]byte(e.Body)))})
		} else if e.fault.Code != "" {
			reply.Failed = append(reply.Failed, result{ID: e.id, Code: e.fault.Code, Message: e.fault.Message, SenderFault: e.fault.Status < 500})
		}
	}
	return reply
}

func (c *Call) resultsInOrder() (results []map[string]string) {
	for _, e := range c.Entries {
		if e.fault == nil {
			results = append(results, map[string]string{"SequenceNumber": "1", "EventId": "1"})
		} else if e.fault.Code != "" {
			results = append(results, map[string]string{"ErrorCode": e.fault.Code, "ErrorMessage": e.fault.Message})
		}
	}
	return results
}
