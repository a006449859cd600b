package e2e

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"penstock/e2e/harness"
)

// modelFilter and modelOrder say the same thing to the proxy and to the model. Their zero values say nothing.
type (
	modelFilter struct {
		text string
		keep func(modelRow) bool
	}
	modelOrder struct {
		text string
		rank func(modelRow) int
	}
)

var (
	inShops        = modelFilter{"/shop IN (1, 2, 4)", func(r modelRow) bool { return r.Shop == 1 || r.Shop == 2 || r.Shop == 4 }}
	byQuantityDown = modelOrder{"/q DESC", func(r modelRow) int { return -r.Q }}
)

// modelQuery is a query of "latest".
type modelQuery struct {
	filter        modelFilter
	order         modelOrder
	offset, limit int
	// mayScan is set where the best plan depends on the rows and the storage.
	mayScan bool
}

// indexedQueries gives queries that the indexes on /q and /shop can serve. Most have pages
// so short that an index is the better plan for some 50 rows, even on disk.
func indexedQueries() []modelQuery {
	three := modelFilter{"/q = 3", func(r modelRow) bool { return r.Q == 3 }}
	between := modelFilter{"/q >= 2 AND /q < 5 AND /v > 1", func(r modelRow) bool { return r.Q >= 2 && r.Q < 5 && r.Version > 1 }}
	byShop := modelOrder{"/shop", func(r modelRow) int { return r.Shop }}
	return []modelQuery{
		{filter: three, limit: 2}, {filter: inShops, order: byShop, limit: 4}, {filter: between, order: byQuantityDown, limit: 3}, {order: byQuantityDown, limit: 4},
		{filter: three, order: byShop, limit: 100, mayScan: true}, {filter: inShops, limit: 12, mayScan: true},
	}
}

func (q modelQuery) encode() string {
	values := url.Values{"limit": {strconv.Itoa(q.limit)}}
	if q.filter.text != "" {
		values.Set("filter", q.filter.text)
	}
	if q.order.text != "" {
		values.Set("order_by", q.order.text)
	}
	if q.offset > 0 {
		values.Set("offset", strconv.Itoa(q.offset))
	}
	return values.Encode()
}

func (q modelQuery) keeps(row modelRow) bool { return q.filter.keep == nil || q.filter.keep(row) }

func (q modelQuery) compare(a, b modelRow) (byRank int) {
	if q.order.rank != nil {
		byRank = q.order.rank(a) - q.order.rank(b)
	}
	return cmp.Or(byRank, strings.Compare(strconv.Itoa(a.ID), strconv.Itoa(b.ID)))
}

// answer takes no account of the offset and the limit.
func (q modelQuery) answer(state tableState) (rows []modelRow) {
	for _, row := range state.rows() {
		if q.keeps(row) {
			rows = append(rows, row)
		}
	}
	slices.SortFunc(rows, q.compare)
	return rows
}

// checkPossible holds some rows to what is true of the answer at any moment.
func (s *randomFixture) checkPossible(q modelQuery, rows []modelRow) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, row := range rows {
		if !s.written[row] || !q.keeps(row) || i > 0 && q.compare(rows[i-1], row) >= 0 {
			return fmt.Errorf("row %d was never written, does not match or is out of order: %+v", i, rows)
		}
	}
	return nil
}

// errNoAnswer is that of a proxy that is down or loading.
var errNoAnswer = errors.New("the proxy cannot answer just now")

type queryAnswer struct {
	Records []struct{ Value modelRow }
	Next    string
}

func (s *randomFixture) ask(p *harness.Proxy, query string, answer any) error {
	switch status, body, err := p.Try(http.MethodGet, "/v1/sow/"+s.Name("latest")+"?"+query, ""); {
	case err != nil || status == http.StatusServiceUnavailable:
		return errors.Join(errNoAnswer, err, errors.New(body))
	case status != http.StatusOK:
		return fmt.Errorf("?%s: status %d: %s", query, status, body)
	default:
		return json.Unmarshal([]byte(body), answer)
	}
}

// readPages follows `next` to the end, with the proxies taking turns.
func (s *randomFixture) readPages(q modelQuery, turn int) (rows []modelRow, _ error) {
	for after := ""; ; turn++ {
		var page queryAnswer
		err := s.ask(s.proxies[turn%len(s.proxies)], q.encode()+after, &page)
		if errors.Is(err, errNoAnswer) {
			err = s.ask(s.proxies[(turn+1)%len(s.proxies)], q.encode()+after, &page)
		}
		if err != nil {
			return nil, err
		}
		for _, record := range page.Records {
			rows = append(rows, record.Value)
		}
		if len(page.Records) > q.limit || (len(page.Records) == q.limit) != (page.Next != "") {
			return nil, fmt.Errorf("a page has %d rows, and next is %q", len(page.Records), page.Next)
		}
		if err := s.checkPossible(q, rows); err != nil || page.Next == "" {
			return rows, err
		}
		after = "&after=" + url.QueryEscape(page.Next)
	}
}

// checkAmidWrites pages between two scans. A row that is the same in both was there all the time, so it must be found.
func (s *randomFixture) checkAmidWrites(q modelQuery, turn int) error {
	var before, after queryAnswer
	p := s.proxies[turn]
	if err := s.ask(p, "", &before); err != nil {
		return err
	}
	rows, err := s.readPages(q, turn)
	if err == nil {
		err = s.ask(p, "", &after)
	}
	for _, record := range after.Records {
		if err == nil && slices.Contains(before.Records, record) && q.keeps(record.Value) && !slices.Contains(rows, record.Value) {
			err = fmt.Errorf("%+v is missing from %+v", record.Value, rows)
		}
	}
	return err
}

func (s *randomFixture) queryAtRandom(ctx context.Context) {
	random, queries, pace := rand.New(rand.NewPCG(s.seed, 1)), indexedQueries(), time.NewTicker(10*writePace)
	defer pace.Stop()
	for ; ctx.Err() == nil; <-pace.C {
		q := queries[random.IntN(len(queries))]
		if err := s.checkAmidWrites(q, random.IntN(len(s.proxies))); err == nil {
			s.pagedQueries.Add(1)
		} else if !errors.Is(err, errNoAnswer) {
			s.t.Errorf("the query %s: %v", q.encode(), err)
			return
		}
	}
}

// checkEveryQuery is for when the writers have stopped.
func (s *randomFixture) checkEveryQuery(want map[string]tableState) error {
	for _, q := range indexedQueries() {
		for turn, p := range s.proxies {
			rows, err := s.readPages(q, turn)
			if expected := q.answer(want["latest"]); err == nil && !slices.Equal(rows, expected) {
				err = fmt.Errorf("got %+v, want %+v", rows, expected)
			}
			if err == nil && !q.mayScan {
				err = s.checkUsesAnIndex(p, q)
			}
			if err != nil {
				return fmt.Errorf("the query %s: %w", q.encode(), err)
			}
		}
	}
	return nil
}

func (s *randomFixture) checkUsesAnIndex(p *harness.Proxy, q modelQuery) error {
	var answer struct {
		Plans []struct{ Index, Summary string }
	}
	err := s.ask(p, q.encode()+"&explain=true", &answer)
	if err == nil && (len(answer.Plans) != 1 || answer.Plans[0].Index == "") {
		err = fmt.Errorf("its plan is %+v", answer.Plans)
	}
	return err
}
