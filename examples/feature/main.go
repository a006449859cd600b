// Penstock with a feature of its own, in a module of its own: it turns away the
// client ids under the config key blocked_clients, and lists them over HTTP.
//
//	cd examples/feature
//	go run . serve --config penstock.yaml
//	curl 127.0.0.1:19080/v1/blocked-clients
package main

import (
	_ "embed"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/cmd"
	"penstock/feature"
	"penstock/feature/api"
	"penstock/proxy"
)

//go:embed openapi.yaml
var openAPI []byte

func main() {
	cmd.Main(feature.Feature{Name: "blocklist", NewSettings: func() feature.Settings { return new(settings) }, New: newBlocklist, OpenAPI: openAPI})
}

type settings struct {
	Blocked []string `yaml:"blocked_clients" reload:"live"`
}

func (s *settings) Validate(*feature.Config) error {
	if i := slices.Index(s.Blocked, ""); i >= 0 {
		return feature.Invalid("blocked_clients", "entry %d is empty; give a client id", i+1)
	}
	return nil
}

// Policy is empty, since each proxy may have a list of its own.
func (*settings) Policy() feature.Policy { return feature.Policy{} }

// blocklist is shared by every connection, and by the goroutines of reloads and HTTP calls.
type blocklist struct {
	settings atomic.Pointer[settings]
	refusals prometheus.Counter
}

func newBlocklist(host *feature.Host) feature.Instance {
	b := &blocklist{refusals: promauto.With(host.Metrics).NewCounter(prometheus.CounterOpts{
		Name: "blocklist_refusals_total", Help: "Connections that were closed for their client id.",
	})}
	return feature.Instance{
		Configure:    func(config *feature.Config) { b.settings.Store(feature.Find[*settings](config.Settings)) },
		Interceptors: []proxy.Interceptor{b},
		Routes:       []api.Route{{Method: http.MethodGet, Path: "/v1/blocked-clients", Access: api.Reader, WholeProxy: true, Handle: b.list}},
	}
}

func (b *blocklist) list(c *api.Call) error {
	return c.Answer(map[string]any{"blocked_clients": append([]string{}, b.settings.Load().Blocked...)})
}

// Wants needs only a request's header, and so does not wait for the rest.
func (b *blocklist) Wants(kmsg.Key) proxy.Interest {
	if len(b.settings.Load().Blocked) == 0 {
		return proxy.Ignore
	}
	return proxy.Early
}

// Open has no state to keep for a connection.
func (b *blocklist) Open(*proxy.Conn) proxy.Handler { return b }

// Request runs on the event loop, and must not block.
func (b *blocklist) Request(r *proxy.Request) proxy.Verdict {
	if !slices.Contains(b.settings.Load().Blocked, string(r.ClientID())) {
		return proxy.Forward
	}
	b.refusals.Inc()
	return r.Close(fmt.Errorf("the client id %q is blocked", r.ClientID()))
}

func (*blocklist) Close() {}
