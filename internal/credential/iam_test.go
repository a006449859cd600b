package credential

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"penstock/internal/awsconfig"
	"penstock/internal/setting"
	"penstock/internal/testkit/fakeaws"
)

// No test dials these. A mechanism only signs their names.
const mskName, otherName = "b-1.test.abc123.c2.kafka.eu-west-1.amazonaws.com", "kafka.example"

func TestMain(m *testing.M) {
	fakeaws.Enter(fakeaws.Environment())
	m.Run()
}

func startIAM(t *testing.T) *fakeaws.IAM {
	server := fakeaws.StartIAM(t, mskName, otherName, "127.0.0.1")
	fakeaws.Enter(server.Environment())
	t.Cleanup(func() { fakeaws.Enter(fakeaws.Environment()) })
	return server
}

func bothForms(identity awsconfig.Identity) []*SASL {
	return []*SASL{{Mechanism: mechanismIAM, AWS: identity}, {Mechanism: "OAUTHBEARER", Signer: "aws", AWS: identity}}
}

func loadedWith(t *testing.T, login *SASL, secure *BrokerTLS) *Upstream {
	t.Helper()
	upstream := &Upstream{TLS: secure, Identity: Identity{SASL: login}}
	if err := upstream.Load(nil); err != nil {
		t.Fatal(err)
	}
	if err := upstream.BindIAM(nil); err != nil {
		t.Fatal(err)
	}
	return upstream
}

// logIn gives the principal, or why there is none.
func logIn(t *testing.T, server *fakeaws.IAM, login *SASL, host string) string {
	_, message, err := login.Login().Authenticate(t.Context(), host+":9098")
	if err != nil {
		return err.Error()
	}
	token := strings.TrimSuffix(strings.TrimPrefix(string(message), "n,,\x01auth=Bearer "), "\x01\x01")
	verdict := server.Check([]byte(token))
	if verdict.Refusal != "" {
		return verdict.Refusal
	}
	return verdict.Principal
}

func TestTheRegionComesFromTheHostThenTheConfigThenTheEnvironment(t *testing.T) {
	server := startIAM(t)
	const right, wrong = fakeaws.Region, "us-east-1"
	for _, c := range []struct{ host, serverName, config, environment, want string }{
		{mskName, "", "", "", fakeaws.User},
		{mskName, otherName, wrong, wrong, fakeaws.User},
		{"tunnel.example", mskName, wrong, wrong, fakeaws.User},
		{"tunnel.example", otherName, right, "", fakeaws.User},
		{otherName, "", right, wrong, fakeaws.User},
		{otherName, "", "", right, fakeaws.User},
		{otherName, "", "", "", "there is no AWS region"},
	} {
		t.Setenv("AWS_REGION", c.environment)
		for _, login := range bothForms(awsconfig.Identity{Region: c.config}) {
			loadedWith(t, login, &BrokerTLS{ServerName: c.serverName})
			if got := logIn(t, server, login, c.host); !strings.HasPrefix(got, c.want) {
				t.Errorf("%s with %+v: %s", login.Mechanism, c, got)
			}
		}
	}
}

func TestOnlyAWSsOwnNamesHaveARegion(t *testing.T) {
	for host, want := range map[string]string{
		mskName: "eu-west-1",
		"boot-abc.c1.kafka-serverless.us-east-2.amazonaws.com":     "us-east-2",
		"b-1.my-app-1.x.c2.kafka.us-gov-west-1.amazonaws.com.":     "us-gov-west-1",
		"B-1.APP.X.C2.KAFKA.CN-NORTH-1.AMAZONAWS.COM.CN":           "cn-north-1",
		"vpce-1.kafka.ap-southeast-2.vpce.amazonaws.com":           "ap-southeast-2",
		"kafka.eu-west-1.example":                                  "",
		"b-1.app.x.c2.kafka.eu-west-1.amazonaws.com.other.example": "",
	} {
		if got := regionOf(host); got != want {
			t.Errorf("%s is in %q, want %q", host, got, want)
		}
	}
}

