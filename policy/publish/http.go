package publish

import (
	"encoding/json"
	"errors"
	"net/http"

	"penstock/feature/api"
	"penstock/internal/publish"
	"penstock/internal/recordjson"
)

const maxRecordsPerRequest = 10_000

func publishRecords(c *api.Call, publisher *publish.Publisher) error {
	topic := c.Request.PathValue("topic")
	if _, err := c.Parameters(); err != nil {
		return err
	}
	if err := c.AllowTopic(topic); err != nil {
		return err
	}
	var body struct {
		Records []recordjson.Posted `json:"records"`
	}
	switch err := c.Decode(&body); {
	case err != nil:
		return err
	case body.Records == nil:
		return api.Refuse(http.StatusBadRequest, `the body has no records; send {"records":[{"key":"7","value":{"id":7}}]}`)
	case len(body.Records) > maxRecordsPerRequest:
		return api.Refuse(http.StatusRequestEntityTooLarge, "the body has %d records, and the most is %d", len(body.Records), maxRecordsPerRequest)
	}
	records := make([]publish.Record, len(body.Records))
	for i, posted := range body.Records {
		var err error
		if records[i], err = posted.Decode(); err != nil {
			return api.Refuse(http.StatusBadRequest, "body.records[%d].%v", i, err)
		}
	}
	results, err := publisher.Write(c.Request.Context(), publish.CallerOf(c), topic, records)
	counts := publish.Count(results)
	publish.NoteWrites(c, counts)
	failure, failed := errors.AsType[*publish.Error](err)
	if !failed {
		return c.Answer(map[string]any{"records": receipts(results)})
	}
	answer := struct {
		*api.Problem
		Record  *int      `json:"record,omitempty"`
		Records []receipt `json:"records"`
	}{Problem: publish.Explain(failure), Records: receipts(results)}
	if failure.Record >= 0 {
		answer.Record = &failure.Record
	}
	// A caller that sends the whole request again would repeat what was written.
	return failPartly(c, answer.Status, counts[publish.NotWritten] == len(records), answer)
}

// failPartly sends a problem document that has further members.
func failPartly(c *api.Call, status int, repeatable bool, document any) error {
	c.Header().Set("Content-Type", "application/problem+json")
	if repeatable && status == http.StatusServiceUnavailable {
		c.Header().Set("Retry-After", "1")
	}
	c.WriteHeader(status)
	return json.NewEncoder(c).Encode(document)
}

// receipt is what became of one record.
type receipt struct {
	Status    publish.Status `json:"status"`
	Partition *int32         `json:"partition,omitempty"`
	Offset    *int64         `json:"offset,omitempty"`
}

func receipts(results []publish.Result) []receipt {
	list := make([]receipt, len(results))
	for i := range results {
		if list[i].Status = results[i].Status; results[i].Status == publish.Written {
			list[i].Partition, list[i].Offset = &results[i].Partition, &results[i].Offset
		}
	}
	return list
}
