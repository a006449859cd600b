//go:build deploy && linux

package e2e

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/tidwall/gjson"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

const chart = "../deploy/helm/penstock"

// unusualValues has what the examples lack. Its policies are as an editor on Windows saves them.
const unusualValues = `
config:
  advertise: kafka.example.com:30000
  node_id_base: 1000000
  broker_ports: {7: 19200}
  limits: {max_buffered_bytes: 4294967296}
  drain: {delay: 1m30s, timeout: 1500ms}
  upstream: {brokers: ["a:9094", "b:9094", "c:9095"]}
  admin: {listen: ":8080", tokens: [{name: a, token: "${TOKEN}"}]}
policies: "\uFEFF---\r\n# not /etc/penstock-secrets/gone\r\nrulesets:\r\n  - {name: on, actions: [{template: {file: body.txt}}]}"
files: {body.txt: "  {{.Value}}\n\n"}
image: {repository: example.com/penstock, digest: "sha256:0123456789012345678901234567890123456789012345678901234567890123"}
imagePullSecrets: [{name: registry}]
service: {type: LoadBalancer, brokerIds: [7, 1000001], annotations: {a: "1"}, loadBalancerClass: a/b, loadBalancerSourceRanges: [10.0.0.0/8]}
disruptionBudget: {maxUnavailable: 25%}
brokerNetworkPolicy: {enabled: true, podLabels: {a: "true"}}
serviceAccount: {annotations: {a: b}}
env: [{name: TOKEN, valueFrom: {secretKeyRef: {name: a, key: b}}}]
envFrom: [{secretRef: {name: a}}]
extraVolumes: [{name: scratch, emptyDir: {}}]
extraVolumeMounts: [{name: scratch, mountPath: /scratch}]
podLabels: {app.kubernetes.io/name: other, a: "1"}
podAnnotations: {a: "true"}
nodeSelector: {a: b}
tolerations: [{operator: Exists}]
affinity: {nodeAffinity: {}}
priorityClassName: high
`

func yamlFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "given.yaml")
	harness.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func renderChart(t *testing.T, s *harness.Scenario, values string) manifests {
	t.Helper()
	out := helm(t, s, "template", "blue", chart, "--namespace", "proxies", "--values", values)
	if out.Code != 0 {
		t.Fatal(out.Stderr)
	}
	return parseManifests(t, out.Stdout)
}

func TestDeployManifestsAreValidAndAgreeWithTheirConfig(t *testing.T) {
	s := suite.Begin(t)
	known := loadSchemas(t, s)
	examples, _ := filepath.Glob("../deploy/helm/examples/*.yaml") // the pattern is well formed
	kinds := map[string]bool{}
	for _, values := range append(examples, yamlFile(t, ""), yamlFile(t, unusualValues)) {
		t.Run(filepath.Base(values), func(t *testing.T) {
			expectOutcome(t, helm(t, s, "lint", "--strict", chart, "--values", values), 0, "0 chart(s) failed", "")
			objects := renderChart(t, s, values)
			expectDeployable(t, s, known, objects, mountPod(t, objects))
			for _, object := range objects {
				kinds[object.Get("kind").Str] = true
			}
		})
	}
	if len(kinds) != len(known) {
		t.Errorf("only %v were rendered", kinds)
	}

	sidecar := readManifests(t, "../deploy/sidecar.yaml")
	p := mountPod(t, sidecar, "cluster-ca.crt", "password", "metrics-token")
	expectDeployable(t, s, known, sidecar, p)
	policy := renderChart(t, s, "../deploy/helm/examples/load-balanced.yaml").of("NetworkPolicy")[0]
	if !p.isSelectedBy(policy.Get("spec.ingress.2.from.0.podSelector.matchLabels")) || p.template.Get("spec.containers.0.env.0.value").Str != p.config.Get("listen").Str {
		t.Error("the application cannot reach the sidecar, or the sidecar the brokers")
	}
	for right, wrong := range map[string]string{`"periodSeconds"`: `"periodSecond"`, `:19080`: `:"19080"`, `,"name":"billing"}]`: `}]`} {
		if known.validate(gjson.Parse(strings.Replace(sidecar.of("Deployment")[0].Raw, right, wrong, 1))) == nil {
			t.Errorf("the schemas allow %s in place of %s", wrong, right)
		}
	}
}

// throughService dials as a client in the cluster would. What the Service does not forward is out of reach.
func throughService(service gjson.Result, p pod, domain string) kgo.Opt {
	return kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		host, port, _ := net.SplitHostPort(address)
		target := p.port(service.Get("spec.ports.#(port==" + port + ").targetPort"))
		if target == "" || !strings.HasSuffix(host, domain) {
			return nil, fmt.Errorf("the Service does not serve %s", address)
		}
		if !p.config.Get("tls").Exists() {
			return new(net.Dialer).DialContext(ctx, network, "127.0.0.1:"+target)
		}
		secure := p.authority.Trust()
		secure.ServerName = host
		return (&tls.Dialer{Config: secure}).DialContext(ctx, network, "127.0.0.1:"+target)
	})
}

