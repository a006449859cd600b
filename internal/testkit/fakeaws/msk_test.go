package fakeaws

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
)

func TestOnlyARightSignatureOfTheSDKIsAccepted(t *testing.T) {
	type signing struct {
		keys         aws.Credentials
		host, region string
		at           time.Time
	}
	iam := StartIAM(t)
	keys := iam.Keys("ann")
	iam.SetLifetime(-time.Second)
	for _, c := range []struct {
		change  func(*signing)
		refusal string
	}{
		{func(*signing) {}, ""},
		{func(s *signing) { s.keys.SecretAccessKey = "wrong" }, "Access denied"},
		{func(s *signing) { s.keys.SessionToken = "" }, "Access denied"},
		{func(s *signing) { s.keys = aws.Credentials{AccessKeyID: "unknown"} }, "Access denied"},
		{func(s *signing) { s.keys = iam.Keys("ann") }, "The security token has expired"},
		{func(s *signing) { s.host = "localhost" }, "Hostname verification failed"},
		{func(s *signing) { s.region = "us-east-1" }, "Credential should be scoped to a valid region"},
		{func(s *signing) { s.at = s.at.Add(-16 * time.Minute) }, "Signature expired"},
	} {
		s := signing{keys, "kafka." + Region + ".amazonaws.com", Region, time.Now()}
		c.change(&s)
		request := &http.Request{Method: http.MethodGet, URL: &url.URL{Scheme: "https", Host: s.host, Path: "/", RawQuery: "Action=kafka-cluster%3AConnect&X-Amz-Expires=900"}}
		signed, _, err := v4.NewSigner().PresignHTTP(t.Context(), s.keys, request, fmt.Sprintf("%x", sha256.Sum256(nil)), "kafka-cluster", s.region, s.at)
		if got := iam.Check(base64.RawURLEncoding.AppendEncode(nil, []byte(signed))); err != nil || got.Refusal != c.refusal {
			t.Errorf("got %+v and %v, want the refusal %q", got, err, c.refusal)
		}
	}
}
