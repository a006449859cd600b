package sow

import (
	"bufio"
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"penstock/feature/api"
	"penstock/internal/gate/filters"
	"penstock/internal/setting"
	"penstock/sow/internal/query"
	"penstock/sow/internal/read"
	"penstock/sow/internal/tableset"
	"penstock/sow/internal/watch"
)

const (
	streamBufferBytes = 64 << 10
	maxPatternBytes   = 1024
	// rowJSONBytes is about what JSON adds to a row.
	rowJSONBytes = 128
)

// searches reports whether the call is about the tables that match a pattern.
func searches(c *api.Call) bool { return c.Request.PathValue("table") == "" }

// withQuery makes the handler of a route that reads rows and takes some parameters.
func (s server) withQuery(answer func(*api.Call, read.Query, url.Values) error, known ...string) func(*api.Call) error {
	return func(c *api.Call) error {
		q, given, err := s.readQuery(c, slices.Clip(known)...)
		if err != nil {
			return err
		}
		var release func()
		if q.Restrictions, release, err = s.restrict(c, q.Tables...); err != nil {
			return err
		}
		defer release()
		return answer(c, q, given)
	}
}

// readQuery reads the parameters that the route takes, and finds its tables.
func (s server) readQuery(c *api.Call, known ...string) (q read.Query, given url.Values, err error) {
	if known = append(known, "consistency"); searches(c) {
		known = append(known, "tables")
	}
	if given, err = c.Parameters(known...); err != nil {
		return q, nil, err
	}
	q = read.Query{
		Filter: given.Get("filter"), OrderBy: given.Get("order_by"), Select: given.Get("select"), Consistency: tableset.Consistency(given.Get("consistency")),
	}
	if err := setting.Choose("consistency", &q.Consistency, tableset.Current, tableset.Local); err != nil {
		return q, nil, api.Refuse(http.StatusBadRequest, "%v", err)
	}
	if given.Get("after") != "" {
		q.After = new(given.Get("after"))
	}
	offset, err := api.CountParameter(given, "offset")
	if err != nil {
		return q, nil, err
	} else if offset != nil {
		q.Offset = *offset
	}
	if q.Limit, err = api.CountParameter(given, "limit"); err != nil {
		return q, nil, err
	}
	if q.At, err = timeParameter(given.Get("at")); err != nil {
		return q, nil, err
	}
	if searches(c) {
		q.Tables, err = s.matchTables(c, given.Get("tables"), q.Consistency)
		return q, given, err
	}
	q.Tables = []string{c.Request.PathValue("table")}
	return q, given, s.allowTable(c, q.Tables[0], q.Consistency)
}

// allowTable finds the table before it asks a broker or the filters. Until this proxy knows
// the table, it cannot keep that as closed as its source.
func (s server) allowTable(c *api.Call, name string, consistency tableset.Consistency) error {
	if c.Caller.Kafka != nil {
		consistency = tableset.Current
	} else if err := c.Allow(name); err != nil {
		return err
	}
	_, err := s.tables.Find(c.Request.Context(), name, consistency)
	return cmp.Or(c.Allow(name), s.explain(c, err))
}

// restrict opens the caller's filters on some tables. Until release, a change of those ends the call, unless that is about one key and so is brief.
func (s server) restrict(c *api.Call, tables ...string) (_ query.Restrictions, release func(), err error) {
	var found map[string]*filters.Filter
	stop := func() bool { return false }
	if c.Request.PathValue("key") != "" {
		found, err = c.Filters(s.host.Filters, tables...)
	} else {
		found, stop, err = c.HoldFilters(s.host.Filters, tables...)
	}
	if err != nil {
		return nil, nil, err
	}
	restrictions, err := query.Restrict(found)
	if err != nil {
		stop()
		return nil, nil, s.explain(c, err)
	}
	return restrictions, func() {
		stop()
		restrictions.Close()
	}, nil
}

func (s server) matchTables(c *api.Call, text string, consistency tableset.Consistency) (names []string, _ error) {
	if text == "" || len(text) > maxPatternBytes {
		return nil, api.Refuse(http.StatusBadRequest, `tables must be a regular expression of 1 to %d bytes, such as ^orders\.`, maxPatternBytes)
	}
	if consistency == tableset.Current {
		s.tables.SyncCatalog(c.Request.Context())
	}
	tables, err := s.visibleTables(c)
	if err != nil {
		return nil, err
	}
	for _, table := range tables {
		// A search leaves out a table that is refused to the caller, as it does one that the caller has no rights on.
		if _, err := c.Filter(s.host.Filters, table.Name); err == nil || api.AsProblem(err).Status != http.StatusForbidden {
			names = append(names, table.Name)
		}
	}
	names, err = s.reader.Limits.MatchNames(c.Request.Context(), text, names)
	return names, s.explain(c, err)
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
	return time.Time{}, api.Refuse(http.StatusBadRequest,
		"at is %q; give a time such as 2026-03-01T09:30:00Z, milliseconds since 1970, or a time before now such as -5m", text)
}

func (s server) queryTables(c *api.Call, q read.Query, given url.Values) error {
	if explains, err := api.FlagParameter(given, "explain", false); err != nil {
		return err
	} else if explains {
		return s.showPlans(c, q)
	}
	// A failure before the buffer first fills is still answered with a problem document.
	c.Header().Set("Content-Type", "application/json")
	out, _ := s.buffers.Get().(*bufio.Writer)
	out.Reset(c)
	defer s.buffers.Put(out)
	defer out.Reset(nil)
	ending := "\n]}\n"
	q.Next = func(cursor string) { ending = "\n],\"next\":\"" + cursor + "\"}\n" }
	_, _ = out.WriteString(`{"records":[`) // a failure sticks, and the next write reports it
	separator, named := "\n", searches(c)
	err := s.reader.Query(c.Request.Context(), q, func(record query.Record) error {
		_, err := out.Write(appendChange(append(out.AvailableBuffer(), separator...), watch.Change{Record: record}, named))
		separator = ",\n"
		return err
	})
	if err != nil {
		return s.explain(c, err)
	}
	_, _ = out.WriteString(ending)
	return out.Flush()
}

func (s server) showPlans(c *api.Call, q read.Query) error {
	plans, err := s.reader.Explain(c.Request.Context(), q)
	if err != nil {
		return s.explain(c, err)
	}
	return c.Answer(map[string]any{"plans": append([]query.Explanation{}, plans...)})
}

func (s server) countRows(c *api.Call, q read.Query, _ url.Values) error {
	count, err := s.reader.Count(c.Request.Context(), q)
	if err != nil {
		return s.explain(c, err)
	}
	return c.Answer(map[string]int{"count": count})
}

func (s server) getRow(c *api.Call, q read.Query, _ url.Values) error {
	q.Key = new(c.Request.PathValue("key"))
	var row []byte
	err := s.reader.Query(c.Request.Context(), q, func(record query.Record) error {
		row = appendChange(make([]byte, 0, len(record.Row)+rowJSONBytes), watch.Change{Record: record}, false)
		return nil
	})
	if err != nil {
		return s.explain(c, err)
	}
	if row == nil {
		return noSuchKey(c)
	}
	c.Header().Set("Content-Type", "application/json")
	_, err = c.Write(append(row, '\n'))
	return err
}

func noSuchKey(c *api.Call) error {
	return api.Refuse(http.StatusNotFound, "the table %s has no key %q", c.Request.PathValue("table"), c.Request.PathValue("key"))
}
