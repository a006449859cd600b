// Package client drives seven stock Kafka clients through one interface. The Go clients run in this process.
// Each of the others is a small program from e2e/programs that trades JSON lines with it.
//
// A Producer or Consumer is safe for use from any goroutine, but a call that waits may fail the test, and so
// belongs on the test's own. Whatever a config leaves zero keeps the client's default.
package client

import (
	"context"
	"encoding/base64"
	"fmt"
	"testing"
	"time"

	"golang.org/x/oauth2/clientcredentials"

	"penstock/e2e/internal/install"
)

// Patience bounds every wait. It is long because many processes share few cores.
const Patience = 90 * time.Second

// The names of the clients.
const (
	FranzGo     = "franz-go"
	Sarama      = "sarama"
	KafkaGo     = "kafka-go"
	Java        = "java"
	Librdkafka  = "librdkafka"
	KafkaPython = "kafka-python"
	KafkaJS     = "kafkajs"
)

// Feature is a set of abilities that some clients lack. All have gzip, classic groups, TLS and SASL.
type Feature uint

// Any is met by every client.
const Any Feature = 0

// The features.
const (
	KIP848 Feature = 1 << iota
	Cooperative
	StaticMembership
	ManualAssignment
	// AllCodecs is snappy, lz4 and zstd, as the client is installed.
	AllCodecs
	// IdempotentByDefault tells what DefaultDelivery means.
	IdempotentByDefault
	// Transactions is idempotent and transactional producers, and consumers that leave out markers and aborted records.
	Transactions
)

// Client is one client library.
type Client struct {
	Name     string
	features Feature
	start    func(testing.TB, config, func(event)) (driver, error)
}

// Has reports whether the client has all of the features.
func (c Client) Has(f Feature) bool { return c.features&f == f }

// Without returns the client as it is on a broker that lacks the features.
func (c Client) Without(f Feature) Client {
	c.features &^= f
	return c
}

// InProcess returns the Go clients that run against the embedded broker too.
func InProcess() []Client {
	const common = Cooperative | StaticMembership | ManualAssignment | AllCodecs | Transactions
	return []Client{
		{FranzGo, common | KIP848 | IdempotentByDefault, inProcess(openFranz)},
		{Sarama, common, inProcess(openSarama)},
	}
}

// All returns all seven clients.
func All(installer *install.Installer) []Client {
	const common = Cooperative | StaticMembership | ManualAssignment | Transactions
	p := programs{installer}
	return append(InProcess(),
		Client{Java, common | AllCodecs | KIP848 | IdempotentByDefault, p.java},
		Client{Librdkafka, common | AllCodecs | KIP848, p.librdkafka},
		Client{KafkaPython, common | IdempotentByDefault, p.kafkaPython},
		Client{KafkaJS, Transactions, p.kafkaJS},
		Client{KafkaGo, ManualAssignment | AllCodecs, inProcess(openKafkaGo)},
	)
}

// Conn says where and as whom a client connects.
type Conn struct {
	// Bootstrap is a comma-separated list of addresses.
	Bootstrap string
	ClientID  string
	TLS       *TLS
	SASL      *SASL
	// LoopbackNames are host names that the client is to resolve to 127.0.0.1.
	LoopbackNames []string
}

// TLS holds the paths of PEM files.
type TLS struct {
	CA string
	// Identity, if set, holds the client's certificate and its PKCS #8 key.
	Identity string
}

// SASL holds credentials.
type SASL struct {
	// Mechanism is PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER.
	Mechanism string
	// With OAUTHBEARER, Password is the token. Java and librdkafka make an unsecured one for Username instead.
	Username, Password string
	// TokenURL, with OAUTHBEARER, has the client fetch fresh tokens there by the client credentials grant, over plain HTTP.
	// Username and Password are then its client id and secret. Java and librdkafka do so with their own code.
	TokenURL string
	// HandshakeV0 has sarama send its tokens as bare frames.
	HandshakeV0 bool
}

const oauthBearer = "OAUTHBEARER"

// Token returns the OAUTHBEARER token for the next login.
func (s *SASL) Token(ctx context.Context) (string, error) {
	if s.TokenURL == "" {
		return s.Password, nil
	}
	grant := clientcredentials.Config{ClientID: s.Username, ClientSecret: s.Password, TokenURL: s.TokenURL}
	token, err := grant.Token(ctx)
	if err != nil {
		return "", err
	}
	return token.AccessToken, nil
}

// UnsecuredToken returns an unsigned JWT, which is what a broker accepts by default.
func UnsecuredToken(subject string) string {
	encode := base64.RawURLEncoding.EncodeToString
	claims := fmt.Appendf(nil, `{"sub":%q,"exp":%d}`, subject, time.Now().Add(time.Hour).Unix())
	return encode([]byte(`{"alg":"none"}`)) + "." + encode(claims) + "."
}

// Partition names one partition of a topic.
type Partition struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
}

// Header is a record header.
type Header struct {
	Key   string `json:"key"`
	Value string `json:"value"`
}

// Record is a Kafka record whose parts are UTF-8 text. An empty key is a null key.
type Record struct {
	Topic     string   `json:"topic"`
	Partition int32    `json:"partition"`
	Key       string   `json:"key"`
	Value     string   `json:"value"`
	Tombstone bool     `json:"tombstone"`
	Headers   []Header `json:"headers,omitempty"`
	// Offset is set on records that were read.
	Offset int64 `json:"offset"`
}

func (r Record) keyAndValue() (key, value []byte) {
	if r.Key != "" {
		key = []byte(r.Key)
	}
	if !r.Tombstone {
		value = []byte(r.Value)
	}
	return key, value
}

// Error is a failure as the client reported it to the application.
type Error struct {
	// Code is the Kafka error code, or 0 where the client gives none.
	Code int16  `json:"code"`
	Text string `json:"text"`
}

func (e *Error) Error() string { return fmt.Sprintf("%s (code %d)", e.Text, e.Code) }

// Values returns the records' values.
func Values(records []Record) []string {
	values := make([]string, len(records))
	for i, r := range records {
		values[i] = r.Value
	}
	return values
}
