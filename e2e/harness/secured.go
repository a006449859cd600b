package harness

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/e2e/client"
	"penstock/e2e/internal/kraft"
	"penstock/internal/testkit/pki"
)

// The listeners of the secured cluster. Beside them is a plain one, on which Scenario.Direct may do anything.
const (
	// LoginListener is SASL_SSL with PLAIN, both SCRAMs and OAUTHBEARER.
	LoginListener = "LOGIN"
	// BriefListener is the same, but a session lasts only 13 seconds.
	BriefListener = "BRIEF"
	// MutualListener is TLS with client certificates.
	MutualListener = "MUTUAL"
	// MappedListener is the same, but names its clients by PrincipalRule.
	MappedListener = "MAPPED"
	// MutualLoginListener wants both a client certificate and SCRAM-SHA-512.
	MutualLoginListener = "BOTH"
)

// PrincipalRule keeps a subject's common name, if that comes first.
const PrincipalRule = "RULE:^CN=([^,]+).*$/$1/"

// ServerNames is what a server's certificate covers, beside 127.0.0.1 and localhost.
const ServerNames = "*.penstock.test"

// PLAIN's users are fixed when a broker starts, so the cluster has a stock of them to hand out.
const plainUsers = 200

// Authority issues certificates as PEM files.
type Authority struct {
	// CA is the file of the authority's own certificate.
	CA string
	// Server is a file with a certificate and key for brokers and proxies.
	Server string

	pki *pki.Authority
	dir string
}

// NewAuthority makes an authority whose files go into dir.
func NewAuthority(t testing.TB, dir string) *Authority {
	a := &Authority{CA: filepath.Join(dir, "ca.pem"), pki: pki.NewAuthority(t), dir: dir}
	Must(t, os.WriteFile(a.CA, []byte(a.pki.Cert), 0o600))
	a.Server = a.Issue(t, "server", ServerNames)
	return a
}

// Issue returns a file with a new certificate and its key.
func (a *Authority) Issue(t testing.TB, commonName string, hosts ...string) string {
	return a.store(t, commonName, a.pki.Issue(t, commonName, hosts...))
}

// IssueTo is Issue for a client with an encoded subject.
func (a *Authority) IssueTo(t testing.TB, subject []byte) string {
	return a.store(t, rand.Text(), a.pki.IssueTo(t, subject))
}

func (a *Authority) store(t testing.TB, name string, pair pki.Pair) string {
	path := filepath.Join(a.dir, name+".pem")
	Must(t, os.WriteFile(path, []byte(pair.Key+pair.Cert), 0o600))
	return path
}

// BrokerProperties has brokers present Server and trust CA.
func (a *Authority) BrokerProperties() map[string]string {
	return map[string]string{
		"ssl.keystore.type": "PEM", "ssl.keystore.location": a.Server,
		"ssl.truststore.type": "PEM", "ssl.truststore.location": a.CA,
	}
}

type securedCluster struct {
	*kraft.Cluster
	authority *Authority
	// reissuer is a file with the certificate and key of a second authority that the brokers trust.
	reissuer   string
	plainUsers chan client.SASL
}

