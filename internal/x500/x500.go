// Package x500 spells a certificate's subject as Kafka does, which is Java's
// X500Principal in RFC 2253 form, and maps it to a principal by Kafka's rules. It keeps no state.
package x500

import (
	"encoding/asn1"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"unicode/utf16"
)

type attribute struct {
	Type  asn1.ObjectIdentifier
	Value asn1.RawValue
}

// encoding/asn1 reads a slice as a SET if its type's name ends so.
type attributeSET []attribute

// Name spells a DER-encoded name, such as a certificate's RawSubject. Go's own
// Subject.String reorders the parts, joins those that repeat, and has other keywords.
func Name(der []byte) (string, error) {
	var parts []attributeSET
	if _, err := asn1.Unmarshal(der, &parts); err != nil {
		return "", fmt.Errorf("reading a certificate's subject: %w", err)
	}
	spelled := make([]string, 0, len(parts))
	for _, part := range slices.Backward(parts) {
		attributes := make([]string, len(part))
		for i, a := range part {
			attributes[i] = a.String()
		}
		spelled = append(spelled, strings.Join(attributes, "+"))
	}
	return strings.Join(spelled, ","), nil
}

// CommonName encodes the subject CN=name. Whatever name holds stays within that one attribute.
func CommonName(name string) []byte {
	value := asn1.RawValue{Tag: asn1.TagUTF8String, Bytes: []byte(name)}
	der, _ := asn1.Marshal([]attributeSET{{{Type: asn1.ObjectIdentifier{2, 5, 4, 3}, Value: value}}}) // raw bytes always encode
	return der
}

func (a attribute) String() string {
	name, known := keyword(a.Type.String())
	if text, isText := decode(a.Value); known && isText {
		return name + "=" + escape(text)
	}
	return name + "=#" + hex.EncodeToString(a.Value.FullBytes)
}

// keyword knows only the nine of RFC 2253, so emailAddress stays a number.
func keyword(oid string) (name string, known bool) {
	switch oid {
	case "2.5.4.3":
		return "CN", true
	case "2.5.4.6":
		return "C", true
	case "2.5.4.7":
		return "L", true
	case "2.5.4.8":
		return "ST", true
	case "2.5.4.9":
		return "STREET", true
	case "2.5.4.10":
		return "O", true
	case "2.5.4.11":
		return "OU", true
	case "0.9.2342.19200300.100.1.1":
		return "UID", true
	case "0.9.2342.19200300.100.1.25":
		return "DC", true
	}
	return oid, false
}

// decode follows JDK 25. JDK 17 reads every type as UTF-8, which garbles a
// BMPString and a T61String's accents, and gives different subjects one name.
func decode(value asn1.RawValue) (text string, isText bool) {
	if value.Class != asn1.ClassUniversal || value.IsCompound {
		return "", false
	}
	var units []uint16
	switch value.Tag {
	case asn1.TagUTF8String:
		return string(value.Bytes), true
	case asn1.TagPrintableString, asn1.TagIA5String, asn1.TagT61String, asn1.TagGeneralString:
		for _, latin1 := range value.Bytes {
			units = append(units, uint16(latin1))
		}
	case asn1.TagBMPString:
		for rest := value.Bytes; len(rest) >= 2; rest = rest[2:] {
			units = append(units, binary.BigEndian.Uint16(rest))
		}
	default:
		return "", false
	}
	return string(utf16.Decode(units)), true
}

// escape goes beyond the RFC as Java does: = and # anywhere, and every blank at either end.
func escape(text string) string {
	const blanks = " \r"
	start, end := len(text)-len(strings.TrimLeft(text, blanks)), len(strings.TrimRight(text, blanks))
	var escaped strings.Builder
	for i, r := range text {
		if r == 0 {
			escaped.WriteString(`\00`)
			continue
		}
		if i < start || i >= end || strings.ContainsRune(`,=+<>#;"\`, r) {
			escaped.WriteByte('\\')
		}
		escaped.WriteRune(r)
	}
	return escaped.String()
}
