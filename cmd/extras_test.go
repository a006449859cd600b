package cmd

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/cmd/internal/config"
	"penstock/cmd/internal/service"
	"penstock/feature"
	"penstock/feature/cli"
	"penstock/internal/testkit"
	"penstock/policy/rules"
	"penstock/proxy"
	"penstock/wire"
)

// start runs a proxy in front of an embedded cluster. wait returns what Run did, and stop does after ending it.
func start(t *testing.T, source *config.Source, options ...kfake.Opt) (_ *service.Service, wait, stop func() error) {
	source.Overrides = []config.Override{
		{Key: "upstream.brokers", Value: testkit.Kafka(t, options...).ListenAddrs()[0]},
		{Key: "listen", Value: "127.0.0.1:0"},
		{Key: "admin.listen", Value: "127.0.0.1:0"},
	}
	s := testkit.Must(service.Start(source, testkit.Must(source.Load(nil))(t), service.Options{Log: io.Discard}))(t)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), 2*testkit.Patience)
	stopped := make(chan error, 1)
	go func() { stopped <- s.Run(ctx, nil) }()
	wait = sync.OnceValue(func() error { return <-stopped })
	stop = func() error { cancel(); return wait() }
	t.Cleanup(func() { _ = stop() })
	testkit.Eventually(t, "readiness", func() bool { return s.Ready() == nil })
	return s, wait, stop
}

func withInstance(instance feature.Instance) feature.Feature {
	return feature.Feature{Name: "mine", New: func(*feature.Host) feature.Instance { return instance }}
}

func withCommand(command *cobra.Command) feature.Feature {
	return feature.Feature{Name: "mine", Commands: func(feature.Loader) []*cobra.Command { return []*cobra.Command{command} }}
}

func withMetric(name string) feature.Feature {
	return feature.Feature{Name: "mine", New: func(host *feature.Host) feature.Instance {
		host.Metrics.MustRegister(prometheus.NewCounter(prometheus.CounterOpts{Name: name, Help: "Mine."}))
		return feature.Instance{}
	}}
}

type takenKey struct {
	Listen string `yaml:"listen"`
}

func (takenKey) Validate(*feature.Config) error { return nil }
func (takenKey) Policy() feature.Policy         { return feature.Policy{} }

