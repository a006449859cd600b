package awsconfig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"golang.org/x/sync/singleflight"
)

const (
	// MSK ends a connection whose principal changes, and the session's name is part of that.
	// The SDK would make up a new name each time.
	defaultSessionName = "penstock"
	roleLifetime       = time.Hour // the most that every role allows

	fetchTimeout   = 20 * time.Second
	rereadInterval = time.Minute // for keys with no expiry, whose file may be rewritten
	retryInterval  = time.Second
	// renewalWait is how long a caller waits for new credentials when the old ones would do.
	renewalWait = 2 * time.Second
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
	fetch   func(ctx context.Context, region string) (Keys, error)
	fetches singleflight.Group
	latest  atomic.Pointer[outcome]
}

type outcome struct {
	keys Keys
	err  error     // of the last fetch, in which case keys are older
	due  time.Time // of the next
	// margin is how long before their expiry the keys are given up. A broker's refusal
	// of an expired key is final, where a client would retry a failure here.
	margin time.Duration
}

// NewCache does no I/O.
func NewCache(identity Identity) *Cache {
	c := &Cache{fetch: identity.fetch}
	c.latest.Store(&outcome{})
	return c
}

// Get takes the region to use if nothing else names one, or "".
func (c *Cache) Get(ctx context.Context, region string) (Keys, error) {
	latest := c.latest.Load()
	if time.Now().Before(latest.due) {
		return latest.result()
	}
	if latest.usable() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, renewalWait)
		defer cancel()
	}
	select {
	case renewed := <-c.fetches.DoChan("", func() (any, error) { return c.renew(region), nil }):
		return renewed.Val.(*outcome).result()
	case <-ctx.Done():
		if latest.usable() {
			return latest.keys, nil
		}
		return Keys{}, fmt.Errorf("waiting for AWS credentials: %w", ctx.Err())
	}
}

func (o *outcome) usable() bool {
	return o.keys.HasKeys() && (!o.keys.CanExpire || time.Until(o.keys.Expires) > o.margin)
}

func (o *outcome) result() (Keys, error) {
	if o.err != nil && !o.usable() {
		return Keys{}, o.err
	}
	return o.keys, nil
}

// renew has a context of its own, since many callers wait for it.
func (c *Cache) renew(region string) *outcome {
	latest := c.latest.Load()
	if time.Now().Before(latest.due) {
		return latest
	}
	ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
	defer cancel()
	keys, err := c.fetch(ctx, region)
	wait, margin := rereadInterval, latest.margin
	if err != nil {
		keys, wait = latest.keys, retryInterval
	} else if keys.CanExpire {
		life := time.Until(keys.Expires)
		wait, margin = max(life/2, retryInterval), min(max(life/10, 0), time.Minute)
	}
	latest = &outcome{keys: keys, err: err, due: time.Now().Add(wait), margin: margin}
	c.latest.Store(latest)
	return latest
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
