//go:build deploy && linux

package e2e

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/tidwall/gjson"
	"go.yaml.in/yaml/v4"

	"penstock/e2e/harness"
	"penstock/internal/testkit/pki"
)

// helm is given no cluster, so it asks none.
func helm(t *testing.T, s *harness.Scenario, args ...string) harness.Outcome {
	cmd := exec.Command(s.Installed("env/bin/helm", "helm", "4.2.0"), args...)
	cmd.Env = []string{"HOME=" + t.TempDir()}
	return s.Spawn(cmd).Wait()
}

// manifests are the documents of a YAML text.
type manifests []gjson.Result

func parseManifests(t *testing.T, text string) (all manifests) {
	t.Helper()
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document map[string]any
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return all
		}
		harness.Must(t, err)
		asJSON, err := json.Marshal(document)
		harness.Must(t, err)
		all = append(all, gjson.ParseBytes(asJSON))
	}
}

func readManifests(t *testing.T, path string) manifests {
	text, err := os.ReadFile(path)
	harness.Must(t, err)
	return parseManifests(t, string(text))
}

func (m manifests) of(kind string) manifests {
	return slices.DeleteFunc(slices.Clone(m), func(object gjson.Result) bool { return object.Get("kind").Str != kind })
}

// schemas are those that Kubernetes and the Prometheus Operator publish, by apiVersion and kind. They allow no unknown field.
type schemas map[string]*jsonschema.Schema

func loadSchemas(t *testing.T, s *harness.Scenario) schemas {
	all, compiler := schemas{}, jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft4)
	add := func(path string) {
		text, err := os.ReadFile(path)
		harness.Must(t, err)
		var document any
		harness.Must(t, json.Unmarshal(text, &document))
		if custom := gjson.GetBytes(text, `spec.versions.#(name=="v1").schema.openAPIV3Schema`); custom.Exists() {
			document = custom.Value()
		}
		closeObjects(document)
		harness.Must(t, compiler.AddResource(path, document))
	}
	for group, kinds := range map[string][]string{
		"": {"ConfigMap", "Service", "ServiceAccount"}, "apps": {"Deployment"}, "policy": {"PodDisruptionBudget"}, "networking.k8s.io": {"NetworkPolicy"},
	} {
		file, version, name := "apis__"+group+"__v1", group+"/v1", strings.TrimSuffix(group, ".k8s.io")
		if group == "" {
			file, version, name = "api__v1", "v1", "core"
		}
		path := s.Installed("module/api/openapi-spec/v3/"+file+"_openapi.json", "kubernetes", "v1.34.3")
		add(path)
		for _, kind := range kinds {
			all[version+" "+kind] = compiler.MustCompile(path + "#/components/schemas/io.k8s.api." + name + ".v1." + kind)
		}
	}
	for _, kind := range []string{"PodMonitor", "PrometheusRule"} {
		path := s.Installed("module/jsonnet/prometheus-operator/"+strings.ToLower(kind)+"s-crd.json", "prometheus-operator", "v0.85.0")
		add(path)
		all["monitoring.coreos.com/v1 "+kind] = compiler.MustCompile(path)
	}
	return all
}

func (s schemas) validate(object gjson.Result) error {
	kind := object.Get("apiVersion").Str + " " + object.Get("kind").Str
	if s[kind] == nil {
		return errors.New("there is no schema for " + kind)
	}
	return s[kind].Validate(object.Value())
}

// A pod is a Deployment's pod, with its volumes laid out under a folder as the kubelet would mount them.
type pod struct {
	template, container, config gjson.Result

	root, configFile string
	env              []string
	authority        *pki.Authority
}

const secretText = "a-secret-of-some-length"

// mountPod makes up each Secret's content from the names of its keys. A Secret that is mounted whole has wholeSecret's keys.
func mountPod(t *testing.T, objects manifests, wholeSecret ...string) pod {
	t.Helper()
	p := pod{template: objects.of("Deployment")[0].Get("spec.template"), root: t.TempDir(), authority: pki.NewAuthority(t)}
	p.container = p.template.Get(`spec.[initContainers,containers].@flatten.#(name=="penstock")`)
	pairs := map[string]pki.Pair{"ca": p.authority.Pair}
	secret := func(key string) string {
		name, extension, _ := strings.Cut(key, ".")
		if _, made := pairs[name]; !made {
			pairs[name] = p.authority.Issue(t, name, "127.0.0.1", "kafka.example.com", "*.kafka.example.com")
		}
		return map[string]string{"crt": pairs[name].Cert, "key": pairs[name].Key, "": secretText + key}[extension]
	}
	for _, mount := range p.container.Get("volumeMounts").Array() {
		volume := p.template.Get(`spec.volumes.#(name==` + mount.Get("name").Raw + `)`)
		if !volume.Exists() || mount.Get("subPath").Exists() {
			t.Fatalf("the mount %s has no volume, or would never be updated", mount)
		}
		write := func(name, content string) {
			path := filepath.Join(p.root, mount.Get("mountPath").Str, name)
			harness.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
			harness.Must(t, os.WriteFile(path, []byte(strings.ReplaceAll(content, " /etc/", " "+p.root+"/etc/")), 0o600))
		}
		for _, configMap := range objects.of("ConfigMap") {
			if configMap.Get("metadata.name").Str == volume.Get("configMap.name").Str {
				for name, content := range configMap.Get("data").Map() {
					write(name, content.Str)
				}
			}
		}
		for _, item := range volume.Get("projected.sources.#.secret.items|@flatten").Array() {
			write(item.Get("path").Str, secret(item.Get("key").Str))
		}
		if volume.Get("secret").Exists() {
			for _, key := range wholeSecret {
				write(key, secret(key))
			}
		}
	}
	for _, name := range p.container.Get("env.#.name").Array() {
		p.env = append(p.env, name.Str+"="+secretText)
	}
	p.configFile = filepath.Join(p.root, "/etc/penstock/penstock.yaml") // where the image looks
	p.config = readManifests(t, p.configFile)[0]
	return p
}