// startSecured starts node 1, and whatever adjust adds.
func (s *Suite) startSecured(t *testing.T, dir string, adjust func(*kraft.Config)) (*securedCluster, error) {
	c := &securedCluster{authority: NewAuthority(t, dir), plainUsers: make(chan client.SASL, plainUsers)}
	reissuer, trusted := pki.NewAuthority(t), filepath.Join(dir, "trusted.pem")
	c.reissuer = c.authority.store(t, "reissuer", reissuer.Pair)
	Must(t, os.WriteFile(trusted, []byte(c.authority.pki.Cert+reissuer.Cert), 0o600))
	plain := "plain.PlainLoginModule required"
	for i := range plainUsers {
		user := client.SASL{Mechanism: "PLAIN", Username: fmt.Sprint("plain", i), Password: rand.Text()}
		plain += fmt.Sprintf(" user_%s=%q", user.Username, user.Password)
		c.plainUsers <- user
	}
	props := c.authority.BrokerProperties()
	props["authorizer.class.name"] = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
	props["super.users"] = "User:ANONYMOUS"
	props["sasl.enabled.mechanisms"] = "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER"
	props["ssl.truststore.location"] = trusted
	props["delegation.token.secret.key"] = rand.Text()
	props["listener.name.mapped.ssl.client.auth"] = "required"
	props["listener.name.mapped.ssl.principal.mapping.rules"] = PrincipalRule + ",DEFAULT"
	props["listener.name.mutual.ssl.client.auth"] = "required"
	props["listener.name.both.ssl.client.auth"] = "required"
	props["listener.name.both.sasl.enabled.mechanisms"] = "SCRAM-SHA-512"
	props["listener.name.both.scram-sha-512.sasl.jaas.config"] = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
	for mechanism, module := range map[string]string{
		"plain":         plain,
		"scram-sha-256": "scram.ScramLoginModule required",
		"scram-sha-512": "scram.ScramLoginModule required",
		"oauthbearer":   `oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker"`,
	} {
		for _, listener := range []string{"login", "brief"} {
			props["listener.name."+listener+"."+mechanism+".sasl.jaas.config"] = "org.apache.kafka.common.security." + module + ";"
		}
		// KafkaJS logs in again ten seconds early, and a broker allows that only once a second.
		props["listener.name.brief."+mechanism+".connections.max.reauth.ms"] = "13000"
	}
	config := kraft.Config{Properties: props, Listeners: map[string]string{
		LoginListener: "SASL_SSL", BriefListener: "SASL_SSL", MutualListener: "SSL", MappedListener: "SSL", MutualLoginListener: "SASL_SSL",
	}}
	adjust(&config)
	var err error
	c.Cluster, err = kraft.Start(s.installer, config)
	return c, err
}

// Secured is a scenario on brokers that have TLS, SASL and ACLs.
type Secured struct {
	*Scenario
	*Authority

	cluster *securedCluster
}

// BeginSecured marks the test as parallel and starts a scenario on the suite's secured cluster,
// whose brokers have the ids 1 and 2.
func (s *Suite) BeginSecured(t *testing.T) *Secured {
	t.Helper()
	t.Parallel()
	s.securedOnce.Do(func() {
		s.secured, s.securedErr = s.startSecured(t, s.dir, func(c *kraft.Config) { c.Brokers = []int32{2} })
	})
	Must(t, s.securedErr)
	return s.onSecured(t, s.secured)
}

func (s *Suite) onSecured(t *testing.T, c *securedCluster) *Secured {
	return &Secured{s.On(t, c.Addrs(kraft.Plain)[0]), c.authority, c}
}

// StartOpenCluster marks the test as parallel and starts one secured broker, with the id 1, on which
// whatever has no ACL is open to all. It returns the BeginSecured of that test's subtests.
func (s *Suite) StartOpenCluster(t *testing.T) (begin func(*testing.T) *Secured) {
	t.Helper()
	t.Parallel()
	cluster, err := s.startSecured(t, t.TempDir(), func(c *kraft.Config) { c.Properties["allow.everyone.if.no.acl.found"] = "true" })
	Must(t, err)
	t.Cleanup(cluster.Close)
	return func(t *testing.T) *Secured {
		t.Parallel()
		return s.onSecured(t, cluster)
	}
}

// BeginSecuredAlone is BeginAlone for a secured cluster: node 1, and whatever adjust adds.
func (s *Suite) BeginSecuredAlone(t *testing.T, adjust func(*kraft.Config)) (*Secured, *kraft.Cluster) {
	t.Helper()
	cluster, err := s.startSecured(t, t.TempDir(), adjust)
	Must(t, err)
	closeAfter(t, cluster.Cluster)
	return s.onSecured(t, cluster), cluster.Cluster
}

// Brokers returns the addresses of a listener, separated by commas.
func (s *Secured) Brokers(listener string) string {
	return strings.Join(s.cluster.Addrs(listener), ",")
}

