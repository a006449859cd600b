// Package whoami asks a broker whom it takes a connection for. Kafka has no API for that,
// but its refusal of a delegation token names the would-be owner. The package holds no state.
package whoami

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Request asks for a token with a renewer that is no user. Kafka refuses that, whatever the
// sender's rights and even with tokens off. A broker that took it would make a token that has expired.
func Request() *kmsg.CreateDelegationTokenRequest {
	return &kmsg.CreateDelegationTokenRequest{
		MaxLifetimeMillis: 1, Renewers: []kmsg.CreateDelegationTokenRequestRenewer{{PrincipalType: "Nobody", PrincipalName: "penstock"}},
	}
}

// Principal gives the sender's name, as in "User:ann", or "" if the broker does not say.
func Principal(reply *kmsg.CreateDelegationTokenResponse) string {
	// Other refusals may come from a stage that names everybody ANONYMOUS.
	named := reply.ErrorCode == kerr.InvalidPrincipalType.Code || reply.ErrorCode == kerr.DelegationTokenRequestNotAllowed.Code
	if !named || reply.PrincipalName == "" {
		return ""
	}
	return reply.PrincipalType + ":" + reply.PrincipalName
}
