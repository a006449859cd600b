//go:build kafka && long

package e2e

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.yaml.in/yaml/v4"

	"penstock/e2e/client"
	"penstock/e2e/harness"
	"penstock/e2e/internal/kraft"
)

// strimziSecrets makes a clients CA and users as Strimzi's OpenSslCertIssuer does, in a folder for each Secret.
const strimziSecrets = `
mkdir my-cluster-clients-ca my-cluster-clients-ca-cert
ca=my-cluster-clients-ca-cert/ca.crt key=my-cluster-clients-ca/ca.key
openssl req -x509 -newkey rsa:4096 -sha512 -noenc -config /dev/null -subj '/O=io.strimzi/CN=clients-ca v0' -out $ca -keyout $key \
  -addext basicConstraints=critical,CA:true,pathlen:0 -addext keyUsage=critical,keyCertSign,cRLSign -addext authorityKeyIdentifier=none
for user in penstock billing reports; do
  mkdir $user
  openssl req -new -newkey rsa:2048 -noenc -config /dev/null -subj /CN=$user -keyout $user/user.key |
    openssl x509 -req -sha512 -CA $ca -CAkey $key -out $user/user.crt \
      -extfile <(printf '%s\n' basicConstraints=critical,CA:false keyUsage=critical,digitalSignature,keyEncipherment)
  cat $user/user.{crt,key} >$user.pem
done`

func TestTheValuesForStrimziKeepEachUsersRights(t *testing.T) {
	secrets := t.TempDir()
	openssl := exec.Command("bash", "-euo", "pipefail", "-c", strimziSecrets)
	openssl.Dir = secrets
	if out, err := openssl.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	s, _ := suite.BeginSecuredAlone(t, func(c *kraft.Config) {
		c.Properties["listener.name.mutual.ssl.truststore.location"] = filepath.Join(secrets, "my-cluster-clients-ca-cert/ca.crt")
	})
	ledger, reports := s.Topic("ledger", 1), s.Topic("reports", 1)
	s.GrantAll("CN=penstock")
	owned := map[string]string{"billing": ledger, "reports": reports}
	for user, topic := range owned {
		s.Grant("CN="+user, harness.Right{Operation: kmsg.ACLOperationWrite, Resource: kmsg.ACLResourceTypeTopic, Name: topic})
	}

	text, err := os.ReadFile("../deploy/helm/examples/strimzi.yaml")
	harness.Must(t, err)
	var values struct{ Config harness.Section }
	harness.Must(t, yaml.Unmarshal([]byte(strings.NewReplacer(
		"/etc/penstock-secrets/penstock-tls/tls.crt", s.Server, "/etc/penstock-secrets/penstock-tls/tls.key", s.Server,
		"/etc/penstock-secrets/my-cluster-cluster-ca-cert/ca.crt", s.CA, "/etc/penstock-secrets", secrets,
		"my-cluster-kafka-bootstrap:9093", s.Brokers(harness.MutualListener),
	).Replace(string(text))), &values))
	delete(values.Config, "listen")
	config, err := yaml.Marshal(values.Config)
	harness.Must(t, err)
	p := s.StartProxy(string(config) + "leases: [{topic: ledger-$ID, mode: fence, principals: ['User:CN=billing']}]")

	for _, bootstrap := range []string{s.Brokers(harness.MutualListener), p.Addr} {
		for user, own := range owned {
			writer := s.Franz(s.WithCertificate(bootstrap, filepath.Join(secrets, user+".pem")))
			for _, topic := range []string{ledger, reports} {
				err := writer.ProduceSync(s.Context(), &kgo.Record{Topic: topic, Value: []byte(user)}).FirstErr()
				if topic == own && err != nil || topic != own && !errors.Is(err, kerr.TopicAuthorizationFailed) {
					t.Errorf("%s wrote to %s at %s, and got %v", user, topic, bootstrap, err)
				}
			}
		}
	}
	if stored, issued := s.ReadAll(ledger, client.ReadCommitted), p.Metric("penstock_login_credentials_issued_total"); len(stored) != 2 || issued != 2 {
		t.Errorf("the ledger has %v, and the proxy made %v certificates", stored, issued)
	}
}
