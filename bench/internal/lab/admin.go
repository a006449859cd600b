//go:build linux

package lab

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/google/pprof/profile"
)

const (
	maxAnswerBytes = 64 << 20
	profileSeconds = 10
)

// Admin reads Penstock's HTTP side.
type Admin struct {
	address string
	token   string
	client  *http.Client
}

// NewAdmin takes the address of admin.listen.
func NewAdmin(address string) *Admin {
	// Compression would add to the cost of a scrape.
	return &Admin{address: address, client: &http.Client{Transport: &http.Transport{DisableCompression: true}}}
}

// Open returns the body of an answer that has status 200. It can be read until ctx ends.
func (a *Admin) Open(ctx context.Context, method, path string) (io.ReadCloser, error) {
	return a.open(ctx, method, path, "")
}

func (a *Admin) open(ctx context.Context, method, path, body string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://"+a.address+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	if a.token != "" {
		request.Header.Set("Authorization", "Bearer "+a.token)
	}
	response, err := a.client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		defer func() { _ = response.Body.Close() }()
		problem, _ := io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes)) // The status is the error.
		return nil, fmt.Errorf("%s %s: %s: %q", method, path, response.Status, problem)
	}
	return response.Body, nil
}

// Get returns a whole answer.
func (a *Admin) Get(ctx context.Context, path string) ([]byte, error) {
	return a.call(ctx, http.MethodGet, path, "")
}

// Post returns a whole answer.
func (a *Admin) Post(ctx context.Context, path, request string) ([]byte, error) {
	return a.call(ctx, http.MethodPost, path, request)
}

func (a *Admin) call(ctx context.Context, method, path, request string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*Patience)
	defer cancel()
	body, err := a.open(ctx, method, path, request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = body.Close() }()
	return io.ReadAll(io.LimitReader(body, maxAnswerBytes))
}

// Metrics sums metrics, each named with its labels.
func (a *Admin) Metrics(ctx context.Context, names ...string) (float64, error) {
	page, err := a.Get(ctx, "/metrics")
	if err != nil {
		return 0, err
	}
	var sum float64
	for _, name := range names {
		value, err := numberAfter(page, name)
		if err != nil {
			return 0, err
		}
		sum += value
	}
	return sum, nil
}

// Total sums every series of a metric that has labels.
func (a *Admin) Total(ctx context.Context, name string) (sum float64, _ error) {
	page, err := a.Get(ctx, "/metrics")
	for line := range strings.Lines(string(page)) {
		if strings.HasPrefix(line, name+"{") && err == nil {
			var value float64
			value, err = strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			sum += value
		}
	}
	if err == nil && sum == 0 {
		err = fmt.Errorf("the proxy counts nothing in %s", name)
	}
	return sum, err
}

// Table is an entry of /v1/sow.
type Table struct {
	Name, State, Reason string
	Rows                int
}

// Tables lists them all.
func (a *Admin) Tables(ctx context.Context) ([]Table, error) {
	var list struct{ Tables []Table }
	body, err := a.Get(ctx, "/v1/sow")
	if err == nil {
		err = json.Unmarshal(body, &list)
	}
	return list.Tables, err
}

// Collected sums metrics after a garbage collection. Go counts small allocations a whole span at a time,
// and only a collection brings the counters up to date.
func (a *Admin) Collected(ctx context.Context, names ...string) (float64, error) {
	if _, err := a.Get(ctx, "/debug/pprof/heap?gc=1"); err != nil {
		return 0, err
	}
	return a.Metrics(ctx, names...)
}

// LoopAllocations counts the heap allocations that the event loops have made, which is all that forwarding does.
// The proxy must run with GODEBUG=memprofilerate=1, so that its heap profile has every one.
func (a *Admin) LoopAllocations(ctx context.Context) (count float64, _ error) {
	const loop = "penstock/proxy.(*loop).run"
	body, err := a.Get(ctx, "/debug/pprof/heap?gc=1")
	if err != nil {
		return 0, err
	}
	heap, err := profile.ParseData(body)
	if err != nil {
		return 0, err
	}
	objects, err := heap.SampleIndexByName("alloc_objects")
	if err != nil {
		return 0, err
	}
	for _, sample := range heap.Sample {
		if slices.ContainsFunc(sample.Location, func(at *profile.Location) bool {
			return slices.ContainsFunc(at.Line, func(line profile.Line) bool { return line.Function.Name == loop })
		}) {
			count += float64(sample.Value[objects])
		}
	}
	if count == 0 || heap.Period != 1 {
		// Opening a connection allocates, so a count of none would pass whatever the load did.
		return 0, fmt.Errorf("the heap profile samples every %d bytes, and has %v allocations under %s", heap.Period, count, loop)
	}
	return count, nil
}

// SaveCPUProfile profiles the next ten seconds.
func (a *Admin) SaveCPUProfile(ctx context.Context, file string) error {
	return a.save(ctx, fmt.Sprintf("/debug/pprof/profile?seconds=%d", profileSeconds), file)
}

// SaveHeapProfile profiles what is live now.
func (a *Admin) SaveHeapProfile(ctx context.Context, file string) error {
	return a.save(ctx, "/debug/pprof/heap?gc=1", file)
}

func (a *Admin) save(ctx context.Context, path, file string) error {
	body, err := a.Get(ctx, path)
	if err != nil {
		return err
	}
	return os.WriteFile(file, body, 0o644)
}

func numberAfter(page []byte, label string) (float64, error) {
	_, rest, _ := strings.Cut(string(page), "\n"+label+" ")
	text, _, _ := strings.Cut(rest, "\n")
	value, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return 0, fmt.Errorf("the proxy gives no number for %q", label)
	}
	return value, nil
}