// port returns the number of a named port.
func (p pod) port(name gjson.Result) string {
	return p.container.Get(`ports.#(name==` + name.Raw + `).containerPort`).Raw
}

func (p pod) isSelectedBy(labels gjson.Result) bool {
	has := p.template.Get("metadata.labels").Map()
	for name, value := range labels.Map() {
		if has[name].Str != value.Str {
			return false
		}
	}
	return len(labels.Map()) > 0
}

func portOf(address gjson.Result) string { return address.Str[strings.LastIndex(address.Str, ":")+1:] }

// expectDeployable checks the objects against their schemas, the config with the binary, and each against the other.
func expectDeployable(t *testing.T, s *harness.Scenario, known schemas, objects manifests, p pod) {
	t.Helper()
	for _, object := range objects {
		if err := known.validate(object); err != nil {
			t.Errorf("%s: %v", object.Get("kind"), err)
		}
	}
	check := s.Command("check", "--config", p.configFile)
	check.Env = append(check.Env, p.env...)
	expectOutcome(t, s.Spawn(check).Wait(), 0, "The config is valid", "")

	probes := p.container.Get("[startupProbe,readinessProbe,livenessProbe].#.httpGet").Array()
	if len(probes) != 2 || probes[0].Get("path").Str != "/readyz" || probes[1].Get("path").Str != "/healthz" {
		t.Errorf("the probes are %s", probes)
	}
	endpoints := probes
	for _, monitor := range objects.of("PodMonitor") {
		endpoint := monitor.Get("spec.podMetricsEndpoints.0")
		endpoints = append(endpoints, endpoint)
		token := filepath.Join(p.root, "/etc/penstock-secrets", endpoint.Get("authorization.credentials.name").Str, endpoint.Get("authorization.credentials.key").Str)
		job := p.template.Get("metadata.labels").Map()[monitor.Get("spec.jobLabel").Str].Str
		if role := p.config.Get(`admin.tokens.#(token_file=="` + token + `").role`).Str; role != "read" || job != "penstock" {
			t.Errorf("Prometheus has the role %q and the job %q", role, job)
		}
	}
	for _, endpoint := range endpoints {
		if p.port(endpoint.Get("port")) != portOf(p.config.Get("admin.listen")) || strings.EqualFold(endpoint.Get("scheme").Str, "https") != p.config.Get("admin.tls").Exists() {
			t.Errorf("%s does not fit admin: %s", endpoint, p.config.Get("admin"))
		}
	}

	var drain time.Duration
	for _, part := range p.config.Get("drain.@values").Array() {
		duration, err := time.ParseDuration(part.Str)
		harness.Must(t, err)
		drain += duration
	}
	if grace := time.Duration(p.template.Get("spec.terminationGracePeriodSeconds").Int()) * time.Second; drain == 0 || grace <= drain {
		t.Errorf("the pod has %v for a drain of %v", grace, drain)
	}

	selectors := p.template.Get("spec.topologySpreadConstraints.#.labelSelector.matchLabels").Array()
	for _, object := range slices.Concat(objects.of("Deployment"), objects.of("PodDisruptionBudget"), objects.of("PodMonitor")) {
		selectors = append(selectors, object.Get("spec.selector.matchLabels"))
	}
	for _, service := range objects.of("Service") {
		selectors = append(selectors, service.Get("spec.selector"))
		for _, target := range service.Get("spec.ports.#.targetPort").Array() {
			if p.port(target) == "" || p.port(target) == portOf(p.config.Get("admin.listen")) && service.Get("spec.type").Str == "LoadBalancer" {
				t.Errorf("%s forwards to %s, which is missing or must stay within the cluster", service.Get("metadata.name"), target)
			}
		}
	}
	for _, policy := range objects.of("NetworkPolicy") {
		rule := policy.Get("spec.ingress.1")
		selectors = append(selectors, rule.Get("from.0.podSelector.matchLabels"))
		namespace := rule.Get("from.0.namespaceSelector.matchLabels.@values.0").Str
		if rule.Get("ports.0.port").Raw != portOf(p.config.Get("upstream.brokers.0")) || namespace != objects.of("Deployment")[0].Get("metadata.namespace").Str {
			t.Errorf("%s does not let the proxies reach %s", rule, p.config.Get("upstream.brokers"))
		}
	}
	for _, selector := range selectors {
		if !p.isSelectedBy(selector) {
			t.Errorf("%s does not select the pod", selector)
		}
	}
}
