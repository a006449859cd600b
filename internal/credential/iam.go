package credential

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-msk-iam-sasl-signer-go/signer"
	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/twmb/franz-go/pkg/sasl"
	mskiam "github.com/twmb/franz-go/pkg/sasl/aws"
	"github.com/twmb/franz-go/pkg/sasl/oauth"

	"penstock/internal/awsconfig"
	"penstock/internal/setting"
)

const (
	signerAWS     = "aws"
	regionPattern = `[a-z]+(?:-[a-z0-9]+)+-\d+`
)

var (
	regionName  = regexp.MustCompile(`^` + regionPattern + `$`)
	mskHost     = regexp.MustCompile(`(?i)\.(` + regionPattern + `)\.(?:vpce\.)?(?:amazonaws\.(?:com|com\.cn|eu)|api\.aws)\.?$`)
	roleARN     = regexp.MustCompile(`^arn:aws[a-z-]*:iam::\d{12}:role/\S+$`)
	sessionName = regexp.MustCompile(`^[\w+=,.@-]{2,64}$`)
)

// iam is what a login to Amazon MSK needs, by either mechanism.
type iam struct {
	keys *awsconfig.Cache
	tls  *BrokerTLS
}

func (s *SASL) loadIAM() error {
	switch id := s.AWS; {
	case id.Role != "" && !roleARN.MatchString(id.Role):
		return setting.Invalid("role", "give the role's whole ARN, such as arn:aws:iam::111122223333:role/penstock")
	case id.Region != "" && !regionName.MatchString(id.Region):
		return setting.Invalid("region", "give a region's code, such as eu-west-1")
	case id.SessionName != "" && !sessionName.MatchString(id.SessionName):
		return setting.Invalid("session_name", "use 2 to 64 letters, digits and signs out of _+=,.@-")
	case id.ExternalID != "" && id.Role == "":
		return setting.Invalid("external_id", "it is for assuming a role; set role too")
	}
	s.iam = &iam{keys: awsconfig.NewCache(s.AWS)}
	return nil
}

// iamLogins lists the loaded settings that log in with IAM.
func (u *Upstream) iamLogins() []*SASL {
	return slices.DeleteFunc(slices.Collect(maps.Values(u.SASLs())), func(s *SASL) bool { return s.iam == nil })
}

// BindIAM follows Load. It tells the logins with IAM how the brokers are reached,
// and refuses to have them sign in clear, since whoever reads a signature can use it.
func (u *Upstream) BindIAM(brokers []string) error {
	for _, s := range u.iamLogins() {
		s.iam.tls = u.TLS
		for _, address := range brokers {
			if !s.iam.isPrivate(address) {
				return setting.Invalid("tls", "a login with IAM needs TLS, or its signature could be read on the way to %s and used again; turn TLS on", address)
			}
		}
	}
	return nil
}

func (i *iam) isPrivate(address string) bool { return i.tls != nil || setting.IsLoopback(address) }

// signing is all that goes into a signature.
type signing struct {
	keys         aws.Credentials
	host, region string
}

func (i *iam) prepare(ctx context.Context, address string) (signing, error) {
	if !i.isPrivate(address) {
		return signing{}, fmt.Errorf("a login with IAM needs TLS, and the connection to %s has none; set upstream.tls", address)
	}
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return signing{}, err
	}
	// MSK wants its own name signed, which a tunnel's or a load balancer's is not.
	if regionOf(host) == "" && i.tls != nil {
		host = cmp.Or(i.tls.ServerName, host)
	}
	keys, err := i.keys.Get(ctx, regionOf(host))
	return signing{keys: keys.Credentials, host: host, region: cmp.Or(regionOf(host), keys.Region)}, err
}

// regionOf gives the region in a name that AWS gave to a broker, or "".
func regionOf(host string) string {
	if found := mskHost.FindStringSubmatch(host); found != nil {
		return strings.ToLower(found[1])
	}
	return ""
}

// iamMechanism is AWS_MSK_IAM, or OAUTHBEARER with AWS's signer. It asks for the settings at each login.
type iamMechanism func() *SASL

func (current iamMechanism) Name() string { return current().Mechanism }

func (current iamMechanism) Authenticate(ctx context.Context, address string) (sasl.Session, []byte, error) {
	s := current()
	to, err := s.iam.prepare(ctx, address)
	if err != nil {
		return nil, nil, err
	}
	if s.Mechanism == mechanismOAuth {
		token, _, err := signer.GenerateAuthTokenFromCredentialsProvider(ctx, to.region, credentials.StaticCredentialsProvider{Value: to.keys})
		if err != nil {
			return nil, nil, err
		}
		return oauth.Auth{Token: token, Extensions: s.Extensions}.AsMechanism().Authenticate(ctx, address)
	}
	if regionOf(to.host) == "" { // franz-go takes a region only from the name or the environment
		payload, err := to.payload(ctx)
		return iamSession{}, payload, err
	}
	auth := mskiam.Auth{AccessKey: to.keys.AccessKeyID, SecretKey: to.keys.SecretAccessKey, SessionToken: to.keys.SessionToken, UserAgent: userAgent}
	return auth.AsManagedStreamingIAMMechanism().Authenticate(ctx, net.JoinHostPort(to.host, "0"))
}

// userAgent is what an IAM policy sees as aws:UserAgent.
const userAgent = "penstock"

// payload is the message of AWS_MSK_IAM: the query of a presigned URL, as JSON with its keys in lower case.
func (s signing) payload(ctx context.Context) ([]byte, error) {
	query := url.Values{signer.ActionType: {signer.ActionName}, signer.ExpiresQueryKey: {fmt.Sprint(signer.DefaultExpirySeconds)}}
	request := &http.Request{Method: http.MethodGet, Host: s.host, URL: &url.URL{Scheme: "https", Path: "/", RawQuery: query.Encode()}}
	signed, _, err := v4.NewSigner().PresignHTTP(ctx, s.keys, request, fmt.Sprintf("%x", sha256.Sum256(nil)), signer.SigningName, s.region, time.Now())
	if err != nil {
		return nil, err
	}
	_, signed, _ = strings.Cut(signed, "?")
	if query, err = url.ParseQuery(signed); err != nil {
		return nil, err
	}
	fields := map[string]string{"version": "2020_10_22", "host": s.host, "user-agent": userAgent}
	for key := range query {
		fields[strings.ToLower(key)] = query.Get(key)
	}
	return json.Marshal(fields)
}

// iamSession ends at the broker's first answer, since a refusal comes as an error code.
type iamSession struct{}

func (iamSession) Challenge([]byte) (bool, []byte, error) { return true, nil, nil }
