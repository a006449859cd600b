//go:build linux

package main

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"penstock/bench/internal/lab"
	"penstock/bench/internal/link"
	"penstock/bench/internal/process"
)

const (
	pass, reissue, delegate, mapped, shared = "pass", "reissue", "delegate", "map", "shared"

	mechanism = "SCRAM-SHA-512"
)

// rig is a secured broker, and the credentials of a client called app and of the proxy.
type rig struct {
	lab.Bench
	lab.Cleanups
	rounds, connections int
	window              time.Duration

	listeners map[string]string
	password  string
	clientTLS *tls.Config
}

func (r *rig) file(name string) string { return filepath.Join(r.Folder, name+".pem") }

func (r *rig) start(ctx context.Context) error {
	if err := r.Prepare(ctx, &r.Cleanups); err != nil {
		return err
	}
	if err := r.writeCertificates(); err != nil {
		return fmt.Errorf("make certificates: %w", err)
	}
	if err := r.startBroker(ctx); err != nil {
		return err
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(r.listeners["PLAINTEXT"]))
	if err != nil {
		return err
	}
	r.AtClose(client.Close)
	r.Admin, r.password = kadm.NewClient(client), rand.Text()
	for _, user := range []string{"penstock", "app"} {
		added, err := r.Admin.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{{User: user, Mechanism: kadm.ScramSha512, Iterations: 4096, Password: r.password}})
		if err := errors.Join(err, added.Error()); err != nil {
			return fmt.Errorf("add the user %s: %w", user, err)
		}
	}
	return lab.Poll(ctx, ctx.Err, func() error {
		conn, err := link.Dial(ctx, r.listeners["LOGIN"], r.client(pass))
		if err == nil {
			conn.Close()
		}
		return err
	})
}

func (r *rig) writeCertificates() error {
	authority, err := lab.WriteCertificate(r.file("authority"), "authority", nil)
	if err != nil {
		return err
	}
	r.clientTLS = lab.Trusting(authority)
	for _, name := range []string{"server", "penstock", "app"} {
		pair, err := lab.WriteCertificate(r.file(name), name, authority)
		if err != nil {
			return err
		}
		if name == "app" {
			r.clientTLS.Certificates = []tls.Certificate{*pair}
		}
	}
	return nil
}

func (r *rig) startBroker(ctx context.Context) error {
	cores, err := process.Cores()
	if err != nil {
		return err
	}
	config, err := json.Marshal(map[string]map[string]string{
		"Listeners": {"LOGIN": "SASL_SSL", "MUTUAL": "SSL"},
		"Properties": {
			"ssl.keystore.type": "PEM", "ssl.keystore.location": r.file("server"),
			"ssl.truststore.type": "PEM", "ssl.truststore.location": r.file("authority"),
			"listener.name.mutual.ssl.client.auth":               "required",
			"listener.name.login.scram-sha-512.sasl.jaas.config": "org.apache.kafka.common.security.scram.ScramLoginModule required;",
			"sasl.enabled.mechanisms":                            mechanism, "delegation.token.secret.key": "of a throwaway broker",
		},
	})
	if err != nil {
		return err
	}
	listeners, stop, err := lab.RunKafka(ctx, cores, r.Folder, string(config))
	if err != nil {
		return err
	}
	r.AtClose(stop)
	return json.Unmarshal([]byte(listeners), &r.listeners)
}

// client shows its certificate in every mode, and under pass it also logs in at the broker.
func (r *rig) client(mode string) link.Options {
	options := link.Options{TLS: r.clientTLS, Timeout: 2 * lab.Patience}
	if mode == pass {
		options.SASL = scram.Auth{User: "app", Pass: r.password}.AsSha512Mechanism()
	}
	return options
}

func (r *rig) startProxy(ctx context.Context, cleanups *lab.Cleanups, mode string) (*lab.Proxy, error) {
	pair := func(name string) string { return fmt.Sprintf("cert: %[1]q, key: %[1]q", r.file(name)) }
	user := func(name string) string {
		return fmt.Sprintf("sasl: {mechanism: %s, username: %s, password: %s}", mechanism, name, r.password)
	}
	listener, identity, login := "LOGIN", user("penstock"), []string{"mode: " + mode}
	switch mode {
	case reissue:
		listener, identity = "MUTUAL", "tls: {"+pair("penstock")+"}"
		login = append(login, "principals: ['User:CN=app']", "issuer: {"+pair("authority")+"}")
	case delegate:
		login = append(login, "principals: ['User:CN=app']")
	case mapped:
		login = append(login, "users: [{principal: 'User:CN=app', "+user("app")+"}]")
	case shared:
		login = append(login, user("app"))
	}
	return r.StartSecuredProxy(ctx, cleanups, lab.NewID(), fmt.Sprintf(
		"tls: {%s, client_ca: %[2]q}\nupstream: {brokers: [%[3]q], tls: {ca: %[2]q}, identity: {%[4]s}, login: {%[5]s}}",
		pair("server"), r.file("authority"), r.listeners[listener], identity, strings.Join(login, ", ")))
}
