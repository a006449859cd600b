//go:build kafka && long

package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-msk-iam-sasl-signer-go/signer"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	mskiam "github.com/twmb/franz-go/pkg/sasl/aws"

	"penstock/e2e/client"
	"penstock/e2e/harness"
	"penstock/internal/testkit/fakeaws"
)

// passedPrincipal is who policies take a client for, whose login with IAM has passed through.
func passedPrincipal(mechanism, _ string) string { return "Mechanism:" + mechanism }

func TestMSKWithIAMInBreadth(t *testing.T) {
	onMSK(t, map[string]func(mskRig){
		"WrongSignaturesOfAWSsJavaClientAreRefused": mskRig.wrongSignaturesAreRefused,
		"OtherClientsPassThrough": func(r mskRig) {
			if r.mechanism == mskIAM {
				r.signaturesPassUnderTheBrokersName()
			} else {
				r.tokensPassFromEveryClient()
			}
		},
	})
}

func (r mskRig) wrongSignaturesAreRefused() {
	keys, _, topic := r.writer("java")
	direct := r.Brokers(harness.IAMListener)
	r.expectRefused(r.javaProducer(direct, topic, keys, "AWS_SECRET_ACCESS_KEY=wrong"), "Access denied")
	elsewhere := r.javaProducer(direct, topic, keys, "AWS_REGION=us-east-1")
	if r.mechanism == mskSigner { // its host is the region's
		r.expectRefused(elsewhere, "Hostname verification failed")
		return
	}
	r.expectRefused(elsewhere, "scoped to a valid region")
	r.expectRefused(r.javaProducer(strings.Replace(direct, "127.0.0.1", harness.OtherHost, 1), topic, keys), "Hostname verification failed")
}

// AWS_MSK_IAM signs the name that the client dials, so it passes only if the proxy goes by the broker's.
func (r mskRig) signaturesPassUnderTheBrokersName() {
	p, bootstrap := r.startPassing("127.0.0.1")
	keys, _, topic := r.writer("java")
	r.expectStored(r.javaProducer(bootstrap, topic, keys), topic)

	keys, principal, topic := r.writer("franz")
	auth := mskiam.Auth{AccessKey: keys.AccessKeyID, SecretKey: keys.SecretAccessKey, SessionToken: keys.SessionToken}
	login := kgo.SASL(signingForMSK{auth.AsManagedStreamingIAMMechanism()})
	harness.Must(r.t, r.Franz(r.WithSASL(bootstrap, nil), login).ProduceSync(r.Context(), &kgo.Record{Topic: topic}).FirstErr())
	expectLeaseHolder(r.Secured, p, topic, passedPrincipal(mskIAM, principal))
	r.expectNoKeys(p)
}

// signingForMSK has franz-go sign as if it had dialled the proxy by MSK's name.
type signingForMSK struct{ sasl.Mechanism }

func (m signingForMSK) Authenticate(ctx context.Context, _ string) (sasl.Session, []byte, error) {
	return m.Mechanism.Authenticate(ctx, harness.MSKHost+":9098")
}

func (r mskRig) tokensPassFromEveryClient() {
	p, bootstrap := r.startPassing("localhost")
	closed := r.Topic("closed", 1)
	for _, c := range suite.Clients(client.Any) {
		if c.Name == client.Java { // it has AWS's own library, and a scenario of its own
			continue
		}
		keys, principal, topic := r.writer(c.Name)
		conn := r.WithSASL(bootstrap, &client.SASL{Mechanism: mskSigner, Password: r.token(keys)})
		if c.Name == client.Librdkafka {
			r.expectStored(r.Spawn(r.PythonCommand("-c", librdkafkaWithToken, bootstrap, r.CA, conn.SASL.Password, topic)).Wait(), topic)
			continue
		}
		producer := c.Producer(r.t, client.ProducerConfig{Conn: conn, Delivery: client.AcksAll})
		producer.MustSend(client.Record{Topic: topic, Value: "entry"})
		if c.Name == client.FranzGo {
			expectLeaseHolder(r.Secured, p, topic, passedPrincipal(mskSigner, principal))
			if err := producer.Send(client.Record{Topic: closed}).Err; err == nil || err.Code != kerr.TopicAuthorizationFailed.Code {
				r.t.Errorf("a write with no right got %v", err)
			}
		}
	}
	r.expectNoKeys(p)
}

func (r mskRig) token(keys aws.Credentials) string {
	token, _, err := signer.GenerateAuthTokenFromCredentialsProvider(r.Context(), fakeaws.Region, credentials.StaticCredentialsProvider{Value: keys})
	harness.Must(r.t, err)
	return token
}

// librdkafkaWithToken takes its token from a callback, as with AWS's signer. The driver cannot.
const librdkafkaWithToken = `
import sys, time, confluent_kafka
bootstrap, ca, token, topic = sys.argv[1:]
producer = confluent_kafka.Producer({
    "bootstrap.servers": bootstrap, "security.protocol": "SASL_SSL", "ssl.ca.location": ca,
    "sasl.mechanism": "OAUTHBEARER", "oauth_cb": lambda _: (token, time.time() + 900),
})
producer.produce(topic, "entry")
sys.exit(producer.flush(60))
`

// Keys last 24 seconds here, and the broker refuses one that has expired.
func TestMSKConnectionsOutliveTheirKeysAndAFaultOfSTS(t *testing.T) {
	begin := suite.StartMSK(t)
	t.Run(mskIAM, func(t *testing.T) {
		r := mskRig{begin(t), t, mskIAM}
		r.IAM.SetLifetime(24 * time.Second)
		topic, c := r.Topic("ledger", 1), r.config("shared", harness.BriefIAMListener)
		r.GrantAll(r.principal("app"))
		c.Login["sasl"] = r.sasl("app")
		p := r.StartProxy(c.YAML("leases: [{topic: ledger-$ID}]"))
		producer := suite.Client(t, client.FranzGo).Producer(t, client.ProducerConfig{Conn: r.WithCertificate(p.Addr, r.Issue(t, "ann"))})
		var sent []client.Record
		writeUntilCalls := func(count int) {
			r.Until(fmt.Sprint(count, " calls to STS"), func() bool {
				sent = append(sent, numberedRecords(topic, 1, int64(len(sent)), 1)...)
				producer.MustSend(sent[len(sent)-1])
				return len(r.IAM.Calls(r.Name("app"))) >= count
			})
		}
		writeUntilCalls(2)
		connections := p.Metric("penstock_connections_accepted_total")
		r.IAM.Fail(r.Name("app"), &fakeaws.Fault{Status: http.StatusForbidden, Code: "AccessDenied"})
		writeUntilCalls(3)
		r.IAM.Fail(r.Name("app"), nil)
		writeUntilCalls(5)

		expectSameRecords(t, sent, r.ReadAll(topic, client.ReadUncommitted))
		if now := p.Metric("penstock_connections_accepted_total"); now != connections {
			t.Errorf("the client has made %v connections, where %v would do", now, connections)
		}
		for _, role := range []string{"own", "app"} {
			keys := map[string]bool{}
			for _, login := range r.IAM.Logins(r.principal(role)) {
				if keys[login.KeyID] = true; login.Refusal != "" {
					t.Errorf("the role %s was refused: %s", role, login.Refusal)
				}
			}
			if len(keys) < 3 {
				t.Errorf("the role %s logged in with only %d keys", role, len(keys))
			}
		}
		r.expectNoKeys(p)
	})
}
