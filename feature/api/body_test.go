package api

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

type sampleBody struct {
	Records []struct {
		Partition *int32            `json:"partition"`
		Value     json.RawMessage   `json:"value"`
		Headers   map[string]string `json:"headers,omitempty"`
	} `json:"records"`
}

func decodeSample(t *testing.T, text string) (body sampleBody, err error) {
	c := &Call{ResponseWriter: httptest.NewRecorder(), Request: httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", strings.NewReader(text))}
	c.Request.ContentLength = -1
	if err = c.LimitBody(200); err == nil {
		err = c.Decode(&body)
	}
	return body, err
}

func TestABodyIsReadStrictly(t *testing.T) {
	body, err := decodeSample(t, ` {"records":[{"partition":2,"value":{"a":1, "a":2},"headers":{"h":"v"}}]} `)
	if err != nil || *body.Records[0].Partition != 2 || string(body.Records[0].Value) != `{"a":1, "a":2}` {
		t.Errorf("got %+v, %v", body, err)
	}
	for text, want := range map[string]string{
		" \n":                             "is empty",
		`null`:                            "must be a JSON object",
		`{"records":[]} {}`:               "at byte 16",
		`{"records":[`:                    "is not JSON",
		"{\"\xff\":1}":                    "not UTF-8",
		`{"Records":[]}`:                  `unknown field "Records"; it takes records`,
		`{"records":[],"records":[]}`:     `"records" twice`,
		`{"records":[{},{"valu":1}]}`:     `body.records[1] has the unknown field "valu"`,
		`{"records":[{"partition":1e9}]}`: "body.records.partition must be a whole number",
		`{"records":{}}`:                  "body.records must be an array",
		strings.Repeat(" ", 201):          "admin.max_body_bytes",

		`{"records":[{"headers":{"h":"","h":""}}]}`: `body.records[0].headers has the field "h" twice`,
		`{"records":[{"headers":{"h":null}}]}`:      "body.records[0].headers.h must be a string, and is null",
		`{"records":[{"partition":null},null]}`:     "body.records[1] must be an object, and is null",
	} {
		if _, err := decodeSample(t, text); err == nil || !strings.Contains(AsProblem(err).Detail, want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzABodyIsTakenOrExplained(f *testing.F) {
	f.Add(`{"records":[{"partition":2,"value":[1],"headers":{"h":"v"}}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := decodeSample(t, text); err == nil && !json.Valid([]byte(text)) || err != nil && AsProblem(err).Status/100 != 4 {
			t.Errorf("got %v", err)
		}
	})
}
