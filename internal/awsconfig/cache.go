package awsconfig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"penstock/internal/renewal"
)

const (
	// MSK ends a connection whose principal changes, and the session's name is part of that.
	// The SDK would make up a new name each time.
	defaultSessionName = "penstock"
	roleLifetime       = time.Hour // the most that every role allows

	rereadInterval = time.Minute // for keys with no expiry, whose file may be rewritten
	retryInterval  = time.Second
)

// Identity picks credentials. The zero value is the default chain's.
type Identity struct {
	Role        string `yaml:"role" reload:"live"`
	SessionName string `yaml:"session_name" reload:"live"`
	ExternalID  string `yaml:"external_id" reload:"live"`
	Profile     string `yaml:"profile" reload:"live"`
	Region      string `yaml:"region" reload:"live"`
}

// Account names the role or else the profile, whether the settings or the environment pick it.
func (i Identity) Account() string {
	if i.Role == "" && i.Profile == "" {
		i.Role, i.Profile = os.Getenv("AWS_ROLE_ARN"), os.Getenv("AWS_PROFILE")
	}
	return cmp.Or(i.Role, "the AWS profile "+cmp.Or(i.Profile, "default"))
}

// Keys are credentials, and the region that the settings or the environment name.
type Keys struct {
	aws.Credentials
	Region string
}

// Cache renews one identity's keys at half their life. Unlike the SDK's cache, it
// keeps to the old ones while a renewal fails, and pauses between failures.
type Cache struct {
	fetch func(ctx context.Context, region string) (Keys, error)
	held  renewal.Cache[struct{}, Keys]
}

// NewCache does no I/O.
func NewCache(identity Identity) *Cache { return &Cache{fetch: identity.fetch} }

// Get takes the region to use if nothing else names one, or "".
func (c *Cache) Get(ctx context.Context, region string) (Keys, error) {
	keys, err := c.held.Get(ctx, struct{}{}, func(ctx context.Context) (Keys, renewal.Term, error) {
		keys, err := c.fetch(ctx, region)
		return keys, keys.term(), err
	})
	if err != nil && errors.Is(err, ctx.Err()) {
		err = fmt.Errorf("waiting for AWS credentials: %w", err)
	}
	return keys, err
}

// term gives keys up before they expire. A broker's refusal of an expired key is final, where a client would retry a failure here.
func (k Keys) term() renewal.Term {
	if !k.CanExpire {
		return renewal.Term{Due: rereadInterval, Usable: math.MaxInt64}
	}
	life := time.Until(k.Expires)
	return renewal.Term{Due: max(life/2, retryInterval), Usable: life - min(life/10, time.Minute)}
}

// fetch starts from the files each time, and so passes by the SDK's own caches.
func (i Identity) fetch(ctx context.Context, region string) (Keys, error) {
	name := func(inherited *string) { *inherited = cmp.Or(i.SessionName, *inherited, defaultSessionName) }
	loaded, err := Load(ctx, config.WithSharedConfigProfile(i.Profile), config.WithRegion(i.Region), config.WithDefaultRegion(region),
		config.WithAssumeRoleCredentialOptions(func(o *stscreds.AssumeRoleOptions) { name(&o.RoleSessionName) }),
		config.WithWebIdentityRoleCredentialOptions(func(o *stscreds.WebIdentityRoleOptions) { name(&o.RoleSessionName) }))
	if err != nil {
		return Keys{}, fmt.Errorf("loading the AWS SDK's config: %s", Reason(err))
	}
	if loaded.Region == "" {
		return Keys{}, errors.New("there is no AWS region, and the broker's name has none; set region beside the SASL mechanism, or AWS_REGION")
	}
	provider, source := loaded.Credentials, "the default chain"
	if i.Role != "" {
		source = "the role " + i.Role
		provider = stscreds.NewAssumeRoleProvider(sts.NewFromConfig(loaded), i.Role, func(o *stscreds.AssumeRoleOptions) {
			name(&o.RoleSessionName)
			o.Duration = roleLifetime
			if i.ExternalID != "" {
				o.ExternalID = &i.ExternalID
			}
		})
	}
	found, err := provider.Retrieve(ctx)
	if err != nil {
		return Keys{}, fmt.Errorf("no AWS credentials from %s: %s", source, Reason(err))
	}
	return Keys{Credentials: found, Region: loaded.Region}, nil
}