func TestDeployChartsPodPassesItsProbesAndServesEveryBrokerThroughItsService(t *testing.T) {
	t.Parallel()
	const certificate = "{cert: /etc/penstock-secrets/a/tls.crt, key: /etc/penstock-secrets/a/tls.key}"
	for name, c := range map[string]struct{ config, admin, bootstrap string }{
		"defaults": {bootstrap: "blue-penstock.proxies.svc:$PORT"},
		"shifted":  {config: "advertise: 'kafka.example.com:9092', broker_ports: {1: $SPARE}", bootstrap: "kafka.example.com:9092"},
		"sni": {
			config: "advertise: 'kafka.example.com:443', sni: {broker_host: 'b{id}.kafka.example.com'}, tls: " + certificate,
			admin:  "tls: " + certificate, bootstrap: "kafka.example.com:443",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := suite.Begin(t)
			topic, proxy := s.Topic("orders", 1), s.NewProxy()
			fill := strings.NewReplacer("$PORT", strings.TrimPrefix(proxy.Addr, "127.0.0.1:"), "$ADMIN", strings.TrimPrefix(proxy.AdminAddr, "127.0.0.1:"), "$SPARE", fmt.Sprint(s.Ports())).Replace
			objects := renderChart(t, s, yamlFile(t, fill("config: {listen: '0.0.0.0:$PORT', admin: {listen: '0.0.0.0:$ADMIN', "+c.admin+"}, "+c.config+"}")))
			p := mountPod(t, objects)
			// The same ports, on loopback.
			proxy.Args = []string{"serve", "--config", p.configFile, "--listen", proxy.Addr, "--admin", proxy.AdminAddr, "--upstream", s.Direct.Bootstrap}
			proxy.Launch()

			kubelet := http.Client{Transport: &http.Transport{TLSClientConfig: p.authority.Trust(), DisableKeepAlives: true}}
			for _, probe := range p.container.Get("[readinessProbe,livenessProbe].#.httpGet").Array() {
				s.Eventually(probe.Raw, func() error {
					reply, err := kubelet.Get(probe.Get("scheme").Str + "://127.0.0.1:" + p.port(probe.Get("port")) + probe.Get("path").Str)
					if err == nil && reply.Body.Close() == nil && reply.StatusCode != http.StatusOK {
						err = fmt.Errorf("it got %s", reply.Status)
					}
					return err
				})
			}

			domain, _, _ := strings.Cut(c.bootstrap, ":")
			franz := s.Franz(client.Conn{Bootstrap: fill(c.bootstrap)}, throughService(objects.of("Service")[0], p, domain))
			put(t, s, franz, topic, 0, "through the Service")
			versions, err := kadm.NewClient(franz).ApiVersions(s.Context())
			harness.Must(t, err)
			for _, broker := range versions {
				harness.Must(t, broker.Err)
			}
			if stored := s.ReadAll(topic, client.ReadCommitted); len(versions) != 3 || len(stored) != 1 {
				t.Errorf("%d brokers answered, and the topic has %v", len(versions), stored)
			}
		})
	}
}

func TestDeployChartReplacesPodsOnlyForWhatTheyCannotReload(t *testing.T) {
	s := suite.Begin(t)
	template := func(values string) string {
		return renderChart(t, s, yamlFile(t, values)).of("Deployment")[0].Get("spec.template").Raw
	}
	before := template("")
	if template("{policies: 'leases: [{topic: a}]', files: {a.txt: b}}") != before {
		t.Error("a new policy replaces the pods")
	}
	if template("config: {loops: 2}") == before {
		t.Error("a setting that needs a restart leaves the pods running")
	}
}

func TestDeployChartRefusesValuesThatCouldNotWork(t *testing.T) {
	s := suite.Begin(t)
	for values, want := range map[string]string{
		"replica: 2":                                "replica",
		"config: {listen: '127.0.0.1:9092'}":        "/config/listen",
		"config: {drain: {delay: 10}}":              "/config/drain/delay",
		"files: {penstock.yaml: a}":                 "penstock.yaml",
		"service: {brokerIds: [100001]}":            "no port fits broker 100001",
		"brokerNetworkPolicy: {enabled: true}":      "every pod in the namespace",
		"config: {admin: {tls: {client_ca: a}}}":    "client_auth to optional",
		"policies: 'a: /etc/penstock-secrets/word'": "/etc/penstock-secrets/NAME/KEY",

		"{config: {admin: {tls: {cert: a}}}, monitoring: {podMonitor: {enabled: true}}}": "tlsConfig.serverName",
	} {
		expectOutcome(t, helm(t, s, "template", chart, "--values", yamlFile(t, values)), 1, "", want)
	}
}

func TestDeployChartCarriesTheAlertsAndTheDashboardUnchanged(t *testing.T) {
	objects := renderChart(t, suite.Begin(t), yamlFile(t, "monitoring: {alerts: {enabled: true}, dashboard: {enabled: true}}"))
	if diff := cmp.Diff(readManifests(t, alertsFile)[0].Value(), objects.of("PrometheusRule")[0].Get("spec").Value()); diff != "" {
		t.Error(diff)
	}
	dashboard, err := os.ReadFile(dashboardFile)
	harness.Must(t, err)
	if !slices.ContainsFunc(objects, func(object gjson.Result) bool { return object.Get(`data.penstock\.json`).Str == string(dashboard) }) {
		t.Error("no ConfigMap has the dashboard")
	}
}