func TestThePayloadForAnyNameIsFranzGosForMSKs(t *testing.T) {
	keys := startIAM(t).Keys("a")
	t.Setenv("AWS_ACCESS_KEY_ID", keys.AccessKeyID)
	t.Setenv("AWS_SECRET_ACCESS_KEY", keys.SecretAccessKey)
	t.Setenv("AWS_SESSION_TOKEN", keys.SessionToken)
	login := loadedWith(t, &SASL{Mechanism: mechanismIAM}, &BrokerTLS{}).Identity.SASL.Login()
	var theirs, ours map[string]string
	for range 5 { // until both fall in the same second
		_, first, _ := login.Authenticate(t.Context(), mskName+":9098")
		second, _ := signing{keys, mskName, fakeaws.Region}.payload(t.Context())
		if json.Unmarshal(first, &theirs) == nil && json.Unmarshal(second, &ours) == nil && maps.Equal(theirs, ours) {
			return
		}
	}
	t.Errorf("got %v, want %v", ours, theirs)
}

func TestNoSignatureTravelsInClearOffLoopback(t *testing.T) {
	server := startIAM(t)
	for _, login := range bothForms(awsconfig.Identity{Region: fakeaws.Region}) {
		upstream := loadedWith(t, login, nil)
		wantError(t, upstream.BindIAM([]string{"127.0.0.1:9098", otherName + ":9098"}), "tls: a login with IAM needs TLS")
		if got := logIn(t, server, login, "127.0.0.1"); got != fakeaws.User {
			t.Errorf("on loopback: %s", got)
		}
		if got := logIn(t, server, login, mskName); !strings.Contains(got, "needs TLS") { // as a broker on loopback may advertise
			t.Errorf("off loopback: %s", got)
		}
	}
}

func TestARoleIsAssumedOnceForManyLoginsAndReloads(t *testing.T) {
	server := startIAM(t)
	load := func(session string) *Upstream {
		identity := awsconfig.Identity{Role: fakeaws.Role("app"), ExternalID: "ours", SessionName: session}
		return loadedWith(t, &SASL{Mechanism: mechanismIAM, AWS: identity}, &BrokerTLS{})
	}
	upstream := load("")
	if calls := server.Calls("app"); len(calls) > 0 {
		t.Errorf("loading called STS: %v", calls)
	}
	for _, session := range []string{"", "", "", "other"} {
		next := load(session)
		next.Inherit(upstream)
		upstream = next
		var logins sync.WaitGroup
		for range 250 {
			logins.Go(func() {
				if got := logIn(t, server, next.Identity.SASL, mskName); got != fakeaws.Session("app", cmp.Or(session, "penstock")) {
					t.Error(got)
				}
			})
		}
		logins.Wait()
	}
	if calls := server.Calls("app"); len(calls) != 2 || calls[0].Get("ExternalId") != "ours" {
		t.Errorf("STS got %v", calls)
	}
}

func TestARoleOfTheDefaultChainHasASteadySessionName(t *testing.T) {
	server := startIAM(t)
	file := func(text string) string {
		path := filepath.Join(t.TempDir(), "file")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	t.Setenv("AWS_CONFIG_FILE", file(fmt.Sprintf(`
[profile keys]
aws_access_key_id = %s
aws_secret_access_key = %s
[profile plain]
source_profile = keys
role_arn = %[3]s
[profile named]
source_profile = keys
role_arn = %[3]s
role_session_name = theirs
[profile broken]
credential_process = echo hunter2
`, fakeaws.KeyID, fakeaws.Secret, fakeaws.Role("app"))))
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	t.Setenv("AWS_WEB_IDENTITY_TOKEN_FILE", file("token"))
	t.Setenv("AWS_ROLE_ARN", fakeaws.Role("pod"))
	for identity, want := range map[awsconfig.Identity]string{
		{}:                                      fakeaws.Session("pod", "penstock"),
		{Role: fakeaws.Role("other")}:           fakeaws.Session("other", "penstock"),
		{Profile: "keys"}:                       fakeaws.User,
		{Profile: "plain"}:                      fakeaws.Session("app", "penstock"),
		{Profile: "named"}:                      fakeaws.Session("app", "theirs"),
		{Profile: "named", SessionName: "ours"}: fakeaws.Session("app", "ours"),
		{Profile: "missing"}:                    "failed to get shared config profile, missing",
		{Profile: "broken"}:                     "credential_process failed",
	} {
		login := loadedWith(t, &SASL{Mechanism: mechanismIAM, AWS: identity}, &BrokerTLS{}).Identity.SASL
		if got := logIn(t, server, login, mskName); !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("%+v: got %s, want %s", identity, got, want)
		}
	}
}

