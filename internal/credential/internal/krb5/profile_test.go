package krb5

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"penstock/internal/setting"
)

// distributed has the forms that distributions ship, several of which gokrb5's own reader fails on.
const distributed = `# Snippets go in the folder.
includedir FOLDER/conf.d/
includedir FOLDER/absent/

[logging]
    default = FILE:/var/log/krb5libs.log

[libdefaults]
	default_realm = CORP.TEST
	dns_canonicalize_hostname = fallback
	default_ccache_name = KEYRING:persistent:%{uid}
	qualify_shortname = ""
	preferred_preauth_types = 17, 16
	fcc-mit-ticketflags = true
	v4_name_convert = {
		host = {
			rcmd = host
		}
	}
	OTHER.TEST = {
		default_realm = OTHER.TEST
	}

[realms]
	CORP.TEST = {
		kdc = first.corp.test
		auth_to_local = RULE:[1:$1@$0](^.{3}@CORP\.TEST$)s/@.*//
		auth_to_local_names = {
			kdc = not-a-host
		}
		kdc = tcp/second.corp.test:750 # the spare
		kdc = https://proxy.corp.test/KdcProxy
		kdc=[::1]
		pkinit_anchors =
	}
	LAB.TEST =
	{
		kdc = lab.test:88
	}*

[domain_realm]
	.lab.corp.test = LAB.TEST
	Corp.Test = CORP.TEST
; the end`

func readFrom(t *testing.T, files map[string]string) (*Profile, error) {
	t.Helper()
	folder := t.TempDir()
	for name, text := range files {
		path := filepath.Join(folder, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(strings.ReplaceAll(text, "FOLDER", folder)), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return ReadProfile(setting.ReadFile, filepath.Join(folder, "krb5.conf"))
}

func TestAProfileIsReadAsMITReadsIt(t *testing.T) {
	for name, text := range map[string]string{
		"as shipped": distributed,
		"on Windows": "\uFEFF" + strings.ReplaceAll(distributed, "\n", "\r\n") + "\r\n\r\n",
	} {
		p, err := readFrom(t, map[string]string{
			"krb5.conf":              text,
			"conf.d/crypto-policies": "[libdefaults]\ndns_lookup_kdc = No\n",
			"conf.d/site.conf":       "[libdefaults]\ndns_lookup_kdc = yes\n[realms]\nCORP.TEST = {\nkdc = near.corp.test\n}",
			"conf.d/site.conf.bak":   "[libdefaults]\ndefault_realm = OLD.TEST",
		})
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if p.DefaultRealm != "CORP.TEST" || p.usesDNS() {
			t.Errorf("%s: got %+v", name, p)
		}
		for realm, want := range map[string][]string{
			"CORP.TEST": {"near.corp.test:88", "first.corp.test:88", "second.corp.test:750", "[::1]:88"},
			"LAB.TEST":  {"lab.test:88"},
		} {
			if got := p.addresses(realm); !slices.Equal(got, want) {
				t.Errorf("%s: the KDCs of %s are %v", name, realm, got)
			}
		}
		for host, want := range map[string]string{"a.b.lab.corp.test": "LAB.TEST", "lab.corp.test": "CORP.TEST", "corp.test": "CORP.TEST", "notcorp.test": ""} {
			if got := p.realmOf(host); got != want {
				t.Errorf("%s: the realm of %s is %q", name, host, got)
			}
		}
	}
}

func TestAnUnusableProfileGivesItsCause(t *testing.T) {
	for text, want := range map[string]string{
		"include FOLDER/krb5.conf":                         "does one include itself?",
		"include FOLDER/gone":                              "gone: the file cannot be read",
		"[realms]\nA = {\nkdc = a\n[domain_realm]":         "line 4: expected KEY = VALUE; is a brace missing",
		"[realms]\nA = {\nkdc a\n}":                        "line 3: expected KEY = VALUE",
		"\x05\x02\x00\x00":                                 "is it the keytab?",
		"[realms]\nA = {\nkdc = https://a/KdcProxy\n}":     "behind an HTTPS proxy",
		"[libdefaults]\ndns_lookup_kdc = false":            "names no kdc for the realm A",
		"[libdefaults]\rdefault_realm = A\r[realms]\r":     "save it with LF or CRLF",
		"[realms]\nA = { kdc = a }\n[libdefaults]\nk = v":  "line 2: put a block's content on lines of its own",
		"listen: 127.0.0.1:9092\nupstream: {brokers: [a]}": "has no [section]",
	} {
		p, err := readFrom(t, map[string]string{"krb5.conf": text})
		if err == nil {
			err = p.CheckRealm("A")
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzProfile(f *testing.F) {
	f.Add(strings.ReplaceAll(distributed, "includedir", "#"))
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "includedir") { // it would list real folders
			return
		}
		p, err := ReadProfile(func(string) ([]byte, error) { return []byte(text), nil }, "krb5.conf")
		if err != nil {
			return
		}
		p.realmOf(p.DefaultRealm)
		for _, realm := range p.config().Realms {
			if len(realm.KDC) > 0 && p.CheckRealm(realm.Realm) != nil {
				t.Errorf("%+v is refused", realm)
			}
		}
	})
}
