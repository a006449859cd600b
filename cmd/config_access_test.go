package cmd

import (
	"encoding/asn1"
	"testing"

	"penstock/internal/testkit/pki"
)

func TestAConfigThatWouldLendACertificateToClientsIsRefused(t *testing.T) {
	f, authority := newFolder(t), pki.NewAuthority(t)
	for file, tag := range map[string]int{"printable": asn1.TagPrintableString, "utf8": asn1.TagUTF8String} {
		f.writePair(file, authority.IssueTo(t, pki.Subject(t, []pki.Attribute{{OID: "2.5.4.3", Tag: tag, Value: "proxy"}})))
	}
	const upstream, policy = "upstream: {brokers: [k:1], tls: {cert: utf8.crt, key: utf8.key}", "}\nleases: [{topic: ledger}]"
	for text, want := range map[string]string{
		upstream + policy: "upstream.tls.cert: every client would have this certificate's rights",
		upstream + ", login: {mode: pass}" + policy:                                "upstream.tls.cert: every client would have",
		upstream + ", login: {mode: guess}}":                                       `upstream.login.mode: "guess" is not known; use pass or reissue or delegate or map or shared`,
		upstream + ", identity: {tls: {cert: printable.crt, key: printable.key}}}": "upstream.identity.tls: has the same subject",
		"upstream: {brokers: [k:1], tls: {}, login: {mode: shared}}":               "upstream.login.mode: shared gives all clients the rights of upstream.tls.cert or of upstream.login.sasl, and neither is set",
	} {
		_, err := f.source(text).Load(nil)
		f.expectError(err, "p.yaml:1: "+want)
	}
	f.load(upstream + ", login: {mode: shared}" + policy)
	f.load(upstream + ", identity: {sasl: {mechanism: PLAIN, username: a, password: b}}" + policy)
}
