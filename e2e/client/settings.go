package client

import (
	"fmt"
	"maps"
	"os"
	"strings"
)

// settings is a client's configuration, in that client's own words.
type settings map[string]any

// set leaves a zero value out, so that the client's default applies.
func set[T comparable](s settings, key string, value T) {
	var zero T
	if value != zero {
		s[key] = value
	}
}

func (c Conn) securityProtocol() string {
	protocol := "PLAINTEXT"
	if c.TLS != nil {
		protocol = "SSL"
	}
	if c.SASL != nil {
		protocol = "SASL_" + protocol
	}
	return protocol
}

// standardSettings uses the property names that Java, librdkafka and kafka-python share.
// The assignors are the client's names for round-robin and cooperative-sticky.
func standardSettings(cfg config, eagerAssignor, cooperativeAssignor string) settings {
	s := settings{"bootstrap.servers": cfg.Bootstrap, "security.protocol": cfg.securityProtocol()}
	set(s, "client.id", cfg.ClientID)
	if cfg.SASL != nil {
		s["sasl.mechanism"] = cfg.SASL.Mechanism
	}
	if p := cfg.producer; p != nil {
		if p.Delivery != DefaultDelivery {
			s["acks"], s["enable.idempotence"] = p.Delivery.acks(), p.Delivery == Idempotent
		}
		set(s, "transactional.id", p.TransactionalID)
		set(s, "compression.type", p.Codec)
		set(s, "linger.ms", p.Linger.Milliseconds())
	}
	if c := cfg.consumer; c != nil {
		s["auto.offset.reset"], s["enable.auto.commit"] = "earliest", c.Group != "" && !c.ManualCommit
		if c.FromLatest {
			s["auto.offset.reset"] = "latest"
		}
		set(s, "group.id", c.Group)
		set(s, "group.instance.id", c.InstanceID)
		set(s, "isolation.level", c.Isolation)
		set(s, "session.timeout.ms", c.SessionTimeout.Milliseconds())
		set(s, "heartbeat.interval.ms", c.heartbeat().Milliseconds())
		maps.Copy(s, map[Protocol]settings{
			EagerProtocol:       {"partition.assignment.strategy": eagerAssignor},
			CooperativeProtocol: {"partition.assignment.strategy": cooperativeAssignor},
			KIP848Protocol:      {"group.protocol": "consumer"},
		}[c.Protocol])
	}
	return s
}

func javaSettings(cfg config) settings {
	const consumer, security = "org.apache.kafka.clients.consumer.", "org.apache.kafka.common.security."
	s := standardSettings(cfg, consumer+"RoundRobinAssignor", consumer+"CooperativeStickyAssignor")
	if cfg.consumer != nil {
		set(s, "max.poll.records", cfg.consumer.Limit)
	}
	if t := cfg.TLS; t != nil {
		s["ssl.truststore.type"], s["ssl.truststore.location"] = "PEM", t.CA
		if t.Identity != "" {
			s["ssl.keystore.type"], s["ssl.keystore.location"] = "PEM", t.Identity
		}
	}
	if a := cfg.SASL; a != nil {
		module, options := "scram.ScramLoginModule", fmt.Sprintf("username=%q password=%q", a.Username, a.Password)
		switch a.Mechanism {
		case "PLAIN":
			module = "plain.PlainLoginModule"
		case oauthBearer:
			module, options = "oauthbearer.OAuthBearerLoginModule", fmt.Sprintf("unsecuredLoginStringClaim_sub=%q", a.Username)
		}
		if a.TokenURL != "" {
			options = ""
			s["sasl.login.callback.handler.class"] = security + "oauthbearer.OAuthBearerLoginCallbackHandler"
			s["sasl.oauthbearer.token.endpoint.url"] = a.TokenURL
			s["sasl.oauthbearer.client.credentials.client.id"] = a.Username
			s["sasl.oauthbearer.client.credentials.client.secret"] = a.Password
		}
		s["sasl.jaas.config"] = security + module + " required " + options + ";"
	}
	return s
}

