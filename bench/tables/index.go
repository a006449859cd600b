//go:build linux

package main

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strconv"

	"penstock/bench/internal/lab"
)

const (
	bothIndexes = "index: [/account, /price]"
	pageRows    = 10
	// quickQueries are run together, since one alone is too short to time.
	quickQueries = 1000
)

// question gives the parameters of the nth query of a kind, and the writes that must answer it.
type question func(n int) (_ url.Values, want []int)

// byAccount asks for one account's orders, and for another account each time.
func (t *inPlace) byAccount() question {
	latest := t.data.latest(t.written)
	return func(n int) (_ url.Values, want []int) {
		account := t.data.order[n%t.data.keys] % t.data.accounts()
		for key := account; key < t.data.keys; key += t.data.accounts() {
			want = append(want, latest[key])
		}
		return url.Values{"filter": {fmt.Sprintf("/account = %d", account)}}, want
	}
}

// byPrice gives the first page and the last, from the highest price down.
func (t *inPlace) byPrice() (first, last question) {
	const keyBits = 32
	latest, ranks := t.data.latest(t.written), make([]int64, t.data.keys)
	for key, write := range latest {
		ranks[key] = int64(-t.data.orderOf(write).cents)<<keyBits | int64(key)
	}
	slices.Sort(ranks)
	page := func(offset int) question {
		var want []int
		for _, rank := range ranks[offset:][:pageRows] {
			want = append(want, latest[rank&(1<<keyBits-1)])
		}
		return func(int) (url.Values, []int) {
			return url.Values{"order_by": {"/price DESC"}, "offset": {strconv.Itoa(offset)}, "limit": {strconv.Itoa(pageRows)}}, want
		}
	}
	return page(0), page(t.data.keys - pageRows)
}

// asking is a trial of so many queries, one after another. It checks each answer, and gives the proxy's CPU for one, in ms.
func (t *inPlace) asking(ask question, count int) *trial {
	asked := 0
	return &trial{run: func(ctx context.Context) (sample, error) {
		bodies, wants := make([][]byte, count), make([][]int, count)
		used, err := lab.CPUDuring(t.proxy, func() (err error) {
			for i := 0; err == nil && i < count; i++ {
				var query url.Values
				query, wants[i] = ask(asked + i)
				query.Set("consistency", "local")
				bodies[i], err = t.proxy.Get(ctx, "/v1/sow/"+t.topic+"?"+query.Encode())
			}
			return err
		})
		asked += count
		for i := 0; err == nil && i < count; i++ {
			err = t.data.checkAnswer(bodies[i], wants[i])
		}
		return sample{cpu: milliseconds(used) / float64(count)}, err
	}}
}

// quickly is asking for queries that an index should serve. It gives up soon if they turn out to be scans.
func (t *inPlace) quickly(ask question) *trial {
	many := t.asking(ask, quickQueries)
	return &trial{run: func(ctx context.Context) (sample, error) {
		const limit = lab.Patience
		ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("%d queries by index took over %s", quickQueries, limit))
		defer cancel()
		return many.run(ctx)
	}}
}

func (s *testbed) indexAgainstScan(ctx context.Context) (found []finding, _ error) {
	plain, err := s.loadInPlace(ctx, "")
	if err != nil {
		return nil, err
	}
	t, err := s.loadInPlace(ctx, bothIndexes)
	if err != nil {
		return nil, err
	}
	top, bottom := t.byPrice()
	for _, kind := range []struct {
		work string
		ask  question
	}{{"CPU for an account's 10 orders", t.byAccount()}, {"CPU for the top 10 by price", top}} {
		indexed, scan := t.quickly(kind.ask), plain.asking(kind.ask, 1)
		if err := warmUp(ctx, indexed); err != nil {
			return found, err
		}
		if err := s.compare(ctx, t.proxy, s.rounds, indexed, scan); err != nil {
			return found, err
		}
		found = append(found, finding{
			work: kind.work, unit: "ms", measured: indexed.spread(cpu), against: "a scan", reference: scan.spread(cpu),
			target: target{atLeast: 100, speedUp: true}, growth: 1.5,
		})
	}
	last, err := t.asking(bottom, 1).run(ctx)
	if err != nil {
		return found, err
	}
	return append(found, finding{work: "CPU for the last 10 by price, by offset", unit: "ms", measured: once(last[cpu])}), nil
}