// User returns a new user who has no rights.
func (s *Secured) User(base, mechanism string) *client.SASL {
	s.t.Helper()
	user := &client.SASL{Mechanism: mechanism, Username: s.Name(base), Password: rand.Text()}
	switch mechanism {
	case "PLAIN":
		select {
		case *user = <-s.cluster.plainUsers:
		default:
			s.t.Fatal("the stock of PLAIN users is spent")
		}
	case "OAUTHBEARER":
		user.Password = client.UnsecuredToken(user.Username)
	default:
		s.addSCRAM(user)
	}
	return user
}

func (s *Secured) addSCRAM(user *client.SASL) {
	s.t.Helper()
	ctx := s.Context()
	mechanism := map[string]kadm.ScramMechanism{"SCRAM-SHA-256": kadm.ScramSha256, "SCRAM-SHA-512": kadm.ScramSha512}[user.Mechanism]
	altered, err := s.Admin.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{
		{User: user.Username, Mechanism: mechanism, Iterations: 4096, Password: user.Password},
	})
	Must(s.t, errors.Join(err, altered.Error()))
	for _, addr := range s.cluster.Addrs(LoginListener) {
		probe := s.Franz(client.Conn{Bootstrap: addr, TLS: &client.TLS{CA: s.CA}, SASL: user})
		s.Eventually("the user to reach "+addr, func() error { return probe.Ping(ctx) })
		probe.Close()
	}
}

// Right is an operation on a resource, as one ACL allows or denies it.
type Right struct {
	Operation kmsg.ACLOperation
	Resource  kmsg.ACLResourceType
	Name      string
	Prefixed  bool
}

// Grant gives a user rights, and waits until every broker has them.
func (s *Secured) Grant(user string, rights ...Right) {
	s.t.Helper()
	s.addACLs(user, kmsg.ACLPermissionTypeAllow, rights)
}

// Deny is Grant for ACLs that deny.
func (s *Secured) Deny(user string, rights ...Right) {
	s.t.Helper()
	s.addACLs(user, kmsg.ACLPermissionTypeDeny, rights)
}

func (s *Secured) addACLs(user string, permission kmsg.ACLPermissionType, rights []Right) {
	s.t.Helper()
	create := kmsg.NewPtrCreateACLsRequest()
	for _, r := range rights {
		create.Creations = append(create.Creations, kmsg.CreateACLsRequestCreation{
			ResourceType: r.Resource, ResourceName: r.Name, ResourcePatternType: r.pattern(), Principal: "User:" + user,
			Host: "*", Operation: r.Operation, PermissionType: permission,
		})
	}
	created, err := create.RequestWith(s.Context(), s.franz)
	Must(s.t, err)
	for i, result := range created.Results {
		Must(s.t, kerr.ErrorForCode(result.ErrorCode))
		r := rights[i]
		s.awaitACL(&kmsg.DescribeACLsRequest{
			ResourceType: r.Resource, ResourceName: &r.Name, ResourcePatternType: r.pattern(), Principal: new("User:" + user),
			Operation: r.Operation, PermissionType: permission,
		})
	}
}

// GrantAll lets a user do anything with every topic, group and transactional id.
func (s *Secured) GrantAll(user string) {
	s.t.Helper()
	var rights []Right
	for _, resource := range []kmsg.ACLResourceType{kmsg.ACLResourceTypeTopic, kmsg.ACLResourceTypeGroup, kmsg.ACLResourceTypeTransactionalId} {
		rights = append(rights, Right{Operation: kmsg.ACLOperationAll, Resource: resource, Name: "*"})
	}
	s.Grant(user, rights...)
}

func (r Right) pattern() kmsg.ACLResourcePatternType {
	if r.Prefixed {
		return kmsg.ACLResourcePatternTypePrefixed
	}
	return kmsg.ACLResourcePatternTypeLiteral
}

func (s *Secured) awaitACL(filter *kmsg.DescribeACLsRequest) {
	s.t.Helper()
	ctx := s.Context()
	s.Eventually("an ACL", func() error {
		return s.onEveryBroker(func(broker int32) error {
			found, err := filter.RequestWith(ctx, s.franz.Broker(int(broker)))
			if err == nil && len(found.Resources) == 0 {
				err = fmt.Errorf("nothing matches (error code %d)", found.ErrorCode)
			}
			return err
		})
	})
}
