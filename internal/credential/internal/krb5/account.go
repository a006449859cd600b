package krb5

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jcmturner/gokrb5/v8/client"
	"github.com/jcmturner/gokrb5/v8/config"
	"github.com/jcmturner/gokrb5/v8/keytab"

	"penstock/internal/setting"
)

const maxNamesShown = 5

// Account is a principal with its password, or with the keys that UseKeytab gives it.
type Account struct {
	Name, Realm string
	Password    setting.Secret

	keys *keytab.Keytab
}

func (a *Account) principal() string { return a.Name + "@" + a.Realm }

// UseKeytab takes the principal's newest keys from a keytab, as kinit does.
func (a *Account) UseKeytab(content []byte) error {
	all := keytab.New()
	if all.Unmarshal(content) != nil { // its error may quote the keys
		return errors.New("this is not a whole keytab; was it cut short, left in base64 or copied as text? Try it with 'klist -k'")
	}
	var names []string
	var newest uint32
	for _, entry := range all.Entries {
		name := entry.Principal.String()
		if names = append(names, name); name == a.principal() {
			newest = max(newest, entry.KVNO)
		}
	}
	if !slices.Contains(names, a.principal()) {
		slices.Sort(names)
		names = slices.Compact(names)
		return fmt.Errorf("has no key for %s; its principals include %q", a.principal(), names[:min(len(names), maxNamesShown)])
	}
	a.keys = keytab.New()
	for i, entry := range all.Entries {
		if names[i] == a.principal() && entry.KVNO == newest && slices.Contains(aesTypes(), entry.Key.KeyType) {
			a.keys.Entries = append(a.keys.Entries, entry)
		}
	}
	if len(a.keys.Entries) == 0 {
		return fmt.Errorf("has no AES key for %s, and RC4, DES and Camellia are not supported; export it with aes256-cts-hmac-sha1-96", a.principal())
	}
	return nil
}

// client is for one goroutine, and its caller destroys it.
func (a *Account) client(c *config.Config) *client.Client {
	noFAST := client.DisablePAFXFAST(true) // gokrb5's negotiation of it fails against Active Directory
	if a.keys == nil {
		return client.NewWithPassword(a.Name, a.Realm, string(a.Password), c, noFAST)
	}
	// The KDC answers in the first type that it has, so the keytab's go first. The others may serve for the session.
	var offer []int32
	for _, entry := range a.keys.Entries {
		offer = append(offer, entry.Key.KeyType)
	}
	lacking := slices.DeleteFunc(aesTypes(), func(keyType int32) bool { return slices.Contains(offer, keyType) })
	c.LibDefaults.DefaultTktEnctypeIDs = slices.Concat(offer, lacking)
	return client.NewWithKeytab(a.Name, a.Realm, a.keys, c, noFAST)
}

// explain names the cause of a failed request for a ticket, and the remedy. gokrb5 keeps only the text of a KDC's error.
func (a *Account) explain(service string, err error) error {
	has := func(marks ...string) bool {
		return slices.ContainsFunc(marks, func(mark string) bool { return strings.Contains(err.Error(), mark) })
	}
	var cause string
	switch wrongKey := has("KDC_ERR_PREAUTH_FAILED", "KRB_AP_ERR_BAD_INTEGRITY", "error decrypting AS_REP"); {
	case has("KRB_AP_ERR_SKEW", "clock skew", "KDC_ERR_NEVER_VALID", "KRB_AP_ERR_TKT_NYV"):
		cause = "this machine's clock is too far from the KDC's; synchronise them"
	case has("matching key not found"):
		cause = "the keytab lacks the type or the version of the key that the KDC uses; export it again"
	case wrongKey && a.keys == nil:
		cause = "the password is wrong"
	case wrongKey:
		cause = "the keytab's key is not the KDC's; export it again, since each ktadd or change of password makes older keytabs useless"
	case has("KDC_ERR_C_PRINCIPAL_UNKNOWN"):
		cause = "the KDC does not know that principal; check its spelling and case"
	case has("KDC_ERR_S_PRINCIPAL_UNKNOWN"):
		cause = "the KDC does not know that service; check service_name, and either name each broker by the host in its principal or set service_host"
	case has("KDC_ERR_CLIENT_REVOKED", "KDC_ERR_KEY_EXPIRED", "KDC_ERR_NAME_EXP"):
		cause = "the account is locked, or it or its password has expired"
	case has("KDC_ERR_ETYPE_NOSUPP"):
		cause = "the KDC has no AES key for one of the two"
	case has("Networking_Error"):
		cause = "no KDC answers on TCP; check the realm's kdc in krb5.conf"
	default:
		cause = "the exchange with the KDC failed"
	}
	return fmt.Errorf("%s got no Kerberos ticket for %s: %s (%w)", a.principal(), service, cause, err)
}
