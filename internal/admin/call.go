package admin

import (
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"penstock/internal/setting"

	"go.uber.org/zap"
)

// call is one request, from a caller whose token and role have been accepted.
// It is also the ResponseWriter: each write gets its own deadline, so an answer
// may go on for as long as the caller keeps reading it.
type call struct {
	http.ResponseWriter
	request *http.Request
	// A reload reads caller, authorization, ticket and began on its own goroutine,
	// so they are fixed at admission. A handler may replace request.
	caller        *Token
	authorization string
	// ticket, if the caller bore one, had to be good when the call began.
	ticket  string
	began   time.Time
	timeout time.Duration
	// limit names what ends the request's context, if that is not admin.timeout.
	limit  string
	status int // zero until the answer begins
	// allowed is true once the caller is known to have rights on the group in the path.
	allowed bool
	// notes go into the audit line, whatever the status.
	notes []zap.Field
}

func (c *call) WriteHeader(status int) {
	c.status = status
	c.extendDeadline()
	c.ResponseWriter.WriteHeader(status)
}

func (c *call) Write(data []byte) (int, error) {
	if c.status == 0 {
		c.WriteHeader(http.StatusOK)
	}
	c.extendDeadline()
	return c.ResponseWriter.Write(data)
}

// Unwrap lets http.ResponseController reach the connection.
func (c *call) Unwrap() http.ResponseWriter { return c.ResponseWriter }

func (c *call) extendDeadline() {
	// This fails only on a closed connection, as the write then will.
	_ = http.NewResponseController(c.ResponseWriter).SetWriteDeadline(time.Now().Add(c.timeout))
}

// sees reports whether the caller's token covers a topic. Lists leave out what
// it does not.
func (c *call) sees(topic string) bool { return c.caller.covers(topic) }

// allow refuses the call unless the token covers every one of the topics. Ask
// before looking them up, so that the answer does not tell which exist.
func (c *call) allow(topics ...string) error {
	for _, topic := range topics {
		if !c.sees(topic) {
			return refuse(http.StatusForbidden, "the token %q has no rights on the topic %q", c.caller.Name, topic)
		}
	}
	return nil
}

// allowTopic is allow for one name that the caller has given.
func (c *call) allowTopic(topic string) error {
	if err := c.allow(topic); err != nil {
		return err
	}
	if err := setting.CheckTopic("topic", topic); err != nil {
		return refuse(http.StatusBadRequest, "%v", err)
	}
	return nil
}

// parameters returns the query string. It refuses a name that is not known or
// is given twice, since a misspelt filter would otherwise select everything.
func (c *call) parameters(known ...string) (url.Values, error) {
	query, err := url.ParseQuery(c.request.URL.RawQuery)
	if err != nil {
		return nil, refuse(http.StatusBadRequest, "the query string is malformed (%v); percent-encode each value", err)
	}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		switch {
		case len(known) == 0:
			return nil, refuse(http.StatusBadRequest, "the parameter %q is not known; this route takes none", name)
		case !slices.Contains(known, name):
			return nil, refuse(http.StatusBadRequest, "the parameter %q is not known; this route takes %s", name, strings.Join(known, ", "))
		case len(query[name]) > 1:
			return nil, refuse(http.StatusBadRequest, "the parameter %q is given more than once", name)
		}
	}
	return query, nil
}

// answer sends a whole JSON document with status 200. A handler that streams
// sets Content-Type and writes to the call itself.
func (c *call) answer(document any) error { return c.answerWith(http.StatusOK, document) }

func (c *call) answerWith(status int, document any) error {
	c.Header().Set("Content-Type", "application/json")
	c.WriteHeader(status)
	encoder := json.NewEncoder(c)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(document)
}
