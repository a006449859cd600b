package credential

import (
	"cmp"
	"context"
	"net"
	"os"
	"strings"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/kerberos"

	"penstock/internal/credential/internal/krb5"
	"penstock/internal/setting"
)

// Kerberos is a login with the mechanism GSSAPI.
type Kerberos struct {
	Principal    string         `yaml:"principal" reload:"live"`
	Keytab       string         `yaml:"keytab" reload:"live"`
	Password     setting.Secret `yaml:"password" reload:"live"`
	PasswordFile string         `yaml:"password_file" reload:"live"`
	Krb5Conf     string         `yaml:"krb5_conf" reload:"live"`
	ServiceName  string         `yaml:"service_name" reload:"live"`
	// ServiceHost is the host in the brokers' principal, where that is not each broker's own.
	ServiceHost string `yaml:"service_host" reload:"live"`

	tickets *krb5.Tickets
}

// load reads and checks the files. The KDC is not asked until the first login.
func (k *Kerberos) load(read ReadFile) error {
	switch hasPassword := k.Password != "" || k.PasswordFile != ""; {
	case k.Principal == "":
		return setting.Invalid("principal", "one is required, such as penstock@EXAMPLE.COM")
	case hasPassword == (k.Keytab != ""):
		return setting.Invalid("keytab", "GSSAPI needs exactly one of keytab, password and password_file")
	case strings.ContainsAny(k.ServiceName, "/@"):
		return setting.Invalid("service_name", "is only the first part of the brokers' principal: kafka for kafka/HOST@REALM")
	case strings.ContainsAny(k.ServiceHost, "/@:"):
		return setting.Invalid("service_host", "is only the second part of the brokers' principal: HOST for kafka/HOST@REALM")
	}
	k.ServiceName = cmp.Or(k.ServiceName, "kafka")
	profile, err := krb5.ReadProfile(read, k.profilePaths()...)
	if err != nil {
		return setting.Under(err, "krb5_conf")
	}
	name, realm, _ := strings.Cut(k.Principal, "@")
	account := krb5.Account{Name: name, Realm: cmp.Or(realm, profile.DefaultRealm)}
	if name == "" || account.Realm == "" || strings.Contains(realm, "@") {
		return setting.Invalid("principal", "write it as NAME@REALM; the realm may be left out only if krb5.conf has a default_realm")
	}
	if err := profile.CheckRealm(account.Realm); err != nil {
		return setting.Under(err, "krb5_conf")
	}
	if err := LoadSecret(read, "password", &k.Password, k.PasswordFile); err != nil {
		return err
	}
	account.Password = k.Password
	if k.Keytab != "" {
		content, err := read(k.Keytab) // a keytab has no byte-order mark, so it comes unchanged
		if err == nil {
			err = account.UseKeytab(content)
		}
		if err != nil {
			return setting.Under(err, "keytab")
		}
	}
	k.tickets = krb5.NewTickets(account, profile)
	return nil
}

func (k *Kerberos) profilePaths() []string {
	if k.Krb5Conf != "" {
		return []string{k.Krb5Conf}
	}
	return strings.Split(cmp.Or(os.Getenv("KRB5_CONFIG"), "/etc/krb5.conf"), ":")
}

// kerberosMechanism logs in with the settings that it returns, which it asks for at each login.
type kerberosMechanism func() *Kerberos

func (kerberosMechanism) Name() string { return "GSSAPI" }

func (current kerberosMechanism) Authenticate(ctx context.Context, address string) (sasl.Session, []byte, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, nil, err
	}
	k := current()
	host = cmp.Or(k.ServiceHost, strings.ToLower(strings.TrimSuffix(host, "."))) // as principals spell it
	holder, err := k.tickets.For(ctx, k.ServiceName, host)
	if err != nil {
		return nil, nil, err
	}
	return kerberos.Auth{Client: holder, Service: k.ServiceName}.AsMechanism().Authenticate(ctx, net.JoinHostPort(host, port))
}
