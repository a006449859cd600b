package x500

import (
	"encoding/asn1"
	"strings"
	"testing"
	"unicode/utf8"

	"penstock/internal/testkit/pki"
)

const commonName = "2.5.4.3"

// The end-to-end tests compare with a broker. These are the types on which JDKs differ, and the edges.
func TestEachStringTypeIsReadInItsOwnEncoding(t *testing.T) {
	for _, c := range []struct {
		tag         int
		value, want string
	}{
		{asn1.TagUTF8String, "Zoë", "CN=Zoë"},
		{asn1.TagT61String, "Zo\xeb", "CN=Zoë"},
		{asn1.TagBMPString, "\x00Z\x00o\x00\xeb", "CN=Zoë"},
		{asn1.TagNumericString, "12", "CN=#12023132"},
		{asn1.TagUTF8String, "", "CN="},
		{asn1.TagUTF8String, "  ", `CN=\ \ `},
		{asn1.TagUTF8String, "a\x00b", `CN=a\00b`},
	} {
		got, err := Name(pki.Subject(t, []pki.Attribute{{OID: commonName, Tag: c.tag, Value: c.value}}))
		if got != c.want || err != nil {
			t.Errorf("%q with tag %d is spelled %q (%v), want %q", c.value, c.tag, got, err, c.want)
		}
	}
}

func FuzzNoValueCanPoseAsAnotherAttribute(f *testing.F) {
	f.Add("a,OU=admin", []byte{0x30, 0x02, 0x31, 0x00})
	f.Add(`a\+OU=b\`, pki.Subject(f, []pki.Attribute{{OID: commonName, Tag: asn1.TagBMPString, Value: "odd"}}))
	f.Fuzz(func(t *testing.T, value string, der []byte) {
		if name, err := Name(der); err != nil && name != "" {
			t.Errorf("%x is spelled %q although %v", der, name, err)
		}
		if !utf8.ValidString(value) {
			return // no certificate that holds it is accepted
		}
		name, err := Name(pki.Subject(t, []pki.Attribute{{OID: commonName, Tag: asn1.TagUTF8String, Value: value}}))
		bare := strings.NewReplacer(`\\`, "", `\,`, "", `\+`, "", `\=`, "").Replace(strings.TrimPrefix(name, "CN="))
		if err != nil || strings.ContainsAny(bare, ",+=") {
			t.Errorf("%q is spelled %q (%v)", value, name, err)
		}
	})
}