func librdkafkaSettings(cfg config) settings {
	s := standardSettings(cfg, "roundrobin", "cooperative-sticky")
	if t := cfg.TLS; t != nil {
		s["ssl.ca.location"] = t.CA
		set(s, "ssl.certificate.location", t.Identity)
		set(s, "ssl.key.location", t.Identity)
	}
	switch a := cfg.SASL; {
	case a == nil:
	case a.TokenURL != "":
		s["sasl.oauthbearer.method"], s["sasl.oauthbearer.token.endpoint.url"] = "oidc", a.TokenURL
		s["sasl.oauthbearer.client.id"], s["sasl.oauthbearer.client.secret"] = a.Username, a.Password
	case a.Mechanism == oauthBearer:
		s["enable.sasl.oauthbearer.unsecure.jwt"], s["sasl.oauthbearer.config"] = true, "principal="+a.Username
	default:
		s["sasl.username"], s["sasl.password"] = a.Username, a.Password
	}
	if cfg.consumer != nil && cfg.consumer.Group == "" {
		s["group.id"] = "unused" // The Python binding insists on one.
	}
	return s
}

func kafkaPythonSettings(cfg config) settings {
	s := settings{}
	for key, value := range standardSettings(cfg, "roundrobin", "cooperative-sticky") {
		s[strings.ReplaceAll(key, ".", "_")] = value
	}
	s["bootstrap_servers"] = strings.Split(cfg.Bootstrap, ",")
	if s["compression_type"] == "none" {
		delete(s, "compression_type")
	}
	if t := cfg.TLS; t != nil {
		s["ssl_cafile"] = t.CA
		set(s, "ssl_certfile", t.Identity)
		set(s, "ssl_keyfile", t.Identity)
	}
	if a := cfg.SASL; a != nil {
		s["sasl_plain_username"], s["sasl_plain_password"] = a.Username, a.Password
		set(s, "token_url", a.TokenURL) // for the driver
	}
	return s
}

// kafkaJSSettings holds the options of the constructor, of producer() or consumer(), and of send() or run().
func kafkaJSSettings(cfg config) (settings, error) {
	kafka, role, call := settings{"brokers": strings.Split(cfg.Bootstrap, ",")}, settings{}, settings{}
	set(kafka, "clientId", cfg.ClientID)
	if t := cfg.TLS; t != nil {
		ssl := settings{}
		for key, path := range map[string]string{"ca": t.CA, "cert": t.Identity, "key": t.Identity} {
			pem, err := os.ReadFile(path)
			if path != "" && err != nil {
				return nil, err
			}
			set(ssl, key, string(pem))
		}
		kafka["ssl"] = ssl
	}
	if a := cfg.SASL; a != nil {
		kafka["sasl"] = settings{"mechanism": strings.ToLower(a.Mechanism), "username": a.Username, "password": a.Password, "tokenUrl": a.TokenURL}
	}
	if p := cfg.producer; p != nil {
		set(role, "idempotent", p.Delivery == Idempotent)
		set(role, "transactionalId", p.TransactionalID)
		call["acks"] = p.Delivery.acks()
		set(call, "compression", map[string]int{"gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}[p.Codec])
	}
	if c := cfg.consumer; c != nil {
		role["groupId"], call["autoCommit"] = c.Group, !c.ManualCommit
		set(role, "readUncommitted", c.Isolation == ReadUncommitted)
		set(role, "sessionTimeout", c.SessionTimeout.Milliseconds())
		set(role, "heartbeatInterval", c.heartbeat().Milliseconds())
		// KafkaJS sends heartbeats only between fetches.
		set(role, "maxWaitTimeInMs", c.heartbeat().Milliseconds())
	}
	return settings{"kafka": kafka, "role": role, "call": call, "fromBeginning": cfg.consumer != nil && !cfg.consumer.FromLatest}, nil
}
