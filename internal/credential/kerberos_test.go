package credential

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/jcmturner/gokrb5/v8/iana/etypeID"
	"github.com/jcmturner/gokrb5/v8/keytab"
)

func keytabOf(t *testing.T, name string, keyType int32) (content, key string) {
	t.Helper()
	keys := keytab.New()
	err := keys.AddEntry(name, "A.TEST", "secret", time.Unix(1, 0), 1, keyType)
	encoded, marshalErr := keys.Marshal()
	if err := errors.Join(err, marshalErr); err != nil {
		t.Fatal(err)
	}
	return string(encoded), string(keys.Entries[0].Key.KeyValue)
}

func profileWith(kdc string) string {
	return fmt.Sprintf("[libdefaults]\ndefault_realm = A.TEST\ndns_lookup_kdc = false\n[realms]\nA.TEST = {\nkdc = %s\n}", kdc)
}

func TestWrongKerberosSettingsAreRefusedWithTheirCause(t *testing.T) {
	good, key := keytabOf(t, "ann/host", etypeID.AES256_CTS_HMAC_SHA1_96)
	weak, _ := keytabOf(t, "ann/host", etypeID.RC4_HMAC)
	disk := files{
		"conf": profileWith("127.0.0.1:1"), "bare": "[libdefaults]", "good": good, "weak": weak, "empty": "",
		"short": good + good[2:20], "base64": base64.StdEncoding.EncodeToString([]byte(good)),
	}
	t.Setenv("KRB5_CONFIG", "bare:conf")
	for want, k := range map[string]Kerberos{
		"principal: one is required":                  {Keytab: "good"},
		"principal: write it as NAME@REALM":           {Principal: "ann", Keytab: "good", Krb5Conf: "bare"},
		"keytab: GSSAPI needs exactly one":            {Principal: "ann/host"},
		"exactly one of keytab, password":             {Principal: "ann/host", Keytab: "good", Password: "secret"},
		"service_name: is only the first part":        {Principal: "ann/host", Keytab: "good", ServiceName: "kafka/host"},
		"service_host: is only the second part":       {Principal: "ann/host", Keytab: "good", ServiceHost: "host:9092"},
		"krb5_conf: gone: file does not exist":        {Principal: "ann/host", Keytab: "good", Krb5Conf: "gone"},
		"names no kdc for the realm a.test":           {Principal: "ann/host@a.test", Keytab: "good"},
		`no key for ann@A.TEST; its principals inclu`: {Principal: "ann", Keytab: "good"},
		"keytab: has no AES key":                      {Principal: "ann/host", Keytab: "weak"},
		"keytab: this is not a whole keytab":          {Principal: "ann/host", Keytab: "empty"},
		"was it cut short":                            {Principal: "ann/host", Keytab: "short"},
		"left in base64":                              {Principal: "ann/host", Keytab: "base64"},
	} {
		err := k.load(disk.read)
		if wantError(t, err, want); err != nil && strings.Contains(err.Error(), key) {
			t.Errorf("%q shows the key", want)
		}
	}
	if err := (&Kerberos{Principal: "ann/host", Keytab: "good"}).load(disk.read); err != nil {
		t.Error(err)
	}
}

func TestTheKDCIsNotAskedAtLoadAndItsSilenceHonoursTheContext(t *testing.T) {
	kdc, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer kdc.Close()
	settings := &SASL{Mechanism: "GSSAPI", Kerberos: &Kerberos{Principal: "ann", Password: "secret", Krb5Conf: "conf"}}
	if err := settings.Load(files{"conf": profileWith(kdc.Addr().String())}.read); err != nil {
		t.Fatal(err)
	}
	_ = kdc.SetDeadline(time.Now().Add(20 * time.Millisecond))
	if _, err := kdc.Accept(); err == nil {
		t.Fatal("the KDC was asked at load")
	}

	_ = kdc.SetDeadline(time.Now().Add(time.Minute))
	ctx, giveUp := context.WithCancel(t.Context())
	go func() {
		if conn, err := kdc.Accept(); err == nil {
			context.AfterFunc(t.Context(), func() { _ = conn.Close() })
		}
		giveUp()
	}()
	_, _, err = settings.Login().Authenticate(ctx, "broker:9092")
	if wantError(t, err, "the KDC has not answered with a Kerberos ticket for kafka/broker@A.TEST"); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestAReloadKeepsTicketsUnlessTheirKeysOrKDCsChange(t *testing.T) {
	load := func(keyType int32, kdc string) *Upstream {
		keys, _ := keytabOf(t, "ann", keyType)
		u := &Upstream{Identity: Identity{SASL: &SASL{Mechanism: "GSSAPI", Kerberos: &Kerberos{Principal: "ann", Keytab: "keys", Krb5Conf: "conf"}}}}
		if err := u.Load(files{"keys": keys, "conf": profileWith(kdc)}.read); err != nil {
			t.Fatal(err)
		}
		return u
	}
	old := load(etypeID.AES256_CTS_HMAC_SHA1_96, "127.0.0.1:1")
	for change, next := range map[string]*Upstream{
		"nothing": load(etypeID.AES256_CTS_HMAC_SHA1_96, "127.0.0.1:1"),
		"the key": load(etypeID.AES128_CTS_HMAC_SHA1_96, "127.0.0.1:1"),
		"the KDC": load(etypeID.AES256_CTS_HMAC_SHA1_96, "127.0.0.1:2"),
	} {
		next.Inherit(old)
		if kept := next.Identity.SASL.Kerberos.tickets == old.Identity.SASL.Kerberos.tickets; kept != (change == "nothing") {
			t.Errorf("when %s changed, keeping the tickets was %v", change, kept)
		}
	}
}

func FuzzKeytab(f *testing.F) {
	f.Add("\x05\x02\x00\x00\x00\x19\x00\x01\x00\x01A\x00\x01a\x00\x00\x00\x01\x00\x00\x00\x01\x01\x00\x12\x00\x02kk")
	f.Fuzz(func(t *testing.T, content string) {
		k := Kerberos{Principal: "a@A", Keytab: "keytab", Krb5Conf: "conf"}
		if err := k.load(files{"conf": "[realms]", "keytab": content}.read); (err == nil) != (k.tickets != nil) {
			t.Errorf("got %v and %v", err, k.tickets)
		}
	})
}
