package admin

import (
	"bufio"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"penstock/internal/setting"
	"penstock/sow"
)

const (
	streamBufferBytes = 64 << 10
	maxPatternBytes   = 1024
)

// searches reports whether the call is about the tables that match a pattern.
func (c *call) searches() bool { return c.request.PathValue("table") == "" }

// readQuery reads the parameters that the route takes, and finds its tables.
func (s *Server) readQuery(c *call, known ...string) (q sow.Query, given url.Values, err error) {
	if known = append(known, "consistency"); c.searches() {
		known = append(known, "tables")
	}
	if given, err = c.parameters(known...); err != nil {
		return q, nil, err
	}
	q = sow.Query{
		Filter: given.Get("filter"), OrderBy: given.Get("order_by"), Select: given.Get("select"), Consistency: sow.Consistency(given.Get("consistency")),
	}
	if err := setting.Choose("consistency", &q.Consistency, sow.Current, sow.Local); err != nil {
		return q, nil, refuse(http.StatusBadRequest, "%v", err)
	}
	offset, err := countParameter(given, "offset")
	if err != nil {
		return q, nil, err
	} else if offset != nil {
		q.Offset = *offset
	}
	if q.Limit, err = countParameter(given, "limit"); err != nil {
		return q, nil, err
	}
	if q.At, err = timeParameter(given.Get("at")); err != nil {
		return q, nil, err
	}
	if c.searches() {
		q.Tables, err = s.matchTables(c, given.Get("tables"), q.Consistency)
		return q, given, err
	}
	q.Tables = []string{c.request.PathValue("table")}
	return q, given, c.allow(q.Tables...)
}

func (s *Server) matchTables(c *call, text string, consistency sow.Consistency) (names []string, _ error) {
	if text == "" || len(text) > maxPatternBytes {
		return nil, refuse(http.StatusBadRequest, `tables must be a regular expression of 1 to %d bytes, such as ^orders\.`, maxPatternBytes)
	}
	if consistency == sow.Current {
		s.deps.Tables.Refresh(c.request.Context())
	}
	for _, table := range s.deps.Tables.List() {
		if c.sees(table.Name) {
			names = append(names, table.Name)
		}
	}
	names, err := s.deps.Tables.MatchNames(c.request.Context(), text, names)
	return names, s.explainTable(c, err)
}

// countParameter gives nil for one that is absent or empty.
func countParameter(given url.Values, name string) (*int, error) {
	if given.Get(name) == "" {
		return nil, nil
	}
	count, err := strconv.Atoi(given.Get(name))
	if err != nil || count < 0 {
		return nil, refuse(http.StatusBadRequest, "%s is %q; give a whole number, 0 or more", name, given.Get(name))
	}
	return &count, nil
}

func flagParameter(given url.Values, name string, absent bool) (bool, error) {
	if given.Get(name) == "" {
		return absent, nil
	}
	set, err := strconv.ParseBool(given.Get(name))
	if err != nil {
		return false, refuse(http.StatusBadRequest, "%s is %q; give true or false", name, given.Get(name))
	}
	return set, nil
}

func timeParameter(text string) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	if ago, err := time.ParseDuration(text); err == nil && ago < 0 {
		return time.Now().Add(ago), nil
	}
	if milliseconds, err := strconv.ParseInt(text, 10, 50); err == nil {
		return time.UnixMilli(milliseconds), nil
	}
	// The + of a zone arrives as a space unless it was encoded.
	if at, err := time.Parse(time.RFC3339Nano, strings.Replace(text, " ", "+", 1)); err == nil && !at.IsZero() {
		return at, nil
	}
	return time.Time{}, refuse(http.StatusBadRequest,
		"at is %q; give a time such as 2026-03-01T09:30:00Z, milliseconds since 1970, or a time before now such as -5m", text)
}

func (s *Server) queryTables(c *call) error {
	q, _, err := s.readQuery(c, "filter", "order_by", "limit", "offset", "select", "at")
	if err != nil {
		return err
	}
	// A failure before the buffer first fills is still answered with a problem document.
	c.Header().Set("Content-Type", "application/json")
	out := bufio.NewWriterSize(c, streamBufferBytes)
	_, _ = out.WriteString(`{"records":[`) // a failure sticks, and the next write reports it
	separator, named := "\n", c.searches()
	err = s.deps.Tables.Query(c.request.Context(), q, func(record sow.Record) error {
		_, err := out.Write(appendChange(append(out.AvailableBuffer(), separator...), sow.Change{Record: record}, named))
		separator = ",\n"
		return err
	})
	if err != nil {
		return s.explainTable(c, err)
	}
	_, _ = out.WriteString("\n]}\n")
	return out.Flush()
}

func (s *Server) countRows(c *call) error {
	q, _, err := s.readQuery(c, "filter", "at")
	if err != nil {
		return err
	}
	count := 0
	err = s.deps.Tables.Query(c.request.Context(), q, func(sow.Record) error {
		count++
		return nil
	})
	if err != nil {
		return s.explainTable(c, err)
	}
	return c.answer(map[string]int{"count": count})
}

func (s *Server) getRow(c *call) error {
	q, _, err := s.readQuery(c, "select", "at")
	if err != nil {
		return err
	}
	q.Key = new(c.request.PathValue("key"))
	record, found, err := s.deps.Tables.Get(c.request.Context(), q)
	if err != nil {
		return s.explainTable(c, err)
	}
	if !found {
		return noSuchKey(c)
	}
	c.Header().Set("Content-Type", "application/json")
	_, err = c.Write(append(appendChange(nil, sow.Change{Record: record}, false), '\n'))
	return err
}

func noSuchKey(c *call) error {
	return refuse(http.StatusNotFound, "the table %s has no key %q", c.request.PathValue("table"), c.request.PathValue("key"))
}