func TestAMistakeInAnExtraIsNamed(t *testing.T) {
	serve := []string{"serve", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--upstream", testkit.Kafka(t).ListenAddrs()[0]}
	for want, extras := range map[string][]any{
		"and was given a string":              {"leases"},
		`a feature is named ""`:               {feature.Feature{}},
		`a feature is named "leases"`:         {feature.Feature{Name: "leases"}},
		"has the config key listen, which is": {feature.Feature{Name: "mine", NewSettings: func() feature.Settings { return new(takenKey) }}},
		"and must be a pointer to a struct":   {feature.Feature{Name: "mine", NewSettings: func() feature.Settings { return takenKey{} }}},
		"the role jobs is declared twice":     {feature.Feature{Name: "mine", Roles: []string{"jobs"}}},
		"the role tables is declared twice":   {feature.Feature{Name: "mine", Roles: []string{"tables"}}},
		`two plug-ins are named "mask"`:       {rules.Plugin{Name: "mask"}, rules.Plugin{Name: "mask"}},
		`two commands are named "leases"`:     {withCommand(&cobra.Command{Use: "leases"})},
		`two commands are named "help"`:       {withCommand(&cobra.Command{Use: "mine", Aliases: []string{"help"}})},
		`"penstock_ready"`:                    {withMetric("penstock_ready")},
		`"penstock_http_requests_total"`:      {withMetric("penstock_http_requests_total")},
		"has an interceptor that is nil":      {withInstance(feature.Instance{Interceptors: []proxy.Interceptor{nil}})},
		"mine panicked: in New":               {feature.Feature{Name: "mine", New: func(*feature.Host) feature.Instance { panic("in New") }}},
		"mine panicked: in Configure":         {withInstance(feature.Instance{Configure: func(*feature.Config) { panic("in Configure") }})},
		"mine panicked: in Run":               {withInstance(feature.Instance{Run: func(context.Context) error { panic("in Run") }})},
		"mine stopped by itself: it returned": {withInstance(feature.Instance{Run: func(context.Context) error { return nil }})},
	} {
		ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
		var out strings.Builder
		if status := run(ctx, serve, io.Discard, &out, extras...); status == cli.ExitDone || !strings.Contains(out.String(), want) {
			t.Errorf("got status %d and %q, want %q", status, &out, want)
		}
		cancel()
	}
}

func TestACommandWithSubcommandsKeepsItsOwnRun(t *testing.T) {
	ran := false
	command := cli.NewGroup("mine", "", &cobra.Command{Use: "more"})
	command.Run = func(*cobra.Command, []string) { ran = true }
	if status := run(t.Context(), []string{"mine"}, io.Discard, io.Discard, withCommand(command)); status != cli.ExitDone || !ran {
		t.Errorf("got status %d, and ran is %v", status, ran)
	}
}

// topicRecorder keeps the topic of each Produce that has only an id for it.
type topicRecorder struct{ topics sync.Map }

func (*topicRecorder) Wants(key kmsg.Key) proxy.Interest {
	if key == kmsg.Produce {
		return proxy.Whole
	}
	return proxy.Ignore
}

func (w *topicRecorder) Open(*proxy.Conn) proxy.Handler { return w }
func (*topicRecorder) Close()                           {}

func (w *topicRecorder) Request(r *proxy.Request) proxy.Verdict {
	for _, p := range r.Produce().Partitions {
		w.topics.Store(p.Topic, r.Version() >= wire.FirstTopicIDVersion)
	}
	return proxy.Forward
}

func TestOwnInterceptorsKnowTopicsByNameWithNoPolicy(t *testing.T) {
	recorder := new(topicRecorder)
	freeze := feature.Feature{Name: "freeze", New: func(host *feature.Host) feature.Instance {
		return feature.Instance{Interceptors: []proxy.Interceptor{host.RefuseWrites(func(topic string) error {
			return map[string]error{"frozen": errors.New("it is frozen")}[topic]
		})}}
	}}
	s, _, _ := start(t, &config.Source{Features: builtIn(t, recorder, freeze)}, kfake.NumBrokers(1), kfake.SeedTopics(1, "open", "frozen"))
	client := testkit.Client(t, []string{s.KafkaAddr()})
	for _, result := range client.ProduceSync(t.Context(), &kgo.Record{Topic: "frozen"}, &kgo.Record{Topic: "open"}) {
		topic := result.Record.Topic
		if want := map[string]error{"frozen": kerr.PolicyViolation}[topic]; !errors.Is(result.Err, want) {
			t.Errorf("a write to %s got %v, want %v", topic, result.Err, want)
		}
		if byID, _ := recorder.topics.Load(topic); byID != true {
			t.Errorf("the interceptor did not see %s by its id", topic)
		}
	}
	if _, unnamed := recorder.topics.Load(""); unnamed {
		t.Error("the interceptor saw a topic with no name")
	}
}

type ownSettings struct {
	Mine struct {
		PanicIn string     `yaml:"panic_in" reload:"live"`
		Peer    netip.Addr `yaml:"peer"`
	} `yaml:"mine"`
	closing <-chan struct{}
}

func (s *ownSettings) reach(step string) {
	if s.Mine.PanicIn == step {
		panic("in " + step)
	}
}

func (s *ownSettings) Validate(*feature.Config) error { s.reach("Validate"); return nil }
func (*ownSettings) Policy() feature.Policy           { return feature.Policy{} }

func (s *ownSettings) Close() error {
	if s.closing != nil {
		<-s.closing
	}
	return nil
}

func TestAFixedKeyThatDecodesItselfNeedsARestart(t *testing.T) {
	all := builtIn(t, feature.Feature{Name: "mine", NewSettings: func() feature.Settings { return new(ownSettings) }})
	load := func(peer string) *config.Config {
		return testkit.Must((&config.Source{Text: []byte(minimal + "\nmine: {peer: " + peer + "}"), Features: all}).Load(nil))(t)
	}
	must(t, load("127.0.0.1").CanBecome(load("127.0.0.1")))
	if err := load("127.0.0.1").CanBecome(load("127.0.0.2")); err == nil || !strings.Contains(err.Error(), "mine.peer: a change to this needs a restart") {
		t.Errorf("got %v", err)
	}
}

func TestAReloadNamesAFeaturesPanic(t *testing.T) {
	mine := withInstance(feature.Instance{Configure: func(c *feature.Config) { feature.Find[*ownSettings](c.Settings).reach("Configure") }})
	mine.NewSettings = func() feature.Settings { return new(ownSettings) }
	// With no file to watch, only the test asks for reloads.
	s, wait, _ := start(t, &config.Source{Text: []byte(`mine: {panic_in: "${PANIC_IN:-none}"}`), Features: builtIn(t, mine)})
	for _, step := range []struct{ panicIn, want string }{
		{"Validate", "is still running: the feature mine panicked: in Validate"},
		{"Configure", `"the proxy is stopping: the feature mine panicked: in Configure`},
	} {
		must(t, s.Ready())
		t.Setenv("PANIC_IN", step.panicIn)
		response, err := http.DefaultClient.Do(testkit.Must(http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+s.AdminAddr()+"/v1/reload", nil))(t))
		must(t, err)
		body, err := io.ReadAll(response.Body)
		must(t, errors.Join(err, response.Body.Close()))
		if !strings.Contains(string(body), step.want) {
			t.Errorf("got %s, want %q", body, step.want)
		}
	}
	if err := wait(); err == nil || !strings.Contains(err.Error(), "in Configure") {
		t.Errorf("the proxy stopped with %v", err)
	}
}

func TestAFeatureThatHangsOrPanicsDoesNotHoldUpAStop(t *testing.T) {
	mine := withInstance(feature.Instance{Drain: func() { <-t.Context().Done() }, Shutdown: func(context.Context) error { panic("in Shutdown") }})
	mine.NewSettings = func() feature.Settings { return &ownSettings{closing: t.Context().Done()} }
	_, _, stop := start(t, &config.Source{Text: []byte("drain: {timeout: 300ms}"), Features: builtIn(t, mine)})
	stopped := make(chan error, 1)
	go func() { stopped <- stop() }()
	select {
	case err := <-stopped:
		must(t, err)
	case <-time.After(testkit.Patience):
		t.Error("the proxy outlasted drain.timeout")
	}
}
