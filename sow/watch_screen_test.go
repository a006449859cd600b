package sow

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"penstock/feature/api"
	"penstock/internal/mergepatch"
	"penstock/internal/testkit"
)

// serveHTTP gives the address of the proxy's routes.
func (n *node) serveHTTP() string {
	mux := http.NewServeMux()
	for _, route := range n.routes() {
		mux.HandleFunc(route.Method+" "+route.Path, func(w http.ResponseWriter, r *http.Request) {
			if err := route.Handle(&api.Call{ResponseWriter: w, Request: r, Caller: &api.Caller{Admin: true}, Timeout: time.Minute}); err != nil {
				api.AsProblem(err).Write(w)
			}
		})
	}
	server := httptest.NewServer(mux)
	n.w.t.Cleanup(server.Close)
	return server.URL
}

type screenRow struct {
	Table, Key, Reason string
	Value              json.RawMessage
	Partition, Offset  int
	Delta              bool
	From, Position     *int
}

func spellRows(rows []screenRow) string {
	var text strings.Builder
	for _, row := range rows {
		var value any
		_ = json.Unmarshal(row.Value, &value) // it came as JSON
		fmt.Fprintf(&text, "%s/%s@%d.%d=%v ", row.Table, row.Key, row.Partition, row.Offset, value)
	}
	return text.String()
}

// screen keeps a watch's rows as a page with an EventSource would, and fails at an event that does not fit them.
type screen struct {
	t *testing.T
	// path and query are those of the query that it follows, and options are what the watch adds.
	path, query, options string

	body  io.ReadCloser
	lines *bufio.Scanner
	id    string
	rows  []screenRow
	// exact is set once the connection has caught up, and settled unless a page is in mid-batch.
	exact, settled bool
	// events has each one's name, with its key and its reason.
	events []string
}

func newScreen(t *testing.T, path, query, options string) *screen {
	s := &screen{t: t, path: path, options: options, query: strings.NewReplacer("%26", "&", "%3D", "=").Replace(url.QueryEscape(query))}
	t.Cleanup(s.disconnect)
	return s
}

func (s *screen) get(address string, headers http.Header) io.ReadCloser {
	s.t.Helper()
	request, err := http.NewRequestWithContext(testkit.Context(s.t), http.MethodGet, address, nil)
	if err != nil {
		s.t.Fatal(err)
	}
	request.Header = headers
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		s.t.Fatal(err)
	} else if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(response.Body)
		s.t.Fatalf("%s: %s", address, text)
	}
	return response.Body
}

// answer is the query's.
func (s *screen) answer(server string) string {
	s.t.Helper()
	body := s.get(server+s.path+"?"+s.query, http.Header{})
	defer func() { _ = body.Close() }()
	var answer struct{ Records []screenRow }
	if err := json.NewDecoder(body).Decode(&answer); err != nil {
		s.t.Fatal(err)
	}
	return spellRows(answer.Records)
}

func (s *screen) connect(server string) *screen { return s.connectFor(server, math.MaxInt) }

// connectFor loses its connection after so many bytes.
func (s *screen) connectFor(server string, bytes int) *screen {
	s.t.Helper()
	s.disconnect()
	s.body = s.get(server+s.path+"/watch?"+s.query+"&"+s.options, http.Header{"Last-Event-Id": {s.id}, "Accept": {eventsType}})
	s.lines = bufio.NewScanner(io.LimitReader(s.body, int64(bytes)))
	s.lines.Buffer(nil, maxEventBytes)
	return s
}

func (s *screen) disconnect() {
	if s.body != nil {
		_ = s.body.Close()
	}
	s.body, s.exact, s.settled = nil, false, false
}

// next takes one event, and gives "" if the connection is lost first.
func (s *screen) next() string {
	s.t.Helper()
	fields := map[string]string{}
	for s.body != nil && s.lines.Scan() {
		if name, value, _ := strings.Cut(s.lines.Text(), ": "); s.lines.Text() != "" {
			fields[name] = value
			continue
		}
		if id, given := fields["id"]; given {
			s.id = id
		}
		if fields["event"] != "" {
			s.apply(fields["event"], fields["data"])
			return fields["event"]
		}
	}
	if s.body != nil && s.lines.Err() != nil {
		s.t.Fatalf("%s&%s: %v, with %s", s.query, s.options, s.lines.Err(), spellRows(s.rows))
	}
	s.disconnect()
	return ""
}

func (s *screen) apply(event, data string) {
	s.t.Helper()
	var row screenRow
	must := func(holds bool) {
		if !holds {
			s.t.Fatalf("%s&%s: got %s %s, with %s", s.query, s.options, event, data, spellRows(s.rows))
		}
	}
	must(json.Unmarshal([]byte(data), &row) == nil)
	s.events = append(s.events, strings.Join(strings.Fields(event+" "+row.Key+" "+row.Reason), " "))
	at := slices.IndexFunc(s.rows, func(held screenRow) bool { return held.Table == row.Table && held.Key == row.Key })
	paged := row.From != nil || row.Position != nil
	switch event {
	case "reset":
		s.rows = nil
		return
	case "snapshot_end", "resumed", "page_end":
		s.exact, s.settled = true, true
		return
	case "end":
		return
	case "record":
		must(at < 0)
	case "remove":
		must(at >= 0 || !s.exact)
	}
	must(!paged || row.From == nil && at < 0 || row.From != nil && *row.From == at)
	if row.Delta {
		must(at >= 0 && s.exact)
		var err error
		row.Value, err = mergepatch.Apply(nil, s.rows[at].Value, row.Value)
		must(err == nil)
	}
	if s.settled = s.exact && !paged; at >= 0 {
		old := s.rows[at]
		must(event == "remove" || row.Partition != old.Partition || row.Offset > old.Offset || row.Offset == old.Offset && !s.exact)
		s.rows = slices.Delete(s.rows, at, at+1)
	}
	if row.Position != nil {
		s.rows = slices.Insert(s.rows, *row.Position, row)
	} else if event != "remove" {
		s.rows = append(s.rows, row)
		slices.SortFunc(s.rows, func(a, b screenRow) int { return strings.Compare(a.Table+" "+a.Key, b.Table+" "+b.Key) })
	}
}

// expect checks the next events.
func (s *screen) expect(want ...string) *screen {
	s.t.Helper()
	for s.events = nil; len(s.events) < len(want); {
		if s.next() == "" {
			break
		}
	}
	same(s.t, s.events, want...)
	return s
}