func TestARefusalOfSTSNamesTheRoleAndNoSecret(t *testing.T) {
	server := startIAM(t)
	for fault, want := range map[fakeaws.Fault]string{
		{Status: http.StatusForbidden, Code: "AccessDenied", Message: "may not assume it"}:                     "AccessDenied: may not assume it",
		{Status: http.StatusForbidden, Code: "SignatureDoesNotMatch", Message: "x-amz-security-token:hunter2"}: "SignatureDoesNotMatch",
	} {
		server.Fail("app", &fault)
		login := &SASL{Mechanism: mechanismIAM, AWS: awsconfig.Identity{Role: fakeaws.Role("app")}}
		loadedWith(t, login, &BrokerTLS{})
		if got, want := logIn(t, server, login, mskName), "no AWS credentials from the role "+login.AWS.Role+": "+want; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestIAMAndKerberosSettingsMustFitTheMechanism(t *testing.T) {
	for want, login := range map[string]*SASL{
		"AWS_MSK_IAM takes no username":   {Mechanism: mechanismIAM, Username: "AKIA", Password: "b"},
		"those keys are for OAUTHBEARER":  {Mechanism: mechanismIAM, Signer: "aws"},
		`signer: "gcp" is not known`:      {Mechanism: mechanismOAuth, Signer: "gcp"},
		"needs exactly one of":            {Mechanism: mechanismOAuth, Signer: "aws", Token: "t"},
		"OAUTHBEARER with the signer aws": {Mechanism: mechanismOAuth, AWS: awsconfig.Identity{Region: "eu-west-1"}},
		"role: give the role's whole ARN": {Mechanism: mechanismIAM, AWS: awsconfig.Identity{Role: "reports"}},
		"region: give a region's code":    {Mechanism: mechanismIAM, AWS: awsconfig.Identity{Region: "us-east1"}},
		"session_name: use 2 to 64":       {Mechanism: mechanismIAM, AWS: awsconfig.Identity{SessionName: "my proxy"}},
		"external_id: it is for assuming": {Mechanism: mechanismIAM, AWS: awsconfig.Identity{ExternalID: "id"}},
		"kerberos.principal: GSSAPI":      {Mechanism: mechanismKerberos},
		"GSSAPI takes no username":        {Mechanism: mechanismKerberos, Username: "a"},
		"they are for GSSAPI":             {Mechanism: mechanismIAM, Kerberos: &Kerberos{}},
	} {
		wantError(t, login.Load(files{}.read), want)
	}
}

func TestAnAccountIsTheSameForOneUserAndDiffersForTwo(t *testing.T) {
	t.Setenv("AWS_ROLE_ARN", fakeaws.Role("pod"))
	jwt := func(claims string) setting.Secret {
		return setting.Secret("e30." + base64.RawURLEncoding.EncodeToString([]byte(claims)) + ".")
	}
	users := map[string]int{}
	for user, logins := range [][]*SASL{
		{
			{Mechanism: mechanismPlain, Username: "ann", Password: "hunter2"}, {Mechanism: mechanismScram512, Username: "ann"},
			{Mechanism: mechanismOAuth, Token: jwt(`{"sub":"ann"}`)}, {Mechanism: mechanismOAuth, ClientCredentials: &ClientCredentials{ClientID: "ann"}},
			{Mechanism: mechanismKerberos, Kerberos: &Kerberos{Principal: "ann@EXAMPLE.COM"}},
			{Mechanism: mechanismKerberos, Kerberos: &Kerberos{Principal: "ann/host@EXAMPLE.COM"}},
		},
		{{Mechanism: mechanismOAuth, Token: jwt(`{"sub":"bob"}`)}},
		{{Mechanism: mechanismOAuth, Token: "hunter2"}},
		{{Mechanism: mechanismOAuth, Token: "another"}},
		{{Mechanism: mechanismOAuth, Token: "old", TokenFile: "t"}, {Mechanism: mechanismOAuth, Token: "new", TokenFile: "t"}},
		append(bothForms(awsconfig.Identity{}), bothForms(awsconfig.Identity{Role: fakeaws.Role("pod"), SessionName: "other"})...),
		bothForms(awsconfig.Identity{Role: fakeaws.Role("app")}),
		bothForms(awsconfig.Identity{Profile: "app"}),
		{nil},
	} {
		for _, login := range logins {
			if account := login.Account(); account != logins[0].Account() || strings.Contains(account, "hunter2") {
				t.Errorf("user %d is both %q and %q", user, logins[0].Account(), account)
			}
		}
		if other, taken := users[logins[0].Account()]; taken {
			t.Errorf("users %d and %d are both %q", other, user, logins[0].Account())
		}
		users[logins[0].Account()] = user
	}
}
