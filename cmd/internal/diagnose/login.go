package diagnose

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"

	"penstock/internal/kafka"
)

// LogIn connects as Broker does, and logs in once with mechanism unless that is nil. It returns
// whom the broker takes that for, which is empty if the broker does not say.
func LogIn(ctx context.Context, address string, trust *tls.Config, mechanism sasl.Mechanism) (principal string, _ error) {
	options := []kgo.Opt{kgo.SeedBrokers(address), kgo.ClientID(clientID), kgo.DisableClientMetrics()}
	switch offered, err := Broker(ctx, address, trust); {
	case err != nil:
		return "", err
	case mechanism == nil && len(offered) > 0:
		return "", fmt.Errorf("the listener asks for SASL (%s), and this login has none", strings.Join(offered, ", "))
	case mechanism == nil:
	case len(offered) == 0:
		return "", errors.New("this login has SASL, and the listener takes none")
	case !slices.Contains(offered, mechanism.Name()):
		return "", fmt.Errorf("the broker does not offer %s; use one of %s", mechanism.Name(), strings.Join(offered, ", "))
	default:
		options = append(options, kgo.SASL(mechanism))
	}
	if trust != nil {
		options = append(options, kgo.DialTLSConfig(trust))
	}
	client, err := kgo.NewClient(options...)
	if err != nil {
		return "", err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, 2*attemptTimeout) // the credentials may have to be fetched first
	defer cancel()
	broker := client.SeedBrokers()[0]
	switch _, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}).RequestWith(ctx, broker); {
	case errors.Is(err, kerr.SaslAuthenticationFailed):
		return "", fmt.Errorf("the broker refused the login; check its user and secret: %w", err)
	case err != nil:
		return "", fmt.Errorf("the login failed: %w", err)
	}
	return kafka.Principal(ctx, broker), nil
}
