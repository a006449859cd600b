package pki

import (
	"encoding/asn1"
	"strconv"
	"strings"
	"testing"
)

// Attribute is a part of a subject, with the exact string type and bytes that it is stored in.
type Attribute struct {
	OID   string
	Tag   int
	Value string
}

// Subject encodes a name, most general part first. A part with several attributes is multi-valued.
func Subject(t testing.TB, parts ...[]Attribute) []byte {
	t.Helper()
	type encoded struct {
		Type  asn1.ObjectIdentifier
		Value asn1.RawValue
	}
	type partSET []encoded
	name := make([]partSET, len(parts))
	for i, part := range parts {
		for _, a := range part {
			e := encoded{Value: asn1.RawValue{Tag: a.Tag, Bytes: []byte(a.Value)}}
			for arc := range strings.SplitSeq(a.OID, ".") {
				number, err := strconv.Atoi(arc)
				if err != nil {
					t.Fatalf("the OID %s: %v", a.OID, err)
				}
				e.Type = append(e.Type, number)
			}
			name[i] = append(name[i], e)
		}
	}
	der, err := asn1.Marshal(name)
	if err != nil {
		t.Fatalf("encoding a subject: %v", err)
	}
	return der
}
